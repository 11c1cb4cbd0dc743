"""Adapted observations in the environment's own nesting and axes, which is how scalers see them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from gym_specs import _tree, specs
from gym_specs._tree import Nesting, Value
from gym_specs.pipeline._axes import AxisStep
from gym_specs.pipeline._nesting import Chain, Leafwise, Regroup
from gym_specs.pipeline._pipeline import Pipeline
from gym_specs.pipeline._routes import Place, Route, first_place
from gym_specs.pipeline._step import Step
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import nest


class OwnForm:
    """The pipeline from the environment's own form to the leaves of a flat spec, masks aside.

    It undoes only the regrouping and the moves of axes. The values stay those of ``spec``, so it
    holds whatever other wrappers have done to them. Where a later wrapper has added or split
    leaves, the own nesting may lack a place for some: ``is_stale`` tells.
    """

    def __init__(self, spec: Spec, routes: Mapping[_tree.Path, Route]) -> None:
        leaves = {p: s for p, s in _tree.leaves(spec) if SpecMetadata.MASK not in s.metadata}
        places: dict[_tree.Path, Place] = {}
        own_leaves: dict[_tree.Path, Spec] = {}
        moved_to: dict[_tree.Path, _tree.Path] = {}
        steps: dict[_tree.Path, Step] = {}
        for path in sorted(leaves, key=_tree.text):
            route = routes.get(path, [])
            place = first_place(route) or Place(path, _tuple_lengths(spec, path))
            places[place.path], moved_to[place.path] = place, path
            own_leaves[place.path], steps[place.path] = axes_undone(leaves[path], route)
        source = nest(assemble(list(places.values()), own_leaves, 0))
        #: For each leaf of the own form, its path in ``spec``.
        self.paths = {own: moved_to[own] for own in source.paths() if own in moved_to}
        #: For each of those, the steps from its own axes to those in ``spec``.
        self.steps = {own: steps[own] for own in self.paths}
        self.is_stale = len(self.paths) < len(leaves)
        sources = {path: own for own, path in self.paths.items()}
        regroup = Regroup(_tree.nesting_of(source), _nesting_of_paths(spec, sources), sources)
        self.pipeline = Pipeline(source, [Leafwise(self.steps), regroup])


def axes_undone(leaf: Spec, route: Route) -> tuple[Spec, Step]:
    """A leaf with the axes that it had, and the steps from there. A step that is stale stays."""
    steps: list[Step] = []
    for step, _ in reversed(route):
        if isinstance(step, AxisStep) and step.can_decode(tuple(leaf.shape)):
            leaf = step.input_spec(leaf)
            steps.insert(0, step)
    return leaf, Chain(tuple(steps))


def _tuple_lengths(spec: Spec, path: _tree.Path) -> tuple[int | None, ...]:
    parents = [_tree.get(spec, path[:depth]) for depth in range(len(path))]
    return tuple(len(parent) if isinstance(parent, specs.Tuple) else None for parent in parents)


def assemble(places: list[Place], leaves: Mapping[_tree.Path, object], depth: int) -> Value:
    """The nesting of the places that share their first ``depth`` keys. The first one decides."""
    if not places:
        return specs.NonTensor()  # A position that was dropped.
    first = places[0]
    if len(first.path) == depth:
        return leaves[first.path]
    groups: dict[Hashable, list[Place]] = {}
    for place in places:
        if len(place.path) > depth:
            groups.setdefault(place.path[depth], []).append(place)
    length = first.tuple_lengths[depth]
    if length is None:
        return {key: assemble(group, leaves, depth + 1) for key, group in groups.items()}
    return tuple(assemble(groups.get(key, []), leaves, depth + 1) for key in range(length))


def _nesting_of_paths(spec: Spec, kept: Mapping[_tree.Path, _tree.Path]) -> Nesting:
    """The layout of a spec, less the top-level keys whose leaves are not kept."""
    layout = _tree.nesting_of(spec)
    if not isinstance(layout, Mapping):
        return layout
    keys = {path[0] for path in kept}
    return {key: inner for key, inner in layout.items() if key in keys}
