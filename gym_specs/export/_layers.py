"""The wrappers between a model and the bare environment, found and named."""

from __future__ import annotations

from collections.abc import Container

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from gym_specs.convert._internal import layers

Layer = gym.Env | VecEnv

# The methods through which a wrapper can change an observation or an action.
_CONVERSIONS = frozenset({"step", "reset", "observation", "action", "step_async", "step_wait"})

# Classes that define such methods and change neither. By name, since some may not be installed.
_HARMLESS = frozenset(
    {
        "gymnasium.Autoreset",
        "gymnasium.HumanRendering",
        "gymnasium.NormalizeReward",
        "gymnasium.OrderEnforcing",
        "gymnasium.PassiveEnvChecker",
        "gymnasium.RecordEpisodeStatistics",
        "gymnasium.RecordVideo",
        "gymnasium.RenderCollection",
        "gymnasium.RewardWrapper",
        "gymnasium.TimeLimit",
        "gymnasium.Wrapper",
        "gym_specs.ReadMask",
        "minari.DataCollector",
        "stable_baselines3.Monitor",
        "stable_baselines3.VecCheckNan",
        "stable_baselines3.VecMonitor",
        "stable_baselines3.VecVideoRecorder",
    }
)


def visible_layers(env: Layer) -> list[Layer]:
    """The layers, and those of the first environment in a ``DummyVecEnv``. Workers hide theirs."""
    found = layers(env)
    return [*found, *layers(found[-1].envs[0])] if isinstance(found[-1], DummyVecEnv) else found


def converting_class(wrapper: Layer, known: Container[type], trusted: bool = False) -> type | None:
    """The class that decides what a wrapper does to values, or None if it changes nothing.

    That is the first of its classes which is ``known`` or defines a conversion. So a subclass
    counts as its base unless it overrides one, and ``trusted`` says that its overrides are idle.
    """
    if not trusted and _CONVERSIONS & vars(wrapper).keys():
        return _Patched
    for kind in type(wrapper).__mro__:
        if kind in known:
            return kind
        package = kind.__module__.partition(".")[0]
        if f"{package}.{kind.__name__}" in _HARMLESS:
            return None
        # Our own subclasses of a shell only add checks to its pipeline.
        is_shell = package == "gym_specs" and any(base in known for base in kind.__mro__)
        if not (trusted or is_shell) and _CONVERSIONS & vars(kind).keys():
            return kind
    return None


def in_workers(base: Layer, kind: type) -> bool | None:
    """Whether worker processes have a wrapper of this class, or None if none can be asked."""
    if not isinstance(base, SubprocVecEnv) or base.closed or base.waiting:
        return None
    return any(base.env_is_wrapped(kind))


def name_of(layer: Layer) -> str:
    return type(layer).__name__


class _Patched:
    """Stands for the class of a wrapper whose method was replaced on the object itself."""
