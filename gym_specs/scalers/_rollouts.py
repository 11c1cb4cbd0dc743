"""Seeded random steps in an environment."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gym_specs.pipeline import MASK_KEY
from gym_specs.specs._internal import CategoricalBase


class RandomActions:
    """Seeded samples of a private copy of an action space.

    Given ``choices``, the spec of one action, it takes only options that the adapted
    observation's mask allows. An observation may be a batch.
    """

    def __init__(self, space: Any, seed: int, choices: CategoricalBase | None = None) -> None:
        self._space, self._choices = copy.deepcopy(space), choices
        self._space.seed(seed)

    def sample(self, observation: Any = None, batch: tuple[int, ...] = ()) -> Any:
        """One member of the space, which is itself a batch if ``batch`` is given."""
        spec = self._choices
        if spec is None:
            return self._space.sample()
        sizes = np.broadcast_to(spec._sizes, spec._shape).ravel()
        frames = np.reshape(observation[MASK_KEY], (*batch, -1))
        allowed = frames[..., -sizes.sum() :] > 0  # Of stacked frames, the newest.
        scores = self._space.np_random.random(allowed.shape) + allowed
        picks = [part.argmax(-1) for part in np.split(scores, sizes.cumsum()[:-1], -1)]
        action = np.stack(picks, -1).reshape(batch + spec._shape) + spec._low
        return action.astype(self._space.dtype)[()]


def random_observations(
    env: Any,
    steps: int,
    seed: int,
    track: Callable[[range], Iterable[int]] = iter,
    choices: CategoricalBase | None = None,
) -> Iterator[Any]:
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
    envs: Any, steps: int, seed: int, choices: CategoricalBase | None
) -> Iterator[Any]:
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
    envs: Any, steps: int, seed: int, choices: CategoricalBase | None
) -> Iterator[tuple[Any, np.ndarray | None]]:
    """What one of Gymnasium's vector environments shows, with its new rows unless all are new."""
    actions = RandomActions(envs.action_space, seed, choices)
    mode = envs.metadata.get("autoreset_mode")
    resets_itself = getattr(mode, "value", mode) != "Disabled"
    batch = envs.reset(seed=seed)[0]
    yield batch, None
    for _ in range(steps):
        batch, _, terminated, truncated, _ = envs.step(actions.sample(batch, (envs.num_envs,)))
        yield batch, None
        ended = np.logical_or(terminated, truncated)
        if not resets_itself and ended.any():
            batch = envs.reset(options={"reset_mask": ended})[0]
            yield batch, ended
