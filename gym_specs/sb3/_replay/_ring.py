"""The last transitions of all environments, in the order in which they came."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gym_specs.sb3._replay._growing import GrowingArray
from gym_specs.sb3._replay._layouts import Room
from gym_specs.sb3._replay._leaf import Change, Column, Leaf, Links, Slots
from gym_specs.sb3._replay._pool import Span

# Growing by several slots at once is faster.
_SPARE_SLOTS = 32


class Rows(NamedTuple):
    """New transitions, each of another environment."""

    envs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    timeouts: np.ndarray
    # One for each leaf.
    changes: list[Change]

    def only(self, chosen: np.ndarray | slice) -> Rows:
        """Some of the rows."""
        changes = [Change(before[chosen], after[chosen]) for before, after in self.changes]
        fields = self.envs, self.actions, self.rewards, self.dones, self.timeouts
        envs, actions, rewards, dones, timeouts = (field[chosen] for field in fields)
        return Rows(envs, actions, rewards, dones, timeouts, changes)


class Ring:
    """Transitions are numbered as they come. Each lies in the slot ``number % capacity``.

    :ivar total: how many were ever added.
    :ivar gaps: how much higher the number of the next transition of its episode is, or 0.
    """

    def __init__(self, leaves: Sequence[Leaf], action: np.ndarray, n_envs: int, room: Room) -> None:
        self.leaves, self.capacity, self.total = leaves, room.capacity, 0
        self.actions = GrowingArray(action.shape, action.dtype, room.directory)
        self.rewards = GrowingArray((), np.float32, room.directory)
        self.dones = GrowingArray((), bool, room.directory)
        self.timeouts = GrowingArray((), bool, room.directory)
        self.gaps = GrowingArray((), np.int64, room.directory)
        # For each environment, the number of its newest transition if its episode goes on, or -1.
        self._open = np.full(n_envs, -1)
        # If all episodes go on from the last step: the bytes of each leaf with which it ended.
        self._expected: list[bytes] | None = None
        # The number of slots for which there is room.
        self._length = 0

    @property
    def held(self) -> range:
        """The numbers of the transitions that it holds."""
        return range(max(self.total - self.capacity, 0), self.total)

    @property
    def nbytes(self) -> int:
        """The room that it takes."""
        return sum(part.nbytes for part in self._parts)

    @property
    def _parts(self) -> list[GrowingArray | Column]:
        columns = [leaf.column for leaf in self.leaves]
        return [self.actions, self.rewards, self.dones, self.timeouts, self.gaps, *columns]

    def end_episodes(self) -> None:
        """Let no new transition continue an old one."""
        self._open[:], self._expected = -1, None

    def add(self, rows: Rows) -> None:
        """All that can fail comes first, and touches no transition that is held."""
        span = Span(max(self.total - self.capacity, 0), self.total + len(rows.envs) - 1)
        pairs = list(zip(self.leaves, rows.changes, strict=True))
        for leaf, values in pairs:
            if (layout := leaf.other_layout(values, rows.dones)) is not None:
                leaf.move_to(layout, self.held, self._earlier_slots())
        links, gaps = self._links(rows)
        keys = [leaf.column.store(values, links, span) for leaf, values in pairs]
        self._grow_to(min(span.newest + 1, self.capacity))

        numbers = np.arange(self.total, span.newest + 1)
        slots = self._slots(self.total, len(numbers))
        self.gaps.rows[links.slots] = gaps
        self.gaps.rows[slots] = 0
        self.actions.rows[slots], self.rewards.rows[slots] = rows.actions, rows.rewards
        self.dones.rows[slots], self.timeouts.rows[slots] = rows.dones, rows.timeouts
        for leaf, pair in zip(self.leaves, keys, strict=True):
            leaf.column.write(slots, pair)
        self.total += len(numbers)
        self._note_ends(rows, numbers)

    def _grow_to(self, slots: int) -> None:
        if slots > self._length:
            length = min(slots + _SPARE_SLOTS, self.capacity)
            for part in self._parts:
                part.grow_to(length)
            self._length = length

    def _slots(self, first: int, count: int) -> Slots:
        """Those of some numbers in a row. A slice is faster, but cannot go round the end."""
        start = first % self.capacity
        if start + count <= self.capacity:
            return slice(start, start + count)
        return np.arange(start, start + count) % self.capacity

    def _note_ends(self, rows: Rows, numbers: np.ndarray) -> None:
        self._expected = None
        if np.count_nonzero(ends := rows.dones | rows.timeouts):
            numbers[ends] = -1
        elif len(numbers) == len(self._open):
            self._expected = [values.after.tobytes() for values in rows.changes]
        self._open[rows.envs] = numbers

    def _links(self, rows: Rows) -> tuple[Links, np.ndarray | int]:
        """The rows that begin as their environment's previous transition ends, and their gaps."""
        count = len(rows.envs)
        if self._expected == [values.before.tobytes() for values in rows.changes]:
            return Links(None, self._slots(self.total - count, count)), count
        previous = self._open[rows.envs]
        linked = np.flatnonzero(previous >= self.held.start)
        for leaf, values in zip(self.leaves, rows.changes, strict=True):
            ends = leaf.column.ends(previous[linked] % self.capacity)
            linked = linked[(ends == values.before[linked]).all(1)]
        gaps = self.total + linked - previous[linked]
        return Links(linked, previous[linked] % self.capacity), gaps

    def _earlier_slots(self) -> np.ndarray:
        """For each slot, that of the transition before it in its episode, or -1."""
        earlier = np.full(len(self.held), -1)
        linked = np.flatnonzero(self.gaps.rows[: len(earlier)])
        earlier[self.following(linked)] = linked
        return earlier

    def following(self, slots: np.ndarray) -> np.ndarray:
        """The slots of the next transitions of their episodes. One that has none stays."""
        return (slots + self.gaps.rows.take(slots)) % self.capacity
