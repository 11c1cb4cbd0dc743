"""Steps that change how the values of one leaf are written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gym_specs import specs
from gym_specs._arrays import INT64, Array, as_numbers, cast, saturate
from gym_specs._indices import Indices
from gym_specs.pipeline._step import Effect, Passing, Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Numeric, Ranged


@dataclass(frozen=True, eq=False)
class Shift(Step):
    """Indices that count from ``start``, in ``dtype``, to int64 that counts from 0.

    ``encode`` refuses an index that is out of range.
    """

    effect = Effect.KEEPS

    sizes: np.ndarray
    start: np.ndarray
    dtype: np.dtype

    @staticmethod
    def of(spec: CategoricalBase) -> Shift:
        """The step for the indices of a spec."""
        return Shift(spec._sizes, spec._low, spec._numpy_dtype)

    def output_spec(self, spec: Spec) -> Spec:
        kind = specs.Categorical if isinstance(spec, specs.Categorical) else specs.MultiCategorical
        return kind(self.sizes, spec.shape)._labelled_as(spec)

    def encode(self, x: Array) -> Array:
        return self._indices.checked(as_numbers(x))[()]

    def decode(self, y: Array) -> Array:
        y = cast(as_numbers(y), INT64)
        return cast(y + self._indices.constants.like(y).start, self.dtype)

    @cached_property
    def _indices(self) -> Indices:
        return Indices(self.sizes, self.start)


@dataclass(frozen=True, eq=False)
class Cast(Step):
    """From the dtype ``before`` to ``after``, as ``astype`` does it.

    What ``after`` cannot hold is lost: fractions, or the last digits of a float.
    """

    effect = Effect.KEEPS

    before: np.dtype
    after: np.dtype

    def output_spec(self, spec: Spec) -> Spec:
        if not isinstance(spec, Numeric):
            return spec.to(self.after)
        low, high = spec._low, spec._high
        if self.after.kind == "b":
            low, high = np.array(False), np.array(True)
        elif self.before.kind == "f" and self.after.kind != "f":
            low, high = np.trunc(low), np.trunc(high)
        low, high = (
            saturate(np.atleast_1d(end), self.after).reshape(end.shape) for end in (low, high)
        )
        return specs.Bounded(low, high, spec.shape, dtype=self.after)._labelled_as(spec)

    def encode(self, x: Array) -> Array:
        return cast(as_numbers(x), self.after)

    def decode(self, y: Array) -> Array:
        return cast(as_numbers(y), self.before)


@dataclass(frozen=True, eq=False)
class Label(Passing):
    """Adds entries to a spec's ``meta``. Values pass."""

    meta: Mapping[str, Any]

    def output_spec(self, spec: Spec) -> Spec:
        labelled = spec.clone()
        labelled.meta.update(self.meta)
        return labelled


@dataclass(frozen=True, eq=False)
class AsNumbers(Passing):
    """Declares indices or flags to be a Box, which SB3 stores in any shape. Values pass."""

    def output_spec(self, spec: Ranged) -> Spec:
        return specs.Bounded(spec._low, spec._high, spec.shape, dtype=spec.dtype)._labelled_as(spec)
