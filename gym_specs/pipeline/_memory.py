"""Steps that remember an episode's past: frames, the time, or actions."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gym_specs import _tree, specs
from gym_specs._arrays import INT64, Array, Constants, Shape, as_numbers, cast, is_tensor, library
from gym_specs._tree import Value
from gym_specs.pipeline._axes import rearranged
from gym_specs.pipeline._step import Context, Effect, Origins, Passing, StatefulStep, Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric, nest


@dataclass(frozen=True, eq=False)
class StackFrames(StatefulStep):
    """The last ``count`` frames, oldest first, side by side along an axis counted from the end.

    The stack is the state. At the start of an episode ``padding``, or without one the frame itself,
    stands for the past. ``decode`` gives the newest frame.
    """

    effect = Effect.STACKS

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


class _Beside(Step):
    """Pairs a batch, of exactly one leading axis, with an array from the episode's past."""

    works_by_leaf = True
    effect = Effect.KEEPS

    @abstractmethod
    def _spec(self) -> Spec:
        """The spec of that array."""

    def output_spec(self, spec: Spec) -> Spec:
        return nest((spec, self._spec()))

    def encode(self, x: Value) -> Value:
        return self.encode_in(x, Context())

    def decode(self, y: Value) -> Value:
        return y[0]

    def origins(self, spec: Spec) -> Origins:
        return {**{(0, *path): (path,) for path in spec.paths()}, (1,): ()}


def _zeros_beside(x: Value, shape: Shape, dtype: np.dtype) -> Array:
    leaf = next(a for _, a in _tree.leaves(x) if is_tensor(a) or isinstance(a, np.ndarray))
    return cast(library(leaf).zeros((leaf.shape[0], *shape), device=leaf.device), dtype)


@dataclass(frozen=True, eq=False)
class AddClock(_Beside):
    """Puts the number of steps that the episode has had beside a value."""

    def _spec(self) -> Spec:
        return specs.Unbounded((1,), dtype=INT64)

    def encode_in(self, x: Value, context: Context) -> Value:
        return x, Count().encode_in(_zeros_beside(x, (1,), INT64), context)


@dataclass(frozen=True, eq=False)
class Count(StatefulStep):
    """Counts up from an episode's first value, by one at each step. Later values are lost."""

    def output_spec(self, spec: Spec) -> Spec:
        return spec

    def first_state(self, x: Array) -> Array:
        return x

    def next_state(self, state: Array, x: Array) -> Array:
        return state + 1

    def show(self, state: Array, x: Array) -> Array:
        return state

    def decode(self, y: Array) -> Array:
        return y


@dataclass(frozen=True, eq=False)
class AddLastAction(_Beside):
    """Puts the last action beside a value, or zeros. :class:`NoteAction` keeps it."""

    shape: Shape
    dtype: np.dtype
    # The wrapper's name, for the error where past actions are not known.
    wrapper: str

    def _spec(self) -> Spec:
        return specs.Unbounded(self.shape, dtype=self.dtype)

    def encode_in(self, x: Value, context: Context) -> Value:
        return x, context.last_action(_zeros_beside(x, self.shape, self.dtype), self.wrapper)


@dataclass(frozen=True, eq=False)
class NoteAction(Passing):
    """Keeps the action that passes here for :class:`AddLastAction`."""

    dtype: np.dtype

    def decode_in(self, y: Array, context: Context) -> Array:
        context.note_action(cast(as_numbers(y), self.dtype))
        return y


@dataclass(frozen=True, eq=False)
class Smooth(StatefulStep):
    """Decodes an action to a moving average that starts at 0, and keeps this share of its past."""

    share: float
    # The wrapper's name, for the error that encoding raises.
    wrapper: str

    def output_spec(self, spec: Spec) -> Spec:
        return spec

    def first_state(self, x: Array) -> Array:
        return (1 - self.share) * x

    def next_state(self, state: Array, x: Array) -> Array:
        return self.share * state + (1 - self.share) * x

    def show(self, state: Array, x: Array) -> Array:
        return state

    def encode_in(self, x: Array, context: Context) -> Array:
        raise no_inverse(self.wrapper)

    def decode(self, y: Array) -> Array:
        return self.decode_in(y, Context())

    def decode_in(self, y: Array, context: Context) -> Array:
        return context.state_of(self, as_numbers(y))


def no_inverse(wrapper: str) -> TypeError:
    return TypeError(
        f"{wrapper} has no inverse, so the environment's actions cannot become the policy's. "
        f"Record them outside it, and pass outside={wrapper}."
    )
