"""One scaler for each member of a tuple or a dict."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from reprlib import repr as brief
from types import MappingProxyType
from typing import Any

from gym_specs import _tree
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._registry import as_scaler, register_observation_scaler


class NestedScaler(ObservationScaler, _tree.Branch):
    def __init__(self, members: _tree.Members) -> None:
        super().__init__()
        self._members = _tree.each(as_scaler, members)
        for key, scaler in _tree.entries(self._members):
            self.add_module(_module_name(key), scaler)
        _tree.check_depth(max(len(path) for path, _ in _tree.nodes(self)))
        places: dict[int, _tree.Path] = {}
        for path, leaf in self._fitted().items():
            if (first := places.setdefault(id(leaf), path)) != path:
                raise ValueError(
                    f"One scaler stands at {_tree.text(first)!r} and {_tree.text(path)!r}, where "
                    "fitting would mix up its statistics. Make one for each, or copy.deepcopy it."
                )

    @property
    def observation_scalers(self) -> Any:
        """The members, read-only."""
        members = self._members
        return members if isinstance(members, tuple) else MappingProxyType(members)

    def __getitem__(self, key: Any) -> ObservationScaler:
        return _tree.get(self, _tree.resolve(self, key))

    @property
    def built(self) -> bool:
        """Whether every member is."""
        return all(leaf.built for _, leaf in _tree.leaves(self))

    def _each(self, method: str, x: Any) -> Any:
        return _tree.pair(lambda s, part: getattr(s, method)(part), self._members, x, extra=True)

    def transform(self, x: Any) -> Any:
        return self._each("transform", x)

    def reverse_transform(self, x: Any) -> Any:
        return self._each("reverse_transform", x)

    def transform_numpy(self, x: Any) -> Any:
        return self._each("transform_numpy", x)

    def reverse_transform_numpy(self, x: Any) -> Any:
        return self._each("reverse_transform_numpy", x)

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        """As torch's, but a state that one member refuses changes none of them."""
        ObservationScaler.load_state_dict(copy.deepcopy(self), state_dict, strict)
        return super().load_state_dict(state_dict, strict, assign)

    def _params(self) -> dict[str, Any]:
        configs = _tree.each(lambda scaler: scaler.to_config(), self._members)
        if isinstance(configs, dict) and not all(isinstance(key, str) for key in configs):
            configs = list(configs.items())  # JSON would turn the key 1 into "1".
        return {"observation_scalers": configs}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._members!r})"


def _module_name(key: Any) -> str:
    """A name that does not depend on the order of keys, and that torch and SB3 take as it is.

    torch refuses dots, and SB3 blends any buffer with "running_" in its name into its target.
    """
    escaped = "".join(c if c.isalnum() else f"%{ord(c):x}%" for c in str(key))
    return f"{'key' if isinstance(key, str) else 'item'}-{escaped}"


@register_observation_scaler
class TupleObservationScaler(NestedScaler):
    """One scaler for each position of a tuple."""

    def __init__(self, observation_scalers: Sequence[Any]) -> None:
        if not isinstance(observation_scalers, (list, tuple)):
            raise TypeError(f"Expected a list of scalers, got {brief(observation_scalers)}.")
        super().__init__(tuple(observation_scalers))

    @staticmethod
    def get_type() -> str:
        return "tuple"


@register_observation_scaler
class DictObservationScaler(NestedScaler):
    """One scaler for each key of a dict. A key without one is untouched.

    >>> scaler = DictObservationScaler({"image": "pixel"})
    >>> scaler.transform_numpy({"image": np.array([51]), "name": "arm"})
    {'image': array([0.2], dtype=float32), 'name': 'arm'}
    """

    def __init__(self, observation_scalers: Mapping[Any, Any]) -> None:
        given: Any = observation_scalers
        if isinstance(given, list) and all(isinstance(p, (list, tuple)) for p in given):
            given = {tuple(key) if isinstance(key, list) else key: item for key, item in given}
        if not isinstance(given, Mapping):
            raise TypeError(f"Expected a dict of scalers, got {brief(given)}.")
        super().__init__(dict(given))

    @staticmethod
    def get_type() -> str:
        return "dict"
