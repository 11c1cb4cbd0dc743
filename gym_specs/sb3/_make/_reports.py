"""Who writes ``info["episode"]``, from which logs and evaluation take their returns."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.wrappers import RecordEpisodeStatistics
from stable_baselines3.common.atari_wrappers import ClipRewardEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from gym_specs import stack
from gym_specs._playing import Episode
from gym_specs._tree import Value
from gym_specs.stack import Layer, Stack

_RECORDERS = (RecordEpisodeStatistics, gym.wrappers.vector.RecordEpisodeStatistics)
_CLIPPING = (gym.wrappers.ClipReward, gym.wrappers.vector.ClipReward, ClipRewardEnv)
# While this attribute of a wrapper of lives is false, its reset goes on with the same game.
_IS_GAME_OVER = "was_real_done"


def _is_reporter(layer: Layer) -> bool:
    if isinstance(layer.env, _RECORDERS):
        return layer.env._stats_key == "episode"
    return isinstance(layer.env, (Monitor, VecMonitor))


def _counts_lives(layer: Layer) -> bool:
    return "EpisodicLife" in layer.name  # Many projects have their own copy of SB3's wrapper.


def _distorts(layer: Layer) -> bool:
    """Whether a report from outside it has clipped rewards, or takes a life for an episode."""
    return isinstance(layer.env, _CLIPPING) or _counts_lives(layer)


def _changes_returns(layer: Layer) -> bool:
    is_of_rewards = isinstance(layer.env, (gym.RewardWrapper, gym.vector.VectorRewardWrapper))
    return is_of_rewards or _counts_lives(layer)


def _has(inside: Stack, test: Callable[[Layer], bool]) -> bool:
    """Whether any layer passes a test, also in the workers of a ``SubprocVecEnv``."""
    in_workers = stack.ask_workers(inside.layers[0].env, partial(_has_in_worker, test))
    return any(map(test, inside.layers)) or any(in_workers)


def _has_in_worker(test: Callable[[Layer], bool], env: gym.Env) -> bool:
    return any(map(test, stack.read(env).layers))


def _reports_distorted(layer: Layer) -> bool:
    """Whether it writes a report outside a distorting wrapper, and so over any from inside."""
    return _is_reporter(layer) and _has_inside(layer, _distorts)


def _has_inside(layer: Layer, test: Callable[[Layer], bool]) -> bool:
    return layer.inner is not None and (test(layer.inner) or _has_inside(layer.inner, test))


def reports_episodes(inside: Stack) -> bool:
    """Whether a wrapper writes the report."""
    return _has(inside, _is_reporter)


def require_true_returns(inside: Stack) -> None:
    """Refuse a wrapper that distorts the returns, unless all reports come from inside it."""
    if not _has(inside, _distorts):
        return
    is_overwritten = inside.find(VecMonitor) is not None or _has(inside, _reports_distorted)
    if is_overwritten or not reports_episodes(inside):
        name = next((w.name for w in inside.layers if _distorts(w)), "A wrapper in the workers")
        raise ValueError(
            f"{name} changes the rewards or the episodes, so the real ones need a Monitor inside "
            "it, and none outside. Pass as env= a function that wraps Monitor(gymnasium.make(...))."
        )


class ReportMissedEnds(gym.Wrapper):
    """Reports the episodes that a wrapper ends outside a ``Monitor``, which never sees that.

    An end after which the reset does not reach the ``Monitor`` is only that of a life.

    :ivar has_lost_a_life: whether the last end was such a one.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        layers = stack.read(env).layers
        self._reporter = next(layer.env for layer in reversed(layers) if _is_reporter(layer))
        self._has_lives, self._start = any(map(_counts_lives, layers)), time.time()
        self.has_lost_a_life = self._has_missed_a_termination = False

    @property
    def episode_so_far(self) -> Episode:
        """As the reporter has counted it."""
        reporter = self._reporter
        if isinstance(reporter, Monitor):
            return Episode(sum(reporter.rewards), len(reporter.rewards))
        return Episode(float(reporter.episode_returns), reporter.episode_lengths)

    def _episode_marker(self) -> object:
        """An object that the reporter replaces at each reset."""
        reporter = self._reporter
        return reporter.rewards if isinstance(reporter, Monitor) else reporter.episode_start_time

    def reset(self, **arguments: Any) -> tuple[Value, dict[str, Any]]:
        """Start a new game, unless a life may have ended."""
        may_go_on, self._has_missed_a_termination = self._has_missed_a_termination, False
        if not may_go_on:
            # The set_wrapper_attr of Gymnasium 1.0 passes over the outermost wrapper.
            for wrapper in stack.unwrap(self.env):
                if hasattr(wrapper, _IS_GAME_OVER):
                    setattr(wrapper, _IS_GAME_OVER, True)
        marker, result = self._episode_marker(), self.env.reset(**arguments)
        if may_go_on and self._episode_marker() is marker:
            self._has_lives = self.has_lost_a_life = True
        return result

    def step(self, action: Value) -> tuple[Value, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            self._has_missed_a_termination = not (truncated or "episode" in info)
            self.has_lost_a_life = self._has_missed_a_termination and self._has_lives
            if not (self.has_lost_a_life or "episode" in info):
                total, length, _ = self.episode_so_far
                report = {"r": total, "l": length, "t": time.time() - self._start}
                info = {**info, "episode": report}
        return observation, reward, terminated, truncated, info


stack.entry_of(ReportMissedEnds)(stack.Entry)  # It changes neither observations nor actions.


class Reports:
    """Gives the real result of a row's episode, for the one that was counted outside."""

    def __init__(self, env: VecEnv, inside: Stack) -> None:
        self._env, self._is_reported = env, reports_episodes(inside)
        self._can_ask = inside.find(ReportMissedEnds) is not None
        self._has_lives = _has(inside, _counts_lives)
        self._counts_alike = not _has(inside, _changes_returns)

    def at_end(self, row: int, info: Mapping[str, Any], counted: Episode) -> Episode | None:
        """None if only a life has ended."""
        if not self._is_reported:
            return counted
        if self._can_ask and self._env.get_attr("has_lost_a_life", row)[0]:
            return None
        if "episode" in info:
            return Episode(float(info["episode"]["r"]), int(info["episode"]["l"]))
        is_truncated = info.get("TimeLimit.truncated")
        if self._has_lives and not is_truncated:
            return None
        if is_truncated and self._counts_alike:
            return counted
        raise _unreported("A wrapper has ended an episode, or a life, outside the Monitor")

    def at_cut(self, row: int, counted: Episode) -> Episode:
        """For an episode that has not ended."""
        if self._can_ask:
            counted = self._env.get_attr("episode_so_far", row)[0]
        elif self._is_reported and not self._counts_alike:
            raise _unreported("An episode has reached max_steps")
        return counted._replace(was_cut=True)


def _unreported(cause: str) -> ValueError:
    return ValueError(
        f"{cause}, and this vector environment does not tell its real return. Give make and "
        "evaluate a function that makes one environment."
    )
