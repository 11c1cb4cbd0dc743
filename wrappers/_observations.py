"""The wrappers that tag, flatten and pad a whole observation."""

from __future__ import annotations

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree
from gym_specs._tree import Key, Value
from gym_specs.convert import to_space
from gym_specs.convert._internal import declared_spec, recorded_tags
from gym_specs.pipeline import Pipeline, Regroup
from gym_specs.pipeline.padding import MaxLength, padding_pipeline, plain_max_length
from gym_specs.specs import Spec
from gym_specs.specs._internal import Container, TagsOption, varies
from gym_specs.wrappers._shell import ObservationShell, Result, with_own_last


class TagObservation(gym.Wrapper, RecordConstructorArgs):
    """Says what the observation means. The values pass unchanged.

    :param env: the environment to wrap.
    :param tags: one tag for every leaf, or ``{path: tag}``, as for :func:`~gym_specs.from_space`.
    :raises KeyError: if ``tags`` names a path that the observation lacks.
    :raises ValueError: for an unknown tag, or PIXELS on what holds no Box.

    >>> env = TagObservation(gym.make("minigrid:MiniGrid-Empty-5x5-v0"), {"image": "state"})
    >>> observation_spec(env)["image"].metadata
    {STATE}
    """

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env, tags: TagsOption) -> None:
        super().__init__(env)
        spec = declared_spec(env, tags)
        RecordConstructorArgs.__init__(self, tags=recorded_tags(spec, tags))
        self.observation_space = to_space(spec)

    def step(self, action: Value) -> Result:
        """Step the environment."""
        return with_own_last(self.env.step(action))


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


class PadObservation(ObservationShell):
    """Pads each Sequence, Graph and OneOf, at any depth, and gives one Dict of Boxes and masks.

    Indices inside them count from 0, and strings become ids. Nothing is ever cut off: a larger
    value is an error from ``reset`` or ``step``.

    :param env: the environment to wrap.
    :param max_length: the most elements, as an int for all or as ``{path: n}``. A Graph takes
        ``n`` for both its nodes and its edges, or ``(nodes, edges)``. An element adds nothing to a
        path, and an entry bounds every level below it that has none of its own.
    :param text_length: the most UTF-8 bytes in a string of a foreign space.
    :raises TypeError: if a Sequence or a Graph has no bound, or holds what cannot be padded.
    :raises KeyError: if ``max_length`` names a path with no Sequence or Graph.
    :raises ValueError: if nothing varies in size, or the result would exceed 2**24 numbers.

    >>> env = gym.make("CartPole-v1")
    >>> space = gym.spaces.Sequence(gym.spaces.Box(-9, 9))
    >>> env = gym.wrappers.TransformObservation(env, lambda x: tuple(x[:, None]), space)
    >>> wrappers.PadObservation(env, 5).reset()[0]["mask"]
    array([ True,  True,  True,  True, False])
    """

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env, max_length: MaxLength = None, text_length: int = 256) -> None:
        super().__init__(env)
        max_length = plain_max_length(max_length)
        text_length = _config.integer("text_length", text_length, 1)
        RecordConstructorArgs.__init__(self, max_length=max_length, text_length=text_length)
        spec = declared_spec(env)
        pipeline = padding_pipeline(spec, max_length, text_length)
        if not any(varies(leaf) for _, leaf in _tree.leaves(spec)):
            raise ValueError(f"Expected a Sequence, a Graph or a OneOf to pad, got\n{spec!r}")
        self._follow(pipeline)
