"""Any environment, made acceptable to stock SB3."""

from __future__ import annotations

from typing import Any

import gymnasium as gym

from gym_specs import _config, _tree, wrappers
from gym_specs.convert import observation_spec
from gym_specs.sb3._findings import doubt, refusal
from gym_specs.specs import Spec
from gym_specs.wrappers._flatten_keys import is_flat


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
    if not isinstance(env, gym.Env):
        raise TypeError(
            f"Expected one gymnasium.Env, got {type(env).__name__}. Adapt each environment "
            "before you vectorize, as in make_vec_env(..., wrapper_class=adapt)."
        )
    if tags is not None:
        env = wrappers.TagObservation(env, tags)
    if drop not in ((), [], None) or not is_flat(observation_spec(env)):
        env = wrappers.FlattenKeys(env, () if drop is None else drop)
    _check_leaves(observation_spec(env))
    for kind, options in (
        (wrappers.FlattenIndices, {}),
        (wrappers.UnsqueezeScalars, {}),
        (wrappers.EncodeText, {"text_length": text_length}),
        (wrappers.ArrangeImages, {}),
    ):
        wrapped = kind(env, **options)
        env = wrapped if wrapped._changes else env
    packed = wrappers.FlattenAction(env)
    return packed if packed._packing.is_needed else env


def _check_leaves(spec: Spec) -> None:
    doubts = []
    for path, leaf in _tree.leaves(spec):
        if reason := refusal(path, leaf):
            with _tree.at(path):
                raise TypeError(f"{reason.problem} Use {' or '.join(reason.fixes)}.")
        if guess := doubt(path, leaf):
            doubts += [
                f"{guess.where}: {guess.problem} Say which:",
                *(f"  {f}" for f in guess.fixes),
            ]
    if doubts:
        _config.warn("\n".join(doubts))
