"""The method by which an environment gives its action mask."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym

# The method that MaskablePPO calls.
METHOD = "action_masks"


def method_without_arguments(env: gym.Env, name: str) -> Callable[[], Any] | None:
    """The method of this name in a stack of wrappers, if it can be called without arguments.

    Do not keep it in a wrapper: a decorated method may not pickle.
    """
    try:
        method = env.get_wrapper_attr(name)
    except AttributeError:
        return None
    return method if needs_no_arguments(method) else None


def needs_no_arguments(method: Callable[..., object]) -> bool:
    """Whether a method can be called without arguments."""
    try:
        with suppress(ValueError):  # A method written in C may have no signature.
            inspect.signature(method).bind()
    except TypeError:
        return False
    return True
