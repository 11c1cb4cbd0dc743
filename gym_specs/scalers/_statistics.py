"""Mergeable float64 summaries of data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from gym_specs._arrays import FLOAT64, require

FINITE = "finite observations"


class Summary(Protocol):
    # The number of observations, or 0 for statistics that were given and not measured.
    count: int

    @property
    def shape(self) -> tuple[int, ...]: ...

    @classmethod
    def of(cls, batch: np.ndarray) -> Any:
        """The summary of one or more observations along a leading axis."""

    def merged(self, other: Any) -> Any: ...


S = TypeVar("S", bound=Summary)


def combine(first: S | None, second: S | None) -> S | None:
    if first is None or second is None:
        return second if first is None else first
    if first.shape != second.shape and first.count and second.count:
        raise ValueError(
            f"Expected observations of shape {first.shape}, as before, got {second.shape}. "
            "A batch has exactly one leading axis."
        )
    return first.merged(second)


@dataclass
class Moments:
    """The mean and the population standard deviation."""

    mean: np.ndarray
    std: np.ndarray
    count: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    @classmethod
    def of(cls, batch: np.ndarray) -> Moments:
        count, shape = len(batch), batch.shape[1:]
        rows, weights = batch.astype(FLOAT64).reshape(count, -1), np.full(count, 1 / count)
        with np.errstate(invalid="ignore", over="ignore"):
            first = rows[0].copy()  # Measured from here, a constant feature comes out exact.
            rows -= first
            shift = weights.dot(rows)
            rows -= shift
            rows *= rows
            variance = weights.dot(rows)
            if not math.isfinite(variance.sum()):
                require(np.isfinite(batch), batch, FINITE)
                raise ValueError(f"Values up to {abs(batch).max():g} overflow float64 if squared.")
        return cls((first + shift).reshape(shape), np.sqrt(variance).reshape(shape), count)

    def merged(self, other: Moments) -> Moments:
        if not self.count:
            return other
        count = self.count + other.count
        ours, theirs = self.count / count, other.count / count
        gap = other.mean - self.mean
        within = np.hypot(self.std * math.sqrt(ours), other.std * math.sqrt(theirs))
        std = np.hypot(within, gap * math.sqrt(ours * theirs))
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

    def add_in_place(self, gaps: np.ndarray) -> None:
        """:meth:`merged` for one observation or a batch, given as distances from the mean."""
        mean, std, before = self.mean, self.std, self.count
        if gaps.ndim == mean.ndim:
            self.count = count = before + 1
            # NumPy takes a third longer over a Python float than over an array that holds it.
            factor = np.array(count**-0.5)
            gaps = gaps * factor
            mean += gaps * factor
            factor[()] = math.sqrt(before / count)
            np.multiply(np.hypot(std, gaps), factor, std)
            return
        self.count = count = before + len(gaps)
        if mean.ndim != 1:  # Views, so that the changes reach the arrays.
            gaps, mean, std = gaps.reshape(len(gaps), -1), mean.reshape(-1), std.reshape(-1)
        weights = np.empty(len(gaps))
        weights.fill(1 / count)
        shift = weights.dot(gaps)
        variance = weights.dot(gaps * gaps)
        mean += shift
        shift *= shift
        variance -= shift
        std *= std
        std *= before / count
        std += variance
        np.sqrt(std, std)


@dataclass
class Extremes:
    minimum: np.ndarray
    maximum: np.ndarray
    count: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.minimum.shape

    @classmethod
    def of(cls, batch: np.ndarray) -> Extremes:
        low, high = np.array(batch.min(0), FLOAT64), np.array(batch.max(0), FLOAT64)
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            require(np.isfinite(batch), batch, FINITE)
        return cls(low, high, len(batch))

    def merged(self, other: Extremes) -> Extremes:
        low, high = np.minimum(self.minimum, other.minimum), np.maximum(self.maximum, other.maximum)
        return Extremes(np.asarray(low), np.asarray(high), self.count + other.count)
