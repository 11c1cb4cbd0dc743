"""The wrapper that puts all leaves on one level."""

from __future__ import annotations

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree
from gym_specs._tree import Key
from gym_specs.convert._internal import declared_spec
from gym_specs.pipeline import Pipeline, Regroup
from gym_specs.specs import Spec
from gym_specs.specs._internal import Container
from gym_specs.wrappers._shell import ObservationShell


def paths_to_drop(spec: Spec, drop: Key | list[Key]) -> list[_tree.Path]:
    if isinstance(drop, tuple) and len(drop) > 1 and (path := _tree.find(spec, drop)):
        if all(_tree.find(spec, key) for key in drop):
            raise ValueError(
                f"drop={drop!r} can be one path or several keys. Write {[drop]!r} for the path, "
                f"or {list(drop)!r} for the keys."
            )
        return [path]
    keys = drop if isinstance(drop, (list, tuple, set)) else [drop]
    return _tree.resolve_all(spec, keys)


class FlattenKeys(ObservationShell):
    """Turns nested Dicts and Tuples into one Dict with keys like ``"arm/0"``.

    :param env: the environment to wrap.
    :param drop: a key, or a list of keys and paths, to leave out.
    :raises KeyError: if ``drop`` names a path that the observation lacks.
    :raises ValueError: if no leaf is left, or two paths would get the same key.
    """

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env, drop: Key | list[Key] = ()) -> None:
        super().__init__(env)
        dropped = paths_to_drop(declared_spec(env), drop)
        RecordConstructorArgs.__init__(self, drop=_config.plain(dropped))
        self._build(dropped)

    def _build(self, drop: list[Key]) -> None:
        spec = declared_spec(self.env)
        dropped = _tree.resolve_all(spec, drop)
        unwanted = set(dropped)

        def is_dropped(path: _tree.Path) -> bool:
            return any(path[:depth] in unwanted for depth in range(len(path) + 1))

        kept = [path for path in spec.paths() if not is_dropped(path)]
        if not kept or not isinstance(spec, Container):
            raise ValueError(f"Expected a Dict or a Tuple with a leaf left after drop={drop!r}.")
        self._follow(Pipeline(spec, [Regroup.by_text(spec, kept, dropped)]))
