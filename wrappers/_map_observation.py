from __future__ import annotations

from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree
from gym_specs._arrays import as_array, check_shape, convert
from gym_specs.convert import from_data, observation_spec, to_space
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._numeric import Numeric


class MapObservation(gym.ObservationWrapper[Any, Any, Any], RecordConstructorArgs):
    """Applies ``fn``, a function or ``"module:name"``, to the observation or its part at ``key``.

    The new space is the most tolerant one for ``fn(spec.zero())``. Numbers that keep their path
    and their number of axes keep their tags.

    >>> env = MapObservation(gym.make("minigrid:MiniGrid-Empty-5x5-v0"), len, key="mission")
    >>> observation_spec(env)["mission"]
    Unbounded(shape=(), dtype=int64) {STATE}
    """

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env[Any, Any], fn: Any, key: Any = None) -> None:
        super().__init__(env)
        RecordConstructorArgs.__init__(self, fn=fn, key=_config.plain(key), _disable_deepcopy=True)
        spec = observation_spec(env)
        self._fn, self._path = _config.function(fn), () if key is None else _tree.resolve(spec, key)
        before = _tree.get(spec, self._path)
        self._result = from_data(self._fn(before.to_numpy(before.zero())))
        _carry_tags(before, self._result)
        self.observation_space = to_space(_swapped(spec, self._path, self._result))

    def observation(self, observation: Any) -> Any:
        """The mapped observation. A result that does not fit the new space is an error."""
        return _tree.replace(observation, self._path, self._map)

    def _map(self, part: Any) -> Any:
        result = self._fn(part)
        with _tree.at(self._path):
            return _tree.zip_leaves(_conform, self._result, result)


def _conform(spec: Spec, value: Any) -> Any:
    if not isinstance(spec, Numeric):
        return value
    array = as_array(value)
    check_shape(array.shape, spec._shape)
    return convert(array, spec._low.dtype)


def _carry_tags(before: Spec, after: Spec) -> None:
    old = dict(_tree.leaves(before))
    for path, leaf in _tree.leaves(after):
        source = old.get(path)
        if isinstance(leaf, Numeric) and isinstance(source, Numeric) and leaf.ndim == source.ndim:
            leaf._labelled_as(source)
            if leaf.shape != source.shape:
                leaf.meta.pop("channels", None)  # The function may have moved them.
            if leaf.metadata._guessed and SpecMetadata.PIXELS not in leaf.metadata:
                leaf.metadata.clear()  # So that it is guessed anew.


def _swapped(spec: Any, path: _tree.Path, new: Spec) -> Spec:
    """``spec``, which is ours to change, with ``new`` at a path."""
    if not path:
        return new
    spec._members = _tree.replace(spec, path[:1], lambda child: _swapped(child, path[1:], new))
    return spec
