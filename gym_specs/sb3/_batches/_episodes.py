"""The ``info`` of the rows whose episodes end."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from gym_specs._arrays import as_array
from gym_specs.wrappers._internal import FINAL_INFO, FINAL_KEYS, Info


class Episodes:
    """Adds up the rewards and the steps of each row, and reports them as SB3's ``Monitor`` does."""

    def __init__(self, size: int) -> None:
        self._returns, self._lengths = np.zeros(size), np.zeros(size, int)
        self._start = time.time()

    def restart(self) -> None:
        """Forget the episodes that are under way."""
        self._returns[:], self._lengths[:] = 0, 0

    def add(self, rewards: np.ndarray, are_real: np.ndarray) -> None:
        """Count one step."""
        self._returns += rewards
        self._lengths += are_real

    def end(self, rows: np.ndarray) -> list[dict[str, float]]:
        """What ``info["episode"]`` holds for some rows, which then start anew."""
        seconds = round(time.time() - self._start, 6)
        returns, lengths = self._returns[rows].round(6).tolist(), self._lengths[rows].tolist()
        self._returns[rows], self._lengths[rows] = 0, 0
        return [{"r": r, "l": n, "t": seconds} for r, n in zip(returns, lengths, strict=True)]


def last_infos(info: Info, rows: np.ndarray, size: int) -> list[Info]:
    """For some rows, a new dict with what a batch's ``info`` says of their last step."""
    final = info.get(FINAL_INFO)
    if final is None or isinstance(final, Mapping):
        return _split(info if final is None else final, rows, size)
    return [dict(final[row] or {}) for row in rows]


def _split(info: Mapping[str, Any], rows: np.ndarray, size: int) -> list[Info]:
    """What has no entry for each row, such as a simulator's log, stays in ``last_info``."""
    infos: list[Info] = [{} for _ in rows]
    flags = {f"_{key}" for key in info}
    for key, value in info.items():
        if key in flags or key in FINAL_KEYS:
            continue
        if isinstance(value, Mapping):
            parts: Any = _split(value, rows, size)
        elif isinstance(value, (np.ndarray, Tensor)) and value.shape[:1] == (size,):
            parts = (as_array(value) if isinstance(value, Tensor) else value)[rows]
        else:
            continue
        has_it = as_array(info[f"_{key}"])[rows] if f"_{key}" in info else np.ones(len(rows), bool)
        for position in np.flatnonzero(has_it):
            infos[position][key] = parts[position]
    return infos
