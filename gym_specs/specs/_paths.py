"""Paths that lead into the elements of sequences, graphs and unions, in specs and in scalers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from gym_specs import _tree
from gym_specs.specs._base import Spec
from gym_specs.specs._variable import Graph, OneOf, Sequence

# The name of a Sequence's one part. A user may leave it out of a path.
ELEMENT = "element"
VARIABLE_SPECS = (Sequence, Graph, OneOf)

PartsOf = Callable[[Any], Mapping[Hashable, Any] | None]


def spec_parts(spec: Spec) -> dict[Hashable, Spec] | None:
    """The specs inside a container, a Sequence, a Graph or a OneOf. None for any other."""
    has_parts = isinstance(spec, VARIABLE_SPECS) or _tree.members(spec) is not None
    return dict(spec._named_parts()) if has_parts else None


class Place(NamedTuple):
    """A node of a tree, with its path in full and without the steps into elements."""

    path: _tree.Path
    short_path: _tree.Path
    node: Any


def places(
    tree: Any, parts_of: PartsOf, path: _tree.Path = (), short_path: _tree.Path = ()
) -> Iterator[Place]:
    """Every node, parents first."""
    yield Place(path, short_path, tree)
    for name, part in (parts_of(tree) or {}).items():
        is_element = name == ELEMENT and _tree.members(tree) is None
        shorter = short_path if is_element else (*short_path, name)
        yield from places(part, parts_of, (*path, name), shorter)


def resolve(tree: Any, key: Any, parts_of: PartsOf) -> _tree.Path:
    """The full path that a key, a path or the text of a path names. A real key wins."""
    if (path := _tree.find(tree, key)) is not None:
        return path
    known = list(places(tree, parts_of))
    wanted = tuple(key) if isinstance(key, (list, tuple)) else (key,)
    for place in known:
        if any(wanted == p or key == _tree.text(p) for p in (place.path, place.short_path)):
            return place.path
    names = [_tree.text(p.short_path) for p in known if p.short_path and parts_of(p.node) is None]
    hint = f"Use one of {names}." if names else "There are no keys, so give no path."
    raise KeyError(f"There is no path {key!r}. {hint}")


def spec_at(spec: Spec, path: _tree.Path) -> Spec:
    """The spec at a full path."""
    for name in resolve(spec, path, spec_parts) if path else ():
        spec = dict(spec._named_parts())[name]
    return spec


def map_specs(
    function: Callable[[_tree.Path, Spec], Spec], spec: Spec, path: _tree.Path = ()
) -> Spec:
    """A copy of a spec around ``function(path, leaf)``, for the leaves inside elements too."""
    parts = spec_parts(spec)
    if parts is None:
        return function(path, spec)
    names = iter(parts)
    return spec._derive(lambda part: map_specs(function, part, (*path, next(names))))
