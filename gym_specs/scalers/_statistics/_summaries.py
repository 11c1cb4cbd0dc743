"""Mergeable float64 summaries of data. Their arrays are never written to, so they can be shared."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy import hypot

from gym_specs._arrays import FLOAT32, FLOAT64, Shape, require

FINITE = "finite observations"

# The squares of this many bytes add up to less than 2**24, so float32 sums them exactly.
_EXACT_BYTE_ROWS = 256
# So many float32 numbers stay in a processor's cache.
_BLOCK_NUMBERS = 2**17
# Scratch space for a wrapper's step. NumPy multiplies by an array a third faster than by a float.
_FACTOR = np.zeros(())

# The most values that a sketch's top level keeps. Each level below keeps two thirds as many.
_TOP_CAPACITY = 2048
_LEAST_CAPACITY = 8
MAX_VALUES = 3 * _TOP_CAPACITY + 64 * _LEAST_CAPACITY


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
            first = rows[0].copy()  # Relative to this, a constant feature's mean is exact.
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
        """The inverse of :meth:`merged`: these moments less ``part``, or None if none is left."""
        count = self.count - part.count
        if not count or not part.count:
            return self if count else None
        ours, theirs = count / self.count, part.count / self.count
        gap = (self.mean - part.mean) / ours
        variance = (self.std**2 - theirs * part.std**2) / ours - theirs * gap**2
        return Moments(np.asarray(part.mean + gap), np.asarray(np.sqrt(variance.clip(0))), count)

    def with_deviations(self, deviations: np.ndarray) -> Moments:
        """:meth:`merged` for one observation or a batch, given as deviations from the mean.

        It may keep and overwrite ``deviations``. The caller holds the lock of the statistics.
        """
        mean, before = self.mean, self.count
        if deviations.ndim == mean.ndim:
            count = before + 1
            factor = _FACTOR
            factor[()] = count**-0.5
            deviations *= factor
            std = hypot(self.std, deviations)
            deviations *= factor
            deviations += mean
            factor[()] = math.sqrt(before / count)
            std *= factor
            return Moments(deviations, std, count)
        count = before + len(deviations)
        rows = deviations if deviations.ndim == 2 else deviations.reshape(len(deviations), -1)
        weights = np.empty(len(rows))
        weights.fill(1 / count)
        shift = weights.dot(rows)
        added = weights.dot(rows * rows)
        added -= shift * shift
        np.sqrt(added, added)
        if deviations.ndim != 2:
            shift, added = shift.reshape(mean.shape), added.reshape(mean.shape)
        shift += mean
        _FACTOR[()] = math.sqrt(before / count)
        return Moments(shift, np.hypot(self.std * _FACTOR, added, added), count)


@dataclass
class GappedMoments(Moments):
    """The moments of what is not NaN. ``count`` includes the gaps, and ``present`` does not."""

    present: np.ndarray

    @classmethod
    def of(cls, batch: np.ndarray, pooled: Shape = ()) -> GappedMoments:
        require(~np.isinf(batch), batch, "finite observations, or NaN for a missing value")
        values, axes = batch.astype(FLOAT64), (0, *(axis + 1 for axis in pooled))
        is_present = ~np.isnan(values)
        present = is_present.sum(axes, FLOAT64, keepdims=True)
        # Relative to a value that occurs, a constant feature's mean is exact.
        lowest = np.nan_to_num(np.fmin.reduce(values, axes, keepdims=True))

        def mean_of(x: np.ndarray) -> np.ndarray:
            return x.sum(axes, keepdims=True, where=is_present) / present.clip(1)

        with np.errstate(over="ignore", invalid="ignore"):
            mean = lowest + mean_of(values - lowest)
            std = np.sqrt(mean_of((values - mean) ** 2))
        if not np.isfinite(std).all():
            raise ValueError(
                f"Values up to {np.nanmax(abs(values)):g} overflow float64 if squared."
            )
        count = len(batch) * pooled_size(batch.shape[1:], pooled)
        return cls(mean[0, ...], std[0, ...], count, present[0, ...])

    def merged(self, other: Moments) -> Moments:
        assert isinstance(other, GappedMoments)
        if not self.count:
            return other
        present = self.present + other.present
        ours, theirs = self.present / present.clip(1), other.present / present.clip(1)
        gap = other.mean - self.mean
        within = np.hypot(self.std * np.sqrt(ours), other.std * np.sqrt(theirs))
        mean, std = self.mean + gap * theirs, np.hypot(within, gap * np.sqrt(ours * theirs))
        count = self.count + other.count
        return GappedMoments(np.asarray(mean), np.asarray(std), count, np.asarray(present))


def _subtract(rows: np.ndarray, row: np.ndarray) -> None:
    """``rows -= row``. NumPy is slow on short rows, so several are laid side by side."""
    side_by_side = math.gcd(len(rows), 8)
    if side_by_side > 1 and 0 < len(row) < 64 < len(rows) and rows.flags.c_contiguous:
        rows, row = rows.reshape(-1, side_by_side * len(row)), np.concatenate([row] * side_by_side)
    rows -= row


def _pool(mean: np.ndarray, variance: np.ndarray, axes: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of equally large groups, taken together."""
    lowest = mean.min(axes, keepdims=True)  # Relative to this, a constant is exact.
    pooled = lowest + (mean - lowest).mean(axes, keepdims=True)
    return pooled, (variance + (mean - pooled) ** 2).mean(axes, keepdims=True)


