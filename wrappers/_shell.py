"""Wrappers that are nothing but a pipeline."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_specs._tree import Value
from gym_specs.convert import to_space
from gym_specs.pipeline import Pipeline, recorded_target


class ObservationShell(gym.ObservationWrapper, RecordConstructorArgs):
    """Shows ``_pipeline.encode`` of each observation. Export reproduces it from ``_pipeline``."""

    _pipeline: Pipeline

    def _follow(self, pipeline: Pipeline) -> None:
        """Take on a pipeline whose source is the inner environment's observation."""
        self._pipeline = pipeline
        self.observation_space = to_space(recorded_target(pipeline))

    def observation(self, observation: Value) -> Value:
        """The observation in this wrapper's form."""
        return self._pipeline.encode(observation)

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
