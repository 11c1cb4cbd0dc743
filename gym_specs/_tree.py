"""Traversal of nested values (mappings, plain tuples and container specs), and their paths."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from reprlib import repr as brief
from typing import Any, TypeAlias

#: A tensor, an array, an object, or dicts and tuples of them. Only its spec tells which, so the
#: type checker cannot.
Value: TypeAlias = Any
#: A key of a dict, a position in a tuple, a tuple of those, or their text such as ``"arm/0"``.
Key: TypeAlias = Any
Function = Callable[[Value], Value]
Path = tuple[Hashable, ...]
Members = Mapping[Key, Value] | tuple[Value, ...]
#: The nesting of a value: plain dicts and tuples, with None for each leaf.
Nesting = Mapping[Hashable, "Nesting"] | tuple["Nesting", ...] | None

MAX_DEPTH = 32


class Branch:
    """Base class of objects that are traversed like the dict or tuple in their ``_members``."""

    _members: Any


def members(node: object) -> Members | None:
    """The children of a branch, or None for a leaf. A named tuple is a leaf."""
    if isinstance(node, Branch):
        return node._members
    return node if type(node) is tuple or isinstance(node, Mapping) else None


def entries(children: Members) -> Iterator[tuple[Key, Value]]:
    """The ``(key, child)`` pairs of a dict, or the ``(position, child)`` pairs of a tuple."""
    return enumerate(children) if isinstance(children, tuple) else iter(children.items())


def keys_of(children: Members) -> Members:
    """A dict or tuple like ``children``, with each child replaced by its own key."""
    if isinstance(children, tuple):
        return tuple(range(len(children)))
    return {key: key for key in children}


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(
            f"Nested more than {MAX_DEPTH} levels deep. Flatten it, and check that no "
            "container holds itself."
        )


def nodes(tree: object, path: Path = ()) -> Iterator[tuple[Path, Value]]:
    """Every branch and leaf with its path, parents first."""
    check_depth(len(path))
    yield path, tree
    for key, child in entries(members(tree) or ()):
        yield from nodes(child, (*path, key))


def leaves(tree: object) -> Iterator[tuple[Path, Value]]:
    """Every leaf with its path, in the tree's order."""
    return ((path, node) for path, node in nodes(tree) if members(node) is None)


def build(fn: Callable[[Path, Value], Value], tree: object, path: Path = ()) -> Value:
    """Rebuild a tree as plain dicts and tuples, with ``fn(path, leaf)`` for each leaf."""
    check_depth(len(path))
    children = members(tree)
    if children is None:
        with at(path):
            return fn(path, tree)
    built = {key: build(fn, child, (*path, key)) for key, child in entries(children)}
    return tuple(built.values()) if isinstance(children, tuple) else built


def map_plain(fn: Function, tree: Value) -> Value:
    """A faster :func:`build` for plain dicts and tuples, whose ``fn`` gets no path."""
    if isinstance(tree, dict):
        return {key: map_plain(fn, member) for key, member in tree.items()}
    if type(tree) is tuple:
        return tuple([map_plain(fn, member) for member in tree])
    return fn(tree)


def nesting_of(tree: object) -> Nesting:
    return build(lambda _path, _leaf: None, tree)


def each(fn: Function, children: Members) -> Value:
    """A dict or tuple of ``fn(child)`` for the direct children. An error names the key."""
    return pair(lambda child, _: fn(child), children, children)


def pair(
    fn: Callable[[Value, Value], Value], children: Members, value: Value, extra: bool = False
) -> Value:
    """A dict or tuple of ``fn(child, value[key])`` for the direct children.

    With ``extra``, keys that only the value has are kept as they are.
    """
    positional = type(children) is tuple
    if positional:
        if not isinstance(value, (tuple, list)) or len(value) != len(children):
            raise ValueError(f"Expected a tuple of {len(children)} members, got {brief(value)}.")
    elif type(value) is not dict or value.keys() != children.keys():  # type: ignore[union-attr]
        _check_keys(children, value, extra)
    result = dict(value) if extra and not positional else {}
    key = None
    try:
        for key, child in entries(children):
            result[key] = fn(child, value[key])
    except (ValueError, TypeError) as error:
        _locate(error, (key,))
        raise
    return tuple(result.values()) if positional else result


def _check_keys(children: Members, value: Value, extra: bool) -> None:
    if not hasattr(value, "keys"):
        raise TypeError(f"Expected a dict with the keys {list(children)}, got {brief(value)}.")
    given = dict.fromkeys(value.keys())
    for key in children:
        if key not in given:
            with at((key,)):
                raise ValueError(f"This key is missing; the value has {brief(list(given))}.")
    if extra:
        return
    for key in given:
        if key not in children:
            with at((key,)):
                raise ValueError(f"This key is not expected; the keys are {brief(list(children))}.")


def each_row(fn: Function, batch: Value) -> list[Value]:
    """Apply ``fn`` to each row of a tuple, a list or an array. An error names the row."""
    is_sized = isinstance(batch, list) or type(batch) is tuple or getattr(batch, "ndim", 0) > 0
    if not is_sized:
        raise TypeError(
            f"Expected a tuple or a list with one value for each row, got {brief(batch)}."
        )
    if not len(batch):
        raise ValueError("Expected at least one row, got none.")
    results = []
    try:
        for row in batch:
            results.append(fn(row))
    except (ValueError, TypeError) as error:
        vars(error).pop("_located", None)
        error.args = (f"In row {len(results)}: {error}",)
        raise
    return results


