"""Indices in place of continuous actions."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_specs._tree import Function, Key, Value
from gym_specs.convert._internal import in_the_order_of
from gym_specs.discretize import ActionDiscretizer
from gym_specs.discretize._internal import Intervals, SamplerLike
from gym_specs.wrappers._shell import Result, with_own_last


class DiscretizeAction(gym.ActionWrapper, RecordConstructorArgs):
    """Gives the agent indices in place of each Box of the action space.

    The default sampler is Gymnasium's, and reaches neither bound; "linspace" reaches both.
    ``discretizer`` is the :class:`~gym_specs.ActionDiscretizer` that does the work.

    :param env: the environment. Action leaves that are no Box pass through.
    :param num_intervals: levels per dimension: an int, or one for each. By default 11, all the
        integers of a smaller integer Box, or what the sampler fixes.
    :param multidiscrete: one index per dimension, in place of one row-major index for all.
    :param sampler: where the levels lie: a name, a function, a :class:`Sampler`, a
        :class:`SamplingStrategy`, ``"module:name"`` or ``{"type": ..., "params": {...}}``.
    :param categorical: False gives the indices in one-hot form.
    :param action_key: the key or path of the one Box to discretize. By default every Box is.
    :param out_action_key: the key under which the agent sees that Box.
    :param bins: Gymnasium's name for ``num_intervals``.
    :raises TypeError: if there is no Box.
    :raises KeyError: for an unknown ``action_key``.
    :raises ValueError: if the sampler needs bounds that a Box lacks, a level lies outside its Box,
        or there are too many levels or flat actions.

    >>> env = DiscretizeAction(gym.make("Pendulum-v1"), 5, sampler="linspace")
    >>> env.action_space, env.action(4)
    (Discrete(5), array([2.], dtype=float32))
    """

    __module__ = "gym_specs.wrappers"  # env.spec stores this name.

    def __init__(
        self,
        env: gym.Env,
        num_intervals: Intervals = None,
        multidiscrete: bool = False,
        *,
        sampler: SamplerLike = "median",
        categorical: bool = True,
        action_key: Key = None,
        out_action_key: Key = None,
        bins: Intervals = None,
    ) -> None:
        super().__init__(env)
        self.discretizer = ActionDiscretizer(
            env.action_space,
            num_intervals,
            multidiscrete,
            sampler=sampler,
            categorical=categorical,
            action_key=action_key,
            out_action_key=out_action_key,
            bins=bins,
        )
        RecordConstructorArgs.__init__(self, **self.discretizer._options)
        self.action_space = in_the_order_of(env.action_space, self.discretizer.space)
        self._decode = self.discretizer._decoder(lambda coder: coder.decode_one)

    @cached_property
    def bins(self) -> np.ndarray:
        """The number of levels of each dimension, under Gymnasium's name."""
        return np.array([len(levels) for levels in self.discretizer.levels])

    @cached_property
    def bin_centers(self) -> list[np.ndarray]:
        """The levels of each dimension, under Gymnasium's name."""
        return self.discretizer.levels

    @cached_property
    def _encode(self) -> Function:
        return self.discretizer._encoder(lambda coder: coder.encode_loosely)

    def action(self, action: Value) -> Value:
        """Convert one action of the agent's. After an error, the environment is not stepped.

        :param action: a member of ``action_space``.
        :returns: the environment's action, in new arrays.
        :raises ValueError: for a wrong key or shape, or an index out of range.
        :raises TypeError: for a bool, or anything else that is no index.
        """
        return self._decode(action)

    def step(self, action: Value) -> Result:
        """Step the environment with the action that these indices stand for."""
        return with_own_last(self.env.step(self.action(action)))

    def revert_action(self, action: Value) -> Value:
        """Convert an action of the environment's.

        :param action: one action, in any shape of the right size, or a batch of them.
        :returns: the agent's action that is nearest to it.
        :raises ValueError: for a wrong key or size, NaN or an infinity.
        """
        return self._encode(action)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Value, dict[str, Any]]:
        """Reset the environment.

        :param seed: passed on. It also seeds the "random" sampler.
        :param options: passed on.
        :returns: the environment's observation and info.
        """
        result = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self.discretizer.seed(seed)
        return result

    def __str__(self) -> str:
        return f"<{type(self).__name__}({self.discretizer.extra_repr()}){self.env}>"
