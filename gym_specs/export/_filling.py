"""The NaN and infinities that a registered wrapper replaces, so that an agent must take them."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from gym_specs import _tree
from gym_specs._arrays import as_array, stack_rows
from gym_specs._tree import Value
from gym_specs.export._registered import MapObservations
from gym_specs.export._sampling import sample
from gym_specs.pipeline import Pipeline, Step
from gym_specs.specs._internal import Numeric

_NOT_FINITE = ("nan", "inf", "-inf")


def filled_values(pipeline: Pipeline, tensors: Mapping[str, _tree.Path]) -> dict[str, list[str]]:
    """For each tensor, the values that it may hold anywhere and that leave only finite numbers."""
    ends = [n + 1 for n, step in enumerate(pipeline.steps) if isinstance(step, MapObservations)]
    if not ends:
        return {}
    steps, leaves = pipeline.steps[: ends[-1]], dict(_tree.leaves(pipeline.source))
    observation = sample(pipeline.source, np.random.default_rng(0))
    filled = {}
    for name, path in tensors.items():
        leaf = leaves.get(path)
        if isinstance(leaf, Numeric) and leaf.domain == "continuous":
            values = [x for x in _NOT_FINITE if _is_filled(steps, with_value(observation, path, x))]
            if values:
                filled[name] = values
    return filled


def with_value(observation: Value, path: _tree.Path, value: str) -> Value:
    """A copy of an observation, with one value throughout one of its leaves."""
    changed = copy.deepcopy(observation)
    _tree.get(changed, path)[...] = float(value)
    return changed


def _is_filled(steps: Sequence[Step], observation: Value) -> bool:
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("error", RuntimeWarning)  # As where NaN becomes an integer.
            batch = stack_rows([observation])
            for step in steps:
                if isinstance(step, MapObservations) and not step.agrees_on(batch):
                    return False
                batch = step.encode(batch)
            return all(np.isfinite(as_array(x)).all() for _, x in _tree.leaves(batch))
    except Exception:  # A wrapper may refuse such a value in any way.
        return False
