"""Where a wrapper would magnify the rounding of an observation to float32, as of a timestamp."""

from __future__ import annotations

import numpy as np

from gym_specs import _tree
from gym_specs._arrays import FLOAT32, FLOAT64
from gym_specs.pipeline import Leafwise, Normalize, Pipeline, Rescale, Step, unchained
from gym_specs.scalers._internal import Scale
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric


def is_too_coarse(gap: np.ndarray, scaled_gap: np.ndarray) -> bool:
    """Whether neighbours in float32 lie too far apart, before and after they are scaled.

    A constant feature is scaled up a thousandfold, so a small gap gets more room.
    """
    return bool((((gap > 0.01) & (scaled_gap > 0.01)) | (scaled_gap > 0.1)).any())


def coarse_leaves(pipeline: Pipeline) -> set[_tree.Path]:
    """The leaves of the source for which float32 is too coarse.

    The self-check would not find them, since its samples lie near 0, and not near the statistics.
    """
    found: set[_tree.Path] = set()
    for position, step in enumerate(pipeline.steps):
        for path, own in step.steps.items() if isinstance(step, Leafwise) else ():
            first = next(iter(unchained(own)), None)
            if isinstance(first, (Normalize, Rescale, Scale)):
                before = Pipeline(pipeline.source, pipeline.steps[:position])
                if _is_coarse(first, _tree.get(before.target, path)):
                    found.update(before.origins()[path])
    return found


def _is_coarse(step: Step, leaf: Spec) -> bool:
    if not isinstance(leaf, Numeric) or leaf.domain != "continuous":
        return False
    with np.errstate(all="ignore"):
        middle = np.asarray(step.decode(np.zeros(leaf._shape)), FLOAT64)
        gap = np.spacing(middle.astype(FLOAT32))
        scaled_gap = abs(step.encode(middle + gap) - step.encode(middle - gap)) / 2
    return is_too_coarse(abs(gap), scaled_gap)
