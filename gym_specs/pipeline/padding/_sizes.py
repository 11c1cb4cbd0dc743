"""Reads ``max_length=``, the maximum numbers of elements, nodes and edges."""

from __future__ import annotations

import collections.abc
from collections.abc import Iterator, Mapping
from reprlib import repr as brief

from gym_specs import _config, _tree
from gym_specs._host._writers import Sizes
from gym_specs._tree import Key
from gym_specs.specs import Graph, OneOf, Sequence, Spec
from gym_specs.specs._internal import Container

#: All that ``max_length=`` takes: one number, ``(nodes, edges)``, or one of those for each path.
MaxLength = (
    int | collections.abc.Sequence[int] | Mapping[Key, int | collections.abc.Sequence[int]] | None
)
_Entry = int | list[int]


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


def plain_max_length(max_length: MaxLength) -> _Entry | dict[str, _Entry] | None:
    """``max_length=`` as JSON data, once its numbers are checked."""
    if max_length is None:
        return None
    if not isinstance(max_length, Mapping):
        return _plain_entry("max_length", max_length)
    return {
        _tree.key_text(key): _plain_entry(f"max_length[{key!r}]", entry)
        for key, entry in max_length.items()
    }


def _plain_entry(name: str, entry: object) -> _Entry:
    if not isinstance(entry, (tuple, list)):
        return _config.integer(name, entry, 1)
    if len(entry) != 2:
        raise ValueError(f"{name} must be one number or (nodes, edges), got {brief(entry)}.")
    return [_config.integer(f"Each number of {name}", number, 1) for number in entry]


def resolve_sizes(spec: Spec, max_length: MaxLength) -> Sizes:
    """The bounds of each Sequence and Graph, from the nearest entry of ``max_length=`` above it."""
    entries = _entries_of(max_length)
    found = list(levels(spec))
    _check_entries(entries, found)
    sizes = {}
    for name, level in found:
        above = [key for key in entries if _tree.is_text_within(name, key)]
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


def _entries_of(max_length: MaxLength) -> dict[str, _Entry]:
    given = plain_max_length(max_length)
    if given is None:
        return {}
    return given if isinstance(given, dict) else {"": given}


def _check_entries(entries: dict[str, _Entry], found: list[tuple[str, Sequence | Graph]]) -> None:
    for key, entry in entries.items():
        below = [level for name, level in found if _tree.is_text_within(name, key)]
        if key and not below:
            known = list(dict.fromkeys(name for name, _ in found))
            hint = f"Use one of {known}." if known else "The observation has none."
            raise KeyError(f"max_length names {key!r}, where no Sequence or Graph is. {hint}")
        if below and isinstance(entry, list) and not any(isinstance(s, Graph) for s in below):
            raise ValueError(
                f"(nodes, edges) is for a Graph, and there is none at {key!r}. Give one number "
                f"for its max_length, in the place of {tuple(entry)}."
            )


def example_argument(name: str, level: Spec) -> str:
    """How ``max_length=`` is written for one Sequence or Graph."""
    entry = "(nodes, edges)" if isinstance(level, Graph) and level.edge_spec is not None else "n"
    return f"max_length={{{name!r}: {entry}}}" if name else f"max_length={entry}"
