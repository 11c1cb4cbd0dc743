"""A wrapper that remembers, at work on values that come from no environment."""

from __future__ import annotations

import collections
import copy
from typing import Any

import gymnasium as gym
import numpy as np

from gym_specs._tree import Value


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

    def restart(self) -> None:
        self._wrapper.reset()

    def act(self, action: Value) -> Value:
        """What the wrapper makes of an action."""
        self._wrapper.step(action)
        return self._received

    def reset(self, **_: Any) -> Any:
        return self._observation, {}

    def step(self, action: Value) -> Any:
        self._received = action
        return self._observation, 0.0, False, False, {}
