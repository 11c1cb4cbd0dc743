"""Mergeable float64 summaries of data. Their arrays are never written to, so they can be shared."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from gym_specs._arrays import FLOAT32, FLOAT64, Shape, require

FINITE = "finite observations"

# The squares of this many bytes add up to less than 2**24, so float32 sums them exactly.
_EXACT_BYTE_ROWS = 256
# So many float32 numbers stay in a processor's cache.
_BLOCK_NUMBERS = 2**17


class Summary(Protocol):
    """What is kept of data. Law: ``of(a).merged(of(b))`` describes ``a`` and ``b`` together."""

    # The values behind each statistic, or 0 for statistics that were given and not measured.
    count: int

    @property
    def shape(self) -> Shape:
        """The shape of one observation, with 1 for each axis that is pooled."""

    @classmethod
    def of(cls, batch: np.ndarray, pooled: Shape = ()) -> Any:
        """The summary of observations along a leading axis. ``pooled`` are axes of one of them."""

    def merged(self, other: Any) -> Any:
        """The summary of the data behind both."""


S = TypeVar("S", bound=Summary)


def combine(first: S | None, second: S | None) -> S | None:
    """Merge two summaries, where None stands for no data."""
    if first is None or second is None:
        return second if first is None else first
    if first.shape != second.shape and first.count and second.count:
        raise ValueError(
            f"Expected observations of shape {first.shape}, as before, got {second.shape}. "
            "A batch has exactly one leading axis."
        )
    if first.count + second.count >= 2**63:
        raise ValueError(
            f"The counts {first.count} and {second.count} overflow int64. Give smaller ones."
        )
    return first.merged(second)


def pooled_shape(shape: Shape, pooled: Shape) -> Shape:
    return tuple(1 if axis in pooled else size for axis, size in enumerate(shape))


def pooled_size(shape: Shape, pooled: Shape) -> int:
    """The number of values that one observation adds to each statistic."""
    return math.prod(shape[axis] for axis in pooled)


def resolution_of(dtype: np.dtype) -> float:
    """The relative size of one rounding step. Integers are exact."""
    return float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0


@dataclass
class Moments:
    """The mean and the population standard deviation."""

    mean: np.ndarray
    std: np.ndarray
    count: int

    @property
    def shape(self) -> Shape:
        return self.mean.shape

    @classmethod
    def of(cls, batch: np.ndarray, pooled: Shape = ()) -> Moments:
        if pooled and batch.dtype.itemsize == 1:
            return cls._of_bytes(batch, pooled)
        count, shape = len(batch), batch.shape[1:]
        rows, weights = batch.astype(FLOAT64).reshape(count, -1), np.full(count, 1 / count)
        with np.errstate(invalid="ignore", over="ignore"):
            first = rows[0].copy()  # Measured from here, a constant feature comes out exact.
            _subtract(rows, first)
            shift = weights.dot(rows)
            _subtract(rows, shift)
            rows *= rows
            mean, variance = (first + shift).reshape(shape), weights.dot(rows).reshape(shape)
            moments = cls.of_features(mean, variance, count, pooled)
            if not math.isfinite(moments.std.sum()):
                require(np.isfinite(batch), batch, FINITE)
                raise ValueError(f"Values up to {abs(batch).max():g} overflow float64 if squared.")
        return moments

    @classmethod
    def of_features(
        cls, mean: np.ndarray, variance: np.ndarray, count: int, pooled: Shape
    ) -> Moments:
        """From the mean and the variance of each feature over ``count`` observations."""
        if pooled:
            count *= pooled_size(mean.shape, pooled)
            mean, variance = _pool(mean, variance, pooled)
        return cls(np.asarray(mean), np.asarray(np.sqrt(variance)), count)

    @classmethod
    def _of_bytes(cls, batch: np.ndarray, pooled: Shape) -> Moments:
        """Images, in small float32 blocks. Every sum is a whole number, and exact."""
        shape, width = batch.shape[1:], batch[0].size
        step = min(max(_BLOCK_NUMBERS // width, 8), _EXACT_BYTE_ROWS)
        sums, squares, ones = np.zeros(width), np.zeros(width), np.ones(step, FLOAT32)
        for start in range(0, len(batch), step):
            block = batch[start : start + step].astype(FLOAT32, order="C").reshape(-1, width)
            sums += ones[: len(block)].dot(block)
            block *= block
            squares += ones[: len(block)].dot(block)
        total = sums.reshape(shape).sum(pooled, keepdims=True)
        total_of_squares = squares.reshape(shape).sum(pooled, keepdims=True)
        count = len(batch) * pooled_size(shape, pooled)
        mean = total / count
        whole = mean.round()  # Centred on a whole number, the squares stay exact.
        spread = (total_of_squares - 2 * whole * total + count * whole**2) / count
        return cls(mean, np.sqrt((spread - (mean - whole) ** 2).clip(0)), count)

    def merged(self, other: Moments) -> Moments:
        if not self.count:
            return other
        count = self.count + other.count
        ours, theirs = self.count / count, other.count / count
        with np.errstate(over="ignore"):
            gap = other.mean - self.mean
            within = np.hypot(self.std * math.sqrt(ours), other.std * math.sqrt(theirs))
            std = np.hypot(within, gap * math.sqrt(ours * theirs))
        if np.count_nonzero(np.isfinite(std)) < std.size:
            largest = max(abs(self.mean).max(), abs(other.mean).max())
            raise ValueError(f"Values up to {largest:g} overflow float64. Use smaller units.")
        return Moments(np.asarray(self.mean + gap * theirs), np.asarray(std), count)

    def without(self, part: Moments) -> Moments | None:
        """What was merged with ``part`` to give this, if anything was."""
        count = self.count - part.count
        if not count or not part.count:
            return self if count else None
        ours, theirs = count / self.count, part.count / self.count
        gap = (self.mean - part.mean) / ours
        variance = (self.std**2 - theirs * part.std**2) / ours - theirs * gap**2
        return Moments(np.asarray(part.mean + gap), np.asarray(np.sqrt(variance.clip(0))), count)

    def with_gaps(self, gaps: np.ndarray) -> Moments:
        """:meth:`merged` for one observation or a batch, given as distances from the mean.

        It may keep and overwrite ``gaps``.
        """
        mean, before = self.mean, self.count
        if gaps.ndim == mean.ndim:
            count = before + 1
            # NumPy takes a third longer over a Python float than over an array that holds it.
            factor = np.array(count**-0.5)
            gaps *= factor
            std = np.hypot(self.std, gaps)
            gaps *= factor
            gaps += mean
            factor[()] = math.sqrt(before / count)
            std *= factor
            return Moments(gaps, std, count)
        count = before + len(gaps)
        rows = gaps if gaps.ndim == 2 else gaps.reshape(len(gaps), -1)
        weights = np.empty(len(rows))
        weights.fill(1 / count)
        shift = weights.dot(rows)
        added = weights.dot(rows * rows)
        added -= shift * shift
        np.sqrt(added, added)
        if gaps.ndim != 2:
            shift, added = shift.reshape(mean.shape), added.reshape(mean.shape)
        shift += mean
        return Moments(shift, np.hypot(self.std * math.sqrt(before / count), added, added), count)


def _subtract(rows: np.ndarray, row: np.ndarray) -> None:
    """``rows -= row``. NumPy is slow on short rows, so several are laid side by side."""
    side_by_side = math.gcd(len(rows), 8)
    if side_by_side > 1 and 0 < len(row) < 64 < len(rows) and rows.flags.c_contiguous:
        rows, row = rows.reshape(-1, side_by_side * len(row)), np.concatenate([row] * side_by_side)
    rows -= row


def _pool(mean: np.ndarray, variance: np.ndarray, axes: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of equally large groups, taken together."""
    lowest = mean.min(axes, keepdims=True)  # Measured from here, a constant comes out exact.
    pooled = lowest + (mean - lowest).mean(axes, keepdims=True)
    return pooled, (variance + (mean - pooled) ** 2).mean(axes, keepdims=True)


