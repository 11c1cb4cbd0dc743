from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_specs.discretize import ActionDiscretizer


class DiscretizeAction(gym.ActionWrapper[Any, Any, Any], RecordConstructorArgs):
    """Gives the agent indices in place of each Box of the action space.

    The options are those of :class:`~gym_specs.ActionDiscretizer`, and ``discretizer`` is that
    object. A bad index is an error, and the environment is not stepped.

    >>> env = DiscretizeAction(gym.make("Pendulum-v1"), 5, sampler="linspace")
    >>> env.action_space, env.action(4)
    (Discrete(5), array([2.], dtype=float32))
    """

    __module__ = "gym_specs.wrappers"  # env.spec stores this name.

    def __init__(
        self,
        env: gym.Env[Any, Any],
        num_intervals: Any = None,
        multidiscrete: bool = False,
        *,
        sampler: Any = "median",
        categorical: bool = True,
        action_key: Any = None,
        out_action_key: Any = None,
        bins: Any = None,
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
        self.action_space = self.discretizer.space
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
    def _encode(self) -> Callable[[Any], Any]:
        return self.discretizer._encoder(lambda coder: coder.encode_loosely)

    def action(self, action: Any) -> Any:
        """The environment's action for one of the agent's."""
        return self._decode(action)

    def revert_action(self, action: Any) -> Any:
        """The agent's action that is nearest to one of the environment's."""
        return self._encode(action)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Reset the environment. A seed also seeds the "random" sampler."""
        result = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self.discretizer.seed(seed)
        return result

    def __str__(self) -> str:
        return f"<{type(self).__name__}({self.discretizer.extra_repr()}){self.env}>"
