"""The wrapper that says what an observation means."""

from __future__ import annotations

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_specs._tree import Value
from gym_specs.convert import to_space
from gym_specs.convert._internal import declared_spec, recorded_tags
from gym_specs.specs._internal import TagsOption
from gym_specs.wrappers._shell import Result, with_own_last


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