@dataclass
class Extremes:
    """The smallest and the largest values."""

    minimum: np.ndarray
    maximum: np.ndarray
    count: int
    # The relative rounding step of the data's dtype, or 0 where every range is meant.
    resolution: float = 0.0

    @property
    def shape(self) -> Shape:
        return self.minimum.shape

    @classmethod
    def of(cls, batch: np.ndarray, pooled: Shape = ()) -> Extremes:
        low, high = np.array(batch.min(0), FLOAT64), np.array(batch.max(0), FLOAT64)
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            require(np.isfinite(batch), batch, FINITE)
        if pooled:
            low, high = low.min(pooled, keepdims=True), high.max(pooled, keepdims=True)
        count = len(batch) * pooled_size(batch.shape[1:], pooled)
        return cls(low, high, count, resolution_of(batch.dtype))

    def merged(self, other: Extremes) -> Extremes:
        low, high = np.minimum(self.minimum, other.minimum), np.maximum(self.maximum, other.maximum)
        measured = self if self.count else other
        shape = measured.shape if measured.count else low.shape
        if low.size != math.prod(shape):
            raise ValueError(
                f"Statistics of the shapes {self.shape} and {other.shape} do not go together. "
                "Give bounds that broadcast to the shape that was measured."
            )
        return Extremes(
            np.reshape(low, shape),
            np.reshape(high, shape),
            self.count + other.count,
            max(self.resolution, other.resolution),
        )
