"""How the parts of an action belong together, as plain data. Models and agents store it."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gym_specs import _tree
from gym_specs._arrays import Array, Constants, Shape, library
from gym_specs._host._forks import Branches, Fork
from gym_specs._host._segments import NUMBER, Segments
from gym_specs._host._spaces import Config, key_from_config
from gym_specs._tree import Value

# The most flags in one mask. A policy's buffer takes four bytes for each, at every step.
MAX_FLAGS = 2**20
# The most draws that wait for an earlier one. Each is a few more operations in a graph.
MAX_DRAWS = 128


class Leaf(NamedTuple):
    """One array of the action. That of a Sequence has a leading axis for the elements."""

    name: str
    first: int
    shape: Shape

    @property
    def segments(self) -> range:
        return range(self.first, self.first + math.prod(self.shape))


class Rows(NamedTuple):
    """Elements of the observation to which the action refers."""

    name: str
    length: int
    # The key of their mask in the adapted observation, or None for the rows of a Box.
    key: str | None
    # The path of what has one item for each of them, in the bare observation.
    items: _tree.Path
    selected_by: tuple[int, ...]


class Entries(NamedTuple):
    """A leaf of the action that has an entry for each of some rows."""

    leaf: int
    rows: int
    # Whether the environment takes it as a Sequence, so that its masks vary in length too.
    is_sequence: bool


class Dependency(NamedTuple):
    """Segments of one leaf that are drawn after the same choices."""

    segments: tuple[int, ...]
    parents: tuple[int, ...]


class Table(NamedTuple):
    """The mask of a dependent choice, which has an axis for each parent and one for itself."""

    # Those segments, in the order of drawing.
    axes: tuple[int, ...]
    shape: Shape
    flags: slice


@dataclass(frozen=True, eq=False)
class Structure:
    """What ``depends=``, ``distinct=`` and ``each=`` say, in segments of the flat action.

    A flat mask has the slots, then each table in row-major order, and then for each Sequence leaf
    one flag for each element, which says that the environment's mask had a row for it.

    :ivar dependencies: in the order of drawing, after all other segments.
    :ivar is_masked: whether the environment gives masks. Without them there are no tables.
    :ivar is_joint: whether it gives one table with an axis for every choice.
    """

    sizes: tuple[int, ...]
    leaves: tuple[Leaf, ...]
    forks: tuple[Fork, ...]
    rows: tuple[Rows, ...]
    entries: tuple[Entries, ...]
    dependencies: tuple[Dependency, ...]
    distinct: tuple[int, ...]
    is_masked: bool
    is_joint: bool

    def to_config(self) -> Config:
        """JSON data."""
        return json.loads(json.dumps({one.name: getattr(self, one.name) for one in fields(self)}))

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> Structure:
        """The inverse of :meth:`to_config`."""
        plain = json.loads(json.dumps(config))  # A step gives it back with tuples.
        values: Config = {name: key_from_config(value) for name, value in plain.items()}
        kinds = {
            "leaves": Leaf,
            "forks": Fork,
            "rows": Rows,
            "entries": Entries,
            "dependencies": Dependency,
        }
        for name, kind in kinds.items():
            values[name] = tuple(kind(*record) for record in values[name])
        return Structure(**values)

    @cached_property
    def segments(self) -> Segments:
        return Segments(self.sizes)

    @cached_property
    def branches(self) -> Branches | None:
        return Branches(self.segments, self.forks) if self.forks else None

    @cached_property
    def choice_segments(self) -> Constants:
        """The ``positions`` of the choices among the segments."""
        return Constants(positions=np.flatnonzero(self.sizes))

    @cached_property
    def distinct_choices(self) -> Constants:
        """The ``positions`` of the distinct choices among all choices."""
        return Constants(positions=[self.segments.choice_of(n) for n in self.distinct])

    @cached_property
    def parents(self) -> dict[int, tuple[int, ...]]:
        """Those of each dependent segment, as the user has listed them."""
        return {n: parents for segments, parents in self.dependencies for n in segments}

    @cached_property
    def entry_segments(self) -> set[int]:
        return {n for entries in self.entries for n in self.leaves[entries.leaf].segments}

    @cached_property
    def chained(self) -> list[int]:
        """The dependent choices, in the order of drawing. The entries of ``each=`` are none."""
        return [n for n in self.parents if self.sizes[n] != NUMBER and n not in self.entry_segments]

    def in_drawing_order(self, segments: tuple[int, ...]) -> tuple[int, ...]:
        ranks = {segment: rank for rank, segment in enumerate(self.chained, 1)}
        return tuple(sorted(segments, key=lambda n: (ranks.get(n, 0), n)))

    @cached_property
    def axes(self) -> dict[int, tuple[int, ...]]:
        """For each dependent choice, its parents in the order of drawing, and then itself."""
        return {n: self.in_drawing_order((*self.parents[n], n)) for n in self.chained}

    @cached_property
    def tables(self) -> dict[int, Table]:
        """By the segment of their choice. A joint table is that of the last one."""
        owners = self.chained[-1:] if self.is_joint else self.chained
        tables, start = {}, self.segments.slots
        for segment in owners if self.is_masked else ():
            shape = tuple(self.sizes[n] for n in self.axes[segment])
            stop = start + math.prod(shape)
            tables[segment], start = Table(self.axes[segment], shape, slice(start, stop)), stop
        return tables

    @cached_property
    def given_rows(self) -> dict[Entries, slice]:
        """For each Sequence leaf, the flags that say which rows its mask had."""
        places, start = {}, self._end_of_tables
        for entries in self.entries:
            if entries.is_sequence:
                places[entries] = slice(start, start + self.rows[entries.rows].length)
                start = places[entries].stop
        return places

    @property
    def width(self) -> int:
        """The number of flags in a flat mask."""
        return self._end_of_tables + sum(one.stop - one.start for one in self.given_rows.values())

    @property
    def _end_of_tables(self) -> int:
        return self.segments.slots + sum(math.prod(one.shape) for one in self.tables.values())

    def flags_for(self, indices: Array) -> Array:
        """The positions of the flags that an action needs: of its slots, and then in each table."""
        slots = indices + self.segments.constants.like(indices).offsets
        if not self.tables:
            return slots
        fixed = self._strides.like(indices)
        cells = (indices[..., None, :] * fixed.strides).sum(-1) + fixed.starts
        return library(indices).concatenate([slots, cells], -1)

    @cached_property
    def _strides(self) -> Constants:
        strides = np.zeros((len(self.tables), self.segments.choices), np.int64)
        for row, table in zip(strides, self.tables.values(), strict=True):
            for axis, segment in enumerate(table.axes):
                row[self.segments.choice_of(segment)] = math.prod(table.shape[axis + 1 :])
        starts = [table.flags.start for table in self.tables.values()]
        return Constants(strides=strides, starts=starts)

    def present_in(self, observation: Value) -> dict[str, np.ndarray]:
        """Which rows exist in one bare observation, as a batch of one, by the key of their mask."""
        return {
            rows.key: np.arange(rows.length)[None] < len(_tree.get(observation, rows.items))
            for rows in self.rows
            if rows.key is not None
        }

    def name_of(self, segment: int) -> str:
        """What a message calls a segment."""
        leaf = next(leaf for leaf in self.leaves if segment in leaf.segments)
        keys = [leaf.name] if leaf.name else []
        return _tree.text((*keys, segment - leaf.first)) if leaf.shape else leaf.name

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}
