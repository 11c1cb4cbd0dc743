"""The masks of an action with a structure, from the forms in which users write them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from reprlib import repr as brief
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gym_specs import _tree
from gym_specs._arrays import BOOL, INT64, Array, ArrayOrTensor, ArrayT, as_array, is_tensor
from gym_specs._host._branches import BRANCH, first_elements
from gym_specs._host._legal import Legal
from gym_specs._host._masks import FlatMask, as_flags, is_flat_mask, rows_of
from gym_specs._host._segments import NUMBER
from gym_specs._host._spaces import members_of
from gym_specs._host._structure import Entries, Leaf, Structure
from gym_specs._tree import Path, Value


def mask_layout(space: Space, structure: Structure | None, weights: Path | None = None) -> FlatMask:
    """What reads the masks of an action space, whose Box at ``weights`` must sum to 1."""
    layout = FlatMask(space) if structure is None else StructuredMask(space, structure)
    layout.weights = weights
    return layout


class _Reading:
    """A flat mask while it is written, with the distinct choices that have been given one."""

    def __init__(self, width: int) -> None:
        self.flags = np.ones(width, BOOL)
        self.given: set[int] = set()


class StructuredMask(FlatMask):
    """The flat mask that :class:`Structure` describes.

    It is read from the action's nesting, in which a dependent choice has a table, the distinct
    choices have one mask, and a Sequence has a row for each element.
    """

    def __init__(self, space: Space, structure: Structure) -> None:
        super().__init__(space)
        self.structure, self._plain, self.width = structure, FlatMask(space), structure.width
        self._leaves = {leaf.name: leaf for leaf in structure.leaves}
        self._entries = {structure.leaves[one.leaf].name: one for one in structure.entries}
        self._joint = next(iter(structure.tables.values()), None) if structure.is_joint else None
        if self._joint is not None:
            self.way_around_order = 'name the parents in depends=, in the place of "all"'

    def read(self, mask: Value, *, may_be_empty: bool = False) -> np.ndarray:
        reading = _Reading(self.width)
        if mask is not None and not self._write_whole(reading, mask):
            self._write(reading, self._space, (), mask)
        self._share(reading)
        if not may_be_empty:
            self._require_an_action(reading.flags)
        return reading.flags

    def read_batch(self, masks: Value, size: int, *, is_laid_out: bool = False) -> Array:
        if masks is None:
            return np.ones((size, self.width), BOOL)
        masks = _tree.map_plain(lambda x: as_array(x) if is_tensor(x) else x, masks)
        if _tree.members(masks) is None:
            return self._read_rows(masks, size)
        if type(masks) is tuple and len(masks) != self._count_parts():
            return self._read_rows(masks, size)
        if type(masks) is tuple and len(masks) == size and not is_laid_out:
            return self._read_either_way(masks, size)
        return self._read_parts(masks, size)

    def _count_parts(self) -> int | None:
        """How many masks a tuple has for one action, or None if no tuple is one action's mask."""
        space = self._space
        if self._joint is not None or isinstance(space, (spaces.Dict, spaces.Sequence)):
            return None
        return len(space.spaces) if isinstance(space, spaces.Tuple) else (space.shape or (None,))[0]

    def _read_parts(self, batches: Value, size: int) -> np.ndarray:
        rows = [_row_of(self._space, batches, size=size, row=row) for row in range(size)]
        return self._read_rows(rows, size)

    def _read_either_way(self, masks: tuple[Value, ...], size: int) -> np.ndarray:
        """A tuple may have a mask for each row, or a batch for each of as many parts."""
        try:
            by_parts = self._read_parts(masks, size)
        except (TypeError, ValueError):
            return self._read_rows(masks, size)
        try:
            by_rows = self._read_rows(masks, size)
        except (TypeError, ValueError):
            return by_parts
        if not np.array_equal(by_rows, by_parts):
            raise ValueError(
                f"A tuple of {size} masks may have one for each row or for each part of the "
                "action. Give a list with one for each row."
            )
        return by_rows

    def require_actions(self, flat: ArrayT, excused: ArrayOrTensor | None = None) -> None:
        legal = self._legal(as_array(flat))
        is_valid = legal.exist() if excused is None else legal.exist() | as_array(excused)
        if not is_valid.all():
            row = int(is_valid.argmin())
            raise ValueError(f"In row {row}: {legal.why_none(row)}")

    def _require_an_action(self, flat: np.ndarray) -> None:
        if reason := self._legal(flat[None]).why_none(0):
            raise ValueError(reason)

    def allows_nothing(self, mask: Value) -> bool:
        return not self._legal(self.read(mask, may_be_empty=True)[None]).exist()[0]

    def is_flat(self, mask: Value) -> bool:
        """Whether a mask leaves the order of the keys to the space."""
        if self._joint is None:
            return is_flat_mask(mask) and len(mask) == self._plain.width
        shape = self._joint.shape
        return is_flat_mask(mask) or (mask is not None and len(set(shape)) < len(shape))

    def _legal(self, flat: np.ndarray, observation: Value = None) -> Legal:
        present = {} if observation is None else self.structure.present_in(observation)
        return Legal(self.structure, flat, present, flat)

    def _write_whole(self, reading: _Reading, mask: Value) -> bool:
        """Take a mask that is one array for the whole action, if this is one."""
        structure, length = self.structure, len(mask) if is_flat_mask(mask) else None
        is_all_distinct = 0 < len(structure.distinct) == structure.segments.choices
        is_plain = not (structure.tables or structure.given_rows) and self._plain.is_flat(mask)
        if length == self.width:
            reading.flags, reading.given = as_flags(as_array(mask)), set(structure.distinct)
        elif self._joint is not None:
            shape = (length,) if length == math.prod(self._joint.shape) else self._joint.shape
            table = _flags_of(mask, shape, 'With depends="all", it has an axis for each choice')
            reading.flags[self._joint.flags] = table.ravel()
        elif is_all_distinct and length == structure.sizes[structure.distinct[0]]:
            self._write_choice(reading, structure.distinct[0], mask)
        elif is_plain and length == self._plain.width:
            reading.flags[self._plain_columns[()]] = as_flags(as_array(mask))
            reading.given = set(structure.distinct)
        else:
            return False
        return True

    def _write(self, reading: _Reading, space: Space, path: Path, mask: Value) -> None:
        if mask is None:
            return
        if (members := members_of(space)) is not None:

            def write_member(key: Any, part: Value) -> None:
                self._write(reading, members[key], (*path, key), part)

            _tree.pair(write_member, _tree.keys_of(members), mask)
        elif isinstance(space, spaces.Sequence):
            self._write_rows(reading, space, path, mask)
        elif isinstance(space, spaces.OneOf) or not self._write_leaf(reading, space, path, mask):
            reading.flags[self._plain_columns[path]] = self._layouts[path]._from_nested(mask)

    def _write_leaf(self, reading: _Reading, space: Space, path: Path, mask: Value) -> bool:
        """Take the mask of an array, unless it can only be in one of Gymnasium's own forms."""
        structure, leaf = self.structure, self._leaves[_tree.text(path)]
        if not leaf.segments or structure.sizes[leaf.first] == NUMBER:
            return False
        is_shared = set(leaf.segments) <= set(structure.distinct) and is_flat_mask(mask)
        if is_shared or not leaf.shape:
            self._write_choice(reading, leaf.first, mask)
            return True
        if self._write_array(reading, leaf, mask):
            return True
        is_named = not {*structure.tables, *structure.distinct}.isdisjoint(leaf.segments)
        if not (is_named or isinstance(space, spaces.Box)):
            if leaf.name in self._entries and len(mask) < leaf.shape[0]:
                raise ValueError(
                    f"Expected {leaf.shape[0]} rows, also for the padding, got {len(mask)}. Add "
                    "rows of zeros, or make this action a Sequence."
                )
            return False
        if not isinstance(mask, (tuple, list)) or len(mask) != len(leaf.segments):
            raise ValueError(
                f"Expected a tuple with a mask, a table or None for each of {len(leaf.segments)} "
                f"choices, got {brief(mask)}."
            )
        _tree.pair(partial(self._write_choice, reading), tuple(leaf.segments), mask)
        return True

    def _write_array(self, reading: _Reading, leaf: Leaf, mask: Value) -> bool:
        """Take one array for choices that are all alike: parents first, and options last."""
        structure = self.structure
        kinds = {
            (structure.parents[n] if n in structure.tables else (), structure.sizes[n])
            for n in leaf.segments
        }
        (parents, options), are_alike = kinds.pop(), not kinds
        is_listed = isinstance(mask, list) and not all(isinstance(row, list) for row in mask)
        if not are_alike or (parents and (isinstance(mask, tuple) or is_listed)):
            return False
        leading = tuple(structure.sizes[n] for n in parents)
        shape = (*leading, *leaf.shape, options)
        try:
            flags = _flags_of(mask, shape, "It has the parents' axes, the part's, and the options")
        except (TypeError, ValueError):
            if parents:
                raise
            return False
        if not parents:
            reading.flags[structure.segments.slots_in(leaf.segments)] = flags.ravel()
            reading.given.update(leaf.segments)
        for position, segment in enumerate(leaf.segments if parents else ()):
            self._write_choice(
                reading, segment, flags.reshape(*leading, -1, options)[..., position, :]
            )
        return True

    def _write_rows(self, reading: _Reading, space: Any, path: Path, mask: Value) -> None:
        rows = rows_of(mask) if isinstance(mask, Mapping) else mask
        columns = self._plain_columns[path]
        if not hasattr(rows, "__len__") or len(rows) > len(columns):
            raise ValueError(
                f"Expected a row for each element, and at most {len(columns)}, got {brief(mask)}."
            )
        if any(row is None for row in rows):  # As in Gymnasium's (length, mask of every element).
            raise ValueError(f"Expected a row of flags for each element, got {brief(mask)}.")
        if len(rows):
            batch = list(rows) if type(rows) is tuple else rows
            reading.flags[columns[: len(rows)]] = self._layouts[path].read_batch(batch, len(rows))
        for inner, _ in _opened(space.feature_space, path):
            given = reading.flags[self.structure.given_rows[self._entries[_tree.text(inner)]]]
            given[len(rows) :] = False

    def _write_choice(self, reading: _Reading, segment: int, mask: Value) -> None:
        structure = self.structure
        if mask is None:
            return
        reading.given.add(segment)
        if segment not in structure.tables:
            flags = _flags_of(mask, (structure.sizes[segment],), "It has a flag for each option")
            reading.flags[structure.segments.slots_of(segment)] = flags
            return
        axes, table = (*structure.parents[segment], segment), structure.tables[segment]
        names = [structure.name_of(parent) for parent in axes[:-1]]
        shape = tuple(structure.sizes[n] for n in axes)
        flags = _flags_of(mask, shape, f"It has a leading axis for each of the parents {names}")
        reading.flags[table.flags] = flags.transpose([axes.index(n) for n in table.axes]).ravel()

    def _share(self, reading: _Reading) -> None:
        """Give all distinct choices the mask that some of them have."""
        structure = self.structure
        views = {n: reading.flags[structure.segments.slots_of(n)] for n in structure.distinct}
        given = [n for n in structure.distinct if n in reading.given]
        for segment in given[1:]:
            if not np.array_equal(views[segment], views[given[0]]):
                raise ValueError(
                    f"Distinct choices share one mask, and those of {structure.name_of(given[0])!r}"
                    f" and {structure.name_of(segment)!r} differ. Give one, and None for the rest."
                )
        for view in views.values() if given else ():
            view[:] = views[given[0]]

    @cached_property
    def _layouts(self) -> dict[Path, FlatMask]:
        """For each member of the action that is no container. A Sequence has its element's."""
        return {
            path: FlatMask(getattr(space, "feature_space", space))
            for path, space in _members(self._space, ())
        }

    @cached_property
    def _plain_columns(self) -> dict[Path, np.ndarray]:
        """Where the flags of those layouts go, with a row for each element. () has all."""
        columns = {}
        for path, space in _members(self._space, ()):
            blocks = []
            for inner, leaf_space in _opened(space, path):
                leaf = self._leaves[_tree.text(inner)]
                place = self.structure.segments.slots_in(leaf.segments)
                slots = np.arange(place.start, place.stop)
                slots = slots[:0] if isinstance(leaf_space, spaces.Box) else slots
                is_sequence = isinstance(space, spaces.Sequence)
                blocks.append(slots.reshape(leaf.shape[0], -1) if is_sequence else slots)
            columns[path] = np.concatenate(blocks, -1)
        return {(): np.concatenate([one.ravel() for one in columns.values()]), **columns}

    def sample_mask(self, rng: np.random.Generator) -> np.ndarray:
        structure = self.structure
        kept = structure.flags_for(self._legal(np.ones((1, self.width), BOOL)).sample(rng))[0]
        flags = rng.random(self.width) < 0.5
        flags[kept] = True
        places = [structure.segments.slots_of(segment) for segment in structure.distinct]
        shared = np.any([flags[place] for place in places], 0)
        for place in places:
            flags[place] = shared
        for place in structure.given_rows.values():
            flags[place] = True
        return flags

    def allows(self, flat: np.ndarray, action: Value, observation: Value = None) -> bool:
        values = np.zeros(len(self.structure.sizes), INT64)
        for first, indices in self._indices_in(self._space, (), action, 0):
            values[first : first + len(indices)] = indices
        indices = values[None, np.flatnonzero(self.structure.sizes)]
        return bool(self._legal(flat[None], observation).allows(indices)[0])

    def _indices_in(
        self, space: Space, path: Path, action: Value, element: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """The indices of each leaf of an action, with the segment of the first."""
        if isinstance(space, spaces.OneOf):
            branch = int(action[0])
            yield self._leaves[_tree.text((*path, BRANCH))].first, np.array([branch])
            yield from self._indices_in(space.spaces[branch], (*path, branch), action[1], 0)
        elif isinstance(space, spaces.Sequence):
            for position, one in enumerate([action] if space.stack else action):
                yield from self._indices_in(space.feature_space, path, one, position)
        elif (members := members_of(space)) is not None:
            for key, member in _tree.entries(members):
                yield from self._indices_in(member, (*path, key), action[key], element)
        elif self.structure.sizes[(leaf := self._leaves[_tree.text(path)]).first] != NUMBER:
            indices = np.ravel(as_array(action).astype(INT64) - _lowest(space))
            yield leaf.first + element * len(indices), indices

    def sample(
        self, flat: np.ndarray, rng: np.random.Generator, observation: Value = None
    ) -> Value:
        structure, legal = self.structure, self._legal(flat[None], observation)
        if reason := legal.why_none(0):
            raise ValueError(reason)
        values = np.zeros(len(structure.sizes), INT64)
        values[np.flatnonzero(structure.sizes)] = legal.sample(rng)[0]

        def member(space: Any, path: Path) -> Value:
            if isinstance(space, spaces.OneOf):
                branch = values[self._leaves[_tree.text((*path, BRANCH))].first]
                return branch, member(space.spaces[branch], (*path, branch))
            if isinstance(space, spaces.Sequence):
                rows = structure.rows[self._entries_below(space, path).rows]
                count = legal.count(rows)[0]
                return first_elements(space, member(space.feature_space, path), count)
            if (members := members_of(space)) is not None:
                return _tree.each(lambda k: member(members[k], (*path, k)), _tree.keys_of(members))
            leaf = self._leaves[_tree.text(path)]
            if structure.sizes[leaf.first] != NUMBER:
                drawn = values[leaf.segments].reshape(leaf.shape) + _lowest(space)
                return np.asarray(drawn, space.dtype)[... if isinstance(space, spaces.Box) else ()]
            space.seed(int(rng.integers(2**31)))
            samples = [space.sample() for _ in range(len(leaf.segments) // math.prod(space.shape))]
            return np.reshape(samples, leaf.shape)

        return member(self._space, ())

    def _entries_below(self, space: Space, path: Path) -> Entries:
        inner, _ = next(_opened(space, path))
        return self._entries[_tree.text(inner)]


def _flags_of(mask: Value, shape: tuple[int, ...], rule: str) -> np.ndarray:
    values = None if isinstance(mask, Mapping) else as_array(mask)
    if values is None or values.shape != shape:
        got = brief(mask) if values is None else values.shape
        raise ValueError(f"Expected a mask of the shape {shape}, got {got}. {rule}.")
    return as_flags(values)


def _row_of(space: Space, batches: Value, size: int, row: int) -> Value:
    """One row's mask, from a batch for each part. That of a Sequence is a tuple of its rows."""

    def pick(batch: Value) -> Value:
        if batch is not None and len(batch) != size:
            raise ValueError(f"Expected one mask for each of {size} rows, got {len(batch)}.")
        return None if batch is None else batch[row]

    members = members_of(space)
    if members is not None and _tree.members(batches) is not None:
        return _tree.pair(partial(_row_of, size=size, row=row), members, batches)
    if isinstance(space, spaces.Sequence) and type(batches) is tuple:
        return pick(batches)
    return _tree.build(lambda _, batch: pick(batch), batches)


def _lowest(space: Space) -> np.ndarray:
    """The value of each element's first option."""
    return np.asarray(getattr(space, "start", getattr(space, "low", 0))).astype(INT64)


def _members(space: Space, path: Path) -> Iterator[tuple[Path, Space]]:
    """What lies in the Dicts and Tuples of a space."""
    if (members := members_of(space)) is None:
        yield path, space
    for key, member in _tree.entries(members or ()):
        yield from _members(member, (*path, key))


def _opened(space: Space, path: Path) -> Iterator[tuple[Path, Space]]:
    """The arrays of a space, also those in a OneOf and in the elements of a Sequence."""
    for inner, member in _members(space, path):
        if isinstance(member, spaces.OneOf):
            yield (*inner, BRANCH), spaces.Discrete(len(member.spaces))
            for index, branch in enumerate(member.spaces):
                yield from _opened(branch, (*inner, index))
        elif isinstance(member, spaces.Sequence):
            yield from _opened(member.feature_space, inner)
        else:
            yield inner, member
