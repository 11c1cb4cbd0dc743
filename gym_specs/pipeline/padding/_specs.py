"""The spec of a padded value."""

from __future__ import annotations

import torch

from gym_specs import _tree, specs
from gym_specs._arrays import Shape
from gym_specs._host._writers import Sizes
from gym_specs.convert._internal import holds_strings
from gym_specs.pipeline import TextIds
from gym_specs.pipeline.padding._form import GRAPH, KIND, ONE_OF, SEQUENCE
from gym_specs.specs import Spec
from gym_specs.specs._internal import Container, OneHotBase, Ranged, nest


def padded_spec(whole: Spec, sizes: Sizes, text_length: int) -> Spec:
    """The arrays and masks of a spec whose levels have the ``sizes`` of their paths."""

    def pad(spec: Spec, path: _tree.Path, axes: Shape) -> Spec:
        if isinstance(spec, specs.Sequence):
            rows = (*axes, sizes[_tree.text(path)][0])
            members = {"elements": pad(spec.feature_spec, path, rows), "mask": _flags(rows)}
            return specs.Composite(members, meta={KIND: SEQUENCE})
        if isinstance(spec, specs.Graph):
            return pad_graph(spec, path, axes)
        if isinstance(spec, specs.OneOf):
            branch = _flags((*axes, len(spec.specs)))
            members = {"branch": branch, "branches": pad_members(spec, path, axes)}
            return specs.Composite(members, meta={KIND: ONE_OF})
        if isinstance(spec, Container):
            return pad_members(spec, path, axes)
        leaf = _as_numbers(spec, text_length)
        return leaf.expand(*axes, *leaf._shape) if axes else leaf.clone()

    def pad_members(spec: Spec, path: _tree.Path, axes: Shape) -> Spec:
        members = {}
        for key, part in spec._named_parts():
            with _tree.at((key,)):
                members[key] = pad(part, (*path, key), axes)
        return nest(members if isinstance(spec, specs.Composite) else tuple(members.values()))

    def pad_graph(spec: specs.Graph, path: _tree.Path, axes: Shape) -> Spec:
        nodes, edges = ((*axes, most) for most in sizes[_tree.text(path)])
        members = {"nodes": pad(spec.node_spec, path, nodes), "node_mask": _flags(nodes)}
        if spec.edge_spec is not None:
            members["edges"] = pad(spec.edge_spec, path, edges)
            members["edge_links"] = specs.Bounded(0, nodes[-1] - 1, (*edges, 2), dtype=torch.int32)
            members["edge_mask"] = _flags(edges)
        return specs.Composite(members, meta={KIND: GRAPH})

    return pad(whole, (), ())


def _as_numbers(leaf: Spec, text_length: int) -> Spec:
    if isinstance(leaf, Ranged):
        return leaf
    if isinstance(leaf, OneHotBase):
        return specs.Binary(shape=leaf.shape)._labelled_as(leaf)
    if holds_strings(leaf):
        return TextIds.of(leaf, text_length).output_spec(leaf)
    raise TypeError(
        f"Padding needs arrays or text, and this holds a {leaf._summary()}. Turn it into a Box "
        "with MapObservation, or leave the whole leaf out with drop=."
    )


def _flags(shape: Shape) -> Spec:
    return specs.Bounded(False, True, shape, dtype=torch.bool)
