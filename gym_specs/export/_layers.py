"""The wrappers between a model and the bare environment, found and named."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from gym_specs.convert._internal import AnyEnv, class_name, is_sb3
from gym_specs.export._readers import reader_of

# A Gymnasium environment or wrapper, or a VecEnv or a vector wrapper of SB3.
Layer = AnyEnv

DUMMY, SUBPROCESSES = "stable_baselines3.DummyVecEnv", "stable_baselines3.SubprocVecEnv"
BATCH = "gym_specs.BatchVecEnv"

# The packages whose wrappers a worker process is asked about.
_KNOWN_PACKAGES = (
    "gym_specs",
    "gymnasium",
    "minigrid",
    "rl_zoo3",
    "sb3_contrib",
    "stable_baselines3",
)

# The methods through which a wrapper can change an observation or an action.
_CONVERSIONS = frozenset({"step", "reset", "observation", "action", "step_async", "step_wait"})
_VECTOR_CONVERSIONS = frozenset({"step", "reset", "observations", "actions"})

# Classes that define such methods and change neither. By name, since some may not be installed.
_HARMLESS = frozenset(
    {
        "gymnasium.ArrayConversion",
        "gymnasium.Autoreset",
        "gymnasium.DictInfoToList",
        "gymnasium.JaxToNumpy",
        "gymnasium.JaxToTorch",
        "gymnasium.NumpyToTorch",
        "gymnasium.HumanRendering",
        "gymnasium.NormalizeReward",
        "gymnasium.OrderEnforcing",
        "gymnasium.PassiveEnvChecker",
        "gymnasium.RecordEpisodeStatistics",
        "gymnasium.RecordVideo",
        "gymnasium.RenderCollection",
        "gymnasium.RewardWrapper",
        "gymnasium.TimeLimit",
        "gymnasium.VectorRewardWrapper",
        "gymnasium.VectorWrapper",
        "gymnasium.Wrapper",
        "gym_specs.ReadMask",
        "gym_specs.TagObservation",
        "minari.DataCollector",
        "rl_zoo3.DelayedRewardWrapper",
        "rl_zoo3.PatchedTimeLimit",
        "rl_zoo3.TruncatedOnSuccessWrapper",
        "stable_baselines3.Monitor",
        "stable_baselines3.VecCheckNan",
        "stable_baselines3.VecMonitor",
        "stable_baselines3.VecVideoRecorder",
    }
)


def is_vec_env(layer: object) -> bool:
    return is_sb3(layer, "VecEnv")


def is_wrapper(layer: object) -> bool:
    is_gymnasiums = isinstance(layer, (gym.Wrapper, gym.vector.VectorWrapper))
    return is_gymnasiums or is_sb3(layer, "VecEnvWrapper")


def converting_class(wrapper: Layer, trusted: tuple[type, ...] = ()) -> type | None:
    """The class that decides what a wrapper does to values, or None if it changes nothing.

    That is the first of its classes which we know, or which defines a conversion. So a subclass
    counts as its base unless it overrides one. The overrides of ``trusted`` classes are idle.
    """
    is_trusted = isinstance(wrapper, trusted)
    if not is_trusted and _conversions_among(vars(wrapper), type(wrapper)):
        return _Patched
    return _deciding_class(type(wrapper), is_trusted)


def _deciding_class(own: type, is_trusted: bool) -> type | None:
    deciding = None
    covered: set[type] = set()  # A known class speaks for its bases, but not for a second parent.
    for kind in own.__mro__:
        name = class_name(kind)
        if kind in covered:
            continue
        is_read = reader_of(kind) is not None or name in (DUMMY, SUBPROCESSES, BATCH)
        # Our own subclasses of a shell only add checks to its pipeline.
        is_shell = name.startswith("gym_specs.") and any(map(reader_of, kind.__mro__))
        if is_read and deciding is not None:
            return _Patched
        if is_read or name in _HARMLESS:
            deciding = kind if is_read else deciding
            covered.update(kind.__mro__)
        elif not (is_trusted or is_shell) and _conversions_among(vars(kind), kind):
            return kind
    return deciding


def _conversions_among(members: Mapping[str, object], kind: type) -> bool:
    is_vector = issubclass(kind, gym.vector.VectorEnv)
    return bool((_VECTOR_CONVERSIONS if is_vector else _CONVERSIONS) & members.keys())


def asked_of_workers() -> list[type]:
    """The converting classes of known packages that are loaded, each before its bases."""
    found: dict[type, None] = {}

    def visit(kind: type[gym.Wrapper]) -> None:
        for subclass in kind.__subclasses__():
            visit(subclass)
        is_known = kind.__module__.partition(".")[0] in _KNOWN_PACKAGES
        # A worker gets the class by its name.
        is_named = getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind
        if is_known and is_named and _deciding_class(kind, is_trusted=False):
            found[kind] = None

    visit(gym.Wrapper)
    return list(found)


def classes_in_workers(base: Any) -> list[type] | None:
    """The classes that convert in worker processes, or None if there are none to ask.

    Workers can say only whether they have a given class, so an unknown one shows as its base.
    """
    if not is_sb3(base, "SubprocVecEnv") or base.closed or base.waiting:
        return None
    return [kind for kind in asked_of_workers() if any(base.env_is_wrapped(kind))]


def name_of(layer: Layer) -> str:
    return type(layer).__name__


class _Patched:
    """Stands for the class of a wrapper with two converting parents, or with a patched method."""
