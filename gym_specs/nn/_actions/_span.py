"""Where some segments lie in a whole action."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from gym_specs._host._segments import NUMBER, Segments


class Columns:
    """Some of the ``total`` positions on a last axis, as runs of neighbours."""

    def __init__(self, blocks: Iterable[tuple[int, int]], total: int) -> None:
        self.runs: list[tuple[int, int]] = []
        for start, stop in blocks:
            if self.runs and self.runs[-1][1] == start:
                start = self.runs.pop()[0]
            self.runs.append((start, stop))
        self.are_all = self.runs == [(0, total)]

    def of(self, x: Tensor) -> Tensor:
        """These columns of a tensor that has all."""
        if self.are_all:
            return x
        return joined([x[..., start:stop] for start, stop in self.runs])

    def position(self, column: int) -> int | None:
        """Where one of all columns lies among these, or None if it is not one of them."""
        before = 0
        for start, stop in self.runs:
            if start <= column < stop:
                return before + column - start
            before += stop - start
        return None


def joined(pieces: Sequence[Tensor]) -> Tensor:
    """Side by side on the last axis. A single piece is not copied."""
    return pieces[0] if len(pieces) == 1 else torch.cat(list(pieces), -1)


def merged(parts: Sequence[tuple[Columns, Tensor]]) -> Tensor:
    """The inverse of :meth:`Columns.of`, for columns that make a whole together."""
    if len(parts) == 1:
        return parts[0][1]
    pieces = {}
    for columns, x in parts:
        before = 0
        for start, stop in columns.runs:
            pieces[start] = x[..., before : before + stop - start]
            before += stop - start
    return joined([pieces[start] for start in sorted(pieces)])


class Span:
    """Some segments of an action, in its order.

    :ivar segments: their own layout.
    :ivar choices: their positions among the action's choices, as ``numbers`` and ``slots`` are.
    """

    def __init__(self, whole: Segments, members: Iterable[int]) -> None:
        self.members = list(members)
        self.segments = Segments(whole.sizes[self.members])
        choices = [n for n in self.members if whole.sizes[n] != NUMBER]
        numbers = [n - whole.choice_of(n) for n in self.members if whole.sizes[n] == NUMBER]
        slots = map(whole.slots_of, choices)
        self.choices = Columns(((n, n + 1) for n in map(whole.choice_of, choices)), whole.choices)
        self.numbers = Columns(((n, n + 1) for n in numbers), whole.numbers)
        self.slots = Columns(((place.start, place.stop) for place in slots), whole.slots)
