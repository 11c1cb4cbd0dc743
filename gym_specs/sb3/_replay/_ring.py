"""The last transitions of all environments, in the order in which they came."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gym_specs.sb3._replay._growing import GrowingArray
from gym_specs.sb3._replay._layouts import Room
from gym_specs.sb3._replay._leaf import Change, Column, Leaf
from gym_specs.sb3._replay._pool import Span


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
        self._open[:] = -1

    def add(self, rows: Rows) -> None:
        """All that can fail comes first, and touches no transition that is held."""
        held, total = self.held, self.total + len(rows.envs)
        for leaf, values in zip(self.leaves, rows.changes, strict=True):
            if (layout := leaf.other_layout(values, rows.dones)) is not None:
                leaf.move_to(layout, held, self._earlier_slots())
        previous = self._open[rows.envs]
        earlier = self._continued_slots(rows, previous)
        span = Span(held.start, total - 1)
        keys = [
            leaf.column.store(values, earlier, span)
            for leaf, values in zip(self.leaves, rows.changes, strict=True)
        ]
        if len(held) < self.capacity:
            for part in self._parts:
                part.grow_to(min(total, self.capacity))

        numbers = np.arange(self.total, total)
        slots, go_on = numbers % self.capacity, earlier >= 0
        self.gaps.rows[earlier[go_on]] = (numbers - previous)[go_on]
        self.gaps.rows[slots] = 0
        self.actions.rows[slots], self.rewards.rows[slots] = rows.actions, rows.rewards
        self.dones.rows[slots], self.timeouts.rows[slots] = rows.dones, rows.timeouts
        for leaf, pair in zip(self.leaves, keys, strict=True):
            leaf.column.write(slots, pair)
        numbers[rows.dones | rows.timeouts] = -1
        self._open[rows.envs], self.total = numbers, total

    def _continued_slots(self, rows: Rows, previous: np.ndarray) -> np.ndarray:
        """The slots of the previous transitions, and -1 where a row does not begin as one ends."""
        go_on = previous >= self.held.start
        if not go_on.any():
            return np.full(len(previous), -1)
        slots = np.maximum(previous, 0) % self.capacity
        for leaf, values in zip(self.leaves, rows.changes, strict=True):
            go_on &= (leaf.column.read(slots, is_after=True) == values.before).all(1)
        return np.where(go_on, slots, -1)

    def _earlier_slots(self) -> np.ndarray:
        """For each slot, that of the transition before it in its episode, or -1."""
        earlier = np.full(len(self.held), -1)
        linked = np.flatnonzero(self.gaps.rows[: len(earlier)])
        earlier[self.following(linked)] = linked
        return earlier

    def following(self, slots: np.ndarray) -> np.ndarray:
        """The slots of the next transitions of their episodes. One that has none stays."""
        return (slots + self.gaps.rows.take(slots)) % self.capacity
