"""The padded form of a Sequence, a Graph and a OneOf, with its spec and its masks.

========  ======================================================================================
Sequence  ``{"elements", "mask"}``
Graph     ``{"nodes", "node_mask"}``, and with an edge spec ``"edges", "edge_links", "edge_mask"``
OneOf     ``{"branch", "branches"}``: a one-hot, and a tuple with a value for every branch
========  ======================================================================================

Elements, nodes and edges keep their nesting, and each of their leaves gains a leading axis.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import BOOL, Array, Shape, broadcast_mask, cast
from gym_specs._host._writers import Sizes
from gym_specs._tree import Key, Value
from gym_specs.convert._internal import holds_strings
from gym_specs.pipeline import TextIds
from gym_specs.specs import Binary, Bounded, Composite, Graph, OneOf, Sequence, Spec
from gym_specs.specs._internal import Container, OneHotBase, Ranged, nest

SEQUENCE, GRAPH, ONE_OF = "sequence", "graph", "one_of"
MASKS = frozenset({"mask", "node_mask", "edge_mask", "branch"})
LINKS = "edge_links"

# The key in a padded Composite's ``meta`` that says which of the three kinds it is.
KIND = "padded_kind"


def padded_kind(spec: Spec) -> str | None:
    return spec.meta.get(KIND) if isinstance(spec, Composite) else None


def is_tensor_form(value: Value) -> bool:
    """Whether a value is already padded and made of tensors, as in an exported graph."""
    if not isinstance(value, dict) or value.keys().isdisjoint({"elements", "nodes", "branches"}):
        return False
    return any(isinstance(value[key], Tensor) for key in value.keys() & MASKS)


class Gate(NamedTuple):
    """The path of a padding mask. For a OneOf, also the column that belongs to one branch."""

    path: _tree.Path
    column: int | None = None


class Location(NamedTuple):
    """The location of a spec inside a Sequence, a Graph or a OneOf, as three kinds of path."""

    # In the padded form, such as ("elements", "size").
    padded: _tree.Path
    # By the names that a spec gives its parts, as scalers do: ("element", "size").
    parts: _tree.Path
    # As in ``max_length=``, where elements add nothing: ("size",).
    short: _tree.Path
    # The masks above it, the outermost first.
    gates: tuple[Gate, ...]
    # Whether it is a whole element, node or edge.
    is_row: bool = False

    def below(self, padded: _tree.Path, part: Key, is_row: bool, gate: Gate | None) -> Location:
        """The location of one part of this spec. ``padded`` and ``gate`` are relative to here."""
        gates = self.gates
        if gate is not None:
            gates = (*gates, Gate((*self.padded, *gate.path), gate.column))
        return Location(
            padded=(*self.padded, *padded),
            parts=(*self.parts, part),
            short=self.short if is_row else (*self.short, part),
            gates=gates,
            is_row=is_row,
        )


_ROOT = Location((), (), (), ())
_ROWS = {
    "element": ("elements", Gate(("mask",))),
    "nodes": ("nodes", Gate(("node_mask",))),
    "edges": ("edges", Gate(("edge_mask",))),
}


def path_of_part(name: Key) -> _tree.Path:
    """Where the padded form has the part that a spec or a scaler calls by this name."""
    return (_ROWS[name][0],) if name in _ROWS else ("branches", name)


def all_places(spec: Spec, place: Location = _ROOT) -> Iterator[tuple[Location, Spec]]:
    """Every spec inside an unpadded spec, with its location, parents first."""
    yield place, spec
    for name, part in spec._named_parts():
        if isinstance(spec, (Sequence, Graph)):
            key, gate = _ROWS[name]
            yield from all_places(part, place.below((key,), name, True, gate))
        elif isinstance(spec, OneOf):
            gate = Gate(("branch",), name)
            yield from all_places(part, place.below(("branches", name), name, False, gate))
        elif isinstance(spec, Container):
            yield from all_places(part, place.below((name,), name, False, None))


def leaf_locations(spec: Spec) -> Iterator[tuple[Location, Spec]]:
    """The leaves among :func:`all_places`."""
    branches = (Container, Sequence, Graph, OneOf)
    return ((place, part) for place, part in all_places(spec) if not isinstance(part, branches))


def gates_by_path(spec: Spec) -> dict[_tree.Path, tuple[Gate, ...]]:
    """The masks that apply to each array of a spec's padded form, masks and links included."""
    gates = {place.padded: place.gates for place, _ in leaf_locations(spec)}
    for place, part in all_places(spec):
        for depth, gate in enumerate(place.gates):
            gates[gate.path] = place.gates[:depth]
        if isinstance(part, Graph) and part.edge_spec is not None:
            gates[(*place.padded, LINKS)] = (*place.gates, Gate((*place.padded, "edge_mask")))
    return gates


