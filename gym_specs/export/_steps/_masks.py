"""The two places in an agent's pipelines at which the action mask comes in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gym_specs import _tree, specs
from gym_specs._arrays import FLOAT32, Array, as_numbers, cast, library
from gym_specs._tree import Value
from gym_specs.pipeline import Origins, Passing, Step
from gym_specs.pipeline.actions import MASK_KEY
from gym_specs.specs import Spec


@dataclass(frozen=True, eq=False)
class AddMask(Step):
    """Adds the leaf of an action mask, of ``width`` flags, to a dict.

    ``encode`` has no mask to go by and allows everything. It counts the leading axes on the leaf
    at the path ``beside``, which has ``ndim`` axes of its own.
    """

    width: int
    beside: _tree.Path
    ndim: int

    def output_spec(self, spec: Spec) -> Spec:
        result: Any = spec.clone()
        result[MASK_KEY] = specs.Bounded(0, 1, (self.width,), metadata="mask")
        return result

    def encode(self, x: Value) -> Value:
        leaf = as_numbers(_tree.get(x, self.beside))
        shape = (*leaf.shape[: leaf.ndim - self.ndim], self.width)
        return self.with_mask(x, library(leaf).ones(shape, device=leaf.device))

    def with_mask(self, x: Value, allowed: Array) -> Value:
        """As :meth:`encode`, with these flags."""
        return {**x, MASK_KEY: cast(allowed, FLOAT32)}

    def decode(self, y: Value) -> Value:
        return {key: part for key, part in y.items() if key != MASK_KEY}

    def origins(self, spec: Spec) -> Origins:
        return {**{path: (path,) for path in spec.paths()}, (MASK_KEY,): ()}


@dataclass(frozen=True, eq=False)
class ObeyMask(Passing):
    """Marks where an agent holds its scores to the mask. Without a mask, values pass."""

    def output_spec(self, spec: Spec) -> Spec:
        return spec
