"""The wrapper that gives a fixed shape to all that varies in size."""

from __future__ import annotations

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree
from gym_specs.convert._internal import declared_spec
from gym_specs.pipeline.padding import MaxLength, padding_pipeline, plain_max_length
from gym_specs.specs._internal import varies
from gym_specs.wrappers._shell import ObservationShell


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
