"""The flag of an idle row: one in which a batch has no transition to show."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gym_specs import _tree, specs
from gym_specs._arrays import FLOAT32, Array, as_numbers, cast, library
from gym_specs._tree import Value
from gym_specs.pipeline._step import AddsKey
from gym_specs.specs import Spec

# The key of the flag. A user's own leaf may have it too, so only its ``meta`` tells ours.
IDLE_KEY = "idle"
_IN_META = "is_idle_flag"


def is_idle_flag(meta: Mapping[str, Any]) -> bool:
    return bool(meta.get(_IN_META))


def idle_key(spec: Spec) -> str | None:
    """The key of our flag in an observation, if it has one."""
    leaves = _tree.leaves(spec)
    return next((str(path[0]) for path, leaf in leaves if path and is_idle_flag(leaf.meta)), None)


def idle_rows(flags: Array) -> Array:
    """Which rows of a batch are idle. The flag is read as ``> 0``, from the newest frame."""
    return flags.reshape(flags.shape[0], math.prod(flags.shape[1:]))[:, -1] > 0


def without_idle_rows(batch: Mapping[str, Array], key: str) -> dict[str, Array]:
    """The real rows of a batch whose flag has this key."""
    are_real = ~idle_rows(batch[key])
    return {name: leaf[are_real] for name, leaf in batch.items()}


@dataclass(frozen=True, eq=False)
class AddIdleFlag(AddsKey):
    """Adds the flag to a dict, for rows that are not idle.

    It is tagged MASK, so that nothing scales or encodes it. ``ndims`` has the number of axes of
    each other leaf, from which it counts the leading ones.
    """

    ndims: Mapping[_tree.Path, int]

    @staticmethod
    def of(spec: Spec) -> AddIdleFlag:
        """The step for a flat Dict."""
        return AddIdleFlag({path: leaf.ndim for path, leaf in _tree.leaves(spec)})

    def added(self) -> tuple[str, Spec]:
        return IDLE_KEY, specs.Bounded(0, 1, (1,), metadata="mask", meta={_IN_META: True})

    def encode(self, x: Value) -> Value:
        path = next(path for path in self.ndims if _tree.get(x, path) is not None)
        leaf = as_numbers(_tree.get(x, path))
        shape = (*leaf.shape[: leaf.ndim - self.ndims[path]], 1)
        return {**x, IDLE_KEY: cast(library(leaf).zeros(shape, device=leaf.device), FLOAT32)}
