"""The arithmetic of Gymnasium's and SB3's wrappers, in their order and in their dtypes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gym_specs import specs
from gym_specs._arrays import FLOAT32, FLOAT64, Array, Constants, as_numbers, cast, clip
from gym_specs._tree import Value
from gym_specs.pipeline._step import Effect, Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import Ranged


@dataclass(frozen=True, eq=False)
class Normalize(Step):
    """``(x - center) / scale`` as float32, for values of the dtype ``before``.

    What float32 cannot hold is lost.
    """

    effect = Effect.STANDARDIZES

    center: np.ndarray
    scale: np.ndarray
    before: np.dtype

    def output_spec(self, spec: Spec) -> Spec:
        return specs.Unbounded(spec.shape)._labelled_as(spec)

    def encode(self, x: Array) -> Array:
        x = as_numbers(x)
        fixed = self._constants.like(x)
        return cast((cast(x, self._dtype) - fixed.center) / fixed.scale, FLOAT32)

    def decode(self, y: Array) -> Array:
        y = as_numbers(y)
        fixed = self._constants.like(y)
        x = cast(y, self._dtype) * fixed.scale + fixed.center
        return cast(x if self.before.kind == "f" else x.round(), self.before)

    @cached_property
    def _dtype(self) -> np.dtype:
        return np.result_type(self.before, self.center, self.scale)

    @cached_property
    def _constants(self) -> Constants:
        center, scale = self.center.astype(self._dtype), self.scale.astype(self._dtype)
        return Constants(center=center, scale=scale)


@dataclass(frozen=True, eq=False)
class Rescale(Step):
    """``gradient * x + intercept``, in the dtype of these two. Only rounding is lost."""

    effect = Effect.SCALES

    gradient: np.ndarray
    intercept: np.ndarray

    def output_spec(self, spec: Ranged) -> Spec:
        dtype = self.gradient.dtype
        if dtype.kind != "f":  # Integers may wrap around.
            return specs.Unbounded(spec.shape, dtype=dtype)._labelled_as(spec)
        with np.errstate(over="ignore"):
            ends = self.encode(spec._low), self.encode(spec._high)
        low, high = np.minimum(*ends), np.maximum(*ends)  # The gradient may be negative.
        return specs.Bounded(low, high, spec.shape, dtype=dtype)._labelled_as(spec)

    def encode(self, x: Array) -> Array:
        x = cast(as_numbers(x), self.gradient.dtype)
        fixed = self._constants.like(x)
        return fixed.gradient * x + fixed.intercept

    def decode(self, y: Array) -> Array:
        dtype = self.gradient.dtype
        y = cast(as_numbers(y), dtype if dtype.kind == "f" else FLOAT64)
        fixed = self._constants.like(y)
        return cast((y - fixed.intercept) / fixed.gradient, dtype)

    @cached_property
    def _constants(self) -> Constants:
        return Constants(gradient=self.gradient, intercept=self.intercept)


@dataclass(frozen=True, eq=False)
class Clip(Step):
    """The nearest value from ``low`` to ``high``, in their dtype. What lay outside is lost."""

    effect = Effect.KEEPS

    low: np.ndarray
    high: np.ndarray

    def output_spec(self, spec: Spec) -> Spec:
        bounded = specs.Bounded(self.low, self.high, spec.shape, dtype=self.low.dtype)
        return bounded._labelled_as(spec)

    def encode(self, x: Array) -> Array:
        x = cast(as_numbers(x), self.low.dtype)
        fixed = self._constants.like(x)
        return clip(x, fixed.low, fixed.high)

    def decode(self, y: Array) -> Array:
        return y

    @cached_property
    def _constants(self) -> Constants:
        return Constants(low=self.low, high=self.high)


@dataclass(frozen=True, eq=False)
class Multiply(Step):
    """``x * factors``, in their dtype. What a factor of 0 hides is lost."""

    factors: np.ndarray

    def output_spec(self, spec: Spec) -> Spec:
        return specs.Unbounded(spec.shape, dtype=self.factors.dtype)._labelled_as(spec)

    def encode(self, x: Array) -> Array:
        x = cast(as_numbers(x), self.factors.dtype)
        return x * self._constants.like(x).factors

    def decode(self, y: Array) -> Array:
        return y

    @cached_property
    def _constants(self) -> Constants:
        return Constants(factors=self.factors)


@dataclass(frozen=True, eq=False)
class Inverse(Step):
    """A step the other way round. ``target`` is the spec that the step itself starts from."""

    step: Step
    target: Spec

    def output_spec(self, spec: Spec) -> Spec:
        return self.target

    def encode(self, x: Value) -> Value:
        return self.step.decode(x)

    def decode(self, y: Value) -> Value:
        return self.step.encode(y)
