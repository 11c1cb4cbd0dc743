"""The two places in an agent's pipelines at which the action mask comes in."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gym_specs import _tree, specs
from gym_specs._arrays import (
    FLOAT32,
    Array,
    Constants,
    as_array,
    as_numbers,
    cast,
    is_readable,
    library,
    require,
)
from gym_specs._host._segments import Segments
from gym_specs._tree import Value
from gym_specs.pipeline import AddsKey, Context, Passing, Shift
from gym_specs.pipeline.actions import MASK_KEY
from gym_specs.specs import Spec


@dataclass(frozen=True, eq=False)
class AddMask(AddsKey):
    """Adds the leaf of an action mask, of ``width`` flags, to a dict.

    Without a mask it allows everything. It then counts the leading axes on the leaf at the path
    ``beside``, which has ``ndim`` axes of its own.
    """

    width: int
    beside: _tree.Path
    ndim: int

    def added(self) -> tuple[str, Spec]:
        return MASK_KEY, specs.Bounded(0, 1, (self.width,), metadata="mask")

    def encode(self, x: Value) -> Value:
        leaf = as_numbers(_tree.get(x, self.beside))
        shape = (*leaf.shape[: leaf.ndim - self.ndim], self.width)
        return self.encode_in(x, Context(library(leaf).ones(shape, device=leaf.device)))

    def encode_in(self, x: Value, context: Context) -> Value:
        if context.allowed is None:
            return self.encode(x)
        return {**x, MASK_KEY: cast(context.allowed, FLOAT32)}


@dataclass(frozen=True, eq=False)
class ObeyMask(Passing):
    """Holds a flat action of these segments to the mask. Without a mask, values pass.

    Of scores, the highest allowed one wins. A forbidden index is an error where it can be read.
    In a graph, where only an overflow leads to one, it becomes the first allowed index.
    The other way round, a forbidden choice becomes the first allowed one, and is lost.
    """

    sizes: np.ndarray
    # How the indices count from 0, or None for scores.
    shift: Shift | None
    # The choices that one index counts through, if it stands for several.
    factors: tuple[int, ...] = ()

    def encode_in(self, x: Array, context: Context) -> Array:
        if context.allowed is None:
            return x
        if self.shift is None:
            return self._segments.obey(x, context.allowed)
        indices = self.shift.encode(x).reshape(*context.allowed.shape[:-1], -1)
        scores = self._likeness(indices) if self.factors else self._segments.one_hot(indices)
        nearest = self._segments.best(cast(scores, FLOAT32), context.allowed)
        return self.shift.decode(nearest.reshape(x.shape))

    def _likeness(self, index: Array) -> Array:
        """For every index, in how many choices it agrees with this one."""
        choices = self._choices.like(index).of_index
        return (choices == choices[index]).sum(-1)

    def decode_in(self, y: Array, context: Context) -> Array:
        if context.allowed is None:
            return y
        if self.shift is None:
            return self._segments.obey(y, context.allowed)
        if not is_readable(y):
            indices = self.shift.encode(y).reshape(y.shape[0], -1)
            return self.shift.decode(self._segments.kept(indices, context.allowed).reshape(y.shape))
        allowed = as_array(context.allowed)
        indices = self.shift.encode(as_array(y)).reshape(*allowed.shape[:-1], -1)
        require(self._segments.allows(indices, allowed), indices, "a choice that the mask allows")
        return y

    @cached_property
    def _segments(self) -> Segments:
        return Segments(self.sizes)

    @cached_property
    def _choices(self) -> Constants:
        return Constants(of_index=np.indices(self.factors).reshape(len(self.factors), -1).T)
