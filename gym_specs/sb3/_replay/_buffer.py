"""``SpecReplayBuffer``: what SB3 asks of a replay buffer, over a ring that stores things once."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike, DTypeLike
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from gym_specs import _config, _tree
from gym_specs._files import refuse_newer
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.pipeline import idle_key, idle_rows
from gym_specs.sb3._replay._layouts import Room
from gym_specs.sb3._replay._leaf import Change, Leaf
from gym_specs.sb3._replay._ring import Ring, Rows

FORMAT_VERSION = 1


class Transitions(NamedTuple):
    """Arrays with a row for each transition, in the units in which ``add`` took them."""

    observations: Value
    actions: np.ndarray
    next_observations: Value
    rewards: np.ndarray
    dones: np.ndarray
    timeouts: np.ndarray


class SpecReplayBuffer(ReplayBuffer):
    """A ``replay_buffer_class=`` that stores each observation and each frame of a stack once.

    It leaves out padding and idle rows, packs masks to bits, and grows as it fills. See
    :doc:`replay`. The first seven parameters are SB3's. The others go into
    ``replay_buffer_kwargs``.

    :param n_steps: how many rewards a sample sums at most.
    :param gamma: the algorithm's discount, which ``n_steps`` needs.
    :param directory: keep the data in memory-mapped files there, and not in memory.
    """

    __module__ = "gym_specs.sb3"  # Saved models name this class.

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float | None = None,
        directory: str | os.PathLike[str] | None = None,
    ) -> None:
        if optimize_memory_usage:
            raise ValueError(
                "SpecReplayBuffer already stores each observation once. Leave "
                "optimize_memory_usage= out."
            )
        self.n_steps = _config.integer("n_steps", n_steps, 1)
        if gamma is None and n_steps > 1:
            raise ValueError(
                f"n_steps={n_steps} needs the algorithm's discount, which SB3 does not pass on. "
                'Give it as "gamma" in replay_buffer_kwargs.'
            )
        self.gamma = None if gamma is None else _config.number("gamma", gamma, least=0)
        self.directory = None if directory is None else os.fspath(directory)
        # ReplayBuffer's constructor would allocate its arrays. As there, sizes count in steps.
        steps = max(_config.integer("buffer_size", buffer_size, 1) // n_envs, 1)
        BaseBuffer.__init__(self, steps, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = bool(handle_timeout_termination)
        self.reset()

    def reset(self) -> None:
        """Forget all transitions, and free their room."""
        space, spec = self.observation_space, from_space(self.observation_space)
        room = Room(self.buffer_size * self.n_envs, self.directory)
        if isinstance(space, spaces.Dict):
            leaves = [Leaf(key, space[key], _tree.get(spec, (key,)), room) for key in space]
        else:
            leaves = [Leaf(None, space, spec, room)]
        action = np.zeros(self.action_dim, self._maybe_cast_dtype(self.action_space.dtype))
        self._ring = Ring(leaves, action, self.n_envs, room)
        self._idle_key = idle_key(spec)
        super().reset()

    @property
    def count(self) -> int:
        """How many transitions it holds. ``size()`` is that over ``n_envs``, as in SB3."""
        return len(self._ring.held)

    @property
    def nbytes(self) -> int:
        """The room that it takes now, in memory or in its directory."""
        return self._ring.nbytes

    def add(
        self,
        obs: Value,
        next_obs: Value,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        """Store a step of every environment. After an error, it holds what it held before."""
        count = self.n_envs
        changes = [
            Change(leaf.values_of(obs, count), leaf.values_of(next_obs, count))
            for leaf in self._ring.leaves
        ]
        timeouts = [info.get("TimeLimit.truncated", False) for info in infos]
        rows = self._rows(np.arange(count), action, reward, done, timeouts, changes)
        if last := _last_observations(rows.dones, infos):
            pairs = zip(self._ring.leaves, changes, strict=True)
            rows = rows._replace(changes=[leaf.with_exact_flags(one, last) for leaf, one in pairs])
        if self._idle_key is not None:
            rows = rows.only(~idle_rows(np.reshape(obs[self._idle_key], (count, -1))))
        self._store(rows)

    def _add_episode(self, episode: Transitions) -> None:
        """Store steps that follow each other, as those of the first environment."""
        observations, actions, next_observations, rewards, dones, timeouts = episode
        count = len(rewards)
        changes = [
            Change(leaf.values_of(observations, count), leaf.values_of(next_observations, count))
            for leaf in self._ring.leaves
        ]
        rows = self._rows(np.zeros(count, int), actions, rewards, dones, timeouts, changes)
        self.end_episodes()
        for step in range(count):
            self._store(rows.only(slice(step, step + 1)))
        self.end_episodes()

    def _store(self, rows: Rows) -> None:
        ring = self._ring
        ring.add(rows)
        self.pos = ring.total // self.n_envs % self.buffer_size
        self.full = ring.total >= ring.capacity

    def _rows(
        self,
        envs: np.ndarray,
        actions: ArrayLike,
        rewards: ArrayLike,
        dones: ArrayLike,
        timeouts: ArrayLike,
        changes: list[Change],
    ) -> Rows:
        if not self.handle_timeout_termination:
            timeouts = np.zeros_like(timeouts)
        action_dtype = self._ring.actions.rows.dtype
        return Rows(
            envs,
            _array_of("action", actions, action_dtype, (len(envs), self.action_dim)),
            _array_of("reward", rewards, np.float32, envs.shape),
            _array_of("done", dones, bool, envs.shape),
            _array_of("infos", timeouts, bool, envs.shape),
            changes,
        )

    def end_episodes(self) -> None:
        """Let no n-step return reach from what it holds to what is added next.

        It notices a reset by itself, unless that shows the very observation that was last added.
        """
        self._ring.end_episodes()

    def transitions(self, batch_size: int | None = None) -> Iterator[Transitions]:
        """Copies of all that it holds, the oldest first: in batches, or by default as one."""
        ring, held = self._ring, self._ring.held
        size = _config.integer("batch_size", ring.capacity if batch_size is None else batch_size, 1)
        for start in held[::size]:
            slots = np.arange(start, min(start + size, held.stop)) % ring.capacity
            observations, next_observations = self._observations(slots, slots)
            yield Transitions(
                observations,
                ring.actions.rows[slots],
                next_observations,
                ring.rewards.rows[slots],
                ring.dones.rows[slots],
                ring.timeouts.rows[slots],
            )

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Draw transitions uniformly, in the form of SB3's buffers."""
        if not self.count:
            raise ValueError("The replay buffer is empty. Add a transition before you sample.")
        return self._get_samples(np.random.randint(0, self.count, batch_size), env)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> Any:
        """The transitions in these slots of the ring."""
        ring = self._ring
        if self.n_steps == 1:
            last, discounts = batch_inds, None
            rewards = self._normalize_reward(ring.rewards.rows.take(batch_inds)[:, None], env)
        else:
            last, rewards, discounts = self._returns(batch_inds, env)
        are_terminal = ring.dones.rows.take(last) & ~ring.timeouts.rows.take(last)
        observations, next_observations = self._observations(batch_inds, last)
        kind = ReplayBufferSamples if ring.leaves[0].key is None else DictReplayBufferSamples
        return kind(
            self._tensors(observations, env),
            self.to_torch(ring.actions.rows.take(batch_inds, 0), copy=False),
            self._tensors(next_observations, env),
            self.to_torch(are_terminal.astype(np.float32)[:, None], copy=False),
            self.to_torch(rewards, copy=False),
            None if discounts is None else self.to_torch(discounts, copy=False),
        )

    def _returns(
        self, first: np.ndarray, env: VecNormalize | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slot at which each n-step return ends, its sum, and the discount of what follows."""
        assert self.gamma is not None
        slots = np.empty((len(first), self.n_steps), np.int64)
        slots[:, 0] = first
        for step in range(1, self.n_steps):
            slots[:, step] = self._ring.following(slots[:, step - 1])
        are_taken = np.ones(slots.shape, bool)
        are_taken[:, 1:] = slots[:, 1:] != slots[:, :-1]
        rewards = self._normalize_reward(self._ring.rewards.rows.take(slots), env)
        weights = self.gamma ** np.arange(self.n_steps, dtype=np.float32)
        returns = np.where(are_taken, rewards * weights, 0).sum(1, keepdims=True)
        return slots[:, -1], returns, self.gamma ** are_taken.sum(1, np.float32, keepdims=True)

    def _observations(self, first: np.ndarray, last: np.ndarray) -> tuple[Value, Value]:
        """The observations in some slots, and the next observations in others."""
        before, after = {}, {}
        for leaf in self._ring.leaves:
            values = leaf.column.read(first, last)
            before[leaf.key], after[leaf.key] = map(leaf.as_observations, values)
        return (before[None], after[None]) if None in before else (before, after)

    def _tensors(self, observations: Value, env: VecNormalize | None) -> Value:
        if env is not None and env.norm_obs:
            observations = env.normalize_obs(observations)
        return _tree.map_plain(lambda array: self.to_torch(array, copy=False), observations)

    def __reduce__(self) -> tuple[Any, ...]:
        # The version comes first in the file, before any class that a newer release may name.
        return _empty_buffer, (type(self), FORMAT_VERSION), vars(self)


def _empty_buffer(kind: type[SpecReplayBuffer], version: int) -> SpecReplayBuffer:
    try:
        refuse_newer(version, FORMAT_VERSION)
    except ValueError as error:
        raise ValueError(f"This replay buffer cannot be loaded. {error}") from None
    return kind.__new__(kind)


def _array_of(name: str, given: ArrayLike, dtype: DTypeLike, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(given, dtype)
    try:
        return array.reshape(shape)
    except ValueError:
        raise ValueError(
            f"Expected {name} of the shape {shape}, got {array.shape}. Give one for each "
            "environment."
        ) from None


def _last_observations(dones: np.ndarray, infos: list[dict[str, Any]]) -> dict[int, Value]:
    found = {row: infos[row].get("terminal_observation") for row in dones.nonzero()[0].tolist()}
    return {row: last for row, last in found.items() if last is not None}
