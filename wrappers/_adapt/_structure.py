"""From the names in ``depends=``, ``distinct=``, ``each=`` and ``selects=`` to a ``Structure``."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Iterable, Mapping, Sequence
from reprlib import repr as brief
from typing import NamedTuple

import gymnasium as gym

from gym_specs import _tree, specs, stack
from gym_specs._host._segments import NUMBER
from gym_specs._host._structure import (
    MAX_DRAWS,
    MAX_FLAGS,
    Dependency,
    Entries,
    Leaf,
    Rows,
    Structure,
)
from gym_specs._tree import Key
from gym_specs.convert import action_spec, from_space, to_space
from gym_specs.convert._internal import declared_spec
from gym_specs.pipeline.actions import Choice, Pack, choices_of, forks_of
from gym_specs.specs import Spec
from gym_specs.wrappers._action_forms import ActionBounds, action_pipeline
from gym_specs.wrappers._row_sources import RowSource, row_source
from gym_specs.wrappers._select_elements import paths_as_text, selecting_choices
from gym_specs.wrappers._structure import open_sequences

Depends = Mapping[Key, Key | list[Key]] | str | None
Distinct = bool | Sequence[Key]
Each = Key | Mapping[Key, Key]


class Wishes(NamedTuple):
    """The arguments of ``adapt`` that give an action a structure, or bear on it."""

    depends: Depends
    distinct: Distinct
    each: Each
    selects: Key | Mapping[Key, Key]
    is_masked: bool
    action_bounds: ActionBounds

    @property
    def named(self) -> list[str]:
        """Those that ask for a structure."""
        given = {"depends=": self.depends, "distinct=": self.distinct, "each=": self.each}
        return [name for name, one in given.items() if one is not None and one is not False]


def structure_of(env: gym.Env, padded: Spec, wishes: Wishes) -> Structure | None:
    """The structure of an environment's action, given its observation as it will be padded.

    None says that the arguments come to nothing, as ``depends="all"`` does for one choice.
    """
    bare, action = declared_spec(env), action_spec(env)
    by_path = _each_paths(action, wishes.each)
    sources = {path: row_source(padded, name, "each") for path, name in by_path.items()}
    parts = _Parts(action, sources, wishes.action_bounds)
    distinct = parts.distinct(wishes.distinct)
    selected = _selected(padded, parts, wishes.selects, distinct)
    names = list(dict.fromkeys([*by_path.values(), *selected]))
    entries = [
        Entries(
            leaf, names.index(by_path[path]), isinstance(_tree.get(action, path), specs.Sequence)
        )
        for leaf, path in parts.with_entries.items()
    ]
    structure = Structure(
        tuple(parts.sizes),
        tuple(parts.leaves),
        tuple(parts.forks),
        tuple(_rows(bare, padded, name, selected.get(name, [])) for name in names),
        tuple(entries),
        parts.dependencies(wishes.depends, distinct),
        tuple(distinct),
        wishes.is_masked,
        wishes.depends == "all",
    )
    _check_size(structure)
    _check_parents(structure)
    _refuse_padded_weights(env, structure)
    return structure if structure.dependencies or distinct or entries else None


def selects_of(structure: Structure) -> dict[str, str] | None:
    """Its ``selects=``, with each choice named."""
    named = {structure.name_of(n): rows.name for rows in structure.rows for n in rows.selected_by}
    return named or None


def _each_paths(action: Spec, each: Each) -> dict[_tree.Path, str]:
    """For each leaf of the action that ``each=`` names, the name of its elements."""
    given = {} if each is None or each is False else paths_as_text(each)
    found: dict[_tree.Path, str] = {}
    for key, name in given.items() if isinstance(given, dict) else [("", given)]:
        above = _tree.resolve(action, key) if key else ()
        for inner, _ in _tree.leaves(_tree.get(action, above)):
            if found.setdefault((*above, *inner), name) != name:
                raise ValueError(f"each={given} names {key!r} twice. Keep one of the entries.")
    return found


def _rows(bare: Spec, padded: Spec, name: str, choices: list[Choice]) -> Rows:
    source, path = row_source(padded, name, "selects"), _tree.resolve(bare, name) if name else ()
    value = _tree.get(bare, path)
    if isinstance(value, specs.Graph):  # Its nodes come first in a GraphInstance.
        path = (*path, 0, *value.node_spec.paths()[0])
    elif isinstance(value, specs.Sequence) and value.stack:
        path = (*path, *value.feature_spec.paths()[0])
    return Rows(name, source.length, source.key, path, tuple(c.segment for c in choices))


def _selected(
    padded: Spec, parts: _Parts, selects: Key | Mapping[Key, Key], distinct: list[int]
) -> dict[str, list[Choice]]:
    if selects is None:
        return {}
    given = paths_as_text(selects)
    if distinct and isinstance(given, str):
        given = dict.fromkeys(map(parts.name_of, distinct), given)
    choices = [choice for choice in parts.choices.values() if choice.segment not in parts.entries]
    selected = selecting_choices(padded, choices, given)
    sources = {choice.segment: name for name, own in selected.items() for choice in own}
    if len({sources.get(segment) for segment in distinct}) > 1:
        raise ValueError(
            f"The distinct choices {brief(list(map(parts.name_of, distinct)))} have the same "
            f"options, so all or none select from the same elements, got selects={selects}."
        )
    return selected


class _Parts:
    """The segments of an action, by the names that users give them."""

    def __init__(
        self, action: Spec, sources: Mapping[_tree.Path, RowSource], bounds: ActionBounds
    ) -> None:
        # Through a space, as for the wrappers. Else a row of indices would be packed as one.
        fixed = from_space(to_space(open_sequences(action, sources).output_spec(action)))
        pack = action_pipeline(fixed, action_bounds=bounds).steps[-1]
        assert isinstance(pack, Pack)
        self.sizes: list[int] = pack.sizes.tolist()
        self.forks = forks_of(fixed)
        self.choices = {choice.segment: choice for choice in choices_of(pack.spec)}
        self.leaves: list[Leaf] = []
        #: For each leaf that has entries, by its position: the path at which ``each=`` found it.
        self.with_entries: dict[int, _tree.Path] = {}
        self._named: dict[str, list[int]] = {}
        self._names: list[str] = []
        for path, leaf in _tree.leaves(pack.spec):
            self._add(path, Leaf(_tree.text(path), len(self._names), leaf._shape))
        self._in_one_of = {n for fork in self.forks for n in (fork.segment, fork.branch)}
        for position, (path, _) in enumerate(_tree.leaves(pack.spec)):
            for above in (above for above in sources if _tree.is_within(path, above)):
                self._check_entries(self.leaves[position], sources[above].length)
                self.with_entries[position] = above
        self.entries = {n for leaf in self.with_entries for n in self.leaves[leaf].segments}

    def _add(self, path: _tree.Path, leaf: Leaf) -> None:
        self.leaves.append(leaf)
        for depth in range(len(path) + 1):
            self._named.setdefault(_tree.text(path[:depth]), []).extend(leaf.segments)
        for position, segment in enumerate(leaf.segments):
            self._names.append(_tree.text((*path, position)) if leaf.shape else leaf.name)
            self._named.setdefault(self._names[-1], [segment])

    def name_of(self, segment: int) -> str:
        return self._names[segment]

    def _check_entries(self, leaf: Leaf, length: int) -> None:
        self._refuse_one_of("each=", leaf.segments)
        sizes, width = [self.sizes[n] for n in leaf.segments], math.prod(leaf.shape[1:])
        if leaf.shape[:1] != (length,) or not width:
            raise ValueError(
                f"With each=, {leaf.name or 'the action'!r} has an entry for each of {length} "
                f"elements, and its shape is {leaf.shape}. Give it a leading axis of {length}, or "
                "make it a Sequence."
            )
        if sizes != sizes[:width] * length:
            raise ValueError(
                f"One head serves all entries of {leaf.name or 'the action'!r}, so they need equal "
                f"options, got {brief(sizes)}. Give each the most, and forbid the rest by a mask."
            )

    def _names_in(self, given: Key | list[Key]) -> list[str]:
        """A list is several names and a tuple one path, unless only the other reading fits."""
        whole = _tree.key_text(given)
        if not isinstance(given, (list, tuple)):
            return [whole]
        several = list(map(_tree.key_text, given))
        prefers_path = isinstance(given, tuple) or not self._named.keys() >= set(several)
        return [whole] if given and prefers_path and whole in self._named else several

    def _segments(self, option: str, given: Key | list[Key]) -> list[int]:
        found = []
        for name in self._names_in(given):
            if name not in self._named:
                known = [name for name in self._named if name]
                raise KeyError(f"{option} names {name!r}, which is none of {brief(known)}.")
            found += self._named[name]
        self._refuse_one_of(option, found)
        return list(dict.fromkeys(found))

    def _refuse_one_of(self, option: str, segments: Iterable[int]) -> None:
        for segment in self._in_one_of.intersection(segments):
            raise ValueError(
                f"{option} names {self.name_of(segment)!r}, which belongs to a OneOf. Make that a "
                "Dict with a choice, on which its other parts depend."
            )

    def _require_single_choices(self, role: str, segments: Iterable[int]) -> None:
        for segment in segments:
            if self.sizes[segment] == NUMBER or segment in self.entries:
                what = "an entry of each=" if segment in self.entries else "a number"
                raise ValueError(
                    f"{role} must be a choice of its own, and {self.name_of(segment)!r} is {what}."
                )

    def distinct(self, option: Distinct) -> list[int]:
        """The choices of ``distinct=``, in the order of drawing."""
        if option is False or option is None:
            return []
        if option is True:
            found = [n for n in self.choices if n not in self.entries | self._in_one_of]
        else:
            found = self._segments("distinct=", option)
        self._require_single_choices("Each part of distinct=", found)
        options = {self.name_of(n): (self.choices[n].start, self.sizes[n]) for n in found}
        if len(found) < 2 or len(set(options.values())) > 1:
            got = {name: range(start, start + size) for name, (start, size) in options.items()}
            raise ValueError(
                f"distinct= needs two or more choices with equal options, got {brief(got)}. List "
                "those that must differ, as in distinct=['first', 'second']."
            )
        if len(found) > self.sizes[found[0]]:
            raise ValueError(
                f"The {len(found)} choices {brief(list(options))} cannot differ, with "
                f"{self.sizes[found[0]]} options. Give them more, or leave distinct= out."
            )
        return found

    def dependencies(self, option: Depends, distinct: list[int]) -> tuple[Dependency, ...]:
        """Those of ``depends=``, in an order of drawing."""
        parents = self._parents_of_all() if option == "all" else self._parents(option)
        for segment in {*parents, *(n for own in parents.values() for n in own)} & {*distinct}:
            raise ValueError(
                f"{self.name_of(segment)!r} is one of the distinct choices, which have no parent "
                "and no child. Take it out of depends=, or forbid repeats by its mask."
            )
        try:
            order = list(graphlib.TopologicalSorter(parents).static_order())
        except graphlib.CycleError as error:
            cycle = " -> ".join(repr(self.name_of(segment)) for segment in error.args[1])
            raise ValueError(
                f"depends= has the cycle {cycle}. Let one of them come first."
            ) from None
        owners = {n: leaf for leaf in self.leaves for n in leaf.segments}
        groups: dict[tuple[Leaf, tuple[int, ...]], list[int]] = {}
        for segment in (n for n in order if n in parents):
            groups.setdefault((owners[segment], parents[segment]), []).append(segment)
        for (leaf, _), segments in groups.items():
            if leaf.first in self.entries and len(segments) < len(leaf.segments):
                raise ValueError(
                    f"One head serves all entries of {leaf.name!r}, so depends= cannot name "
                    f"{self.name_of(segments[0])!r} alone. Name the whole part."
                )
        return tuple(Dependency(tuple(sorted(own)), key[1]) for key, own in groups.items())

    def _parents(self, option: Depends) -> dict[int, tuple[int, ...]]:
        if not (isinstance(option, Mapping) or option is None or option is False):
            raise TypeError(f'depends= takes {{part: its parents}} or "all", got {brief(option)}.')
        parents: dict[int, tuple[int, ...]] = {}
        for key, given in (option or {}).items():
            own = self._segments("depends=", given)
            self._require_single_choices("A parent", own)
            for segment in self._segments("depends=", key) if own else ():
                if parents.setdefault(segment, tuple(own)) != tuple(own):
                    raise ValueError(
                        f"depends= names {self.name_of(segment)!r} twice. Give it one list."
                    )
        return parents

    def _parents_of_all(self) -> dict[int, tuple[int, ...]]:
        option, choices = 'depends="all"', list(self.choices)
        self._refuse_one_of(option, choices)
        self._require_single_choices(f"With {option}, each choice", choices)
        if len(choices) > MAX_DRAWS + 1:
            raise _too_many_draws(len(choices) - 1)
        before = {n: tuple(c for c in choices if c < n) for n in range(len(self.sizes))}
        return {segment: own for segment, own in before.items() if own}


def _too_many_draws(count: int) -> ValueError:
    return ValueError(
        f"depends= and distinct= would draw {count} times in turn, and the limit is {MAX_DRAWS}. "
        "Let the environment take such an action in several steps."
    )


def _check_size(structure: Structure) -> None:
    if (draws := len(structure.dependencies) + len(structure.distinct)) > MAX_DRAWS:
        raise _too_many_draws(draws)
    if structure.is_masked and structure.width > MAX_FLAGS:
        shapes = {structure.name_of(n): table.shape for n, table in structure.tables.items()}
        largest = max(shapes, key=lambda name: math.prod(shapes[name]), default=None)
        table = "" if largest is None else f" The table of {largest!r} is {brief(shapes[largest])}."
        raise ValueError(
            f"The mask would have {structure.width:,} flags, and the limit is {MAX_FLAGS:,}.{table}"
            " Give each choice only the parents that its mask needs, or fewer options."
        )


def _check_parents(structure: Structure) -> None:
    """Only then can a walk from the last choice backwards find every dead end."""
    for segment, table in structure.tables.items():
        *others, last, _ = table.axes
        if missing := set(others) - set(structure.parents.get(last, ())):
            names = [structure.name_of(n) for n in sorted(missing)]
            raise ValueError(
                f"With a mask, one of the parents of {structure.name_of(segment)!r} must have all "
                f"the others as its own parents. Let {structure.name_of(last)!r} depend on {names}."
            )


def _refuse_padded_weights(env: gym.Env, structure: Structure) -> None:
    weights = stack.read(env).weights
    for entries in structure.entries:
        leaf, rows = structure.leaves[entries.leaf], structure.rows[entries.rows]
        is_across_rows = rows.key is not None and len(leaf.shape) == 1
        if is_across_rows and weights is not None and leaf.name == _tree.text(weights):
            raise ValueError(
                f"The weights {leaf.name!r} would give a share to the padding of {rows.name!r}. "
                "Show the elements as a Box of rows, or let the environment divide by the sum."
            )
