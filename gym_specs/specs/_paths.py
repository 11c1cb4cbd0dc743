"""Paths that lead into the elements of sequences, graphs and unions, in specs and in scalers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from gym_specs import _tree
from gym_specs._tree import Key, Value
from gym_specs.specs._base import Spec
from gym_specs.specs._variable import varies

# The name of a Sequence's one part. A user may leave it out of a path.
ELEMENT = "element"

PartsOf = Callable[[Any], Mapping[Hashable, Any] | None]


def spec_parts(spec: Spec) -> dict[Hashable, Spec] | None:
    """The specs inside a container, a Sequence, a Graph or a OneOf. None for any other."""
    has_parts = varies(spec) or _tree.members(spec) is not None
    return dict(spec._named_parts()) if has_parts else None


class Node(NamedTuple):
    """A part of a tree, with its path in full and without the steps into elements."""

    path: _tree.Path
    short_path: _tree.Path
    part: Value


def nodes(
    tree: Any, parts_of: PartsOf, path: _tree.Path = (), short_path: _tree.Path = ()
) -> Iterator[Node]:
    """Every node, parents first."""
    yield Node(path, short_path, tree)
    for name, part in (parts_of(tree) or {}).items():
        is_element = name == ELEMENT and _tree.members(tree) is None
        shorter = short_path if is_element else (*short_path, name)
        yield from nodes(part, parts_of, (*path, name), shorter)


def innermost(tree: Any, parts_of: PartsOf) -> list[Node]:
    """The nodes that have no parts."""
    return [node for node in nodes(tree, parts_of) if parts_of(node.part) is None]


def resolve(tree: Any, key: Key, parts_of: PartsOf) -> _tree.Path:
    """The full path that a key, a path or the text of a path names. A real key wins."""
    return resolve_all(tree, [key], parts_of)[0]


def resolve_all(tree: Any, keys: Iterable[Key], parts_of: PartsOf) -> list[_tree.Path]:
    """:func:`resolve` for many keys, with at most one walk of the tree."""
    spellings: dict[_tree.Path | str, _tree.Path] = {}
    paths = []
    for key in keys:
        path = _tree.find_by_keys(tree, key)
        if path is None:
            spellings = spellings or _spellings(tree, parts_of)
            as_path = tuple(key) if isinstance(key, (list, tuple)) else (key,)
            path = spellings.get(key) if isinstance(key, str) else None
            path = spellings.get(as_path) if path is None else path
        if path is None:
            known = [node.short_path for node in innermost(tree, parts_of)]
            raise _tree.no_such_path(key, [_tree.text(short) for short in known if short])
        paths.append(path)
    return paths


def _spellings(tree: Any, parts_of: PartsOf) -> dict[_tree.Path | str, _tree.Path]:
    """Each way to name a node, with its full path. A path that needs no element comes first."""
    spellings: dict[_tree.Path | str, _tree.Path] = {}
    for path, _ in _tree.nodes(tree):
        if path:
            spellings.setdefault(_tree.text(path), path)
    for node in nodes(tree, parts_of):
        for path in (node.path, node.short_path):
            spellings.setdefault(path, node.path)
            spellings.setdefault(_tree.text(path), node.path)
    return spellings


def spec_at(spec: Spec, path: _tree.Path) -> Spec:
    """The spec at a full path."""
    for name in resolve(spec, path, spec_parts) if path else ():
        is_container = _tree.members(spec) is not None
        spec = _tree.get(spec, (name,)) if is_container else dict(spec._named_parts())[name]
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
