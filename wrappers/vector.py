"""Wrappers for Gymnasium's vector environments: one array operation serves all of them."""

from __future__ import annotations

from functools import cached_property as _cached_property
from functools import partial as _partial
from typing import Any

import gymnasium as _gym
import numpy as _np
import torch as _torch
from gymnasium.vector.utils import batch_space as _batch_space

from gym_specs._arrays import Array as _Array
from gym_specs._arrays import all_to_device as _all_to_device
from gym_specs._arrays import as_array as _as_array
from gym_specs._arrays import check_shape as _check_shape
from gym_specs._arrays import device_of as _device_of
from gym_specs._tree import Value as _Value
from gym_specs._tree import zip_leaves as _zip_leaves
from gym_specs.convert import action_spec as _action_spec
from gym_specs.convert import to_space as _to_space
from gym_specs.convert._internal import declared_spec as _declared_spec
from gym_specs.convert._internal import in_the_order_of as _in_the_order_of
from gym_specs.discretize import ActionDiscretizer as _ActionDiscretizer
from gym_specs.discretize._internal import Intervals as _Intervals
from gym_specs.pipeline import recorded_target as _recorded_target
from gym_specs.pretrained._internal import ModelsByKey as _ModelsByKey
from gym_specs.scalers import ObservationScaler as _ObservationScaler
from gym_specs.scalers._internal import ActionScaling as _ActionScaling
from gym_specs.scalers._internal import ScalerLike as _ScalerLike
from gym_specs.specs import Spec as _Spec
from gym_specs.specs._internal import CPU as _CPU
from gym_specs.wrappers._batch._rows import FINAL_KEYS as _FINAL_KEYS
from gym_specs.wrappers._batch._rows import Finals as _Finals
from gym_specs.wrappers._batch._rows import either as _either
from gym_specs.wrappers._batch._rows import ended_rows as _ended_rows
from gym_specs.wrappers._batch._rows import require_dict as _require_dict
from gym_specs.wrappers._batch._rows import reset_mask_in as _reset_mask_in
from gym_specs.wrappers._batch._rows import row_of as _row_of
from gym_specs.wrappers._embed_observation import embedding_of as _embedding_of
from gym_specs.wrappers._scale_observation import Scaling as _Scaling

__all__ = ["DiscretizeAction", "EmbedObservation", "ScaleAction", "ScaleObservation"]

# Gymnasium's vector environments take a list too, though their base class does not say so.
_Seed = int | list[int] | None
_Step = tuple[_Value, _np.ndarray, _np.ndarray, _np.ndarray, dict[str, Any]]


