"""Rows that several transitions share, and that are overwritten once none of them is left."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gym_specs._arrays import Shape
from gym_specs.sb3._replay._growing import GrowingArray

# A full pool has about this many pages. More would be slower to search, and fewer would waste room.
_PAGES = 1024


class Span(NamedTuple):
    """The numbers of the oldest transition that is held, and of the newest that is being added."""

    oldest: int
    newest: int


class Pool:
    """Fills one page of rows after another. It grows only if no page has become free.

    :param expected: about how many rows a full buffer needs.
    :param longest_run: the most rows that must lie side by side.
    """

    def __init__(
        self, shape: Shape, dtype: np.dtype, directory: str | None, expected: int, longest_run: int
    ) -> None:
        self.array = GrowingArray(shape, dtype, directory)
        self._page_rows = max(expected // _PAGES, 8 * longest_run)
        # For each page, the number of the newest transition that needs it.
        self._last_use = np.zeros(0, np.int64)
        # The rows of the open page that are still free.
        self._next = self._end = 0

    def add(self, rows: np.ndarray, span: Span) -> np.ndarray:
        """Store rows, and give the position of each."""
        positions = np.empty(len(rows), np.int64)
        done = 0
        while done < len(rows):
            count = min(len(rows) - done, self._end - self._next or self._page_rows)
            start = self.add_run(rows[done : done + count], span)
            positions[done : done + count] = np.arange(start, start + count)
            done += count
        return positions

    def add_run(self, rows: np.ndarray, span: Span) -> int:
        """Store one or more rows side by side, and give the position of the first."""
        if self._next + len(rows) > self._end:
            self._open_page(span)
        start, end = self._next, self._next + len(rows)
        self.array.grow_to(end)
        self.array.rows[start:end] = rows
        self._last_use[start // self._page_rows] = span.newest
        self._next = end
        return start

    def keep(self, positions: np.ndarray, span: Span) -> None:
        """Note that the newest transition needs these rows."""
        self._last_use[positions // self._page_rows] = span.newest

    def _open_page(self, span: Span) -> None:
        free = np.flatnonzero(self._last_use < span.oldest)
        page = int(free[0]) if len(free) else len(self._last_use)
        if not len(free):
            self._last_use = np.append(self._last_use, span.newest)
        self._next, self._end = page * self._page_rows, (page + 1) * self._page_rows
