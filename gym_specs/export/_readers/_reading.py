"""What is read from one wrapper, and the parts that several readers share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gym_specs import _tree
from gym_specs._tensors import NUMPY_DTYPES
from gym_specs._tree import Function, Value
from gym_specs.export._steps._arithmetic import Normalize
from gym_specs.pipeline import Cast, Chain, Leafwise, Step
from gym_specs.specs import Spec

# Converts one observation, and is told whether that is the first of an episode.
Observe = Callable[[Value, bool], Value]


def _passes(observation: Value, is_first: bool) -> Value:
    return observation


@dataclass(frozen=True)
class Reading:
    """One wrapper as steps, and beside them its own conversions, against which they are checked.

    ``observe`` and ``act`` change nothing in the wrapper, and never reach the environment.
    """

    observation_steps: Sequence[Step] = ()
    observe: Observe = _passes
    action_steps: Sequence[Step] = ()
    act: Function = _tree.unchanged
    # Tells those two conversions which flags the action mask has, if they depend on it.
    set_mask: Callable[[np.ndarray], None] | None = None
    # Tells ``act`` that an episode starts, if it remembers.
    restart: Callable[[], object] | None = None
    # Whether ``observe`` shows the actions that ``act`` was given.
    shows_actions: bool = False
    # Whether it gives every leaf the dtype of its space, as a vector environment does.
    narrows: bool = False
    # Whether observations change its statistics, and whether these are still the initial ones.
    learns: bool = False
    is_blank: bool = False
    # Whether they are those of one reset, and so of no training.
    has_only_reset: bool = False


# A reader gets the wrapper, and the spec of the observations that really reach it.
Reader = Callable[[Any, Spec], Reading]


class RunningMoments(Protocol):
    """Gymnasium's or SB3's ``RunningMeanStd``."""

    mean: np.ndarray
    var: np.ndarray
    count: float


def dtype_of(leaf: Spec) -> np.dtype:
    assert leaf.dtype is not None
    return NUMPY_DTYPES[leaf.dtype]


def casts(leaf: Spec, dtype: np.dtype) -> tuple[Step, ...]:
    """The step into a dtype, or none if the leaf has it."""
    return () if dtype_of(leaf) == dtype else (Cast(dtype_of(leaf), dtype),)


def whole(*steps: Step) -> list[Step]:
    """Steps for a value that is one leaf."""
    return [Leafwise({(): Chain(steps)})]


def stateless(convert: Function) -> Observe:
    """A conversion that does not care where an episode starts."""
    return lambda observation, is_first: convert(observation)


def normalizing(moments: RunningMoments, epsilon: float, leaf: Spec) -> Normalize:
    """The step of a wrapper that standardizes a leaf by these moments."""
    center, scale = np.array(moments.mean), np.array(np.sqrt(moments.var + epsilon))
    return Normalize(center, scale, dtype_of(leaf))


def has_seen_nothing(moments: RunningMoments) -> bool:
    """Whether the moments are still those that a new wrapper starts with."""
    return not np.any(moments.mean) and bool(np.all(moments.var == 1))
