"""The replay buffer of a model of ``make``: which one it gets, and which ones it can load."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from gym_specs import _config, _tree
from gym_specs.sb3._batches._vec_env import BatchVecEnv
from gym_specs.sb3._make._algorithms import Algorithm, keywords_of
from gym_specs.sb3._make._recipe import Built
from gym_specs.sb3._replay._buffer import SpecReplayBuffer

_OF_SB3 = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)


def with_buffer(
    algorithm: Algorithm, built: Built, options: Mapping[str, Any], gamma: float
) -> dict[str, Any]:
    """The arguments of an off-policy algorithm, with those that choose its buffer."""
    options, keyword = dict(options), keywords_of(algorithm).get("replay_buffer_class")
    if keyword is None:  # A subclass that chooses its own.
        kind = ReplayBuffer
    else:
        kind = options.get("replay_buffer_class") or keyword.default or SpecReplayBuffer
    if not issubclass(kind, SpecReplayBuffer):
        _check_other_buffer(kind, built, options)
        return options
    given = options.get("replay_buffer_kwargs") or {}
    if names := sorted(given.keys() & {"n_steps", "gamma"}):
        raise TypeError(f"Give {names[0]}= to make itself, and not in replay_buffer_kwargs.")
    # SB3 reads n_steps only to choose a buffer. Beside a given one, it would warn that it is lost.
    n_steps = _config.integer("n_steps", options.pop("n_steps", 1), 1)
    returns = {"n_steps": n_steps, "gamma": gamma} if n_steps > 1 else {}
    return {**options, "replay_buffer_class": kind, "replay_buffer_kwargs": {**given, **returns}}


def _check_other_buffer(kind: type, built: Built, options: Mapping[str, Any]) -> None:
    batch = built.env.unwrapped
    if isinstance(batch, BatchVecEnv) and issubclass(kind, HerReplayBuffer):
        raise ValueError(
            "HER does not work on a batch or a game. Give make an id or a function, and with "
            "pretrained=, leave n_envs= and workers= out."
        )
    if isinstance(batch, BatchVecEnv) and batch.idle_rows is not None:
        raise ValueError(
            f"This environment has idle rows, which {kind.__name__} would store. Use "
            "sb3.SpecReplayBuffer, or give make an id or a function of one environment."
        )
    if options.get("n_steps", 1) > 1 and options.get("replay_buffer_class") is not None:
        raise ValueError(
            f"SB3 does not pass n_steps= on to {kind.__name__}. Leave one of the two out, or if "
            "that class takes it, give it in replay_buffer_kwargs."
        )


def adopted(loaded: ReplayBuffer, own: ReplayBuffer) -> ReplayBuffer:
    """The buffer with which a model that has ``own`` goes on, after it has loaded another."""
    if (loaded.n_envs, loaded.buffer_size) != (own.n_envs, own.buffer_size):
        raise ValueError(
            f"That buffer has n_envs={loaded.n_envs} and buffer_size="
            f"{loaded.buffer_size * loaded.n_envs}, and the model {own.n_envs} and "
            f"{own.buffer_size * own.n_envs}. Load the model with those, or go on without the "
            "buffer."
        )
    if (loaded.observation_space, loaded.action_space) != (own.observation_space, own.action_space):
        raise ValueError(
            f"That buffer has the spaces {loaded.observation_space} and {loaded.action_space}, and "
            f"the model {own.observation_space} and {own.action_space}. Load its own buffer."
        )
    if not isinstance(own, SpecReplayBuffer):
        return loaded
    if not isinstance(loaded, SpecReplayBuffer):
        return _converted(loaded, own)
    if own.directory not in (None, loaded.directory):
        raise ValueError(
            f"That buffer has the directory {loaded.directory!r}, and the model's "
            f"{own.directory!r}. Make the model with the former, or go on without the buffer."
        )
    loaded.n_steps, loaded.gamma = own.n_steps, own.gamma
    return loaded


def _converted(old: ReplayBuffer, like: SpecReplayBuffer) -> SpecReplayBuffer:
    """The transitions of one of SB3's buffers, the oldest first, in one of ours."""
    if type(old) not in _OF_SB3:
        raise ValueError(
            f"That buffer is a {type(old).__name__}, and the model has a SpecReplayBuffer. Make "
            "the model with that class as replay_buffer_class=."
        )
    new = copy.copy(like)
    new.reset()
    steps = np.arange(old.pos - old.size(), old.pos) % old.buffer_size
    next_observations, shift = getattr(old, "next_observations", old.observations), 0
    if old.optimize_memory_usage:  # The newest observation has overwritten the oldest.
        steps, shift = steps[old.full :], 1
    for step in steps.tolist():
        new.add(
            _row(old.observations, step),
            _row(next_observations, (step + shift) % old.buffer_size),
            old.actions[step],
            old.rewards[step],
            old.dones[step],
            [{"TimeLimit.truncated": flag} for flag in old.timeouts[step]],
        )
    return new


def _row(arrays: _tree.Value, step: int) -> _tree.Value:
    return _tree.map_plain(lambda array: array[step], arrays)
