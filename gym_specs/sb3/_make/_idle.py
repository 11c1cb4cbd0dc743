"""Keeps idle rows out of a model's buffers, and so out of every gradient."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import DictRolloutBuffer, ReplayBuffer

from gym_specs import _tree
from gym_specs._tree import Value
from gym_specs.pipeline import IDLE_KEY


class RealRollout:
    """Stands in for a full rollout buffer while the model trains, and has only its real rows."""

    def __init__(self, buffer: DictRolloutBuffer) -> None:
        next(buffer.get(1))  # It lays all environments end to end.
        are_real = buffer.observations[IDLE_KEY][:, 0] == 0
        self._buffer: Any = copy.copy(buffer)
        self._buffer.observations = {key: x[are_real] for key, x in buffer.observations.items()}
        for name, column in vars(buffer).items():
            if isinstance(column, np.ndarray) and column.shape[:1] == are_real.shape:
                setattr(self._buffer, name, column[are_real])
        self._starts_a_row = (np.arange(len(are_real)) % buffer.buffer_size == 0)[are_real]
        #: The number of real steps.
        self.count = int(are_real.sum())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._buffer, name)

    def get(self, batch_size: int | None = None) -> Iterator[Any]:
        """Batches of equal size, since a last one of a single row would have no deviation."""
        parts = min(math.ceil(self.count / (batch_size or self.count)), self.count // 2)
        if hasattr(self._buffer, "hidden_states_pi"):  # RecurrentPPO needs the steps in order.
            order = np.roll(np.arange(self.count), np.random.randint(self.count))
            for rows in np.array_split(order, parts):
                yield self._buffer._get_samples(rows, self._starts_a_row[:, None])
        else:
            for rows in np.array_split(np.random.permutation(self.count), parts):
                yield self._buffer._get_samples(rows)


class RealTransitions:
    """Stands in for a replay buffer while a step is stored, and passes on only its real rows.

    A buffer takes one transition for each environment at a time, so they wait until there are that
    many. Its columns then mix the environments, which a buffer of single transitions allows.
    """

    def __init__(self) -> None:
        self._waiting: tuple[Value, ...] | None = None

    def for_buffer(self, buffer: ReplayBuffer) -> RealTransitions:
        """Send transitions to this buffer, since a model may load another."""
        self._buffer = buffer
        return self

    def add(
        self,
        observations: dict[str, np.ndarray],
        next_observations: dict[str, np.ndarray],
        actions: np.ndarray,
        rewards: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        """As the buffer's."""
        are_real, size = observations[IDLE_KEY][:, 0] == 0, self._buffer.n_envs
        timeouts = np.array([info.get("TimeLimit.truncated", False) for info in infos])
        step = observations, next_observations, actions, rewards, dones, timeouts
        rows = _tree.map_plain(lambda column: column[are_real], step)
        if self._waiting is not None:
            rows = _tree.zip_leaves(
                lambda old, new: np.concatenate([old, new]), self._waiting, rows
            )
        if len(rows[-1]) >= size:
            *full, timeouts = _tree.map_plain(lambda column: column[:size], rows)
            full.append([{"TimeLimit.truncated": flag} for flag in timeouts])
            self._buffer.add(*full)
            rows = _tree.map_plain(lambda column: column[size:], rows)
        self._waiting = rows