class DiscretizeAction(_gym.vector.VectorActionWrapper):
    """:class:`gym_specs.DiscretizeAction` for a vector environment.

    :param env: the vector environment.
    :param num_intervals: as for the single wrapper, and so are ``multidiscrete``, the further
        ``options`` and the errors.
    :param device: hand the environment tensors on this device, and not arrays.
    """

    _device: _torch.device | None = None

    def __init__(
        self,
        env: _gym.vector.VectorEnv,
        num_intervals: _Intervals = None,
        multidiscrete: bool = False,
        *,
        device: _torch.device | str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(env)
        self._device = None if device is None else _torch.device(device)
        self.discretizer = _ActionDiscretizer(
            env.single_action_space, num_intervals, multidiscrete, **options
        )
        self.single_action_space = _in_the_order_of(env.single_action_space, self.discretizer.space)
        self.action_space = _batch_space(self.discretizer.space, env.num_envs)
        batch = (env.num_envs,)
        self._decode = self.discretizer._decoder(lambda coder: _partial(coder.decode_batch, batch))

    def actions(self, actions: _Value) -> _Value:
        """The environments' actions for the agent's."""
        if self._device is None:
            return self._decode(actions)
        if _device_of(actions) is None:
            return _all_to_device(self._decode(actions), self._device)
        _zip_leaves(_partial(_check_rows, self.num_envs), self.discretizer.spec, actions)
        return self.discretizer.decode(_all_to_device(actions, self._device))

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


class EmbedObservation(_gym.vector.VectorWrapper):
    """:class:`gym_specs.EmbedObservation` with one call of each model for all environments.

    The last observations in ``info`` are embedded too. Arrays give arrays, and tensors give tensors
    on their own device.

    :param env: the vector environment.
    :param models: as for the single wrapper, and so are ``device``, ``text_length`` and the errors.
    """

    def __init__(
        self,
        env: _gym.vector.VectorEnv,
        models: _ModelsByKey,
        device: _torch.device | str | None = None,
        *,
        text_length: int = 256,
    ) -> None:
        super().__init__(env)
        self._pipeline, _ = _embedding_of(env, models, device, text_length)
        self.single_observation_space = _to_space(_recorded_target(self._pipeline))
        self.observation_space = _batch_space(self.single_observation_space, env.num_envs)

    def reset(
        self, *, seed: _Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[_Value, dict[str, Any]]:
        """Reset the environments, and embed what they show."""
        observations, info = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        _require_dict(info)
        return self.observations(observations), info

    def step(self, actions: _Value) -> _Step:
        """Step the environments, and embed what they show."""
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        if (finals := _Finals.of(info, _ended_rows(terminated, truncated))) is not None:
            info = {**info, finals.key: self._embed_finals(observations, finals)}
        return self.observations(observations), rewards, terminated, truncated, info

    def observations(self, observations: _Value) -> _Value:
        """A batch, with vectors in the place of each leaf that has a model."""
        embedded = self._pipeline.encode(observations)
        # Strings lie on no device, and their vectors join the simulator's tensors.
        device = _device_of(observations)
        return embedded if device is None else _all_to_device(embedded, device)

    def _embed_finals(self, observations: _Value, finals: _Finals) -> _Value:
        source, target = self._pipeline.source, self._pipeline.target
        if not finals.are_objects:  # The other rows may hold anything.
            return self.observations(_either(source, finals.flags, finals.values, observations))
        if not finals.flags.any():
            return finals.values
        return finals.as_objects(target, self.observations(finals.batch(source)))


class ScaleAction(_gym.vector.VectorActionWrapper):
    """:class:`gym_specs.ScaleAction` for a vector environment.

    :param env: the vector environment.
    :param scaler: as for the single wrapper, and so are the errors. It knows one action.
    :param device: hand the environment tensors on this device, and not arrays.
    """

    _device: _torch.device | None = None

    def __init__(
        self,
        env: _gym.vector.VectorEnv,
        scaler: _ScalerLike = "auto",
        *,
        device: _torch.device | str | None = None,
    ) -> None:
        super().__init__(env)
        self._device = None if device is None else _torch.device(device)
        self._scaling = _ActionScaling(_action_spec(env), scaler, (env.num_envs,))
        self.single_action_space = _in_the_order_of(env.single_action_space, self._scaling.space)
        self.action_space = _batch_space(self._scaling.space, env.num_envs)

    @property
    def scaler(self) -> _ObservationScaler:
        """The scaler at work: the given object itself, if one was given."""
        return self._scaling.scaler

    def actions(self, actions: _Value) -> _Value:
        """The environments' actions for the agent's."""
        if self._device is None:
            return self._scaling.decode(actions)
        return _all_to_device(self._scaling.decode_where_it_lies(actions), self._device)


class ScaleObservation(_gym.vector.VectorWrapper, _Scaling):
    """:class:`gym_specs.ScaleObservation` with one set of statistics for all environments.

    In every autoreset mode each observation counts once, and the last observations in ``info``
    are scaled too. With ``device``, tensors stay there, and only a summary of them crosses.

    :param env: the vector environment.
    :param scaler: as for the single wrapper, and so are ``device``, ``update``, ``elements`` and
        the errors.
    """

    # Where the simulator's own tensors lie, if it has any, whatever this wrapper makes of them.
    _inner_device: _torch.device | None = None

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
        mask = _reset_mask_in(options)
        options = None if options is None else dict(options)  # Gymnasium takes the mask out.
        observations, info = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        _require_dict(info)
        self._inner_device = _device_of(observations)
        self._stream.check(observations)
        if self.learns:
            self._learn([(observations, mask)])
        return self._stream.transform(observations), info

    def step(self, actions: _Value) -> _Step:
        """Step the environments, and scale what they show."""
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._stream.check(observations)
        has_finals = not info.keys().isdisjoint(_FINAL_KEYS)
        finals = _Finals.of(info, _ended_rows(terminated, truncated)) if has_finals else None
        if finals is None:
            return self.observations(observations), rewards, terminated, truncated, info
        info = {**info, finals.key: self._scale_finals(observations, finals)}
        return self._stream.transform(observations), rewards, terminated, truncated, info

    def observations(self, observations: _Value) -> _Value:
        """Learn from one observation of each environment where that is on, and scale them."""
        if self._update is False:
            return self._stream.transform(observations)
        if self._stream.device is not None and _device_of(observations) not in (None, _CPU):
            self._stream.check(observations)
            self._learn([(observations, None)])
            return self._stream.transform(observations)
        statistics, force = self._stream.direct, self._update is True
        if statistics is not None and (force or not statistics.state.frozen):
            return self._stream.learn_directly(statistics, observations, force)
        return self._stream.learn_and_transform(observations, force)

    def _scale_finals(self, observations: _Value, finals: _Finals) -> _Value:
        """Learn from a step that ended episodes, and scale their last observations."""
        if not finals.are_objects:  # ALE gives a whole batch.
            self._stream.check(finals.values)
            if self.learns:
                self._learn([(observations, None), (finals.values, finals.flags)])
            return self._stream.transform(finals.values)
        for row in _np.flatnonzero(finals.flags):
            self._stream.check_one(finals.values[row])
        batch = finals.batch(self._spec) if finals.flags.any() else None
        if self.learns:
            self._learn([(observations, None), *([] if batch is None else [(batch, None)])])
        if batch is None:
            return finals.values
        return finals.as_objects(self._spec, self._stream.transform(batch))

    @_cached_property
    def _spec(self) -> _Spec:
        return _declared_spec(self.env)

    def _learn(self, parts: list[tuple[_Value, _Array | None]]) -> None:
        """Learn from batches, each with the flags of the rows that count, or None for all."""
        force = self._update is True
        if self._stream.learn_on_device(parts, force):
            return
        batches = [batch if flags is None else self._rows(batch, flags) for batch, flags in parts]
        self._stream.learn(batches, force)

    def _rows(self, batch: _Value, flags: _Array) -> _Value:
        rows = _np.flatnonzero(_as_array(flags)).tolist()
        return self._stream.batch_of([_row_of(self._spec, batch, row) for row in rows])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._stream.batch != self._batch:  # In a pickle of 0.1.0, the stream does not know it.
            self._stream.rebatch(self._batch)


def _check_rows(size: int, leaf: _Spec, x: _Array) -> None:
    _check_shape(x.shape, (size, *leaf._shape))
