from __future__ import annotations

from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree
from gym_specs.convert import observation_spec, to_space
from gym_specs.specs import Composite, Spec, Tuple
from gym_specs.specs._containers import Container, nest

# The key in ``meta`` under which a leaf remembers the form it had in the environment.
SOURCE = "source"


def is_flat(spec: Spec) -> bool:
    """Whether it is one leaf, or one level of string keys."""
    if not isinstance(spec, Composite):
        return not isinstance(spec, Container)
    return all(isinstance(key, str) and not isinstance(m, Container) for key, m in spec.items())


def remember(leaf: Spec, **facts: Any) -> None:
    leaf.meta[SOURCE] = {**leaf.meta.get(SOURCE, {}), **facts}


def _paths_to_drop(spec: Spec, drop: Any) -> list[_tree.Path]:
    if isinstance(drop, tuple) and len(drop) > 1 and (path := _tree.find(spec, drop)):
        if all(_tree.find(spec, key) for key in drop):
            raise ValueError(
                f"drop={drop!r} can be one path or several keys. Write {[drop]!r} for the path, "
                f"or {list(drop)!r} for the keys."
            )
        return [path]
    keys = drop if isinstance(drop, (list, tuple, set)) else [drop]
    return [_tree.resolve(spec, key) for key in keys]


class FlattenKeys(gym.ObservationWrapper[Any, Any, Any], RecordConstructorArgs):
    """Turns nested Dicts and Tuples into one Dict with keys like ``"arm/0"``, less ``drop``."""

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env[Any, Any], drop: Any = ()) -> None:
        super().__init__(env)
        spec = observation_spec(env)
        dropped = _paths_to_drop(spec, drop)
        RecordConstructorArgs.__init__(self, drop=_config.plain(dropped))
        self._paths: dict[str, _tree.Path] = {}
        flat = {}
        for path, leaf in _tree.leaves(spec):
            if any(path[: len(prefix)] == prefix for prefix in dropped):
                continue
            name = _tree.text(path)
            if name in flat:
                raise ValueError(
                    f"The paths {self._paths[name]} and {path} both read {name!r}. Rename or "
                    "drop one."
                )
            parents = [_tree.get(spec, path[:depth]) for depth in range(len(path))]
            lengths = [len(parent) if isinstance(parent, Tuple) else None for parent in parents]
            if "path" not in leaf.meta.get(SOURCE, {}):
                remember(leaf, path=list(path), tuple_lengths=lengths)
            self._paths[name], flat[name] = path, leaf
        if not flat or not isinstance(spec, Container):
            raise ValueError(f"Expected a Dict or a Tuple with a leaf left after drop={drop!r}.")
        if dropped:
            first = flat[min(flat)]  # One leaf is enough to remember it.
            before = first.meta[SOURCE].get("dropped", [])
            remember(first, dropped=before + [list(path) for path in dropped])
        self.observation_space = to_space(nest(flat))
        self._check_nesting = _tree.nesting_check(spec)

    def observation(self, observation: Any) -> dict[str, Any]:
        """The leaves, by the text of their paths."""
        observation = self._check_nesting(observation)
        return {name: _tree.get(observation, path) for name, path in self._paths.items()}
