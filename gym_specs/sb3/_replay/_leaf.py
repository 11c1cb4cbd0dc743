"""One leaf of the observation, in all the transitions of a buffer."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape

from gym_specs import _tree
from gym_specs.pipeline.padding import MASKS, PADDED
from gym_specs.sb3._replay._growing import GrowingArray
from gym_specs.sb3._replay._layouts import (
    POINTER_BYTES,
    Bits,
    Frames,
    Layout,
    Room,
    Trimmed,
    whole,
)
from gym_specs.sb3._replay._pool import Span
from gym_specs.sb3._replay._search import StackSearch
from gym_specs.specs import Spec, SpecMetadata

Slots = np.ndarray | slice


class Links(NamedTuple):
    """The new rows that continue transitions which are held. None stands for all rows."""

    rows: np.ndarray | None
    # Where those transitions lie.
    slots: Slots


class Change(NamedTuple):
    """A leaf before and after one step, for each row: as values, or as their keys."""

    before: np.ndarray
    after: np.ndarray


class Column:
    """A layout, and the two keys of the transition in each slot of the buffer."""

    def __init__(self, layout: Layout, room: Room) -> None:
        self.layout = layout
        self.before = GrowingArray((layout.key_size,), layout.key_dtype, room.directory)
        self.after = GrowingArray((layout.key_size,), layout.key_dtype, room.directory)

    @property
    def nbytes(self) -> int:
        """The room that it takes."""
        pool = self.layout.pool
        return self.before.nbytes + self.after.nbytes + (0 if pool is None else pool.array.nbytes)

    def read(self, first: np.ndarray, last: np.ndarray) -> Change:
        """The values before the transitions in some slots, and after those in others."""
        keys = np.concatenate([self.before.rows.take(first, 0), self.after.rows.take(last, 0)])
        values = self.layout.fetch(keys)  # One large array is faster to allocate than two.
        return Change(values[: len(first)], values[len(first) :])

    def ends(self, slots: np.ndarray) -> np.ndarray:
        """The values after some transitions."""
        return self.layout.fetch(self.after.rows.take(slots, 0))

    def store(self, values: Change, links: Links, span: Span) -> Change:
        """The keys of new transitions. Those that are held stay as they are."""
        if links.rows is None:
            keys = self.after.rows[links.slots].copy()
        else:
            are_first = np.ones(len(values.before), bool)
            are_first[links.rows] = False
            keys = np.empty((len(are_first), self.layout.key_size), self.layout.key_dtype)
            keys[are_first] = self.layout.store(values.before[are_first], span)
            keys[links.rows] = self.after.rows[links.slots]
        return Change(keys, self.layout.store_after(values.after, values.before, keys, span))

    def grow_to(self, slots: int) -> None:
        """Make room for the keys of so many transitions."""
        self.before.grow_to(slots)
        self.after.grow_to(slots)

    def write(self, slots: Slots, keys: Change) -> None:
        """Put new transitions in the place of old ones."""
        self.before.rows[slots], self.after.rows[slots] = keys


class Leaf:
    """Chooses the layout of a leaf, first by its space and then by its values.

    :param key: its key in a Dict, or None if it is the whole observation.
    """

    def __init__(self, key: str | None, space: spaces.Space, spec: Spec, room: Room) -> None:
        shape = get_obs_shape(space)
        assert isinstance(shape, tuple)
        self.key, self.shape, self.dtype = key, shape, np.dtype(space.dtype)
        self._size, self._room = math.prod(shape), room
        self._unsigned = np.dtype(f"u{self.dtype.itemsize}")
        self._search: StackSearch | None = None
        layout = self._whole()
        if self._size and _holds_flags(space, spec):
            layout = Bits(self._size, np.ones((), self.dtype).view(self._unsigned), room)
        elif self._size * self.dtype.itemsize <= 2 * POINTER_BYTES:
            pass  # Neither of the others would save anything.
        elif PADDED in spec.meta and isinstance(space, spaces.Box):
            blank = np.zeros(shape, self.dtype).clip(space.low, space.high)
            layout = Trimmed(blank.view(self._unsigned).reshape(shape[0], -1), room)
        else:
            self._search = StackSearch(shape, self.dtype.itemsize)
        self.column = Column(layout, room)

    def _whole(self) -> Layout:
        return whole(self._size, self._unsigned, self._room)

    def of(self, observation: _tree.Value) -> np.ndarray:
        """This leaf's part of an observation, or of a batch of them."""
        if self.key is None:
            return observation
        if self.key not in observation:
            raise KeyError(f"The observation lacks {self.key!r}. Give every key of the space.")
        return observation[self.key]

    def values_of(self, batch: _tree.Value, count: int) -> np.ndarray:
        """This leaf's part of ``count`` observations, in the form that layouts take."""
        array = np.asarray(self.of(batch), self.dtype, order="C")
        shape = (1, *array.shape) if array.shape == self.shape else array.shape
        # A Discrete comes without an axis of its own.
        if shape != (count, *self.shape) and not (self._size == 1 and array.size == count):
            with _tree.at(() if self.key is None else (self.key,)):
                raise ValueError(
                    f"Expected observations of the shape {(count, *self.shape)}, got "
                    f"{array.shape}. Give one for each environment, as the policy sees it."
                )
        return array.reshape(count, self._size).view(self._unsigned)

    def as_observations(self, values: np.ndarray) -> np.ndarray:
        """The inverse of :meth:`values_of`, in the form of SB3's buffers."""
        return values.view(self.dtype).reshape(len(values), *self.shape)

    def with_exact_flags(self, values: Change, last: dict[int, _tree.Value]) -> Change:
        """SB3 undoes VecNormalize to store a last observation, which rounds and clips its flags.

        A normalized flag is above 0 exactly where it was 1.

        :param last: the last observation of each row that has one, as the policy would see it.
        """
        layout = self.column.layout
        if not (isinstance(layout, Bits) and layout.can_hold(values.before)):
            return values
        after = values.after.view(self.dtype).copy()
        for row, observation in last.items():
            shown = np.ravel(self.of(observation))
            if self.dtype.kind == "f":  # An environment may give more digits than its space has.
                shown = shown.astype(self.dtype)
            if not np.array_equal(shown, after[row], equal_nan=True):
                after[row] = shown > 0
        return Change(values.before, after.view(self._unsigned))

    def other_layout(self, values: Change, dones: np.ndarray) -> Layout | None:
        """The layout that these values call for, if it is not the present one."""
        layout = self.column.layout
        if isinstance(layout, Bits) and not all(map(layout.can_hold, values)):
            return self._whole()
        if self._search is None:
            return None
        # Behind VecNormalize, a last observation is not exactly what it was.
        stacking = self._search.observe(values.after[~dones], values.before[~dones])
        if stacking is not None or not self._search.candidates:
            self._search = None
        return None if stacking is None else Frames(stacking, self._unsigned, self._room)

    def move_to(self, layout: Layout, held: range, earlier: np.ndarray) -> None:
        """Store the transitions with these numbers anew.

        :param earlier: for each slot, that of the transition before it in its episode, or -1.
        """
        old, new = self.column, Column(layout, self._room)
        new.grow_to(len(old.after.rows))
        for number in held:
            slot = np.array([number % self._room.capacity])
            linked = np.flatnonzero(earlier[slot] >= 0)
            links = Links(linked, earlier[slot][linked])
            new.write(slot, new.store(old.read(slot, slot), links, Span(held.start, number)))
        self.column = new


def _holds_flags(space: spaces.Space, spec: Spec) -> bool:
    """Whether a leaf should hold nothing but 0 and 1."""
    if not isinstance(space, spaces.Box):
        return isinstance(space, spaces.MultiBinary)
    is_mask = SpecMetadata.MASK in spec.metadata or spec.meta.get(PADDED, [None])[-1] in MASKS
    is_within = space.low.min() >= 0 and space.high.max() <= 1
    return bool(is_within and (is_mask or space.low.dtype.kind != "f"))
