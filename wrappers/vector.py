"""Wrappers for Gymnasium's vector environments: one array operation serves all of them."""

from __future__ import annotations

from functools import partial as _partial
from typing import Any

import gymnasium as _gym
import numpy as _np
from gymnasium.vector.utils import batch_space as _batch_space

from gym_specs.discretize import ActionDiscretizer as _ActionDiscretizer
from gym_specs.wrappers._scale_observation import Scaling as _Scaling

__all__ = ["DiscretizeAction", "ScaleObservation"]


class DiscretizeAction(_gym.vector.VectorActionWrapper):
    """:class:`gym_specs.DiscretizeAction` for a vector environment, with the same options."""

    def __init__(
        self, env: Any, num_intervals: Any = None, multidiscrete: bool = False, **options: Any
    ) -> None:
        super().__init__(env)
        self.discretizer = _ActionDiscretizer(
            env.single_action_space, num_intervals, multidiscrete, **options
        )
        self.single_action_space = self.discretizer.space
        self.action_space = _batch_space(self.discretizer.space, env.num_envs)
        batch = (env.num_envs,)
        self._decode = self.discretizer._decoder(lambda coder: _partial(coder.decode_batch, batch))

    def actions(self, actions: Any) -> Any:
        """The environments' actions for the agent's."""
        return self._decode(actions)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        """Reset the environments. A seed also seeds the "random" sampler."""
        result = self.env.reset(seed=seed, options=options)
        seeds = [] if seed is None else [one for one in _np.ravel(seed).tolist() if one is not None]
        if seeds:
            self.discretizer.seed(seeds[0])
        return result

    def __repr__(self) -> str:
        return f"<{type(self).__name__}({self.discretizer.extra_repr()}), {self.env}>"


class ScaleObservation(_gym.vector.VectorWrapper, _Scaling):
    """:class:`gym_specs.ScaleObservation` with one set of statistics for all environments.

    In every autoreset mode each observation counts once, and ``info["final_obs"]`` is scaled too.
    """

    def __init__(
        self, env: Any, scaler: Any = "auto", *, device: Any = None, update: bool | None = None
    ) -> None:
        _gym.vector.VectorWrapper.__init__(self, env)
        _Scaling.__init__(self, env, scaler, device, update)
        self._batch = (env.num_envs,)
        self.single_observation_space = self._stream.space
        self.observation_space = _batch_space(self._stream.space, env.num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        """Reset the environments. With ``reset_mask``, only the new observations count."""
        rows = slice(None)
        if options is not None:
            options = dict(options)  # Gymnasium takes the mask out of the dict that it is given.
            if "autoreset_mode" in self.env.metadata:  # Gymnasium 1.0 ignores the mask.
                rows = options.get("reset_mask", rows)
        observations, info = self.env.reset(seed=seed, options=options)
        if isinstance(info, list):  # It would hide final_obs.
            raise TypeError("Got the infos as a list. Put DictInfoToList outside this wrapper.")
        self._learn([(observations, rows)])
        return self._stream.transform(observations), info

    def step(self, actions: Any) -> Any:
        """Step the environments, and scale what they show."""
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        if "final_obs" not in info:
            return self.observations(observations), rewards, terminated, truncated, info
        finals, ended = info["final_obs"].copy(), _np.flatnonzero(info["_final_obs"])
        self._learn([(observations, slice(None)), *((finals[row], None) for row in ended)])
        for row in ended:
            finals[row] = self._stream.transform(finals[row])
        scaled = self._stream.transform(observations)
        return scaled, rewards, terminated, truncated, {**info, "final_obs": finals}

    def observations(self, observations: Any) -> Any:
        """Learn from one observation of each environment where that is on, and scale them."""
        if self._update is False:
            return self._stream.transform(observations)
        return self._stream.learn_and_transform(observations, self._batch, self._update is True)

    def _learn(self, parts: list[tuple[Any, Any]]) -> None:
        if self._update is not False:
            self._stream.learn(parts, self._update is True)
