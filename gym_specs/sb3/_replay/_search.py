"""Finds a stack of frames from the data, since no space tells of one."""

from __future__ import annotations

import math

import numpy as np

from gym_specs._arrays import Shape
from gym_specs.sb3._replay._layouts import POINTER_BYTES, Stacking

# A stack must explain this many changes of the value. A wrong find costs room, and nothing else.
_CHANGES = 16


class StackSearch:
    """Rules out the ways in which a leaf could be a stack, along its first or its last axis.

    :ivar candidates: those that are left, the likeliest first.
    """

    def __init__(self, shape: Shape, itemsize: int) -> None:
        size = math.prod(shape)
        # The shorter axis comes first, since along the other an image may merely scroll.
        axes = sorted({0, len(shape) - 1}, key=shape.__getitem__)
        self.candidates = [
            Stacking(outer := math.prod(shape[:axis]), count, size // outer // count)
            for axis in axes
            for count in range(shape[axis], 1, -1)
            if shape[axis] % count == 0 and size // count * itemsize > POINTER_BYTES
        ]
        self._changes = 0

    def observe(self, values: np.ndarray, before: np.ndarray) -> Stacking | None:
        """Look at steps inside an episode, and give the stack once there is enough evidence."""
        self.candidates = [one for one in self.candidates if one.are_shifted(values, before).all()]
        self._changes += int((values != before).any(1).sum())
        return self.candidates[0] if self.candidates and self._changes >= _CHANGES else None
