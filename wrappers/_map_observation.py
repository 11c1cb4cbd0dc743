"""The wrapper that applies a function to an observation, and works out the new space."""

from __future__ import annotations

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree
from gym_specs._arrays import as_array, check_shape, convert
from gym_specs._tree import Function, Key, Value
from gym_specs.convert import to_space
from gym_specs.convert._internal import declared_spec, from_function
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Numeric, with_part
from gym_specs.wrappers._shell import Result, with_own_last


class MapObservation(gym.ObservationWrapper, RecordConstructorArgs):
    """Applies a function to the observation, or to a part of it.

    The new space is the most tolerant one for ``fn(spec.zero())``. Numbers keep their tags if
    they keep their number of axes, and stay at their path or are only moved or sliced. Indices that
    pass through stay indices. If an image comes out in another dtype than uint8, ``fn`` is also
    tried on a speckled and a white one, to learn what to divide by.

    :func:`~gym_specs.sb3.export_agent` cannot reproduce it. Start the agent outside it.

    :param env: the environment to wrap.
    :param fn: the function, or its ``"module:name"``, which keeps ``env.spec`` JSON.
    :param key: the key or path of the part. By default ``fn`` gets the whole observation.
    :raises KeyError: if the observation has no such part.
    :raises TypeError: if ``fn`` cannot be called.

    >>> env = MapObservation(gym.make("minigrid:MiniGrid-Empty-5x5-v0"), len, key="mission")
    >>> observation_spec(env)["mission"]
    Unbounded(shape=(), dtype=int64) {STATE}
    """

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env, fn: Function | str, key: Key = None) -> None:
        super().__init__(env)
        RecordConstructorArgs.__init__(self, fn=fn, key=_config.plain(key), _disable_deepcopy=True)
        spec = declared_spec(env)
        self._fn = _config.function(fn)
        self._path = () if key is None else _tree.resolve(spec, key)
        if not callable(self._fn):
            raise TypeError(f"fn must be a function or 'module:name', got {fn!r}.")
        self._result = from_function(self._fn, _tree.get(spec, self._path))
        self.observation_space = to_space(with_part(spec, self._path, self._result))

    def observation(self, observation: Value) -> Value:
        """The mapped observation. A result that does not fit the new space is an error."""
        return _tree.replace(observation, self._path, self._map)

    def step(self, action: Value) -> Result:
        """Step the environment, and map its observation."""
        return with_own_last(super().step(action))

    def _map(self, part: Value) -> Value:
        result = self._fn(part)
        with _tree.at(self._path):
            return _tree.zip_leaves(_conform, self._result, result)


def _conform(spec: Spec, value: Value) -> Value:
    if not isinstance(spec, (Numeric, CategoricalBase)):
        return value
    try:
        array = as_array(value)
        check_shape(array.shape, spec._shape)
        if isinstance(spec, Numeric):
            return convert(array, spec._low.dtype)
        return spec.to_numpy(array)
    except ValueError as error:
        raise ValueError(
            f"{error} The space follows what fn gave for zero(), so make fn always return one "
            "shape and one NumPy dtype."
        ) from None
