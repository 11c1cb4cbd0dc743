"""How many elements, nodes and edges there may be: ``max_length=``, and what was seen."""

from __future__ import annotations

import collections.abc
from collections.abc import Iterator, Mapping
from reprlib import repr as brief
from typing import Any

from gym_specs import _config, _tree
from gym_specs.specs import Graph, OneOf, Sequence, Spec
from gym_specs.specs._internal import Container

# For the text of each path that has a Sequence or a Graph: the most elements or nodes, and edges.
Sizes = Mapping[str, collections.abc.Sequence[int]]


def varies(spec: Spec) -> bool:
    """Whether this is a leaf that padding gives a fixed shape."""
    return isinstance(spec, (Sequence, Graph, OneOf))


def levels(spec: Spec, path: _tree.Path = ()) -> Iterator[tuple[str, Sequence | Graph]]:
    """Every Sequence and Graph at any depth, with the text of its path.

    Elements, nodes and edges add nothing to a path. The branch of a OneOf adds its index.
    """
    if isinstance(spec, (Sequence, Graph)):
        yield _tree.text(path), spec
        for part in spec._parts():
            yield from levels(part, path)
    elif isinstance(spec, (Container, OneOf)):
        for key, part in spec._named_parts():
            yield from levels(part, (*path, key))


def path_text(key: Any) -> str:
    """The text of a key, a path, or the text of a path."""
    return _tree.text(tuple(key)) if isinstance(key, (tuple, list)) else str(key)


def is_within(name: str, outer: str) -> bool:
    """Whether the text of one path is that of another, or of a place below it."""
    return outer in ("", name) or name.startswith(f"{outer}/")


def plain_max_length(max_length: Any) -> Any:
    """``max_length=`` as JSON data, once its numbers are checked."""
    if max_length is None:
        return None
    if not isinstance(max_length, Mapping):
        return _plain_entry("max_length", max_length)
    return {
        path_text(key): _plain_entry(f"max_length[{key!r}]", entry)
        for key, entry in max_length.items()
    }


def _plain_entry(name: str, entry: Any) -> int | list[int]:
    if not isinstance(entry, (tuple, list)):
        return _config.integer(name, entry, 1)
    if len(entry) != 2:
        raise ValueError(f"{name} must be one number or (nodes, edges), got {brief(entry)}.")
    return [_config.integer(f"Each number of {name}", number, 1) for number in entry]


def resolve_sizes(spec: Spec, max_length: Any) -> Sizes:
    """The bounds of each Sequence and Graph, from the nearest entry of ``max_length=`` above it."""
    given = plain_max_length(max_length)
    entries = given if isinstance(given, dict) else {} if given is None else {"": given}
    found = list(levels(spec))
    for key, entry in entries.items():
        below = [level for name, level in found if is_within(name, key)]
        if key and not below:
            known = list(dict.fromkeys(name for name, _ in found))
            hint = f"Use one of {known}." if known else "The observation has none."
            raise KeyError(f"max_length names {key!r}, where no Sequence or Graph is. {hint}")
        if below and isinstance(entry, list) and not any(isinstance(s, Graph) for s in below):
            raise ValueError(
                f"(nodes, edges) is for a Graph, and there is none at {key!r}. Give one number "
                f"for its max_length, in the place of {tuple(entry)}."
            )
    sizes = {}
    for name, level in found:
        above = [key for key in entries if is_within(name, key)]
        if not above:
            with _tree.at((name,) if name else ()):
                raise TypeError(
                    f"A {type(level).__name__} varies in size, so it needs a bound to pad it to. "
                    f"Pass {example_argument(name, level)}. `gym-specs inspect --steps` reports "
                    "the sizes that occur."
                )
        entry = entries[max(above, key=len)]
        sizes[name] = entry if isinstance(entry, list) else [entry, entry]
    return sizes


def example_argument(name: str, level: Spec) -> str:
    """How ``max_length=`` is written for one Sequence or Graph."""
    entry = "(nodes, edges)" if isinstance(level, Graph) and level.edge_spec is not None else "n"
    return f"max_length={{{name!r}: {entry}}}" if name else f"max_length={entry}"


def count_rows(spec: Spec, rows: Any) -> int:
    """The length of one of Gymnasium's batches, which all of its leaves must share."""
    counts: set[int] = set()

    def count(_: Spec, part: Any) -> None:
        if isinstance(part, (str, Mapping)) or not hasattr(part, "__len__") or _is_scalar(part):
            raise TypeError(f"Expected rows along a leading axis, got {brief(part)}.")
        counts.add(len(part))

    _tree.zip_leaves(count, spec, rows)
    if len(counts) > 1:
        raise ValueError(f"Expected as many rows in each leaf, got {sorted(counts)}.")
    return max(counts, default=0)


def _is_scalar(part: Any) -> bool:
    return getattr(part, "ndim", None) == 0


class SizesSeen:
    """Measures each Sequence and Graph in the observations that it is shown.

    ``ranges`` holds the least and the most "elements", "nodes" and "edges" for each path's text.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.ranges: dict[str, dict[str, tuple[int, int]]] = {}

    def add(self, observation: Any) -> None:
        """Measure one observation."""
        self._visit(self._spec, (), observation)

    def max_length(self) -> dict[str, Any] | int | tuple[int, int] | None:
        """The smallest ``max_length=`` that holds all that was seen, or None if none is needed."""
        entries: dict[str, Any] = {}
        for name, _ in levels(self._spec):
            most = {what: high for what, (_, high) in self.ranges.get(name, {}).items()}
            rows = max(most.get("elements", 0), most.get("nodes", 0), 1)
            entries[name] = (rows, max(most["edges"], 1)) if "edges" in most else rows
        return entries[""] if list(entries) == [""] else entries or None

    def _note(self, path: _tree.Path, what: str, count: int) -> None:
        ranges = self.ranges.setdefault(_tree.text(path), {})
        least, most = ranges.get(what, (count, count))
        ranges[what] = min(least, count), max(most, count)

    def _visit(self, spec: Spec, path: _tree.Path, value: Any) -> None:
        if isinstance(spec, Container):
            for key, member in spec._named_parts():
                self._visit(member, (*path, key), value[key])
        elif isinstance(spec, OneOf):
            index = spec._branch(value)
            self._visit(spec.specs[index], (*path, index), value[1])
        elif isinstance(spec, Graph):
            self._visit_rows(spec.node_spec, path, "nodes", value.nodes)
            if spec.edge_spec is not None:
                self._visit_rows(spec.edge_spec, path, "edges", value.edges)
        elif isinstance(spec, Sequence) and spec.stack:
            self._visit_rows(spec.feature_spec, path, "elements", value)
        elif isinstance(spec, Sequence):
            self._note(path, "elements", len(value))
            for element in value:
                self._visit(spec.feature_spec, path, element)

    def _visit_rows(self, spec: Spec, path: _tree.Path, what: str, rows: Any) -> None:
        self._note(path, what, 0 if rows is None else count_rows(spec, rows))
        for inner, leaf in _tree.leaves(spec):
            if varies(leaf) and rows is not None:
                for row in _tree.get(rows, inner):
                    self._visit(leaf, (*path, *inner), row)
