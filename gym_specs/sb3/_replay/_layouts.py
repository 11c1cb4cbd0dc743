"""The ways to store a leaf. Each gives back exactly what it took, and compares before it shares.

Values have the shape ``(rows, size)``. They are viewed as unsigned integers, so that ``==``
compares bits, and tells -0.0 from 0.0 but not NaN from itself.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gym_specs.sb3._replay._pool import Pool, Span

#: What a transition spends to point to a row of a pool from both of its observations.
POINTER_BYTES = 16


class Room(NamedTuple):
    """How many transitions a buffer holds, and the directory of its files, or None for memory."""

    capacity: int
    directory: str | None


class Layout(ABC):
    """Stores values, and gives a key for each: a short row of integers for a transition."""

    key_size: int
    key_dtype: np.dtype = np.dtype(np.int64)
    pool: Pool | None = None

    @abstractmethod
    def store(self, values: np.ndarray, span: Span) -> np.ndarray:
        """The keys of values that follow nothing."""

    def store_after(
        self, values: np.ndarray, before: np.ndarray, keys: np.ndarray, span: Span
    ) -> np.ndarray:
        """The keys of values that follow ``before``, which has ``keys``. Those stay valid too."""
        return self.store(values, span)

    @abstractmethod
    def fetch(self, keys: np.ndarray) -> np.ndarray:
        """The values of some keys, as a new array or as the keys themselves."""


def whole(size: int, dtype: np.dtype, room: Room) -> Layout:
    """The layout for values without any structure."""
    if size * dtype.itemsize <= POINTER_BYTES:
        return Inline(size, dtype)
    return Frames(Stacking(1, 1, size), dtype, room)


class Inline(Layout):
    """A value that is no larger than the pointers to it would be is its own key."""

    def __init__(self, size: int, dtype: np.dtype) -> None:
        self.key_size, self.key_dtype = size, dtype

    def store(self, values: np.ndarray, span: Span) -> np.ndarray:
        return values

    def fetch(self, keys: np.ndarray) -> np.ndarray:
        return keys


class Stacking(NamedTuple):
    """The frames lie along the middle axis of a value that is reshaped to these three sizes."""

    outer: int
    frames: int
    inner: int

    def split(self, values: np.ndarray) -> np.ndarray:
        """A view of the shape ``(rows, frames, outer, inner)``."""
        return values.reshape(len(values), *self).swapaxes(1, 2)

    def are_shifted(self, values: np.ndarray, before: np.ndarray) -> np.ndarray:
        """For each row, whether its older frames are the newer ones of ``before``."""
        return (self.split(values)[:, :-1] == self.split(before)[:, 1:]).all((1, 2, 3))


class Frames(Layout):
    """A key has the position of each frame. A value that is no stack counts as one frame."""

    pool: Pool

    def __init__(self, stacking: Stacking, dtype: np.dtype, room: Room) -> None:
        self._stacking, self.key_size = stacking, stacking.frames
        self.pool = Pool((stacking.outer, stacking.inner), dtype, room.directory, room.capacity, 1)

    def store(self, values: np.ndarray, span: Span) -> np.ndarray:
        # An episode starts with one frame that is repeated, or with several blank ones.
        frames = self._stacking.split(values)
        are_new = np.ones(frames.shape[:2], bool)
        are_new[:, 1:] = (frames[:, 1:] != frames[:, :-1]).any((2, 3))
        positions = self.pool.add(frames[are_new], span)
        return positions[are_new.cumsum() - 1].reshape(are_new.shape)

    def store_after(
        self, values: np.ndarray, before: np.ndarray, keys: np.ndarray, span: Span
    ) -> np.ndarray:
        self.pool.keep(keys, span)
        newest = self._stacking.split(values)[:, -1]
        are_new = (newest != self._stacking.split(before)[:, -1]).any((1, 2))
        result = keys.copy()
        if self.key_size > 1:
            result[:, :-1] = keys[:, 1:]
            are_shifted = self._stacking.are_shifted(values, before)
            if not are_shifted.all():
                result[~are_shifted] = self.store(values[~are_shifted], span)
                are_new &= are_shifted
        result[are_new, -1] = self.pool.add(newest[are_new], span)
        return result

    def fetch(self, keys: np.ndarray) -> np.ndarray:
        frames = self.pool.array.rows.take(keys, 0)
        return frames.swapaxes(1, 2).reshape(len(keys), math.prod(self._stacking))


class Trimmed(Layout):
    """Leaves out the padding at the end of the first axis. A key is a start and a length.

    :param blank: a value of nothing but padding, of the shape ``(elements, size of one)``.
    """

    key_size = 2
    pool: Pool

    def __init__(self, blank: np.ndarray, room: Room) -> None:
        self._blank = blank
        expected = room.capacity * len(blank) // 4
        self.pool = Pool(blank.shape[1:], blank.dtype, room.directory, expected, len(blank))

    def store(self, values: np.ndarray, span: Span) -> np.ndarray:
        keys = np.zeros((len(values), 2), np.int64)
        for key, value in zip(keys, values, strict=True):
            filled = np.flatnonzero(value != self._blank.ravel())
            if len(filled):
                length = filled[-1] // self._blank.shape[1] + 1
                key[:] = self.pool.add_run(value.reshape(self._blank.shape)[:length], span), length
        return keys

    def store_after(
        self, values: np.ndarray, before: np.ndarray, keys: np.ndarray, span: Span
    ) -> np.ndarray:
        self.pool.keep(keys[keys[:, 1] > 0, 0], span)
        result, are_new = keys.copy(), (values != before).any(1)
        result[are_new] = self.store(values[are_new], span)
        return result

    def fetch(self, keys: np.ndarray) -> np.ndarray:
        values = np.repeat(self._blank[None], len(keys), 0)
        for row, (start, length) in enumerate(keys.tolist()):
            values[row, :length] = self.pool.array.rows[start : start + length]
        return values.reshape(len(keys), self._blank.size)


class Bits(Layout):
    """Packs zeros and ones, eight to a byte.

    :param one: the number 1, as the values have it.
    """

    def __init__(self, size: int, one: np.ndarray, room: Room) -> None:
        self._size, self._one = size, one
        self._packed = packed = whole(math.ceil(size / 8), np.dtype(np.uint8), room)
        self.key_size, self.key_dtype, self.pool = packed.key_size, packed.key_dtype, packed.pool

    def can_hold(self, values: np.ndarray) -> bool:
        """Whether all values are 0 or 1."""
        return bool(((values == 0) | (values == self._one)).all())

    def store(self, values: np.ndarray, span: Span) -> np.ndarray:
        return self._packed.store(np.packbits(values, 1), span)

    def store_after(
        self, values: np.ndarray, before: np.ndarray, keys: np.ndarray, span: Span
    ) -> np.ndarray:
        return self._packed.store_after(np.packbits(values, 1), np.packbits(before, 1), keys, span)

    def fetch(self, keys: np.ndarray) -> np.ndarray:
        return np.unpackbits(self._packed.fetch(keys), 1, self._size) * self._one
