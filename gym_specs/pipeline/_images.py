"""Grey and resized images. All sums are exact in float64, so every runtime gives the same bytes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gym_specs import specs
from gym_specs._arrays import FLOAT64, Array, Constants, Shape, as_numbers, cast, library
from gym_specs.pipeline._step import Effect, Step
from gym_specs.specs import Spec

BYTES = np.dtype(np.uint8)


class _LosesPixels(Step):
    """An image cannot be made from its result."""

    effect = Effect.KEEPS

    def decode(self, y: Array) -> Array:
        raise TypeError(f"{type(self).__name__} has no inverse.")


@dataclass(frozen=True, eq=False)
class Grey(_LosesPixels):
    """The weighted sum of the last axis, plus ``offset``, without its fraction."""

    weights: tuple[float, float, float]
    offset: float = 0.0

    def output_spec(self, spec: Spec) -> Spec:
        return specs.Bounded(0, 255, spec.shape[:-1], dtype=BYTES)

    def encode(self, x: Array) -> Array:
        x = cast(as_numbers(x), FLOAT64)
        parts = x * self._constants.like(x).weights
        total = parts[..., 0] + parts[..., 1] + parts[..., 2] + self.offset
        return cast(library(x).floor(total), BYTES)

    @cached_property
    def _constants(self) -> Constants:
        return Constants(weights=self.weights)


@dataclass(frozen=True, eq=False)
class Resize(_LosesPixels):
    """What OpenCV's ``INTER_AREA`` does to an image, whose channels are last if it has any."""

    before: Shape
    size: tuple[int, int]

    def output_spec(self, spec: Spec) -> Spec:
        return specs.Bounded(0, 255, (*self.size, *self.before[2:]), dtype=BYTES)

    def encode(self, x: Array) -> Array:
        x, has_channels = cast(as_numbers(x), FLOAT64), len(self.before) == 3
        xp, fixed = library(x), self._constants.like(x)
        sums = fixed.rows @ (xp.moveaxis(x, -1, -3) if has_channels else x) @ fixed.columns
        means = (xp.moveaxis(sums, -3, -1) if has_channels else sums) / fixed.total
        return cast(xp.floor(means + 0.5), BYTES)

    @cached_property
    def _constants(self) -> Constants:
        axes = list(zip(self.before, self.size, strict=False))
        weigh = _overlaps if all(new <= old for old, new in axes) else _two_neighbours
        rows, columns = (weigh(old, new).astype(FLOAT64) for old, new in axes)
        total = float(self.before[0] * self.before[1])
        return Constants(rows=rows, columns=np.ascontiguousarray(columns.T), total=total)


def _overlaps(old: int, new: int) -> np.ndarray:
    """For each new pixel, how much of each old one it covers. A row sums to ``old``."""
    new_starts, old_starts = np.arange(new)[:, None] * old, np.arange(old) * new
    ends = np.minimum(new_starts + old, old_starts + new)
    return (ends - np.maximum(new_starts, old_starts)).clip(0)


def _two_neighbours(old: int, new: int) -> np.ndarray:
    """If either axis grows, OpenCV mixes just two pixels along each. A row sums to ``old``."""
    positions, weights = np.arange(new), np.zeros((new, old), int)
    # In floats, as OpenCV does it: where they fall short of a whole number, it takes another pixel.
    first = np.floor(positions * (1 / (new / old))).astype(int)
    share = (positions + 1 - (first + 1) * (new / old)).astype(np.float32).clip(0) % 1
    beyond = np.rint(share * old).astype(int)
    weights[positions, first] += old - beyond
    weights[positions, np.minimum(first + 1, old - 1)] += beyond
    return weights
