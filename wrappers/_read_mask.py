"""The wrapper that finds an environment's action mask."""

from __future__ import annotations

from reprlib import repr as brief
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree
from gym_specs._host._methods import method_without_arguments
from gym_specs._tree import Value
from gym_specs.convert import action_spec
from gym_specs.convert._internal import declared_spec
from gym_specs.pipeline.actions import MaskLayout
from gym_specs.specs._internal import is_scaled
from gym_specs.wrappers._shell import with_own_last


def warn_of_order(layout: MaskLayout) -> None:
    """Say how a flat mask is read, where that may not be the order that the user wrote."""
    _config.warn(
        f"A flat action mask is read in the order of the action space: {layout.order()}. "
        "Gymnasium sorts the keys of a dict, so that may not be the order that you wrote. To be "
        "sure, give a dict with a mask for each key."
    )


class ReadMask(gym.Wrapper, RecordConstructorArgs):
    """Reads the action mask after each reset and step, and offers it as ``action_masks()``.

    The mask has the action's nesting, with each leaf as ``space.sample(mask=)`` takes it, or is
    one flat array in the order of the space. Observations and actions pass as they are.

    :param env: the environment to wrap.
    :param name: a key of the observation; else a method that needs no arguments; else a key of
        ``info``.
    :raises ValueError: if the action has no options to mask. ``reset`` and ``step`` raise it for a
        mask that is missing, has a wrong length, or allows nothing before the episode's end.
    """

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(
                "mask= is the name of an observation key, a method or a key of info, got "
                f"{brief(name)}."
            )
        super().__init__(env)
        RecordConstructorArgs.__init__(self, name=name)
        self._name, self._layout = name, MaskLayout(action_spec(env))
        if not self._layout.width:
            raise ValueError(
                f"mask={name!r} has nothing to forbid in {env.action_space}, since a Box has no "
                "mask. Leave it out."
            )
        #: The path of the observation that holds the mask, if one does.
        self.key = _tree.find(declared_spec(env), name)
        self._is_method = not self.key and method_without_arguments(env, name) is not None
        self._doubts_order = self._layout.has_sorted_keys
        self._mask: np.ndarray | None = None

    def action_masks(self) -> np.ndarray:
        """The newest mask, as one flag for each option in the order of the action space."""
        if self._mask is None:
            raise gym.error.ResetNeeded("There is no action mask yet. Call reset() first.")
        return self._mask.copy()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Value, dict[str, Any]]:
        """Reset the environment, and read its mask."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._read(observation, info, is_last=False)
        return observation, info

    def step(self, action: Value) -> tuple[Value, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the environment, and read its mask."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._read(observation, info, is_last=terminated or truncated)
        return with_own_last((observation, reward, terminated, truncated, info))

    def _read(self, observation: Value, info: dict[str, Any], is_last: bool) -> None:
        self._mask = None  # After an error, the mask of the step before must not pass for this one.
        if self.key:
            mask = _tree.get(observation, self.key)
        elif self._is_method:
            mask = self.env.get_wrapper_attr(self._name)()
        elif self._name in info or is_last:
            mask = info.get(self._name)
        else:
            raise ValueError(
                f"mask={self._name!r} is no key of the observation, no method without arguments, "
                f"and no key of info, which has {brief(list(info))}. Name one of these."
            )
        try:
            self._mask = self._layout.read(mask, may_be_empty=is_last)
        except (ValueError, TypeError) as error:
            with _tree.at((self._name,)):
                self._blame_any_scaling(error)
                raise
        self._warn_once_of_order(mask)

    def _warn_once_of_order(self, mask: Value) -> None:
        if self._doubts_order and self._layout.is_flat(mask):
            self._doubts_order = False
            warn_of_order(self._layout)

    def _blame_any_scaling(self, error: Exception) -> None:
        if self.key and is_scaled(_tree.get(declared_spec(self.env), self.key)):
            raise ValueError(
                "ScaleObservation has scaled this mask. Put it outside adapt, or tag the mask "
                f'inside it, with TagObservation(env, {{{self._name!r}: "mask"}}).'
            ) from error
