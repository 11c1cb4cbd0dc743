"""Checked indices, and their one-hot form, for arrays and tensors."""

from __future__ import annotations

from functools import cached_property, lru_cache
from reprlib import repr as brief
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gym_specs._arrays import (
    INT64,
    UINT64,
    ArrayT,
    Constants,
    Shape,
    cast,
    convert,
    is_bool,
    is_float,
    is_readable,
    is_tensor,
    leading_axes,
    library,
    require,
    torch_dtype,
    widest_float,
)

if TYPE_CHECKING:
    from torch import Tensor

# Up to this size, a single one-hot is a row of the identity matrix.
MAX_EYE = 128


@lru_cache(maxsize=64)
def _eye(size: int, dtype: np.dtype) -> np.ndarray:
    return np.eye(size, dtype=dtype)


class Indices:
    """Validates and one-hot encodes indices that have ``sizes`` categories from ``start``.

    The one-hot form concatenates the one-hots of all indices, in row-major order, on the last axis.
    """

    def __init__(self, sizes: ArrayLike, start: ArrayLike = 0) -> None:
        self.sizes = np.asarray(sizes, dtype=INT64)
        self.shape = self.sizes.shape
        self.width = sum(self.sizes.ravel().tolist())
        self._start = np.asarray(start).astype(INT64)
        self._shifted = bool(np.count_nonzero(self._start))
        self._is_small = not self.shape and self.width <= MAX_EYE
        self._unsigned_sizes = self.sizes.astype(UINT64)
        ends = self.sizes.cumsum()
        self.constants = Constants(
            sizes=self.sizes,
            start=self._start,
            offsets=ends - self.sizes.ravel(),
            last=ends - 1,
            ordinal=np.arange(1, len(ends) + 1),
        )

    @cached_property
    def _expected(self) -> str:
        first, last = self._start.tolist(), (self._start + (self.sizes - 1)).tolist()
        return f"a whole number from {brief(first)} to {brief(last)}"

    def checked(self, x: ArrayT) -> ArrayT:
        """Check that indices are in range, and return them as int64, counted from zero."""
        if type(x) is not np.ndarray and is_tensor(x):  # The first test saves a call.
            return self._checked_tensor(x)
        if self.shape and x.shape != self.shape:
            leading_axes(x.shape, self.shape)
        index = x if x.dtype is INT64 else convert(x, INT64, self._expected)
        if self._shifted:
            index = np.asarray(index - self._start)
        # Read as unsigned, a negative index is huge: one comparison checks both ends.
        outside = index.view(UINT64) >= self._unsigned_sizes
        if np.count_nonzero(outside):
            require(~outside, x, self._expected)
        return index

    def _checked_tensor(self, x: Tensor) -> Tensor:
        leading_axes(x.shape, self.shape)
        constants = self.constants.like(x)
        index = x.long() - constants.start
        ok = (index >= 0) & (index < constants.sizes)
        if is_float(x):
            ok &= x == x.floor()
        require(ok, x, self._expected if is_readable(x) else "a whole index in range")
        return index

    def one_hot(self, index: ArrayT, dtype: np.dtype) -> ArrayT:
        """The one-hot form of indices that :meth:`checked` returned."""
        if self._is_small and not is_tensor(index):
            return _eye(self.width, dtype).take(index, 0)
        batch: Shape = index.shape[: index.ndim - len(self.shape)]
        offsets = self.constants.like(index).offsets
        columns = index.reshape((*batch, len(offsets))) + offsets
        if is_tensor(index):
            empty = columns.new_zeros((*batch, self.width), dtype=torch_dtype(dtype))
            return empty.scatter_(-1, columns, 1)
        result = np.zeros((*batch, self.width), dtype)
        if columns.size > len(offsets):
            columns += np.arange(0, result.size, self.width).reshape((*batch, 1))
        result.ravel()[columns] = 1
        return result

    def from_one_hot(self, x: ArrayT) -> ArrayT:
        """Check a one-hot form, and return its indices, counted from zero."""
        batch: Shape = leading_axes(x.shape, (self.width,))
        xp, constants = library(x), self.constants.like(x)
        if not is_bool(x):
            wide = cast(x, widest_float(x))
            require((wide == 0) | (wide == 1), x, "a one-hot of 0 and 1")
            x = wide == 1
        ones_so_far = x.cumsum(-1)[..., constants.last]
        require((ones_so_far == constants.ordinal).all(-1), x, "exactly one 1 in each one-hot")
        # Each one-hot adds the column of its 1 to a running sum, so differences give the columns.
        positions = xp.arange(self.width, device=x.device)
        sums = (x * positions).cumsum(-1)[..., constants.last]
        columns = xp.concatenate([sums[..., :1], sums[..., 1:] - sums[..., :-1]], -1)
        return (columns - constants.offsets).reshape((*batch, *self.shape))
