"""Environments and games by their ids, without torch. PettingZoo is known by name."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

import gymnasium as gym


def kind_of_game(env_id: str) -> str | None:
    """How PettingZoo makes an id that is none of Gymnasium's: "parallel" or "aec"."""
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    if name in gym.registry or importlib.util.find_spec("pettingzoo") is None:
        return None
    import pettingzoo

    kinds = ("parallel", "aec")  # An older PettingZoo has no registries.
    return next((k for k in kinds if name in getattr(pettingzoo, f"{k}_registry", ())), None)


def make_by_id(env_id: str, **arguments: Any) -> Any:
    """A new environment or game. ``module:Id`` first imports the module that registers it."""
    if (kind := kind_of_game(env_id)) is None:
        return gym.make(env_id, **arguments)
    import pettingzoo

    return pettingzoo.make(kind, env_id.rpartition(":")[2], **arguments)


def is_game(env: object) -> bool:
    """Whether it is an environment of PettingZoo."""
    return any(kind.__module__.startswith("pettingzoo.") for kind in type(env).__mro__)
