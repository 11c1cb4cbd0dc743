"""Who writes ``info["episode"]``, from which logs and evaluation take their returns."""

from __future__ import annotations

import time
from typing import Any, SupportsFloat

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecMonitor

from gym_specs import stack
from gym_specs._tree import Value
from gym_specs.sb3._batches._vec_env import BatchVecEnv


def is_reporter(layer: stack.Layer) -> bool:
    """Whether this wrapper writes the report."""
    if isinstance(layer.env, gym.wrappers.RecordEpisodeStatistics):
        return layer.env._stats_key == "episode"
    return isinstance(layer.env, (Monitor, VecMonitor, BatchVecEnv))


def reports_episodes(inside: stack.Stack) -> bool:
    """Whether any wrapper does."""
    return any(map(is_reporter, inside.layers))


def may_have_lives(inside: stack.Stack) -> bool:
    """Whether the game may go on after an end that has no report."""
    # By name, since many projects have their own copy of SB3's EpisodicLifeEnv.
    is_known = any("EpisodicLife" in layer.name for layer in inside.wrappers)
    return is_known or inside.layers[0].entry.has_workers


class ReportMissedEnds(gym.Wrapper):
    """Reports the episodes that a wrapper ends outside a ``Monitor``, which never sees that."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._has_lives, self._start = may_have_lives(stack.read(env)), time.time()
        self._total, self._length, self._has_lost_a_life = 0.0, 0, False

    def reset(self, **arguments: Any) -> tuple[Value, dict[str, Any]]:
        if not self._has_lost_a_life:
            self._total, self._length = 0.0, 0
        self._has_lost_a_life = False
        return self.env.reset(**arguments)

    def step(self, action: Value) -> tuple[Value, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._total, self._length = self._total + float(reward), self._length + 1
        if (terminated or truncated) and "episode" not in info:
            self._has_lost_a_life = self._has_lives and not truncated
            if not self._has_lost_a_life:
                report = {"r": self._total, "l": self._length, "t": time.time() - self._start}
                info = {**info, "episode": report}
        return observation, reward, terminated, truncated, info


stack.entry_of(ReportMissedEnds)(stack.Entry)  # It changes neither observations nor actions.