def present(padded: Value, gates: tuple[Gate, ...]) -> Array:
    """The rows of a padded value that all of these masks keep."""
    passed = None
    for gate in gates:
        mask = cast(_tree.get(padded, gate.path), BOOL)
        mask = mask if gate.column is None else mask[..., gate.column]
        passed = mask if passed is None else mask & broadcast_mask(passed, mask)
    return passed


def padded_spec(whole: Spec, sizes: Sizes, text_length: int) -> Spec:
    """The spec of the padded form. ``sizes`` has the lengths to pad to, by path."""

    def pad(spec: Spec, path: _tree.Path, axes: Shape) -> Spec:
        if isinstance(spec, Sequence):
            rows = (*axes, sizes[_tree.text(path)][0])
            members = {"elements": pad(spec.feature_spec, path, rows), "mask": _flags(rows)}
            return Composite(members, meta={KIND: SEQUENCE})
        if isinstance(spec, Graph):
            return pad_graph(spec, path, axes)
        if isinstance(spec, OneOf):
            branch = _flags((*axes, len(spec.specs)))
            members = {"branch": branch, "branches": pad_members(spec, path, axes)}
            return Composite(members, meta={KIND: ONE_OF})
        if isinstance(spec, Container):
            return pad_members(spec, path, axes)
        leaf = _numeric_leaf(spec, text_length)
        return leaf.expand(*axes, *leaf._shape) if axes else leaf.clone()

    def pad_members(spec: Spec, path: _tree.Path, axes: Shape) -> Spec:
        members = {}
        for key, part in spec._named_parts():
            with _tree.at((key,)):
                members[key] = pad(part, (*path, key), axes)
        return nest(members if isinstance(spec, Composite) else tuple(members.values()))

    def pad_graph(spec: Graph, path: _tree.Path, axes: Shape) -> Spec:
        nodes, edges = ((*axes, most) for most in sizes[_tree.text(path)])
        members = {"nodes": pad(spec.node_spec, path, nodes), "node_mask": _flags(nodes)}
        if spec.edge_spec is not None:
            members["edges"] = pad(spec.edge_spec, path, edges)
            members["edge_links"] = Bounded(0, nodes[-1] - 1, (*edges, 2), dtype=torch.int32)
            members["edge_mask"] = _flags(edges)
        return Composite(members, meta={KIND: GRAPH})

    return pad(whole, (), ())


def _numeric_leaf(leaf: Spec, text_length: int) -> Spec:
    if isinstance(leaf, Ranged):
        return leaf
    if isinstance(leaf, OneHotBase):
        return Binary(shape=leaf.shape)._labelled_as(leaf)
    if holds_strings(leaf):
        return TextIds.of(leaf, text_length).output_spec(leaf)
    raise TypeError(
        f"Padding needs arrays or text, and this holds a {leaf._summary()}. Turn it into a Box "
        "with MapObservation, or leave the whole leaf out with drop=."
    )


def _flags(shape: Shape) -> Spec:
    return Bounded(False, True, shape, dtype=torch.bool)
