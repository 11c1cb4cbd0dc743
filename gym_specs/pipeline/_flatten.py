"""The steps behind Gymnasium's ``flatten``: one-hots, its ids of text, and one long vector."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gym_specs import _tree, specs
from gym_specs._arrays import INT64, Array, Constants, as_numbers, cast, library
from gym_specs._tree import Nesting, Value
from gym_specs.pipeline._step import Step
from gym_specs.pipeline._values import Shift
from gym_specs.specs import Spec


@dataclass(frozen=True, eq=False)
class OneHots(Step):
    """The indices that ``shift`` counts from 0 to their one-hots, end to end, in their dtype."""

    shift: Shift

    def output_spec(self, spec: Spec) -> Spec:
        return specs.Bounded(0, 1, (self.shift._indices.width,), dtype=self.shift.dtype)

    def encode(self, x: Array) -> Array:
        return cast(self.shift._indices.one_hot(self.shift.encode(x), INT64), self.shift.dtype)

    def decode(self, y: Array) -> Array:
        return self.shift.decode(self.shift._indices.from_one_hot(as_numbers(y)))


@dataclass(frozen=True, eq=False)
class Renumber(Step):
    """Puts ``table[x]`` in the place of each whole number. The table is a permutation."""

    table: np.ndarray
    before: np.dtype

    def output_spec(self, spec: Spec) -> Spec:
        return specs.Bounded(0, len(self.table) - 1, spec.shape, dtype=self.table.dtype)

    def encode(self, x: Array) -> Array:
        index = cast(as_numbers(x), INT64)
        return self._tables.like(index).forth[index]

    def decode(self, y: Array) -> Array:
        index = cast(as_numbers(y), INT64)
        return cast(self._tables.like(index).back[index], self.before)

    @cached_property
    def _tables(self) -> Constants:
        return Constants(forth=self.table, back=np.argsort(self.table))


@dataclass(frozen=True, eq=False)
class Concatenate(Step):
    """Lays the vectors of a nested value end to end, in the order of ``layout``.

    The result has the dtype that NumPy finds for them all. What that cannot hold is lost, such as
    the last digits of an int64 beside a float.
    """

    layout: Nesting
    widths: tuple[int, ...]
    dtypes: tuple[np.dtype, ...]

    def output_spec(self, spec: Spec) -> Spec:
        def ends(which: str) -> np.ndarray:
            def end_of(_: _tree.Path, leaf: Spec) -> np.ndarray:
                return np.broadcast_to(getattr(leaf, which), leaf.shape)

            return self.encode(_tree.build(end_of, spec))

        return specs.Bounded(ends("_low"), ends("_high"), dtype=self._dtype)

    def encode(self, x: Value) -> Array:
        parts = [cast(as_numbers(_tree.get(x, path)), self._dtype) for path in self._paths]
        return library(parts[0]).concatenate(parts, -1)

    def decode(self, y: Array) -> Value:
        y = as_numbers(y)

        def part(path: _tree.Path, _: None) -> Array:
            position = self._paths.index(path)
            first = sum(self.widths[:position])
            return cast(y[..., first : first + self.widths[position]], self.dtypes[position])

        return _tree.build(part, self.layout)

    @cached_property
    def _paths(self) -> list[_tree.Path]:
        return [path for path, _ in _tree.leaves(self.layout)]

    @cached_property
    def _dtype(self) -> np.dtype:
        return np.result_type(*self.dtypes)
