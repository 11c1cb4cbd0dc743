"""Steps that move the numbers of one leaf about, and change none of them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from gym_specs import specs
from gym_specs._arrays import Array, as_numbers, leading_axes
from gym_specs.pipeline._step import Effect, Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase


def rearranged(spec: Spec, move: Callable[[np.ndarray], np.ndarray]) -> Spec:
    """The spec of ``move(value)``, for a function that only moves or repeats elements."""
    if not isinstance(spec, CategoricalBase):
        return spec._on_batch(lambda array, _: move(array))
    sizes = move(np.broadcast_to(spec._sizes, spec.shape))
    if isinstance(spec, specs.Binary):
        return specs.Binary(shape=sizes.shape, dtype=spec.dtype)._labelled_as(spec)
    start = move(np.broadcast_to(spec._low, spec.shape))
    kind = specs.MultiCategorical if sizes.ndim else specs.Categorical
    return kind(sizes, dtype=spec.dtype, start=start)._labelled_as(spec)


@dataclass(frozen=True, eq=False)
class Reshape(Step):
    """From the shape ``before`` to the shape ``after``, in row-major order."""

    before: tuple[int, ...]
    after: tuple[int, ...]

    def output_spec(self, spec: Spec) -> Spec:
        return rearranged(spec, lambda array: array.reshape(self.after))

    def encode(self, x: Array) -> Array:
        x = as_numbers(x)
        return x.reshape((*leading_axes(x.shape, self.before), *self.after))

    def decode(self, y: Array) -> Array:
        y = as_numbers(y)
        return y.reshape((*leading_axes(y.shape, self.after), *self.before))


class AxisStep(Step):
    """Counts axes from the end and fixes no size, so it still suits a cropped or stacked leaf."""

    effect = Effect.KEEPS

    def output_spec(self, spec: Spec) -> Spec:
        return rearranged(spec, self.encode)

    def input_spec(self, spec: Spec) -> Spec:
        """The spec of what :meth:`decode` makes of the members of ``spec``."""
        return rearranged(spec, self.decode)

    @abstractmethod
    def can_decode(self, shape: tuple[int, ...]) -> bool:
        """Whether a leaf of this shape can be a result of this step."""


@dataclass(frozen=True, eq=False)
class AddAxis(AxisStep):
    """Puts an axis of size 1 in front of a leaf that has ``ndim`` axes."""

    ndim: int

    def encode(self, x: Array) -> Array:
        x = as_numbers(x)
        batch_ndim = x.ndim - self.ndim
        return x.reshape((*x.shape[:batch_ndim], 1, *x.shape[batch_ndim:]))

    def decode(self, y: Array) -> Array:
        return as_numbers(y).squeeze(-self.ndim - 1)

    def can_decode(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == self.ndim + 1 and shape[0] == 1


@dataclass(frozen=True, eq=False)
class MoveAxis(AxisStep):
    """Moves one axis. Both positions are negative, so that leading axes do not count."""

    source: int
    destination: int

    def encode(self, x: Array) -> Array:
        return _move_axis(as_numbers(x), self.source, self.destination)

    def decode(self, y: Array) -> Array:
        return _move_axis(as_numbers(y), self.destination, self.source)

    def can_decode(self, shape: tuple[int, ...]) -> bool:
        return len(shape) >= -min(self.source, self.destination)


CHANNELS_TO_FRONT = MoveAxis(-1, -3)


def _move_axis(x: Array, source: int, destination: int) -> Array:
    order = list(range(x.ndim))
    order.insert(x.ndim + destination, order.pop(source))
    return x.permute(order) if isinstance(x, Tensor) else x.transpose(order).copy()
