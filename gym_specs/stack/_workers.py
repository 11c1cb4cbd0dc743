"""What SB3's worker processes tell of their wrappers, which is only whether they have a class."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import gymnasium as gym

from gym_specs.convert._internal import is_sb3
from gym_specs.stack._entry import match_class

_PACKAGES = ("gym_specs", "gymnasium", "minigrid", "rl_zoo3", "sb3_contrib", "stable_baselines3")


def known_wrapper_classes() -> list[type]:
    """The converting classes of known packages that are loaded, each before its bases."""
    found: dict[type, None] = {}

    def visit(kind: type[gym.Wrapper]) -> None:
        for subclass in kind.__subclasses__():
            visit(subclass)
        is_known = kind.__module__.partition(".")[0] in _PACKAGES
        # A worker gets the class by its name.
        is_named = getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind
        if is_known and is_named and match_class(kind).entry.converts:
            found[kind] = None

    visit(gym.Wrapper)
    return list(found)


def classes_in_workers(env: Any, among: Iterable[type] | None = None) -> list[type] | None:
    """The known classes that the workers have, or None if there are no workers to ask.

    An unknown class shows as its base.
    """
    if not is_sb3(env, "SubprocVecEnv") or env.closed or env.waiting:
        return None
    asked = known_wrapper_classes() if among is None else among
    return [kind for kind in asked if any(env.env_is_wrapped(kind))]


def without_bases(kinds: list[type]) -> list[type]:
    """A base class counts only where no subclass explains it."""
    return [k for k in kinds if not any(other is not k and issubclass(other, k) for other in kinds)]
