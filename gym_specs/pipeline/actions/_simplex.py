"""Weights that sum to 1, as scores that a policy may choose freely."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gym_specs import specs
from gym_specs._arrays import (
    FLOAT32,
    Array,
    as_numbers,
    cast,
    is_tensor,
    is_tracing,
    library,
    require,
    widest_float,
)
from gym_specs.pipeline import Step
from gym_specs.specs import Spec

# How far the sum of recorded weights may lie from 1, as those of float16 do.
_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Simplex(Step):
    """Weights of ``dtype`` along the last axis, to scores in [-1, 1].

    ``decode`` gives the weights that are nearest to the scores. So weights are their own scores,
    and a score that leads by 1 or more gets all the weight.
    """

    dtype: np.dtype

    def output_spec(self, spec: Spec) -> Spec:
        return specs.Bounded(-1, 1, spec.shape, metadata="action")

    def encode(self, x: Array) -> Array:
        x = as_numbers(x)
        sums = x.sum(-1)
        require(x >= 0, x, "weights from 0 up")
        require(abs(sums - 1) <= _TOLERANCE, sums, "weights whose sum is 1")
        return cast(x, FLOAT32)

    def decode(self, y: Array) -> Array:
        y = as_numbers(y)
        xp = library(y)
        if not is_tracing():
            require(xp.isfinite(y), y, "finite scores")
        y = cast(y, widest_float(y))
        # Counted from the highest, a lone winner gets exactly 1.
        gaps = y - xp.amax(y, -1)[..., None]
        ordered = gaps.sort(-1, descending=True)[0] if is_tensor(gaps) else -np.sort(-gaps)
        thresholds = (ordered.cumsum(-1) - 1) / xp.ones_like(ordered).cumsum(-1)
        return cast((gaps - xp.amax(thresholds, -1)[..., None]).clip(0, 1), self.dtype)
