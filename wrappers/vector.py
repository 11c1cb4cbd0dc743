"""Wrappers for Gymnasium's vector environments: one array operation serves all of them."""

from __future__ import annotations

from functools import partial as _partial
from itertools import compress as _compress
from typing import Any

import gymnasium as _gym
import numpy as _np
import torch as _torch
from gymnasium.vector.utils import batch_space as _batch_space
from gymnasium.vector.utils import iterate as _iterate

from gym_specs._tree import Value as _Value
from gym_specs.convert import action_spec as _action_spec
from gym_specs.convert._internal import in_the_order_of as _in_the_order_of
from gym_specs.discretize import ActionDiscretizer as _ActionDiscretizer
from gym_specs.discretize._internal import Intervals as _Intervals
from gym_specs.scalers import ObservationScaler as _ObservationScaler
from gym_specs.scalers._internal import ActionScaling as _ActionScaling
from gym_specs.scalers._internal import ScalerLike as _ScalerLike
from gym_specs.wrappers._scale_observation import Scaling as _Scaling

__all__ = ["DiscretizeAction", "ScaleAction", "ScaleObservation"]

_OBJECTS = _np.dtype(object)

# Gymnasium's vector environments take a list too, though their base class does not say so.
_Seed = int | list[int] | None
_Step = tuple[_Value, _np.ndarray, _np.ndarray, _np.ndarray, dict[str, Any]]


class DiscretizeAction(_gym.vector.VectorActionWrapper):
    """:class:`gym_specs.DiscretizeAction` for a vector environment.

    :param env: the vector environment.
    :param num_intervals: as for the single wrapper, and so are ``multidiscrete``, the further
        ``options`` and the errors.
    """

    def __init__(
        self,
        env: _gym.vector.VectorEnv,
        num_intervals: _Intervals = None,
        multidiscrete: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(env)
        self.discretizer = _ActionDiscretizer(
            env.single_action_space, num_intervals, multidiscrete, **options
        )
        self.single_action_space = _in_the_order_of(env.single_action_space, self.discretizer.space)
        self.action_space = _batch_space(self.discretizer.space, env.num_envs)
        batch = (env.num_envs,)
        self._decode = self.discretizer._decoder(lambda coder: _partial(coder.decode_batch, batch))

    def actions(self, actions: _Value) -> _Value:
        """The environments' actions for the agent's."""
        return self._decode(actions)

    def reset(
        self, *, seed: _Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[_Value, dict[str, Any]]:
        """Reset the environments. A seed also seeds the "random" sampler."""
        result = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        seeds = [] if seed is None else [one for one in _np.ravel(seed).tolist() if one is not None]
        if seeds:
            self.discretizer.seed(seeds[0])
        return result

    def __repr__(self) -> str:
        return f"<{type(self).__name__}({self.discretizer.extra_repr()}), {self.env}>"


class ScaleAction(_gym.vector.VectorActionWrapper):
    """:class:`gym_specs.ScaleAction` for a vector environment.

    :param env: the vector environment.
    :param scaler: as for the single wrapper, and so are the errors. It knows one action.
    """

    def __init__(self, env: _gym.vector.VectorEnv, scaler: _ScalerLike = "auto") -> None:
        super().__init__(env)
        self._scaling = _ActionScaling(_action_spec(env), scaler, (env.num_envs,))
        self.single_action_space = _in_the_order_of(env.single_action_space, self._scaling.space)
        self.action_space = _batch_space(self._scaling.space, env.num_envs)

    @property
    def scaler(self) -> _ObservationScaler:
        """The scaler at work: the given object itself, if one was given."""
        return self._scaling.scaler

    def actions(self, actions: _Value) -> _Value:
        """The environments' actions for the agent's."""
        return self._scaling.decode(actions)


class ScaleObservation(_gym.vector.VectorWrapper, _Scaling):
    """:class:`gym_specs.ScaleObservation` with one set of statistics for all environments.

    In every autoreset mode each observation counts once, and ``info["final_obs"]`` is scaled too.

    :param env: the vector environment.
    :param scaler: as for the single wrapper, and so are ``device``, ``update``, ``elements`` and
        the errors.
    """

    def __init__(
        self,
        env: _gym.vector.VectorEnv,
        scaler: _ScalerLike = "auto",
        *,
        device: _torch.device | str | None = None,
        update: bool | None = None,
        elements: bool | None = None,
    ) -> None:
        _gym.vector.VectorWrapper.__init__(self, env)
        self._batch = (env.num_envs,)
        _Scaling.__init__(self, env, scaler, device, update, elements, self._batch)
        self.single_observation_space = self._stream.space
        self.observation_space = _batch_space(self._stream.space, env.num_envs)

    def reset(
        self, *, seed: _Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[_Value, dict[str, Any]]:
        """Reset the environments. With ``reset_mask``, only the new observations count."""
        mask = None
        if options is not None:
            options = dict(options)  # Gymnasium takes the mask out of the dict that it is given.
            if "autoreset_mode" in self.env.metadata:  # Gymnasium 1.0 ignores the mask.
                mask = options.get("reset_mask")
        observations, info = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        if isinstance(info, list):  # It would hide final_obs.
            raise TypeError("Got the infos as a list. Put DictInfoToList outside this wrapper.")
        self._stream.check(observations)
        if self.learns:
            self._learn([observations if mask is None else self._rows(observations, mask)])
        return self._stream.transform(observations), info

    def step(self, actions: _Value) -> _Step:
        """Step the environments, and scale what they show."""
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._stream.check(observations)
        if "final_obs" not in info:
            return self.observations(observations), rewards, terminated, truncated, info
        ended = info.get("_final_obs", _np.logical_or(terminated, truncated))
        info = {**info, "final_obs": self._scale_finals(observations, info["final_obs"], ended)}
        return self._stream.transform(observations), rewards, terminated, truncated, info

    def observations(self, observations: _Value) -> _Value:
        """Learn from one observation of each environment where that is on, and scale them."""
        if self._update is False:
            return self._stream.transform(observations)
        statistics, force = self._stream.direct, self._update is True
        if (
            statistics is not None
            and not statistics.shown
            and (force or not statistics.state.frozen)
        ):
            return self._stream.learn_directly(statistics, observations, force)
        return self._stream.learn_and_transform(observations, force)

    def _scale_finals(self, observations: _Value, finals: _Value, ended: _np.ndarray) -> _Value:
        """Learn from a step that ended episodes, and scale their last observations."""
        if getattr(finals, "dtype", None) != _OBJECTS:  # ALE gives a whole batch.
            self._stream.check(finals)
            if self.learns:
                self._learn([observations, self._rows(finals, ended)])
            return self._stream.transform(finals)
        rows = _np.flatnonzero(ended)
        for row in rows:
            self._stream.check_one(finals[row])
        if self.learns:
            self._learn([observations, self._stream.batch_of(list(finals[rows]))])
        scaled = finals.copy()
        for row in rows:
            scaled[row] = self._stream.transform_one(finals[row])
        return scaled

    def _rows(self, batch: _Value, mask: _np.ndarray) -> _Value:
        singles = _iterate(self.env.observation_space, batch)
        return self._stream.batch_of(list(_compress(singles, mask)))

    def _learn(self, batches: list[_Value]) -> None:
        self._stream.learn(batches, self._update is True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._stream.batch != self._batch:  # In a pickle of 0.1.0, the stream does not know it.
            self._stream.rebatch(self._batch)
