"""The wrapper that applies a function to an observation, and works out the new space."""

from __future__ import annotations

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree
from gym_specs._arrays import as_array, check_shape, convert
from gym_specs._tree import Function, Key, Value
from gym_specs.convert import to_space
from gym_specs.convert._internal import declared_spec, from_function
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Numeric, with_part
from gym_specs.wrappers._leaves import GOALS
from gym_specs.wrappers._shell import Result, own_copy, with_own_last


class MapObservation(gym.ObservationWrapper, RecordConstructorArgs):
    """Applies a function to the observation, or to a part of it.

    The new space is the most tolerant one for ``fn(spec.zero())``. Numbers keep their tags if
    they keep their number of axes, and stay at their path or are only moved or sliced. An angle
    keeps its tag only if it is unchanged. Indices that pass through stay indices. If an image comes
    out in another dtype than uint8, ``fn`` is also tried on a speckled and a white one, to learn
    what to divide by.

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
    # The goals that fn gets and gives back, and whether it has changed one.
    _goals: tuple[_tree.Path, ...] = ()
    _has_changed_a_goal = False

    def __init__(self, env: gym.Env, fn: Function | str, key: Key = None) -> None:
        super().__init__(env)
        RecordConstructorArgs.__init__(self, fn=fn, key=_config.plain(key), _disable_deepcopy=True)
        spec = declared_spec(env)
        self._fn = _config.function(fn)
        self._path = () if key is None else _tree.resolve(spec, key)
        if not callable(self._fn):
            raise TypeError(f"fn must be a function or 'module:name', got {fn!r}.")
        self._result = from_function(self._fn, _tree.get(spec, self._path))
        shown = with_part(spec, self._path, self._result)
        self.observation_space = to_space(shown)
        both = set(spec.paths()) & set(shown.paths())
        goals = tuple(path for path in GOALS if path in both and _tree.is_within(path, self._path))
        if goals and env.has_wrapper_attr("compute_reward") and not hasattr(self, "compute_reward"):
            self._goals, self.compute_reward = goals, self._compute_reward

    def observation(self, observation: Value) -> Value:
        """The mapped observation. A result that does not fit the new space is an error."""
        goals = {path: own_copy(_tree.get(observation, path)) for path in self._goals}
        shown = _tree.replace(observation, self._path, self._map)
        for path, goal in goals.items():
            self._has_changed_a_goal |= not _is_same_goal(goal, _tree.get(shown, path))
        return shown

    def _compute_reward(self, achieved_goal: Value, desired_goal: Value, info: object) -> Value:
        if self._has_changed_a_goal:
            raise ValueError(
                "MapObservation has changed a goal, so HER's rewards would be wrong. Map only the "
                "other keys, or give a wrapper outside a compute_reward for the new goals."
            )
        return self.env.get_wrapper_attr("compute_reward")(achieved_goal, desired_goal, info)

    def step(self, action: Value) -> Result:
        """Step the environment, and map its observation."""
        return with_own_last(super().step(action))

    def _map(self, part: Value) -> Value:
        result = self._fn(part)
        with _tree.at(self._path):
            return _tree.zip_leaves(_conform, self._result, result)


def _is_same_goal(before: Value, after: Value) -> bool:
    """Numbers may have been rounded to another dtype."""
    if isinstance(before, np.ndarray) and before.dtype.kind == "f":
        return before.shape == np.shape(after) and np.allclose(before, after)
    return np.array_equal(before, after)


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
