"""Any environment, made acceptable to stock SB3."""

from __future__ import annotations

from typing import Any

import gymnasium as gym

from gym_specs import wrappers
from gym_specs.sb3._adapt_observation import adapt_observation, check_environment


def adapt(
    env: gym.Env[Any, Any], tags: Any = None, drop: Any = (), *, text_length: int = 256
) -> gym.Env[Any, Any]:
    """Wrap an environment in just what SB3 needs to read it right, which may be nothing.

    :param tags: what leaves mean, as for :func:`~gym_specs.from_space`.
    :param drop: a key, or a list of keys and paths, to leave out.
    :param text_length: the most UTF-8 bytes in a string of a foreign space.

    >>> sb3.adapt(gym.make("Blackjack-v1")).observation_space
    Dict('0': Discrete(32), '1': Discrete(11), '2': Discrete(2))
    """
    check_environment(env)
    env = adapt_observation(env, tags, drop, text_length)
    packed = wrappers.FlattenAction(env)
    return packed if packed._packing.is_needed else env
