"""A padded value's way from what SB3 hands over to what its encoder takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gym_specs import _tree
from gym_specs._arrays import FLOAT32, as_tensor, broadcast_mask, is_tracing, require
from gym_specs._indices import Indices
from gym_specs.nn._inputs._leaf import Input
from gym_specs.nn._networks._rows import on_present_rows, where_present
from gym_specs.pipeline import Route
from gym_specs.pipeline.padding import (
    LINKS,
    Gate,
    PaddedValue,
    gates_by_path,
    leaf_locations,
    present,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import holds_indices, ids_of, map_leaves

Batch = Mapping[str, Any]


class ElementInput(Input):
    """One leaf of the elements, nodes, edges or branches of a padded value.

    Each row goes the way of a plain leaf. Padding reaches neither the scaler's statistics nor an
    adapter's, and is zero in the result.

    :param key: its key in the model's observation.
    :param spec: the spec of one row.
    :param axes: the lengths of the levels above it.
    :param gates: the masks above it, by their keys in the observation.
    """

    def __init__(
        self, key: str, spec: Spec, axes: tuple[int, ...], gates: tuple[Gate, ...]
    ) -> None:
        super().__init__((key,), spec, Route(), is_divided=False, is_transposed=False)
        self.axes, self._gates = axes, gates

    def _handed_ids(self) -> Indices:
        ids = ids_of(self.spec)
        return Indices(ids.sizes) if holds_indices(self.spec) else ids  # Padding counts from 0.

    def _rows(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The leaf as ``(B, *axes, *shape)``, and which of its rows are present."""
        mask = as_tensor(present(batch, self._gates))
        if 0 in self.spec._shape:  # The observation lacks it.
            return mask.new_zeros((*mask.shape, *self.spec._shape), dtype=torch.float32), mask
        x = as_tensor(_tree.get(batch, self.path))
        return x.reshape(x.shape[0], *self.axes, *self.spec._shape), mask

    def for_statistics(self, batch: Batch) -> Tensor:
        x, mask = self._rows(batch)
        return x[mask]

    def for_encoder(self, batch: Batch, adapter: nn.Module) -> Tensor:
        x, mask = self._rows(batch)
        if self._ids is None:
            x = where_present(mask, x)
        else:  # Zero may be no id.
            first = self._ids.constants.like(x).start.to(x.dtype)
            x = torch.where(broadcast_mask(mask, x), x, first)
        rows = x.flatten(0, len(self.axes))
        if holds_indices(self.spec) and self._ids is None:
            rows = self.spec._indices.one_hot(rows.long(), FLOAT32)
        x = self.prepare(rows).reshape(*mask.shape, *self.encoded._shape)
        if not isinstance(adapter, nn.Identity):
            x = on_present_rows(adapter, x, mask)
        return where_present(mask, x)


class StructureInput:
    """A mask of a padded value, or its links, as bools or int64 that are zero in outer padding."""

    def __init__(self, key: str, gates: tuple[Gate, ...], is_links: bool) -> None:
        self.path, self._gates, self._is_links = (key,), gates, is_links

    def for_encoder(self, batch: Batch) -> Tensor:
        """Its part of a batch."""
        x = _tree.get(batch, self.path)
        if not (self._gates or is_tracing() or x.is_meta):
            with _tree.at(self.path):  # The encoders wait for a device anyway.
                require(((x == 0) | (x == 1)).cpu(), x, _UNSCALED)
        x = x.long() if self._is_links else x > 0
        return where_present(present(batch, self._gates), x) if self._gates else x


_UNSCALED = "a mask of 0 and 1, which no wrapper such as VecNormalize has scaled"


class PaddedInput:
    """A Sequence, a Graph or a OneOf, which the observation holds as several leaves.

    To a scaler it is one leaf, as in the environment. Its encoder takes a batch of ``encoded``,
    and ``feed`` has the same nesting, with the input that gives each tensor.

    :param name: the text of its path.
    :param value: how it was padded, and where its parts are.
    :param meta: its notes, which say what in the action is an index into its rows.
    """

    def __init__(self, name: str, value: PaddedValue, meta: Mapping[str, Any]) -> None:
        self.path, self.spec, self.route = (name,), value.pad.spec, value.route
        self.meta, self.rows_mask = meta, value.rows_mask
        padded = value.pad.output_spec(self.spec)
        gates = {
            path: tuple(Gate((value.keys[gate.path],), gate.column) for gate in above)
            for path, above in gates_by_path(self.spec).items()
        }
        inputs: dict[_tree.Path, Any] = {}
        #: The inputs of the leaves inside it, by the paths that a scaler knows them by.
        self.elements: dict[_tree.Path, ElementInput] = {}
        for place, _ in leaf_locations(self.spec):
            path = place.padded
            depth = sum(gate.column is None for gate in place.gates)
            leaf = _tree.get(padded, path)
            row = leaf[(0,) * depth] if depth else leaf
            key = value.keys.get(path, _tree.text((name, *path)))
            inputs[path] = ElementInput(key, row, leaf._shape[:depth], gates[path])
            self.elements[place.parts] = inputs[path]
        for path in gates.keys() - inputs.keys():
            inputs[path] = StructureInput(value.keys[path], gates[path], path[-1] == LINKS)

        def encoded(path: _tree.Path, leaf: Spec) -> Spec:
            if isinstance(inputs[path], StructureInput):
                return leaf.to(torch.int64) if path[-1] == LINKS else leaf
            row = inputs[path].encoded
            return row.expand(*inputs[path].axes, *row._shape)

        self.encoded = map_leaves(encoded, padded)
        self.feed = _tree.build(lambda path, _: inputs[path], padded)
