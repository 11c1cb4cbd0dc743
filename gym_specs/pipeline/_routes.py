"""Each leaf's route from the environment's observation, and the two forms in which it is stored.

Worker processes hide their wrappers, and other wrappers make new Dicts of old leaves. So a space
carries a record: every leaf that a pipeline changes keeps that pipeline, as plain data, with its
path in the target.

Saved models hold a route as notes in ``meta["source"]``. ``PPO.load(path, policy_kwargs=...)``
compares the given and the saved arguments with ``==``, so those notes must never change.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gym_specs import _tree
from gym_specs._tree import Nesting
from gym_specs.pipeline._axes import CHANNELS_TO_FRONT, AddAxis, AxisStep, MoveAxis
from gym_specs.pipeline._nesting import Leafwise, Regroup, unchained
from gym_specs.pipeline._pipeline import Pipeline
from gym_specs.pipeline._step import Step
from gym_specs.specs import Spec

Notes = dict[str, Any]

_IN_META = "source"
# Where a description of a leaf keeps the notes if the user's own ``meta`` has that key.
_BESIDE_META = "route"
_TYPES_OF_NOTES = {
    **dict.fromkeys(("path", "tuple_lengths", "dropped"), list),
    **dict.fromkeys(("scalar", "channels_last", "extra_axis"), bool),
}


@dataclass(frozen=True)
class Route:
    """Where a leaf came from: all that a policy or a scaler needs to know of its wrappers."""

    # Where it stood in the environment's own nesting, or None if nothing has regrouped it.
    path: _tree.Path | None = None
    # For each container above it there: its length if it is a tuple, and None for a dict.
    tuple_lengths: tuple[int | None, ...] = ()
    # The steps that have moved its axes, in their order.
    axes: tuple[AxisStep, ...] = ()
    # The paths that ``drop=`` left out of the same observation.
    dropped: tuple[_tree.Path, ...] = ()
    # Saved models list those once, in the notes of the first leaf.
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


def take_routes(spec: Spec) -> dict[_tree.Path, Route]:
    """Each leaf's route, from its notes and then its record. The notes leave ``spec``."""
    noted = {path: leaf for path, leaf in _tree.leaves(spec) if _are_notes(leaf.meta.get(_IN_META))}
    starts = {path: route_of_notes(leaf.meta.pop(_IN_META)) for path, leaf in noted.items()}
    return recorded_routes(spec, starts)


def with_route(description: Mapping[str, Any], route: Route) -> dict[str, Any]:
    """The description of a leaf, which has a ``meta``, with the notes of its route."""
    notes, meta = _notes_of_route(route), description["meta"]
    if _IN_META in meta:
        return {**description, _BESIDE_META: notes}
    return {**description, "meta": {**meta, _IN_META: notes} if notes else meta}


def without_route(description: Mapping[str, Any]) -> tuple[dict[str, Any], Route]:
    """The inverse of :func:`with_route`."""
    rest = {**description, "meta": dict(description["meta"])}
    notes = rest.pop(_BESIDE_META) if _BESIDE_META in rest else rest["meta"].pop(_IN_META, {})
    return rest, route_of_notes(notes)


def _are_notes(value: object) -> bool:
    """Whether a ``meta["source"]`` is what 0.1.0 left on its spaces, and not the user's own."""
    if not (isinstance(value, Mapping) and value):
        return False
    is_typed = all(type(item) is _TYPES_OF_NOTES.get(key) for key, item in value.items())
    return is_typed and ("path" in value) == ("tuple_lengths" in value)


def route_of_notes(notes: Mapping[str, Any]) -> Route:
    """The route that a saved model tells of."""
    moves = {"scalar": AddAxis(0), "channels_last": CHANNELS_TO_FRONT, "extra_axis": AddAxis(3)}
    route = Route(axes=tuple(step for key, step in moves.items() if notes.get(key)))
    if "path" not in notes:
        return route
    dropped = tuple(map(tuple, notes.get("dropped", ())))
    return Route(tuple(notes["path"]), tuple(notes["tuple_lengths"]), route.axes, dropped, dropped)


def _notes_of_route(route: Route) -> Notes:
    notes: Notes = {}
    if route.path is not None:
        notes.update(path=list(route.path), tuple_lengths=list(route.tuple_lengths))
    if route.saved_dropped:
        notes["dropped"] = [list(path) for path in route.saved_dropped]
    for step in route.axes:
        if isinstance(step, MoveAxis):
            notes.update(channels_last=True, extra_axis=False)
        elif isinstance(step, AddAxis) and step.ndim:
            notes.update(channels_last=notes.get("channels_last", False), extra_axis=True)
        else:
            notes["scalar"] = True
    return notes
