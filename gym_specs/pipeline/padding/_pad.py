"""The step that pads a Sequence, a Graph or a OneOf, and the Dict keys that hold its arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gym_specs import _tree, specs
from gym_specs._arrays import INT64, Constants, as_array, broadcast_mask
from gym_specs._host._writers import Writer, writer_for
from gym_specs._tensors import NUMPY_DTYPES, select
from gym_specs._tree import Value
from gym_specs.convert._internal import plain_space
from gym_specs.pipeline import (
    AddAxis,
    AsNumbers,
    Cast,
    Chain,
    Label,
    Leafwise,
    Pipeline,
    Regroup,
    Route,
    Shift,
    Step,
)
from gym_specs.pipeline.padding._form import (
    Gate,
    gates_by_path,
    is_tensor_form,
    padded_spec,
    present,
)
from gym_specs.pipeline.padding._sizes import MaxLength, levels, resolve_sizes
from gym_specs.specs import Spec
from gym_specs.specs._internal import (
    Numeric,
    Ranged,
    compact,
    holds_indices,
    looks_like_image,
    nest,
    varies,
)

# The limit for one padded observation. It also keeps every index exact in float32, to which SB3
# casts them.
MAX_PADDED_NUMBERS = 2**24

# The key in ``meta`` that marks a leaf as a part of a padded value, with its path in that value.
PADDED = "padded"


@dataclasses.dataclass(frozen=True, eq=False)
class Pad(Step):
    """Pads one Sequence, Graph or OneOf, and all that is nested in it, to arrays and masks.

    Padding holds each leaf's member nearest to zero. ``encode`` takes one value, since a batch of
    Python objects has no axes, and refuses one that is too large. It also takes the padded form as
    tensors with any leading axes, and then only resets the padding.

    ``decode`` gives None for the edges of a graph that has none, even if they were empty arrays.
    """

    runs_on_host = True

    spec: Spec
    # For the path of each Sequence or Graph in ``spec``: the maximum numbers of elements or nodes,
    # and of edges.
    sizes: Mapping[str, Sequence[int]]
    text_length: int = 256

    def for_spec(self, spec: Spec) -> Pad:
        """The same padding for a spec of the same structure, such as this one before scaling."""
        return dataclasses.replace(self, spec=spec)

    @property
    def size(self) -> int:
        """How many numbers the padded form has."""
        return self._writer.size

    def boxes(self) -> dict[_tree.Path, Spec]:
        """For each path in the padded form, the Box that a padded observation has for it."""
        leaves = _tree.leaves(self.output_spec(self.spec))
        return {path: self._to_boxes[path].output_spec(leaf) for path, leaf in leaves}

    def from_boxes(self, arrays: Mapping[_tree.Path, np.ndarray]) -> Value:
        """Decode the original value from one array for each of :meth:`boxes` that has elements."""
        decoded = {path: self._to_boxes[path].decode(x) for path, x in arrays.items()}
        return self.decode(_tree.build(decoded.get, self._blank))

    def output_spec(self, spec: Spec) -> Spec:
        return padded_spec(spec, self.sizes, self.text_length)

    def encode(self, x: Value) -> Value:
        if is_tensor_form(x):
            return _tree.build(lambda path, _: self._with_padding_reset(x, path), self._blank)
        out = _tree.map_plain(np.ndarray.copy, self._blank)
        self._writer.write(out, (), x)
        return out

    def decode(self, y: Value) -> Value:
        if is_tensor_form(y):
            return y
        return self._writer.read(_tree.zip_leaves(lambda _, x: as_array(x), self._blank, y), ())

    def _with_padding_reset(self, padded: Value, path: _tree.Path) -> Tensor:
        x, gates = _tree.get(padded, path), self._gates[path]
        if not gates:
            return x
        keep, fill = broadcast_mask(present(padded, gates), x), self._fills[path].like(x).fill
        return select(keep, x, fill)

    @cached_property
    def _writer(self) -> Writer:
        return writer_for(plain_space(self.spec), self.sizes, self.text_length)

    @cached_property
    def _blank(self) -> Any:
        """The padded form of an empty value: nothing but padding."""
        return _tree.build(lambda _, leaf: _blank_of(leaf), self.output_spec(self.spec))

    @cached_property
    def _to_boxes(self) -> dict[_tree.Path, Step]:
        leaves = _tree.leaves(self.output_spec(self.spec))
        return {path: _to_plain_box(leaf, path) for path, leaf in leaves}

    @cached_property
    def _gates(self) -> dict[_tree.Path, tuple[Gate, ...]]:
        return gates_by_path(self.spec)

    @cached_property
    def _fills(self) -> dict[_tree.Path, Constants]:
        return {path: Constants(fill=compact(fill)) for path, fill in _tree.leaves(self._blank)}


def _blank_of(leaf: Ranged) -> np.ndarray:
    """The padding of one leaf. It is made without torch, since an export may be tracing."""
    nearest = np.zeros((), leaf._low.dtype).clip(leaf._low, leaf._high)
    return np.broadcast_to(nearest, leaf._shape).astype(NUMPY_DTYPES[leaf._dtype], order="C")


def _to_plain_box(leaf: Spec, path: _tree.Path) -> Step:
    """The step that turns one padded array into a Box that SB3 will not preprocess."""
    steps: list[Step] = []
    if holds_indices(leaf):
        if leaf._sizes.max(initial=0) > MAX_PADDED_NUMBERS:
            with _tree.at(path):
                raise ValueError(
                    f"An index in a padded value may have {MAX_PADDED_NUMBERS:,} options, got "
                    f"{leaf._sizes.max():,}. Make it a Box, or split it into several."
                )
        steps += [Shift.of(leaf), AsNumbers(), Cast(INT64, np.dtype(np.int32))]
    elif not isinstance(leaf, Numeric):
        steps.append(AsNumbers())
    if not leaf.ndim or looks_like_image(leaf):
        steps.append(AddAxis(leaf.ndim))
    return Chain((*steps, Label({PADDED: list(path)})))


def padding_pipeline(spec: Spec, max_length: MaxLength, text_length: int) -> Pipeline:
    """Pad all that varies in size, and put every array into one Dict, under its path's text."""
    sizes = resolve_sizes(spec, max_length)
    pads = {}
    for path, leaf in _tree.leaves(spec):
        if varies(leaf):
            # ``sizes`` has paths from the root, and a Pad needs them relative to its own leaf.
            inner = zip(levels(leaf), levels(leaf, path), strict=True)
            own_sizes = {relative: sizes[full] for (relative, _), (full, _) in inner}
            pads[path] = Pad(leaf, own_sizes, text_length)
    _check_size(pads)
    padded = Leafwise(pads).output_spec(spec)
    boxes = {
        (*path, *inner): step for path, pad in pads.items() for inner, step in pad._to_boxes.items()
    }
    into_one_dict = Regroup.by_text(padded, padded.paths())
    return Pipeline(spec, [Leafwise(pads), Leafwise(boxes), into_one_dict])


