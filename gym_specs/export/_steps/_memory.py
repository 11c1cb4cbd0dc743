"""Steps that remember the time, or actions. Their values have exactly one leading axis."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from gym_specs import _tree, specs
from gym_specs._arrays import INT64, Array, Shape, as_numbers, cast, is_tensor, library
from gym_specs._tree import Value
from gym_specs.pipeline import Context, Origins, Passing, StatefulStep, Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import nest


class _Beside(Step):
    """Makes a pair of a value and an array that comes from the episode's past."""

    works_by_leaf = True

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
    # Its name, for whoever knows no past actions.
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
    # Its name, since it cannot encode.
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
