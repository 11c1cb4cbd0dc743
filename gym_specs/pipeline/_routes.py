"""The record that a space carries of how it was made, and each leaf's route through it.

Worker processes hide their wrappers, and other wrappers make new Dicts of old leaves. So every
leaf that a pipeline changes keeps that whole pipeline, as plain data, with its path in the target.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gym_specs import _tree
from gym_specs._tree import Nesting
from gym_specs.pipeline._axes import AxisStep
from gym_specs.pipeline._nesting import Leafwise, Regroup, unchained
from gym_specs.pipeline._pipeline import Pipeline
from gym_specs.pipeline._step import Step
from gym_specs.specs import Spec


@dataclass(frozen=True)
class Route:
    """Where a leaf came from: all that a policy or a scaler needs to know of its wrappers."""

    # Where it stood in the environment's own nesting, or None if nothing has regrouped it.
    path: _tree.Path | None = None
    # For each container above it there: its length if it is a tuple, and None for a dict.
    tuple_lengths: tuple[int | None, ...] = ()
    # The steps that have moved its axes, in their order.
    axes: tuple[AxisStep, ...] = ()
    # What users asked to leave out beside it, and the part of that which a saved model keeps here.
    dropped: tuple[_tree.Path, ...] = ()
    saved_dropped: tuple[_tree.Path, ...] = ()
    # How it became one of several parts of a value, if it did.
    split: Split | None = None

    def own_path(self, path: _tree.Path) -> _tree.Path:
        """Where the leaf that is now at ``path`` stood in the environment."""
        return path if self.path is None else self.path

    def or_at(self, path: _tree.Path, nesting: Nesting = None) -> Route:
        """This route, or if it has no path, that of a leaf at this one. By default, in dicts."""
        if self.path is not None:
            return self
        lengths: list[int | None] = []
        for key in path:
            lengths.append(len(nesting) if isinstance(nesting, tuple) else None)
            nesting = None if nesting is None else _tree.get(nesting, (key,))
        return replace(self, path=path, tuple_lengths=tuple(lengths))


@dataclass(frozen=True)
class Split:
    """A step that made a subtree of one leaf, as padding does."""

    step: Step
    # The path of that leaf at the time, and its route until then.
    path: _tree.Path
    route: Route


def recorded_target(pipeline: Pipeline) -> Spec:
    """A copy of the pipeline's target whose leaves know how they were made."""
    config, origins = pipeline.to_config(), pipeline.origins()
    target = pipeline.target.clone()
    for path, leaf in _tree.leaves(target):
        sources = origins[path]
        record = _tree.get(pipeline.source, sources[0])._record if len(sources) == 1 else ()
        if any(_touches(step, path) for step in pipeline.steps):
            record += ({"pipeline": config, "path": list(path)},)
        leaf._set_record(record)
    return target


def _touches(step: Step, path: _tree.Path) -> bool:
    if not isinstance(step, Leafwise):
        return True
    own = step.step_above(path)[1]
    return own is not None and bool(unchained(own))


def recorded_routes(
    spec: Spec, starts: Mapping[_tree.Path, Route] | None = None
) -> dict[_tree.Path, Route]:
    """The route that each leaf's record tells of. It goes on from any in ``starts``."""
    steps_of: dict[int, list[Step]] = {}  # Leaves share their pipelines, so read each once.
    routes: dict[_tree.Path, Route] = {}
    for path, leaf in _tree.leaves(spec):
        routes[path] = (starts or {}).get(path, Route())
        for entry in leaf._record:
            config = entry["pipeline"]
            if id(config) not in steps_of:
                steps_of[id(config)] = [Step.from_config(step) for step in config["steps"]]
            routes[path] = _followed(routes[path], steps_of[id(config)], tuple(entry["path"]))
    return routes


def _followed(route: Route, steps: Sequence[Step], path: _tree.Path) -> Route:
    """A route after these steps, for the leaf that they leave at a path."""
    if not steps:
        return route
    *earlier, step = steps
    if isinstance(step, Regroup):
        source = step.sources[path]
        route = _followed(route, earlier, source).or_at(source, step.before)
        saved = step.dropped if path == step.first_path else ()
        return replace(
            route, dropped=route.dropped + step.dropped, saved_dropped=route.saved_dropped + saved
        )
    if not isinstance(step, Leafwise):
        return route  # No single leaf can be followed past a step of the whole value.
    source, own = step.step_above(path)
    route = _followed(route, earlier, source)
    if own is None:
        return route
    if source != path and route.split is None:
        return replace(route, split=Split(own, source, route))
    moves = tuple(inner for inner in unchained(own) if isinstance(inner, AxisStep))
    return replace(route, axes=route.axes + moves)
