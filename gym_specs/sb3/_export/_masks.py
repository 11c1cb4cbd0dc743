"""Where the action mask of an exported agent goes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from stable_baselines3.common.policies import BasePolicy

from gym_specs import _tree
from gym_specs.agent._internal import Mask
from gym_specs.sb3._export._actor import is_maskable
from gym_specs.sb3._export._stack import Stack
from gym_specs.wrappers import ObserveMask, ReadMask
from gym_specs.wrappers._internal import METHOD, Masking, PackingShell


@dataclass(frozen=True)
class MaskWays:
    """The ways from the environment's mask to those who obey it. At least one exists.

    :ivar to_observation: to the leaf that ``ObserveMask`` adds, and to the scores that it holds.
    :ivar to_policy: to the ``action_masks=`` of MaskablePPO's ``predict``.
    """

    to_observation: Masking | None
    to_policy: Masking | None

    @staticmethod
    def of(policy: BasePolicy, stack: Stack) -> MaskWays | None:
        """The ways in a stack, or None if nothing in it obeys a mask."""
        observer = next((w for w in stack.layers[1:] if isinstance(w, ObserveMask)), None)
        to_observation = None if observer is None else Masking(observer)
        to_policy = _way_to_policy(stack) if is_maskable(policy) else None
        return MaskWays(to_observation, to_policy) if to_observation or to_policy else None

    @property
    def start(self) -> Masking:
        """One of them, for the form in which the environment gives its masks."""
        way = self.to_observation or self.to_policy
        assert way is not None
        return way

    def describe(self, stack: Stack) -> Mask:
        paths = dict(_tree.nodes(stack.observations.source))
        key = self.start.key if self.start.key in paths else None
        return Mask(self.start.spec, self.start.width, key)


def _way_to_policy(stack: Stack) -> Masking | None:
    start, *wrappers = stack.layers
    for wrapper in reversed(wrappers):
        if isinstance(wrapper, gym.Wrapper) and hasattr(wrapper, METHOD):
            is_ours = isinstance(wrapper, (ObserveMask, PackingShell, ReadMask))
            return Masking(wrapper if is_ours else _Acting(wrapper.action_space))
    if isinstance(start, gym.Env):
        try:
            start.get_wrapper_attr(METHOD)
        except AttributeError:  # It was trained with use_masking=False.
            return None
    return Masking(_Acting(start.action_space))


class _Acting(gym.Env[Any, Any]):
    """Stands for a layer whose own masks reach the policy as they are."""

    def __init__(self, action_space: gym.Space[Any]) -> None:
        self.action_space = action_space
