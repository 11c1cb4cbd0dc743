"""Batches of observations, out of whatever holds them. No library of theirs is imported."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from reprlib import repr as brief
from typing import Any

import numpy as np
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import as_array, as_numbers
from gym_specs.scalers._statistics import Summary, combine

# Work on about this many numbers at a time: it bounds memory, and fits a processor's cache.
_CHUNK_NUMBERS = 2**16
_STEPS_PER_BATCH = 64


def summarize(kind: type[Summary], batch: Any) -> Summary | None:
    if isinstance(batch, list) and batch and isinstance(batch[0], Tensor):
        raise TypeError(
            "A batch is one tensor, got a list of them. Use torch.stack for observations, or "
            "(item[0] for item in loader) for the columns that a DataLoader gives."
        )
    rows = as_numbers(batch)
    if rows.ndim == 0:
        raise ValueError(f"A batch has one leading axis, got the single value {brief(batch)}.")
    step = max(_CHUNK_NUMBERS // max(math.prod(rows.shape[1:]), 1), 16)
    total = None
    for start in range(0, len(rows), step):
        try:
            total = combine(total, kind.of(as_array(rows[start : start + step])))
        except ValueError as error:
            if not start:
                raise
            raise ValueError(f"{error} Indices count from row {start}.") from None
    return total


def batches(data: Any, paths: list[_tree.Path]) -> Iterator[Any]:
    """``paths`` are those of the leaves that will be fitted."""
    if hasattr(data, "iterate_episodes"):  # A Minari dataset.
        data = data.iterate_episodes()
    elif hasattr(data, "episodes"):  # A d3rlpy replay buffer.
        data = data.episodes
    elif hasattr(data, "obs_shape") and hasattr(data, "pos"):
        data = [_Filled(data)]
    elif hasattr(data, "shape") or _tree.members(data) is not None:
        yield data
        return
    elif hasattr(data, "observations"):
        data = [data]
    if not isinstance(data, Iterable) or isinstance(data, (str, bytes)):
        raise TypeError(f"Expected a batch, batches, episodes or a buffer, got {brief(data)}.")
    for item in data:
        if hasattr(item, "observations"):
            yield item.observations
            continue
        if isinstance(data, Sequence) and paths and all(_is_flat(item, path) for path in paths):
            raise ValueError(
                f"A list holds many batches, but {brief(item)} looks like one observation. "
                "Join observations with np.stack, and 1-D batches with np.concatenate."
            )
        yield item


def _is_flat(batch: Any, path: _tree.Path) -> bool:
    if _tree.find(batch, path) != path:
        return False  # Fitting will name the missing key.
    leaf = _tree.get(batch, path)
    return _tree.members(leaf) is None and as_numbers(leaf).ndim < 2


class _Filled:
    """The filled part of an SB3 buffer, with its axes of steps and of environments joined."""

    def __init__(self, buffer: Any) -> None:
        count = (buffer.buffer_size if buffer.full else buffer.pos) * buffer.n_envs

        def rows(path: _tree.Path, stored: np.ndarray) -> np.ndarray:
            return stored.reshape(-1, *_tree.get(buffer.obs_shape, path))[:count]

        self.observations = _tree.build(rows, buffer.observations)


def with_bar(items: Iterable[Any], data: Any) -> Iterable[Any]:
    from rich.progress import track  # Only those who ask for a bar wait for the import.

    is_many = isinstance(data, list) or hasattr(data, "iterate_episodes")
    return track(items, "Fitting", total=len(data) if is_many else None)


def _stacked(scaler: Any, observations: Iterator[Any]) -> Iterator[Any]:
    """Single observations as batches, of the leaves that a scaler fits."""
    rows = _tree.build(lambda *_: [], scaler)

    def stack(path: _tree.Path, leaf: Any) -> np.ndarray | None:
        parts = _tree.get(rows, path)
        batch = np.stack([as_array(part) for part in parts]) if leaf._is_fitted else None
        parts.clear()
        return batch

    while some := list(itertools.islice(observations, _STEPS_PER_BATCH)):
        for observation in some:
            _tree.zip_leaves(list.append, rows, observation, extra=True)
        yield _tree.build(stack, scaler)


def picked(scaler: Any, episodes: Iterable[Any], picker: Callable[..., Any]) -> Iterator[Any]:
    steps = ((episode, step) for episode in episodes for step in range(episode.transition_count))
    return _stacked(scaler, (picker(*step).observation for step in steps))


def random_observations(
    env: Any, steps: int, seed: int, track: Callable[[range], Iterable[int]] = iter
) -> Iterator[Any]:
    """The first observation of each episode and the one after each step, as private copies."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    yield copy.deepcopy(env.reset(seed=seed)[0])
    for _ in track(range(steps)):
        observation, _, terminated, truncated, _ = env.step(actions.sample())
        yield copy.deepcopy(observation)
        if not hasattr(env, "num_envs") and (terminated or truncated):
            yield copy.deepcopy(env.reset()[0])


def _random_batches_of_sb3(env: Any, steps: int, seed: int) -> Iterator[Any]:
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    env.seed(seed)
    yield env.reset()
    for _ in range(steps):
        yield env.step(np.stack([actions.sample() for _ in range(env.num_envs)]))[0]


def random_steps(scaler: Any, env: Any, steps: int, seed: int) -> Iterator[Any]:
    if hasattr(env, "env_method"):  # A VecEnv.
        return _random_batches_of_sb3(env, steps, seed)
    observations = random_observations(env, steps, seed)
    # A vector environment gives batches already.
    return observations if hasattr(env, "num_envs") else _stacked(scaler, observations)
