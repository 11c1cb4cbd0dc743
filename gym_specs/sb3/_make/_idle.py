"""Keeps idle rows out of a model's rollouts, and so out of every gradient."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import DictRolloutBuffer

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
        """Batches of nearly equal size, since the advantages of one row cannot be normalized."""
        parts = min(math.ceil(self.count / (batch_size or self.count)), self.count // 2)
        if hasattr(self._buffer, "hidden_states_pi"):  # RecurrentPPO needs the steps in order.
            order = np.roll(np.arange(self.count), np.random.randint(self.count))
            for rows in np.array_split(order, parts):
                yield self._buffer._get_samples(rows, self._starts_a_row[:, None])
        else:
            for rows in np.array_split(np.random.permutation(self.count), parts):
                yield self._buffer._get_samples(rows)
