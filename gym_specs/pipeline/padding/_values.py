"""Which leaves of an adapted observation make up one padded value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from gym_specs import _tree
from gym_specs.pipeline import Route
from gym_specs.pipeline.padding._pad import PADDED, Pad
from gym_specs.specs import Graph, Sequence, Spec
from gym_specs.specs._internal import nest


class PaddedValue(NamedTuple):
    """A Sequence, a Graph or a OneOf, as a flat Dict holds it."""

    pad: Pad
    # Where it came from, before it was padded.
    route: Route
    # For each path in its padded form, the key in the Dict.
    keys: dict[_tree.Path, str]

    @property
    def rows_mask(self) -> str | None:
        """The key of the mask of its elements or nodes. A OneOf has none."""
        if isinstance(self.pad.spec, Sequence):
            return self.keys[("mask",)]
        return self.keys[("node_mask",)] if isinstance(self.pad.spec, Graph) else None


def padded_values(spec: Spec, routes: Mapping[_tree.Path, Route]) -> dict[str, PaddedValue]:
    """The values that the leaves of a flat spec are parts of, by the text of their paths."""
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


def gathered(flat: Spec, padded: Mapping[str, PaddedValue]) -> Spec:
    """A flat spec with one leaf for each padded value, in the place of its parts."""
    if not padded:
        return flat
    parts = {key for value in padded.values() for key in value.keys.values()}
    plain = {key: leaf for key, leaf in flat._named_parts() if key not in parts}
    if both := plain.keys() & padded.keys():
        raise ValueError(f"A padded value and another leaf are both called {both}. Rename one.")
    return nest({**plain, **{name: value.pad.spec for name, value in padded.items()}})


def gathered_routes(
    routes: Mapping[_tree.Path, Route], padded: Mapping[str, PaddedValue]
) -> dict[_tree.Path, Route]:
    """The routes of a flat spec, and those of the leaves that :func:`gathered` gives it."""
    return {**routes, **{(name,): value.route for name, value in padded.items()}}


def unpadded(observation: Mapping[str, Any], padded: Mapping[str, PaddedValue]) -> dict[str, Any]:
    """One observation of a flat spec, as a member of its :func:`gathered` spec."""
    result = dict(observation)
    for name, value in padded.items():
        result[name] = value.pad.from_boxes({i: result.pop(key) for i, key in value.keys.items()})
    return result


def _route_of_whole(part: Route, depth: int) -> Route:
    """The route up to the padding, which always says where in the observation the value stood."""
    assert part.split is not None
    if part.split.route.path is not None or part.path is None:
        return part.split.route
    return Route(part.path[:-depth], part.tuple_lengths[:-depth])