def zip_leaves(
    fn: Callable[[Value, Value], Value], tree: object, value: Value, extra: bool = False
) -> Value:
    """``fn(leaf, part)`` at every leaf of ``tree``, for a value of the same nesting."""
    children = members(tree)
    if children is None:
        return fn(tree, value)
    return pair(lambda child, part: zip_leaves(fn, child, part, extra), children, value, extra)


def plan(functions: Value, extra: bool = False) -> Function:
    """Combine a tree of functions into one picklable function of a nested value."""
    children = members(functions)
    if children is None:
        return functions
    return partial(pair, _call, each(lambda child: plan(child, extra), children), extra=extra)


def at_paths(functions: Mapping[Path, Function]) -> Function:
    """A function that applies each of ``functions`` at its path, and keeps the rest."""
    if not functions:
        return unchanged
    if () in functions:
        return functions[()]
    by_key: dict[Hashable, dict[Path, Function]] = {}
    for path, function in functions.items():
        by_key.setdefault(path[0], {})[path[1:]] = function
    return partial(_at_keys, {key: at_paths(inner) for key, inner in by_key.items()})


def _at_keys(functions: dict[Hashable, Function], value: Value) -> Value:
    if not isinstance(value, (tuple, list)):
        return pair(_call, functions, value, extra=True)
    by_position = pair(_call, functions, dict(enumerate(value)), extra=True)
    return tuple(by_position.values())


def _call(fn: Function, value: Value) -> Value:
    return fn(value)


def unchanged(value: Value) -> Value:
    return value


def nesting_check(tree: object) -> Function:
    """A function that raises unless its argument is nested like ``tree``, and returns it."""
    return plan(build(lambda *_: unchanged, tree))


def get(value: Value, path: Path) -> Value:
    """The node at a path."""
    for key in path:
        value = (value._members if isinstance(value, Branch) else value)[key]
    return value


def replace(tree: Value, path: Path, fn: Function) -> Value:
    """Replace the node at ``path`` by ``fn(node)``. Only the containers above it are copied."""
    if not path:
        return fn(tree)
    children = members(tree) or tuple(tree)
    copied = dict(entries(children))
    copied[path[0]] = replace(copied[path[0]], path[1:], fn)
    return tuple(copied.values()) if isinstance(children, tuple) else copied


def text(path: Path) -> str:
    """A path as users write it: ``"arm/0"``."""
    return "/".join(map(str, path))


def is_within(path: Path, outer: Path) -> bool:
    """Whether a path is ``outer``, or lies below it."""
    return path[: len(outer)] == outer


def is_text_within(name: str, outer: str) -> bool:
    """As :func:`is_within`, for the texts of paths."""
    return outer in ("", name) or name.startswith(f"{outer}/")


def key_text(key: Key) -> str:
    """The text of a key, a path, or the text of a path."""
    return text(tuple(key)) if isinstance(key, (tuple, list)) else str(key)


def where(paths: list[Path]) -> str:
    """The phrase " at [...]" for an error message, or "" if the value is not nested."""
    return "" if paths == [()] else f" at {[text(path) for path in paths]}"


def find(tree: object, key: Key) -> Path | None:
    """The path of a key, a path or a text such as ``"arm/0"``, or None.

    A key that really contains a slash takes precedence over the text of a path.
    """
    path = find_by_keys(tree, key)
    if path is None and isinstance(key, str):
        return next((path for path, _ in nodes(tree) if path and text(path) == key), None)
    return path


def find_by_keys(tree: object, key: Key) -> Path | None:
    """As :func:`find`, but faster, since it does not accept the text of a path."""
    if isinstance(key, list):  # A path that went through JSON.
        key = tuple(key)
    candidates = [(key,), key] if isinstance(key, tuple) else [(key,)]
    for path in candidates:
        node = tree
        for step in path:
            children = members(node) or ()
            if isinstance(children, tuple):
                if type(step) is not int or not 0 <= step < len(children):
                    break
            elif step not in children:
                break
            node = children[step]
        else:
            return path
    return None


def resolve(tree: object, key: Key) -> Path:
    """As :func:`find`, with an error that lists the paths."""
    path = find(tree, key)
    if path is None:
        raise no_such_path(key, [text(path) for path, _ in leaves(tree) if path])
    return path


def no_such_path(key: Key, known: list[str]) -> KeyError:
    hint = f"Use one of {known}." if known else "There are no keys, so give no path."
    return KeyError(f"There is no path {key!r}. {hint}")


def resolve_all(tree: object, keys: Iterable[Key]) -> list[Path]:
    """:func:`resolve` for many keys, with one walk of the tree."""
    by_text: dict[str, Path] = {}
    for path, _ in nodes(tree):
        if path:
            by_text.setdefault(text(path), path)
    paths = []
    for key in keys:
        is_text = isinstance(key, str) and key in by_text and find_by_keys(tree, key) is None
        paths.append(by_text[key] if is_text else resolve(tree, key))
    return paths


class at:
    """A context manager that prefixes any ValueError or TypeError with a path."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, (ValueError, TypeError)) and self.path:
            _locate(error, self.path)


def _locate(error: Exception, path: Path) -> None:
    """Prefix an error's message with a path, joined to any path that it has already."""
    inner, message = vars(error).get("_located", ((), str(error)))
    vars(error)["_located"] = (path + inner, message)
    error.args = (f"At {text(path + inner)!r}: {message}",)
