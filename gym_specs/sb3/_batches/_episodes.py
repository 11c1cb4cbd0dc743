"""The ``info`` of the rows whose episodes end."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from gym_specs._arrays import as_array
from gym_specs.wrappers._internal import FINAL_INFO, FINAL_KEYS, IDLE_ROWS, UNCHECKED_ROWS, Info

EPISODE = "episode"
_REPORT = EPISODE, f"_{EPISODE}"
_OF_THE_BATCH = (*FINAL_KEYS, FINAL_INFO, IDLE_ROWS, UNCHECKED_ROWS)


class Episodes:
    """Adds up the rewards and the steps of each row, and reports them as SB3's ``Monitor`` does.

    :param are_reported: whether a wrapper inside reports them. An end without its report, such as
        a lost life, is then none of an episode.
    """

    _are_reported = False

    def __init__(self, size: int, are_reported: bool) -> None:
        self._are_reported = are_reported
        self._returns, self._lengths = np.zeros(size), np.zeros(size, int)
        self._start = time.time()

    def restart(self) -> None:
        """Forget the episodes that are under way."""
        self._returns[:], self._lengths[:] = 0, 0

    def add(self, rewards: np.ndarray, are_real: np.ndarray) -> None:
        """Count one step."""
        self._returns += rewards
        self._lengths += are_real

    def end(self, rows: np.ndarray, infos: list[Info]) -> None:
        """Report some rows in their infos, and start them anew. An inner report wins."""
        seconds = round(time.time() - self._start, 6)
        returns, lengths = self._returns[rows].round(6).tolist(), self._lengths[rows].tolist()
        self._returns[rows], self._lengths[rows] = 0, 0
        for info, total, length in zip(infos, returns, lengths, strict=True):
            own = {"r": total, "l": length, "t": seconds}
            if EPISODE in info and isinstance(inner := info[EPISODE], Mapping):
                info[EPISODE] = own | {key: _plain(value) for key, value in inner.items()}
            elif not self._are_reported:
                info[EPISODE] = own


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def last_infos(info: Info, rows: np.ndarray, size: int) -> list[Info]:
    """For some rows, a new dict with what a batch's ``info`` says of their last step."""
    final = info.get(FINAL_INFO)
    if final is None:
        return _split(info, rows, size)
    if isinstance(final, Mapping):
        infos = _split(final, rows, size)
    else:
        infos = [dict(final[row] or {}) for row in rows]
    if not all(key in info for key in _REPORT):
        return infos
    # A vector wrapper writes its report beside the last infos.
    beside = _split({key: info[key] for key in _REPORT}, rows, size)
    return [outer | inner for outer, inner in zip(beside, infos, strict=True)]


def first_infos(info: Info, rows: np.ndarray, size: int) -> list[Info]:
    """For some rows, a new dict with what a batch's ``info`` says of their reset."""
    return _split({key: info[key] for key in info if key not in _REPORT}, rows, size)


def _split(info: Mapping[str, Any], rows: np.ndarray, size: int) -> list[Info]:
    """What has no entry for each row, such as a simulator's log, stays in ``last_info``."""
    infos: list[Info] = [{} for _ in rows]
    flags = {f"_{key}" for key in info}
    for key, value in info.items():
        if key in flags or key in _OF_THE_BATCH:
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
