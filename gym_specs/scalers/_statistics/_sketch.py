"""A quantile summary of bounded size: a KLL sketch over all features at once.

The libraries that have one flip unseeded coins, so that neither two fits on the same data nor
the processes of one ``sync()`` would agree. Here each flip is a hash of the sketch's state.
"""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from gym_specs._arrays import FLOAT64, Shape, require
from gym_specs.scalers._statistics._summaries import FINITE, pooled_shape, resolution_of

# The most values that the heaviest level keeps. Each lighter level keeps two thirds as many.
_TOP_CAPACITY = 2048
_LEAST_CAPACITY = 8
MAX_VALUES = 3 * _TOP_CAPACITY + 64 * _LEAST_CAPACITY


@dataclass
class Sketch:
    """A weighted sample of each feature, whose ranks are close to those of all the data."""

    # Level k has the shape (features, values), and each of its values stands for 2**k samples.
    levels: list[np.ndarray]
    shape: Shape
    count: int
    # The relative rounding step of the data's dtype, or 0 where every range is meant.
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
