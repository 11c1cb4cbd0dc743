"""The notes in ``meta["source"]``, which is how saved models tell each leaf's route.

``PPO.load(path, policy_kwargs=...)`` compares the given and the saved arguments with ``==``, so a
route that these notes can tell must always be written as exactly these notes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gym_specs import _tree
from gym_specs._tree import Nesting
from gym_specs.pipeline._axes import CHANNELS_TO_FRONT, AddAxis, MoveAxis
from gym_specs.pipeline._nesting import Regroup
from gym_specs.pipeline._routes import Move, Route, first_place, recorded_routes
from gym_specs.specs import Spec

Notes = dict[str, Any]

_IN_META = "source"
# Where a description of a leaf keeps the notes if the user's own ``meta`` has that key.
_BESIDE_META = "route"
_KEYS = {"path", "tuple_lengths", "dropped", "scalar", "channels_last", "extra_axis"}


def take_routes(spec: Spec) -> dict[_tree.Path, Route]:
    """Each leaf's route, from its notes and then its record. The notes leave ``spec``."""
    routes = recorded_routes(spec)
    for path, leaf in _tree.leaves(spec):
        if _are_notes(leaf.meta.get(_IN_META)):
            routes[path][:0] = route_of_notes(leaf.meta.pop(_IN_META))
    return routes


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
    """The notes tell of one leaf only, so its regrouping holds no other."""
    route: Route = []
    if "path" in notes:
        path = tuple(notes["path"])
        dropped = tuple(map(tuple, notes.get("dropped", ())))
        before = _layout_around(path, notes["tuple_lengths"])
        route.append(Move(Regroup(before, None, {(): path}, dropped), ()))
    if notes.get("scalar"):
        route.append(Move(AddAxis(0), ()))
    if notes.get("channels_last"):
        route.append(Move(CHANNELS_TO_FRONT, ()))
    if notes.get("extra_axis"):
        route.append(Move(AddAxis(3), ()))
    return route


def _layout_around(path: _tree.Path, tuple_lengths: list[int | None]) -> Nesting:
    layout: Nesting = None
    for key, length in zip(reversed(path), reversed(tuple_lengths), strict=True):
        if length is None:
            layout = {key: layout}
        else:
            layout = tuple(layout if position == key else None for position in range(length))
    return layout


def _notes_of_route(route: Route) -> Notes:
    notes: Notes = {}
    if place := first_place(route):
        notes.update(path=list(place.path), tuple_lengths=list(place.tuple_lengths))
    for step, path in route:
        if isinstance(step, Regroup):
            # Only the leaf with the first name tells what was dropped.
            if step.dropped and path == step.first_path:
                notes["dropped"] = notes.get("dropped", []) + [list(p) for p in step.dropped]
        elif isinstance(step, MoveAxis):
            notes.update(channels_last=True, extra_axis=False)
        elif isinstance(step, AddAxis) and step.ndim:
            notes.update(channels_last=notes.get("channels_last", False), extra_axis=True)
        elif isinstance(step, AddAxis):
            notes["scalar"] = True
    return notes
