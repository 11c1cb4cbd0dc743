"""Frame stacking."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gym_specs import specs
from gym_specs._arrays import Array, Constants, as_numbers, library
from gym_specs._tree import Value
from gym_specs.pipeline import StatefulStep, Step, rearranged
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric, nest


@dataclass(frozen=True, eq=False)
class StackFrames(StatefulStep):
    """The last ``count`` frames, oldest first, side by side along an axis counted from the end.

    The stack is the state. At the start of an episode ``padding``, or without one the frame itself,
    stands for the past. ``decode`` gives the newest frame.
    """

    count: int
    axis: int
    padding: np.ndarray | None = None

    def output_spec(self, spec: Spec) -> Spec:
        if self.padding is None or not isinstance(spec, Numeric):
            return rearranged(spec, lambda array: self._joined([array] * self.count))
        low, high = spec._full_bounds()
        low = self._joined([np.minimum(low, self.padding)] * (self.count - 1) + [low])
        high = self._joined([np.maximum(high, self.padding)] * (self.count - 1) + [high])
        return specs.Bounded(low, high, dtype=spec.dtype)._labelled_as(spec)

    def first_state(self, x: Array) -> Array:
        past = x
        if self.padding is not None:
            past = library(x).broadcast_to(self._constants.like(x).padding, x.shape)
        return self._joined([past] * (self.count - 1) + [x])

    def next_state(self, state: Array, x: Array) -> Array:
        return self._joined([self._from(x.shape[self.axis], state), x])

    def show(self, state: Array, x: Array) -> Array:
        return state

    def decode(self, y: Array) -> Array:
        y = as_numbers(y)
        return self._from(y.shape[self.axis] // self.count * (self.count - 1), y)

    def _joined(self, frames: list[Array]) -> Array:
        return library(frames[0]).concatenate(frames, self.axis)

    def _from(self, first: int, stack: Array) -> Array:
        later_axes = [slice(None)] * (-self.axis - 1)
        return stack[(..., slice(first, None), *later_axes)]

    @cached_property
    def _constants(self) -> Constants:
        return Constants(padding=self.padding)


@dataclass(frozen=True, eq=False)
class Unstack(Step):
    """A leaf of two axes to the tuple of its rows."""

    def output_spec(self, spec: Spec) -> Spec:
        return nest(spec.unbind())

    def encode(self, x: Array) -> tuple[Array, ...]:
        x = as_numbers(x)
        return tuple(x[..., row, :] for row in range(x.shape[-2]))

    def decode(self, y: Value) -> Array:
        rows = [as_numbers(row) for row in y]
        return library(rows[0]).stack(rows, -2)
