"""Samplers that divide the range of a Box."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from reprlib import repr as brief
from typing import Any

import numpy as np
from torch import Tensor

from gym_specs._arrays import FLOAT64, as_array, require
from gym_specs._config import integer, number
from gym_specs.discretize._levels import Codebook, FlatBox, Grid, RandomGrid, check_level_total
from gym_specs.specs._internal import Numbers

DEFAULT_INTERVALS = 11

# One count for all dimensions, one for each, or None for the default.
Intervals = int | Sequence[int] | np.ndarray | Tensor | None


class SamplingStrategy(enum.IntEnum):
    """Which point of each equal interval stands for it: its middle, an end, or a new draw."""

    MEDIAN = 0
    LOW = 1
    HIGH = 2
    RANDOM = 3


# How many half-widths into its interval each strategy's point lies.
_HALVES = {SamplingStrategy.LOW: 0, SamplingStrategy.MEDIAN: 1, SamplingStrategy.HIGH: 2}


def per_dimension(num_intervals: Intervals, box: FlatBox) -> list[int]:
    """``num_intervals``, or the default, as one checked count for each dimension."""
    given: Any = num_intervals
    if hasattr(given, "tolist"):
        given = given.tolist()
    if given is None:
        counts = [DEFAULT_INTERVALS] * box.size
    elif isinstance(given, (list, tuple)):
        table = np.array(given, dtype=object)
        if table.shape not in ((box.size,), box.spec._shape):
            raise ValueError(
                f"num_intervals must be one integer, or one for each of the {box.size} "
                f"dimensions, got {brief(given)}."
            )
        counts = [integer("num_intervals", count, 1) for count in table.flat]
    else:
        counts = [integer("num_intervals", given, 1)] * box.size
    check_level_total(sum(counts))
    if box.is_integer:
        counts = _limit_to_integer_range(counts, box, is_default=given is None)
    box.check_counts(counts)
    return counts


def _limit_to_integer_range(counts: list[int], box: FlatBox, is_default: bool) -> list[int]:
    """Allow no more levels than an integer Box has values: lower the default, or raise."""
    available = [
        high - low + 1 for low, high in zip(box.low.tolist(), box.high.tolist(), strict=True)
    ]
    for dimension, (count, most) in enumerate(zip(counts, available, strict=True)):
        if count > most and not is_default:
            raise ValueError(
                f"Dimension {dimension} holds only {most} integers, so num_intervals must be at "
                f"most {most}, got {count}."
            )
    return list(map(min, counts, available))


def _between(low: float, high: float, points: np.ndarray) -> np.ndarray:
    """Map points of [0, 1] to ``[low, high]``, so that both bounds and zero come out exact."""
    values = low * (1 - points) + high * points
    rounding = 4 * np.finfo(FLOAT64).eps * min(abs(low), abs(high))
    return np.where(abs(values) <= rounding, 0.0, values).clip(low, high)


class Sampler:
    """Places the levels of each dimension. Subclass it and override :meth:`custom_arange`.

    >>> class Squares(Sampler):
    ...     def custom_arange(self, n):
    ...         return np.linspace(0, 1, n) ** 2
    >>> ActionDiscretizer(Bounded(0, 4), 3, sampler=Squares()).levels
    [array([0., 1., 4.], dtype=float32)]
    """

    def custom_arange(self, n: int) -> Numbers:
        """Place the levels of one dimension.

        :param n: how many levels it has.
        :returns: ``n`` points in [0, 1], where 0 is the lower bound and 1 the upper.
        :raises NotImplementedError: unless a subclass overrides it.
        """
        raise NotImplementedError(f"{type(self).__name__} must override custom_arange(n).")

    def _resolve(self, box: FlatBox, num_intervals: Intervals) -> Grid | Codebook:
        """Place the levels of one Box. A sampler with values of its own overrides this."""
        ranges, counts = box.ranges(), per_dimension(num_intervals, box)
        points = {count: self._points(count) for count in counts}
        levels = [_between(*ends, points[n]) for ends, n in zip(ranges, counts, strict=True)]
        if box.is_integer:
            levels = [np.rint(row) for row in levels]
        return Grid(box, levels)

    def _points(self, n: int) -> np.ndarray:
        points = as_array(self.custom_arange(n)).astype(FLOAT64)
        if points.shape != (n,):
            raise ValueError(f"The sampler must give {n} points, got the shape {points.shape}.")
        require((points >= 0) & (points <= 1), points, "the sampler to give points in [0, 1]")
        return points


class FunctionSampler(Sampler):
    """A sampler whose ``custom_arange`` is a user's function."""

    def __init__(self, function: Callable[[int], Numbers]) -> None:
        self._function = function

    def custom_arange(self, n: int) -> Numbers:
        return self._function(n)


class LinspaceSampler(Sampler):
    """Even steps that reach both bounds. A single level is the middle."""

    def custom_arange(self, n: int) -> np.ndarray:
        return np.arange(n) / (n - 1) if n > 1 else np.array([0.5])


class MuLawSampler(Sampler):
    """Reaches both bounds, and is finer near the middle.

    :param mu: the larger, the finer near the middle.
    :raises ValueError: unless ``mu`` is a finite number above 0.
    """

    def __init__(self, mu: float = 255) -> None:
        self.mu = number("mu", mu, above=0)

    def custom_arange(self, n: int) -> np.ndarray:
        """Place levels at ``sign(x) * ((1 + mu) ** |x| - 1) / mu``, for even steps in [-1, 1].

        :param n: how many levels.
        :returns: those points, moved to [0, 1].
        """
        even = (2 * np.arange(n) - (n - 1)) / max(n - 1, 1)
        growth = np.log1p(self.mu)
        return (1 + np.sign(even) * np.expm1(abs(even) * growth) / np.expm1(growth)) / 2


class IntervalSampler(Sampler):
    """Cuts the range into equal intervals, and takes the point that ``strategy`` names."""

    def __init__(self, strategy: SamplingStrategy) -> None:
        self.strategy = strategy

    def _resolve(self, box: FlatBox, num_intervals: Intervals) -> Grid:
        cuts = list(zip(box.ranges(), per_dimension(num_intervals, box), strict=True))
        place = _points_in_integer_intervals if box.is_integer else _points_in_float_intervals

        def points(strategy: SamplingStrategy) -> list[np.ndarray]:
            return [place(low, high, count, _HALVES[strategy]) for (low, high), count in cuts]

        if self.strategy is SamplingStrategy.RANDOM:
            return RandomGrid(box, points(SamplingStrategy.MEDIAN), points(SamplingStrategy.LOW))
        return Grid(box, points(self.strategy))


def _points_in_float_intervals(low: float, high: float, count: int, halves: int) -> np.ndarray:
    """In each of ``count`` equal intervals, the point that is ``halves`` half-widths in."""
    return _between(low, high, (2 * np.arange(count) + halves) / (2 * count))


def _points_in_integer_intervals(low: float, high: float, count: int, halves: int) -> np.ndarray:
    """The same for integers, each of which belongs to exactly one interval."""
    steps = np.arange(count + 1, dtype=object)  # Python's integers, as the products may pass int64.
    members = high - low + 1
    edges = low + (2 * steps * members + count) // (2 * count)  # steps * members / count, rounded.
    first, last = edges[:-1], edges[1:] - 1
    outwards = np.arange(count) >= count / 2  # Keeps the middles of a symmetric range symmetric.
    return (first + ((last - first) * halves + outwards) // 2).astype(np.int64)