@dataclass
class Extremes:
    """The smallest and the largest values."""

    minimum: np.ndarray
    maximum: np.ndarray
    count: int
    # The relative rounding step of the data's dtype, or 0 if no range counts as rounding noise.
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


@dataclass
class Sketch:
    """A KLL sketch: a weighted sample of each feature, with nearly the ranks of all the data.

    The libraries that have one flip unseeded coins, so that neither two fits on the same data nor
    the processes of one ``sync()`` would agree. Here each flip is a hash of the sketch's state.
    """

    # Level k has the shape (features, values), and each of its values stands for 2**k samples.
    levels: list[np.ndarray]
    shape: Shape
    count: int
    # The relative rounding step of the data's dtype, or 0 if no range counts as rounding noise.
    resolution: float = 0.0

    @classmethod
    def of(cls, batch: np.ndarray, pooled: Shape = ()) -> Sketch:
        require(np.isfinite(batch), batch, FINITE)
        shape, sampled = pooled_shape(batch.shape[1:], pooled), [0, *(axis + 1 for axis in pooled)]
        count = math.prod(batch.shape[axis] for axis in sampled)
        samples_last = np.moveaxis(batch, sampled, range(-len(sampled), 0))
        values = np.array(samples_last, FLOAT64, order="C").reshape(-1, count)
        return cls([values], shape, count, resolution_of(batch.dtype))._compacted()

    @classmethod
    def from_rows(cls, rows: np.ndarray, sizes: list[int], resolution: float) -> Sketch:
        """The inverse of :meth:`rows`, given the number of values in each level."""
        levels = np.split(rows.reshape(len(rows), -1).T, np.cumsum(sizes)[:-1], axis=1)
        count = sum(size << height for height, size in enumerate(sizes))
        return cls([level.copy() for level in levels], rows.shape[1:], count, resolution)

    def rows(self) -> np.ndarray:
        values = np.concatenate(self.levels, axis=1).T
        return np.ascontiguousarray(values).reshape(len(values), *self.shape)

    def sizes(self) -> list[int]:
        return [level.shape[1] for level in self.levels]

    def merged(self, other: Sketch) -> Sketch:
        pairs = zip(self.levels, other.levels, strict=False)
        levels = [np.concatenate(pair, axis=1) for pair in pairs]
        levels += max(self.levels, other.levels, key=len)[len(levels) :]
        resolution = max(self.resolution, other.resolution)
        return Sketch(levels, self.shape, self.count + other.count, resolution)._compacted()

    def _compacted(self) -> Sketch:
        """Halve levels until the values fit. Only for a sketch that nobody else holds yet."""
        levels = self.levels
        while sum(self.sizes()) > MAX_VALUES:
            height = next(h for h, size in enumerate(self.sizes()) if size > self._capacity(h))
            values = np.sort(levels[height], axis=1)
            spare = values.shape[1] % 2
            coin = hashlib.sha256(repr((self.count, self.sizes())).encode()).digest()[0] % 2
            if height + 1 == len(levels):
                levels.append(values[:, :0])
            halved = values[:, spare + coin :: 2]
            levels[height + 1] = np.concatenate([levels[height + 1], halved], axis=1)
            levels[height] = values[:, :spare].copy()
        return self

    def _capacity(self, height: int) -> int:
        depth = len(self.levels) - 1 - height
        return max(math.floor(_TOP_CAPACITY * (2 / 3) ** depth), _LEAST_CAPACITY)

    def quantiles(self, shares: list[float]) -> np.ndarray:
        """NumPy's linear quantiles, which these are exactly until the first compaction."""
        weights = np.repeat(2.0 ** np.arange(len(self.levels)), self.sizes())
        ranks = np.array(shares) * (self.count - 1)
        result = []
        for values in np.concatenate(self.levels, axis=1):
            order = values.argsort(kind="stable")
            middles = weights[order].cumsum() - (weights[order] + 1) / 2
            result.append(np.interp(ranks, middles, values[order]))
        return np.array(result).T.reshape(len(shares), *self.shape)
