"""Wrappers that are nothing but a pipeline."""

from __future__ import annotations

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from torch import Tensor

from gym_specs._arrays import Array, map_numbers
from gym_specs._tree import Value
from gym_specs.convert import to_space
from gym_specs.pipeline import Pipeline, recorded_target

Result = tuple[Value, SupportsFloat, bool, bool, dict[str, Any]]


def own_copy(observation: Value) -> Value:
    """A nested value with arrays of its own."""
    if type(observation) is np.ndarray:
        return observation.copy()
    return map_numbers(_copied, observation, (np.ndarray, Tensor))


def _copied(x: Array) -> Array:
    return x.clone() if isinstance(x, Tensor) else x.copy()


def with_own_last(result: Result) -> Result:
    """The result of a step, with a copy of a last observation: SB3 reads that after the reset."""
    try:
        is_over = bool(result[2] or result[3])
    except (ValueError, RuntimeError):  # The flags of a batch, which resets its rows by itself.
        return result
    return (own_copy(result[0]), *result[1:]) if is_over else result


MISSED_STEP = (
    "The last step raised an error after the environment had moved on, so the observation and the "
    "mask that you hold are out of date. Call reset()."
)


class MissedStep(gym.error.ResetNeeded, ValueError):
    """The environment has moved on, and the agent has not seen where to."""


class ObservationShell(gym.ObservationWrapper, RecordConstructorArgs):
    """Shows ``_pipeline.encode`` of each observation. Export reproduces it from ``_pipeline``."""

    _pipeline: Pipeline
    _has_missed_a_step = False
    # Whether it holds actions to the last observation, which an error further inside may outdate.
    _remembers_rows = False

    def _follow(self, pipeline: Pipeline) -> None:
        """Take on a pipeline whose source is the inner environment's observation."""
        self._pipeline = pipeline
        self.observation_space = to_space(recorded_target(pipeline))

    def observation(self, observation: Value) -> Value:
        """The observation in this wrapper's form."""
        return self._pipeline.encode(observation)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Value, dict[str, Any]]:
        """Reset the environment."""
        observation, info = self.env.reset(seed=seed, options=options)
        return self._shown(observation), info

    def step(self, action: Value) -> Result:
        """Step the environment. If its observation is refused, so is every step until a reset."""
        if self._has_missed_a_step:
            raise MissedStep(MISSED_STEP)
        self._has_missed_a_step = self._remembers_rows
        observation, reward, terminated, truncated, info = with_own_last(self.env.step(action))
        return self._shown(observation), reward, terminated, truncated, info

    def _shown(self, observation: Value) -> Value:
        self._has_missed_a_step = True
        shown = self.observation(observation)
        self._has_missed_a_step = False
        return shown

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_pipeline" not in state:  # A pickle of 0.1.0.
            for name in ("_changes", "_plan", "_paths", "_check_nesting"):
                vars(self).pop(name, None)
            self._build(**self._saved_kwargs)

    def _build(self, *args: Any, **options: Any) -> None:
        """Make and follow the pipeline, given the recorded arguments."""
        raise NotImplementedError


class ActionShell(gym.ActionWrapper, RecordConstructorArgs):
    """Passes on ``_pipeline.decode`` of each action. Export reproduces it from ``_pipeline``.

    A subclass checks the agent's action first, since a step need not.
    """

    _pipeline: Pipeline

    def action(self, action: Value) -> Value:
        """The action in the environment's own form."""
        return self._pipeline.decode(action)

    def step(self, action: Value) -> Result:
        """Step the environment with the action in its own form."""
        return with_own_last(self.env.step(self.action(action)))
