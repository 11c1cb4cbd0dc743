"""A model and all its wrappers as one file."""

from __future__ import annotations

import os
from collections.abc import Iterable

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from gym_specs.export._internal import (
    Options,
    Sb3Player,
    Stack,
    StackReader,
    check_action_space,
    check_scaling_is_kept,
    fitted_to,
    write_agent,
)
from gym_specs.sb3._export._omissions import check_against_own, warn_of_missing_vec_normalize


def export_agent(
    model: BaseAlgorithm,
    path: str | os.PathLike[str],
    env: gym.Env | VecEnv | None = None,
    *,
    outside: type | None = None,
    ignore: Iterable[type] = (),
    portable: bool = False,
    stochastic: bool = False,
) -> None:
    """Write the policy and all its wrappers as one file, for ``load_agent``.

    The agent takes the bare environment's observation and gives its action. Before the file
    appears, the loaded agent must agree with ``predict`` and the wrappers on sampled observations.
    The environment is never stepped or reset, and no statistics change.

    :param model: a model of SB3 or sb3-contrib.
    :param path: ends in ``.pt2`` for ``torch.export``, or in ``.onnx``.
    :param env: the whole stack of wrappers, by default the model's. A plain ``gymnasium.Env``
        takes the place of those inside the model's ``VecEnv``, as ``SubprocVecEnv`` needs it.
    :param outside: a wrapper class. The agent takes what that wrapper shows, and so reproduces
        only the wrappers outside it.
    :param ignore: wrapper classes that change neither observations nor actions.
    :param portable: write an ``.onnx`` that old runtimes and compilers take: opset 18, one row at a
        time, static shapes and no float64.
    :param stochastic: add the input ``noise``, with which the agent can sample its actions.
    :raises TypeError: for a wrapper that an agent cannot reproduce, and for ``stochastic=True``
        with a policy that has no distribution.
    :raises ValueError: for another suffix, an ``env`` that does not fit the model or has other
        wrappers than its own, statistics that are not those of the training, a policy that torch
        cannot trace, or a failed self-check. After any error, an older file at ``path`` is as it
        was.
    :raises ImportError: for ``.onnx``, if the extra ``onnx`` is not installed.
    """
    options = Options.checked(path, portable, stochastic)
    player = player_of(model)
    check_action_space(model.action_space)
    # The wrappers of a model that has not trained yet have rightly seen nothing.
    has_trained = model.num_timesteps > 0
    reader = StackReader(outside, ignore, env is None and not has_trained, has_trained)
    write_agent(player, _stack_of(model, env, reader), options, reader.ignore)


def player_of(model: BaseAlgorithm) -> Sb3Player:
    if not isinstance(model, BaseAlgorithm):
        raise TypeError(
            f"Expected a model of SB3, such as PPO(...), got {type(model).__name__}. For a policy "
            "or any other module, use gym_specs.export_agent."
        )
    return Sb3Player(model)


def _stack_of(model: BaseAlgorithm, env: gym.Env | VecEnv | None, reader: StackReader) -> Stack:
    own = model.get_env()
    given = own if env is None else env
    if given is None:
        raise ValueError(
            "This model has no environment. Pass env=, with every wrapper that it was trained "
            "behind and their statistics."
        )
    stack = fitted_to(model, reader.read(given, holder=own))
    if env is not None and own is not None:
        check_against_own(env, own, reader.outside, reader.ignore)
    check_scaling_is_kept(model.observation_space, stack.layers)
    warn_of_missing_vec_normalize(model, stack.layers[-1])
    return stack
