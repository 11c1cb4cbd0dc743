"""The notes in ``meta["source"]``, which is how saved models tell each leaf's route.

``PPO.load(path, policy_kwargs=...)`` compares the given and the saved arguments with ``==``, so a
route that these notes can tell must always be written as exactly these notes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gym_specs import _tree
from gym_specs.pipeline._axes import CHANNELS_TO_FRONT, AddAxis, MoveAxis
from gym_specs.pipeline._routes import Route, recorded_routes
from gym_specs.specs import Spec

Notes = dict[str, Any]

_IN_META = "source"
# Where a description of a leaf keeps the notes if the user's own ``meta`` has that key.
_BESIDE_META = "route"
_KEYS = {"path", "tuple_lengths", "dropped", "scalar", "channels_last", "extra_axis"}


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
    return isinstance(value, Mapping) and bool(value) and value.keys() <= _KEYS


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