def _check_size(pads: Mapping[_tree.Path, Pad]) -> None:
    counts = {}
    for path, pad in pads.items():
        with _tree.at(path):
            counts[path] = pad.size
    if sum(counts.values()) > MAX_PADDED_NUMBERS:
        largest = max(counts, key=counts.__getitem__)
        with _tree.at(largest):
            raise ValueError(
                f"Padded, one observation would hold {sum(counts.values()):,} numbers, and the "
                f"limit is {MAX_PADDED_NUMBERS:,}. Lower max_length. Levels inside one another "
                "multiply, so give each its own entry."
            )


class PaddedValue(NamedTuple):
    """A padded Sequence, Graph or OneOf, whose arrays are keys of a flat Dict."""

    pad: Pad
    # Where it came from, before it was padded.
    route: Route
    # For each path in its padded form, the key in the Dict.
    keys: dict[_tree.Path, str]

    @property
    def rows_mask(self) -> str | None:
        """The key of the mask of its elements or nodes. A OneOf has none."""
        if isinstance(self.pad.spec, specs.Sequence):
            return self.keys[("mask",)]
        return self.keys[("node_mask",)] if isinstance(self.pad.spec, specs.Graph) else None


def padded_values(spec: Spec, routes: Mapping[_tree.Path, Route]) -> dict[str, PaddedValue]:
    """Group the leaves of a flat spec into padded values, by the text of their paths."""
    values: dict[str, PaddedValue] = {}
    for path, leaf in _tree.leaves(spec):
        split = routes[path].split
        if split is None or not isinstance(split.step, Pad) or PADDED not in leaf.meta or not path:
            continue
        name, inner = _tree.text(split.path), tuple(leaf.meta[PADDED])
        if name not in values:
            values[name] = PaddedValue(split.step, _route_of_whole(routes[path], len(inner)), {})
        values[name].keys[inner] = str(path[0])
    return values


def unpadded_spec(flat: Spec, padded: Mapping[str, PaddedValue]) -> Spec:
    """A flat spec in which the arrays of each padded value are replaced by its original spec."""
    if not padded:
        return flat
    parts = {key for value in padded.values() for key in value.keys.values()}
    plain = {key: leaf for key, leaf in flat._named_parts() if key not in parts}
    if both := plain.keys() & padded.keys():
        raise ValueError(f"A padded value and another leaf are both called {both}. Rename one.")
    return nest({**plain, **{name: value.pad.spec for name, value in padded.items()}})


def unpadded_routes(
    routes: Mapping[_tree.Path, Route], padded: Mapping[str, PaddedValue]
) -> dict[_tree.Path, Route]:
    """The routes of a flat spec, and those of the leaves that :func:`unpadded_spec` gives it."""
    return {**routes, **{(name,): value.route for name, value in padded.items()}}


def unpadded(observation: Mapping[str, Any], padded: Mapping[str, PaddedValue]) -> dict[str, Any]:
    """One observation of a flat spec, as a member of its :func:`unpadded_spec` spec."""
    result = dict(observation)
    for name, value in padded.items():
        arrays = {path: result.pop(key) for path, key in value.keys.items()}
        result[name] = value.pad.from_boxes(arrays)
    return result


def _route_of_whole(part: Route, depth: int) -> Route:
    """The route of a whole padded value, from that of an array ``depth`` levels inside it."""
    assert part.split is not None
    if part.split.route.path is not None or part.path is None:
        return part.split.route
    return Route(part.path[:-depth], part.tuple_lengths[:-depth])
