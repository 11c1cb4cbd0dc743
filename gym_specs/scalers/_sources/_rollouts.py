"""Seeded random steps in an environment."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import batch_space

from gym_specs._arrays import all_placed, as_array, device_of, placed
from gym_specs._tree import Value
from gym_specs.scalers._sources._allowed_actions import AllowedActions


class RandomActions:
    """Seeded samples of a private copy of an action space.

    Given ``choices``, it takes only what an adapted observation allows, which may be a batch.
    """

    def __init__(self, space: Space, seed: int, choices: AllowedActions | None = None) -> None:
        self._space, self._choices = copy.deepcopy(space), choices
        self._space.seed(seed)

    def sample(self, observation: Value = None, batch: tuple[int, ...] = ()) -> Value:
        """One member of the space, which is itself a batch if ``batch`` is given."""
        if self._choices is None:
            return self._space.sample()
        return self._choices.sample(self._space, observation, batch)


def random_observations(
    env: Any,
    steps: int,
    seed: int,
    track: Callable[[range], Iterable[int]] = iter,
    choices: AllowedActions | None = None,
) -> Iterator[Value]:
    """The first observation of each episode and the one after each step, as private copies."""
    actions = RandomActions(env.action_space, seed, choices)
    observation = env.reset(seed=seed)[0]
    yield copy.deepcopy(observation)
    for _ in track(range(steps)):
        observation, _, terminated, truncated, _ = env.step(actions.sample(observation))
        yield copy.deepcopy(observation)
        if not hasattr(env, "num_envs") and (terminated or truncated):
            observation = env.reset()[0]
            yield copy.deepcopy(observation)


def random_batches_of_sb3(
    envs: Any, steps: int, seed: int, choices: AllowedActions | None
) -> Iterator[Value]:
    """What one of SB3's vector environments shows at its reset and after each step."""
    actions = RandomActions(envs.action_space, seed, choices)
    envs.seed(seed)
    batch = envs.reset()
    yield batch
    for _ in range(steps):
        if choices is None:
            chosen = np.stack([actions.sample() for _ in range(envs.num_envs)])
        else:
            chosen = actions.sample(batch, (envs.num_envs,))
        batch = envs.step(chosen)[0]
        yield batch


def random_batches_of_gymnasium(
    envs: gym.vector.VectorEnv, steps: int, seed: int, choices: AllowedActions | None
) -> Iterator[tuple[Value, np.ndarray | None]]:
    """What one of Gymnasium's vector environments shows, with its new rows unless all are new."""
    actions = RandomActions(batch_space(envs.single_action_space, envs.num_envs), seed, choices)
    mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
    resets_itself = str(getattr(mode, "value", mode)).lower() != "disabled"
    batch = envs.reset(seed=seed)[0]
    yield batch, None
    for _ in range(steps):
        chosen, device = actions.sample(batch, (envs.num_envs,)), device_of(batch)
        # A simulator that gives tensors takes them.
        batch, _, terminated, truncated, _ = envs.step(all_placed(chosen, device))
        yield batch, None
        ended = np.logical_or(as_array(terminated), as_array(truncated))
        if not resets_itself and ended.any():
            batch = envs.reset(options={"reset_mask": placed(ended, device)})[0]
            yield batch, ended
