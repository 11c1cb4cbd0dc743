"""What several entries are built from."""

from __future__ import annotations

import collections
import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from gym_specs import _tree
from gym_specs._arrays import as_array
from gym_specs._tensors import NUMPY_DTYPES
from gym_specs._tree import Value
from gym_specs.convert._internal import declared_spec
from gym_specs.pipeline import Cast, Chain, Leafwise, Normalize, Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric, looks_like_image
from gym_specs.stack._entry import Entry, Statistics


def dtype_of(leaf: Spec) -> np.dtype:
    assert leaf.dtype is not None
    return NUMPY_DTYPES[leaf.dtype]


def casts(leaf: Spec, dtype: np.dtype) -> tuple[Step, ...]:
    """The step into a dtype, or none if the leaf has it."""
    return () if dtype_of(leaf) == dtype else (Cast(dtype_of(leaf), dtype),)


def whole(*steps: Step) -> list[Step]:
    """Steps for a value that is one leaf."""
    return [Leafwise({(): Chain(steps)})]


class RunningMoments(Protocol):
    """Gymnasium's or SB3's ``RunningMeanStd``."""

    mean: np.ndarray
    var: np.ndarray
    count: float


def normalizing(moments: RunningMoments, epsilon: float, leaf: Spec) -> Normalize:
    """The step of a wrapper that standardizes a leaf by these moments."""
    center, scale = np.array(moments.mean), np.array(np.sqrt(moments.var + epsilon))
    return Normalize(center, scale, dtype_of(leaf))


def statistics_of(named: Mapping[str, RunningMoments]) -> Statistics:
    """A copy of running moments, each under its name."""
    return {
        f"{name}/{field}": np.array(getattr(moments, field))
        for name, moments in named.items()
        for field in ("mean", "var", "count")
    }


def restore_moments(named: Mapping[str, RunningMoments], statistics: Statistics) -> None:
    """The inverse of :func:`statistics_of`."""
    for name, moments in named.items():
        moments.mean, moments.var = (statistics[f"{name}/{key}"].copy() for key in ("mean", "var"))
        moments.count = float(statistics[f"{name}/count"])


def has_seen_nothing(moments: RunningMoments) -> bool:
    """Whether the moments are still those that a new wrapper starts with."""
    return not np.any(moments.mean) and bool(np.all(moments.var == 1))


def is_normalized_image(image: Spec, other: Spec) -> bool:
    """Whether ``other`` can be what VecNormalize wrote over an image in the environment's space."""
    is_float = isinstance(other, Numeric) and dtype_of(other) == np.float32
    return looks_like_image(image) and is_float and image.shape == other.shape


class Vectorizing(Entry):
    """For what keeps the observations of its environments in the dtypes of its space."""

    narrows = True

    def read_observation_steps(self) -> Sequence[Step]:
        dtypes = self._dtypes.items()
        return [Leafwise({p: Chain(casts(_tree.get(self.spec, p), dtype)) for p, dtype in dtypes})]

    def observe(self, observation: Value, is_first: bool) -> Value:
        def narrowed(path: _tree.Path, _: Spec) -> Value:
            value = _tree.get(observation, path)
            return as_array(value).astype(self._dtypes[path]) if path in self._dtypes else value

        return _tree.build(narrowed, self.spec)

    def kept_spec(self) -> Spec:
        """The spec of the observations as it keeps them."""
        return declared_spec(self.env)

    @cached_property
    def _dtypes(self) -> dict[_tree.Path, np.dtype]:
        dtypes = {}
        for path, declared in _tree.leaves(self.kept_spec()):
            leaf = _tree.get(self.spec, path)
            if leaf.dtype is not None:
                dtypes[path] = dtype_of(leaf if is_normalized_image(leaf, declared) else declared)
        return dtypes


class WithOpenCv(Entry):
    """For a wrapper whose images may be one level from those of its steps, as OpenCV rounds."""

    converts = True

    def observe(self, observation: Value, is_first: bool) -> Value:
        """The image of the steps, if the wrapper's own is that near to it."""
        ours = Chain(self.observation_steps).encode(observation)
        theirs = self.env.observation(observation)
        if ours.shape != theirs.shape or abs(ours.astype(int) - theirs).max() > 1:
            name = type(self.env).__name__
            raise ValueError(
                f"The self-check failed, so no file was written: this OpenCV's {name} is more than "
                f"one level from the agent's. Pass outside={name}."
            )
        return ours


class Remembering(Entry):
    """For a wrapper whose observations depend on the episode's past."""

    converts = True

    def observe(self, observation: Value, is_first: bool) -> Value:
        return self.replay.observe(observation, is_first)

    @cached_property
    def replay(self) -> Replay:
        """A copy of the wrapper, with a memory of its own."""
        return Replay(self.env)


class Replay(gym.Env):
    """Stands in for the environment, under a copy of a wrapper with a memory of its own."""

    def __init__(self, wrapper: gym.Wrapper) -> None:
        self.observation_space, self.action_space = (
            wrapper.env.observation_space,
            wrapper.env.action_space,
        )
        self._wrapper = copy.copy(wrapper)
        for name, value in vars(wrapper).items():
            if isinstance(value, (np.ndarray, collections.deque, dict, tuple)):
                setattr(self._wrapper, name, copy.deepcopy(value))
        self._wrapper.env = self
        self._observation: Value = None
        self._given: Value = None

    def observe(self, observation: Value, is_first: bool) -> Value:
        """What the wrapper shows, after the action that :meth:`note` was given."""
        self._observation = copy.copy(observation)  # Some wrappers write into a dict.
        return self._wrapper.reset()[0] if is_first else self._wrapper.step(self._given)[0]

    def note(self, action: Value) -> Value:
        """Keep an action that the wrapper passes on as it is."""
        self._given = action
        return action

    def act(self, action: Value, is_first: bool) -> Value:
        """What the wrapper makes of an action."""
        if is_first:
            self._wrapper.reset()
        self._wrapper.step(action)
        return self._received

    def reset(self, **_: Any) -> Any:
        return self._observation, {}

    def step(self, action: Value) -> Any:
        self._received = action
        return self._observation, 0.0, False, False, {}
