"""Mends how Gymnasium's two vector environments treat the environments of their rows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv

from gym_specs._tree import Value
from gym_specs.wrappers._shell import Result, own_copy


class _Guard:
    """Stands before the environment of one row, for the length of a call."""

    __slots__ = ("_env",)

    def __init__(self, env: gym.Env) -> None:
        self._env = env

    def step(self, action: Value) -> Result:
        """Gymnasium does not copy a last observation, which the reset may then overwrite."""
        result = self._env.step(action)
        if result[2] or result[3]:
            return own_copy(result[0]), result[1], result[2], result[3], own_copy(result[4])
        return result

    def reset(self, **arguments: Any) -> tuple[Value, dict[str, Any]]:
        """What is left of options that held only a ``reset_mask`` is no options."""
        if arguments.get("options") == {}:
            arguments["options"] = None
        return self._env.reset(**arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


@contextlib.contextmanager
def guarded(simulator: object) -> Iterator[None]:
    """Put a guard before each environment, if they are in this process."""
    if not isinstance(simulator, SyncVectorEnv):
        yield
        return
    envs = simulator.envs
    simulator.envs = list(map(_Guard, envs))  # type: ignore[arg-type]
    try:
        yield
    finally:
        simulator.envs = envs


class ResetOptions(dict):
    """Options with a ``reset_mask``. If that was all, a worker process gets None."""

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return (dict, (dict(self),)) if self else (type(None), ())
