from __future__ import annotations

from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config
from gym_specs.convert import observation_spec
from gym_specs.scalers import ObservationScaler
from gym_specs.scalers._stream import Stream

_NORMALIZERS = (gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation)


class Scaling:
    """What the single and the vector wrapper share."""

    def __init__(self, env: Any, scaler: Any, device: Any, update: bool | None) -> None:
        self.update = update
        inner = env
        while hasattr(inner, "env") and not isinstance(inner, _NORMALIZERS):
            inner = inner.env
        self._stream = Stream(
            observation_spec(env), scaler, device, isinstance(inner, _NORMALIZERS)
        )

    @property
    def scaler(self) -> ObservationScaler:
        """The scaler at work: the given object itself, if one was given."""
        return self._stream.scaler

    @property
    def update(self) -> bool | None:
        """Whether standard scalers learn. None leaves it to each of them."""
        return self._update

    @update.setter
    def update(self, update: bool | None) -> None:
        self._update = None if update is None else _config.flag("update", update)


class ScaleObservation(gym.ObservationWrapper[Any, Any, Any], Scaling, RecordConstructorArgs):
    """Scales each leaf of the observation.

    :param scaler: "auto" for :func:`~gym_specs.scaler_for` the space, the name of one type for
        all numbers that are not pixels, plain data, or a scaler, which is used and not copied.
    :param device: give tensors on this device, and not arrays. Such a wrapper belongs outermost.
    :param update: whether standard scalers learn from each observation. By default they do,
        unless a constructor, ``fit``, a file or ``freeze()`` fixed their statistics.

    >>> ScaleObservation(gym.make("Pendulum-v1")).observation_space
    Box(-1.0, 1.0, (3,), float32)
    """

    __module__ = "gym_specs.wrappers"

    def __init__(
        self,
        env: gym.Env[Any, Any],
        scaler: Any = "auto",
        *,
        device: Any = None,
        update: bool | None = None,
    ) -> None:
        gym.ObservationWrapper.__init__(self, env)
        Scaling.__init__(self, env, scaler, device, update)
        device = None if device is None else str(self._stream.device)
        RecordConstructorArgs.__init__(
            self, scaler=self._stream.option, device=device, update=self._update
        )
        self.observation_space = self._stream.space

    def observation(self, observation: Any) -> Any:
        """Learn from one observation where that is on, and scale it."""
        stream, update = self._stream, self._update
        if update is not False:
            for scaler in stream.standard_scalers:
                if update or not scaler._frozen:
                    return stream.learn_and_transform(observation, (), update is True)
        return stream.transform(observation)
