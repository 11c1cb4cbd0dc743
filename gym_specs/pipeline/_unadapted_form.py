"""Adapted observations in the environment's own nesting and axes, which is how scalers see them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from gym_specs import _tree, specs
from gym_specs._tree import Nesting, Value
from gym_specs.pipeline._nesting import Chain, Leafwise, Regroup
from gym_specs.pipeline._pipeline import Pipeline
from gym_specs.pipeline._routes import Route
from gym_specs.pipeline._step import Step
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import nest


class UnadaptedForm:
    """The pipeline from the environment's own form to the leaves of a flat spec, masks aside.

    It undoes only the regrouping and the moves of axes. The values stay those of ``spec``, so it
    holds whatever other wrappers have done to them. Where a later wrapper has added or split
    leaves, the own nesting may lack a place for some: ``is_stale`` tells.
    """

    def __init__(self, spec: Spec, routes: Mapping[_tree.Path, Route]) -> None:
        leaves = {p: s for p, s in _tree.leaves(spec) if SpecMetadata.MASK not in s.metadata}
        nesting = _tree.nesting_of(spec)
        by_own_path: dict[_tree.Path, Route] = {}
        own_leaves: dict[_tree.Path, Spec] = {}
        moved_to: dict[_tree.Path, _tree.Path] = {}
        steps: dict[_tree.Path, Step] = {}
        for path in sorted(leaves, key=_tree.text):
            route = routes.get(path, Route()).or_at(path, nesting)
            own = route.own_path(path)
            by_own_path[own], moved_to[own] = route, path
            own_leaves[own], steps[own] = axes_undone(leaves[path], route)
        source = nest(assemble(by_own_path, own_leaves, 0))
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
    for step in reversed(route.axes):
        if step.can_decode(tuple(leaf.shape)):
            leaf = step.input_spec(leaf)
            steps.insert(0, step)
    return leaf, Chain(tuple(steps))


def assemble(
    routes: Mapping[_tree.Path, Route], leaves: Mapping[_tree.Path, object], depth: int
) -> Value:
    """The nesting of the own paths that share their first ``depth`` keys. The first one decides."""
    if not routes:
        return specs.NonTensor()  # A position that was dropped.
    first = next(iter(routes))
    if len(first) == depth:
        return leaves[first]
    groups: dict[Hashable, dict[_tree.Path, Route]] = {}
    for path, route in routes.items():
        if len(path) > depth:
            groups.setdefault(path[depth], {})[path] = route
    length = routes[first].tuple_lengths[depth]
    if length is None:
        return {key: assemble(group, leaves, depth + 1) for key, group in groups.items()}
    return tuple(assemble(groups.get(key, {}), leaves, depth + 1) for key in range(length))


def _nesting_of_paths(spec: Spec, kept: Mapping[_tree.Path, _tree.Path]) -> Nesting:
    """The layout of a spec, less the top-level keys whose leaves are not kept."""
    layout = _tree.nesting_of(spec)
    if not isinstance(layout, Mapping):
        return layout
    keys = {path[0] for path in kept}
    return {key: inner for key, inner in layout.items() if key in keys}
