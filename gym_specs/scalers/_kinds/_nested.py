"""Scalers that hold other scalers: one for each member of a tuple or a dict."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from reprlib import repr as brief
from types import MappingProxyType
from typing import Any

import numpy as np
from torch import Tensor

from gym_specs import _config, _tree
from gym_specs._arrays import as_array, map_numbers, to_device
from gym_specs._tree import Function, Key, Value
from gym_specs.scalers._base import ObservationScaler, Visitor, leaf_scalers
from gym_specs.scalers._registry import ScalerLike, as_scaler, register_observation_scaler
from gym_specs.scalers._subclasses import with_own_arguments
from gym_specs.specs._internal import resolve


class CompoundScaler(ObservationScaler):
    """A scaler made of parts. Law: each transform is that of the parts, on their share of a value.

    A subclass gives its parts by name, and ``_each``, which takes a value apart and puts it back.
    """

    def _named_scalers(self) -> Mapping[Hashable, ObservationScaler]:
        raise NotImplementedError

    def _each(self, method: str, x: Value) -> Value:
        raise NotImplementedError

    def _adopt_parts(self) -> None:
        for name, scaler in self._named_scalers().items():
            self.add_module(_module_name(name), scaler)
        places: dict[int, _tree.Path] = {}
        for path, leaf in self._fitted().items():
            if (first := places.setdefault(id(leaf._statistics), path)) != path:
                raise ValueError(
                    f"One scaler stands at {_tree.text(first)!r} and {_tree.text(path)!r}, where "
                    "fitting would mix up its statistics. Make one for each, or copy.deepcopy it."
                )

    def __getitem__(self, key: Key) -> ObservationScaler:
        """The scaler at a key, a path or the text of a path."""
        scaler: Any = self
        for name in resolve(self, key, lambda node: node._named_scalers()):
            scaler = scaler._named_scalers()[name]
        return scaler

    @property
    def built(self) -> bool:
        """Whether every part is."""
        return all(leaf.built for leaf in leaf_scalers(self).values())

    def transform(self, x: Value) -> Value:
        return self._each("transform", x)

    def reverse_transform(self, x: Value) -> Value:
        return self._each("reverse_transform", x)

    def transform_numpy(self, x: Value) -> Value:
        return self._each("transform_numpy", x)

    def reverse_transform_numpy(self, x: Value) -> Value:
        return self._each("reverse_transform_numpy", x)

    def to_config(self) -> dict[str, Any]:
        params = with_own_arguments(self, self._params())  # The parts give plain data.
        return {"type": self.get_type(), "params": params}

    def _through_torch(self, function: Function, x: Value) -> Value:
        move = partial(to_device, device=self._own_device())
        result = function(map_numbers(move, x, (np.ndarray, np.generic)))
        return map_numbers(as_array, result, Tensor)


def _module_name(key: Hashable) -> str:
    """A name that does not depend on the order of keys, and that torch and SB3 take as it is.

    torch refuses dots, and SB3 blends any buffer with "running_" in its name into its target.
    """
    escaped = "".join(c if c.isalnum() else f"%{ord(c):x}%" for c in str(key))
    return f"{'key' if isinstance(key, str) else 'item'}-{escaped}"


class NestedScaler(CompoundScaler, _tree.Branch):
    """The scaler of a dict or a tuple, whose members it finds by key."""

    def __init__(self, members: _tree.Members) -> None:
        super().__init__()
        self._members = _tree.each(as_scaler, members)
        self._adopt_parts()

    @property
    def observation_scalers(
        self,
    ) -> tuple[ObservationScaler, ...] | Mapping[Key, ObservationScaler]:
        """The members, read-only."""
        members = self._members
        return members if isinstance(members, tuple) else MappingProxyType(members)

    def _named_scalers(self) -> Mapping[Hashable, ObservationScaler]:
        return dict(_tree.entries(self._members))

    def _by_key(self, function: Callable[[Key, Value], Value], value: Value) -> Value:
        """``function(key, part)`` for the parts of a value that have a member."""
        return _tree.pair(function, _tree.keys_of(self._members), value, extra=True)

    def _each(self, method: str, x: Value) -> Value:
        return _tree.pair(lambda s, part: getattr(s, method)(part), self._members, x, extra=True)

    def _visit_rows(self, visit: Visitor, batch: Value, path: _tree.Path = ()) -> None:
        self._by_key(
            lambda key, part: self._members[key]._visit_rows(visit, part, (*path, key)), batch
        )

    def _batch_of(self, values: Sequence[Value]) -> Value:
        columns = _tree.each(lambda _: [], self._members)
        for value in values:
            _tree.pair(list.append, columns, value, extra=True)
        return _tree.pair(lambda member, column: member._batch_of(column), self._members, columns)

    def _on_rows(self, method: str, batch: Value) -> Value:
        if not any(isinstance(leaf, CompoundScaler) for _, leaf in _tree.leaves(self)):
            return super()._on_rows(method, batch)  # Only elements tell a batch from one value.
        return _tree.pair(
            lambda s, part: s._on_rows(method, part), self._members, batch, extra=True
        )

    def _params(self) -> dict[str, Any]:
        configs = [(key, scaler.to_config()) for key, scaler in _tree.entries(self._members)]
        if isinstance(self._members, tuple):
            return {"observation_scalers": [config for _, config in configs]}
        if all(isinstance(key, str) for key in self._members):
            return {"observation_scalers": dict(configs)}
        # Pairs, since JSON would turn the key 1 into "1".
        return {"observation_scalers": [[_config.plain(key), config] for key, config in configs]}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._members!r})"


@register_observation_scaler
class TupleObservationScaler(NestedScaler):
    """One scaler for each position of a tuple.

    :param observation_scalers: scalers, which are used and not copied, or their names or configs.
    :raises TypeError: if they are not a list or a tuple of those.
    :raises ValueError: if one scaler with statistics stands at two paths.
    """

    def __init__(self, observation_scalers: Sequence[ScalerLike]) -> None:
        if not isinstance(observation_scalers, (list, tuple)):
            raise TypeError(f"Expected a list of scalers, got {brief(observation_scalers)}.")
        super().__init__(tuple(observation_scalers))

    @staticmethod
    def get_type() -> str:
        return "tuple"


@register_observation_scaler
class DictObservationScaler(NestedScaler):
    """One scaler for each key of a dict. A key without one is untouched.

    :param observation_scalers: for each key, a scaler, which is used and not copied, or its name
        or config.
    :raises TypeError: if they are not a dict of those.
    :raises ValueError: if one scaler with statistics stands at two paths.

    >>> scaler = DictObservationScaler({"image": "pixel"})
    >>> scaler.transform_numpy({"image": np.array([51]), "name": "arm"})
    {'image': array([0.2], dtype=float32), 'name': 'arm'}
    """

    def __init__(self, observation_scalers: Mapping[Key, ScalerLike]) -> None:
        given: Any = observation_scalers
        if isinstance(given, list) and all(isinstance(p, (list, tuple)) for p in given):
            given = {tuple(key) if isinstance(key, list) else key: item for key, item in given}
        if not isinstance(given, Mapping):
            raise TypeError(f"Expected a dict of scalers, got {brief(given)}.")
        super().__init__(dict(given))

    @staticmethod
    def get_type() -> str:
        return "dict"
