"""The record that a space carries of how it was made, and each leaf's route through it.

Worker processes hide their wrappers, and other wrappers make new Dicts of old leaves. So every
leaf that a pipeline changes keeps that whole pipeline, as plain data, with its place in the target.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gym_specs import _tree
from gym_specs.pipeline._nesting import Leafwise, Regroup, unchained
from gym_specs.pipeline._pipeline import Pipeline
from gym_specs.pipeline._step import Step
from gym_specs.specs import Spec


class Move(NamedTuple):
    """A step that a leaf went through, and the path that the leaf had after it."""

    step: Step
    path: _tree.Path


Route = list[Move]


def recorded_target(pipeline: Pipeline) -> Spec:
    """A copy of the pipeline's target whose leaves know how they were made."""
    config, origins = pipeline.to_config(), pipeline.origins()
    target = pipeline.target.clone()
    for path, leaf in _tree.leaves(target):
        sources = origins[path]
        record = _tree.get(pipeline.source, sources[0])._record if len(sources) == 1 else ()
        if _trace(list(pipeline.steps), path):
            record += ({"pipeline": config, "path": list(path)},)
        leaf._set_record(record)
    return target


def recorded_routes(spec: Spec) -> dict[_tree.Path, Route]:
    """For each leaf, the steps that its record tells of, from the environment's side on."""
    steps_of: dict[int, list[Step]] = {}  # Leaves share their pipelines, so read each once.
    routes: dict[_tree.Path, Route] = {}
    for path, leaf in _tree.leaves(spec):
        routes[path] = []
        for entry in leaf._record:
            config = entry["pipeline"]
            if id(config) not in steps_of:
                steps_of[id(config)] = [Step.from_config(step) for step in config["steps"]]
            routes[path] += _trace(steps_of[id(config)], tuple(entry["path"]))
    return routes


def _trace(steps: list[Step], path: _tree.Path) -> Route:
    """The route of the leaf that ends at a path."""
    route: Route = []
    for step in reversed(steps):
        if isinstance(step, Regroup):
            route.insert(0, Move(step, path))
            path = step.sources[path]
        elif isinstance(step, Leafwise):
            before, own = step.step_above(path)
            if own is not None:
                route[:0] = [Move(inner, path) for inner in unchained(own)]
            path = before
        else:  # A step of the whole value, past which no single leaf can be followed.
            return [Move(step, path), *route]
    return route


class Place(NamedTuple):
    """Where a leaf stood before it was first regrouped."""

    path: _tree.Path
    # For each container above the leaf: its length if it is a tuple, and None for a dict.
    tuple_lengths: tuple[int | None, ...]


def first_place(route: Route) -> Place | None:
    """Where the route starts, or None if nothing has regrouped the leaf."""
    for step, path in route:
        if isinstance(step, Regroup):
            source = step.sources[path]
            parents = [_tree.get(step.before, source[:depth]) for depth in range(len(source))]
            return Place(source, tuple(len(p) if isinstance(p, tuple) else None for p in parents))
    return None


def dropped_paths(routes: Mapping[_tree.Path, Route]) -> set[_tree.Path]:
    """All that users asked to leave out on these routes."""
    steps = {id(step): step for route in routes.values() for step, _ in route}
    return {path for step in steps.values() if isinstance(step, Regroup) for path in step.dropped}
