"""Batches as Gymnasium lays them out: dicts and tuples of arrays, and tuples of other objects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import (
    Array,
    as_array,
    as_numbers,
    broadcast_mask,
    device_of,
    library,
    to_device,
)
from gym_specs._tree import Value
from gym_specs.specs import Spec

Info = dict[str, Any]
FINAL_KEYS = ("final_obs", "final_observation")
FINAL_INFO = "final_info"
# Under this key, a simulator of ours says in which rows nobody is to act.
IDLE_ROWS = "gym_specs/idle_rows"
# And under this one, in which rows any action will do, although their steps count.
UNCHECKED_ROWS = "gym_specs/unchecked_rows"


def stacked(spec: Spec, rows: Sequence[Value]) -> Value:
    """Single values as a batch."""

    def stack(path: _tree.Path, leaf: Spec) -> Value:
        parts = tuple(_tree.get(row, path) for row in rows)
        if leaf.dtype is None:
            return parts
        return torch.stack(parts) if isinstance(parts[0], Tensor) else as_array(parts)

    return _tree.build(stack, spec)


def row_of(spec: Spec, batch: Value, row: int) -> Value:
    """One value of a batch, which shares its memory."""
    return _tree.zip_leaves(lambda _, part: part[row], spec, batch)


def either(spec: Spec, flags: Array, batch: Value, otherwise: Value) -> Value:
    """The rows of ``batch`` where the flags are set, and the others of ``otherwise``."""

    def choose(path: _tree.Path, leaf: Spec) -> Value:
        first, second = _tree.get(batch, path), _tree.get(otherwise, path)
        if leaf.dtype is None:
            return tuple(
                a if flag else b for flag, a, b in zip(as_array(flags), first, second, strict=True)
            )
        second = as_numbers(second)
        first, condition = (to_device(x, device_of(second)) for x in (first, flags))
        return library(second).where(broadcast_mask(condition, first), first, second)

    return _tree.build(choose, spec)


def ended_rows(terminated: Array, truncated: Array) -> Array:
    """New flags, on the device of the given ones."""
    terminated = as_numbers(terminated)
    return (terminated != 0) | (to_device(truncated, device_of(terminated)) != 0)


def union(first: Array | None, second: Array | None) -> Array | None:
    """The rows in either of two sets of flags, where None is no row."""
    if first is None or second is None:
        return second if first is None else first
    return first | second


def reset_mask_in(options: Mapping[str, Any] | None) -> Array | None:
    """The rows that a reset with these options is for, or None for all, as in Gymnasium 1.0."""
    is_obeyed = hasattr(gym.vector, "AutoresetMode")
    return options.get("reset_mask") if options is not None and is_obeyed else None


def require_dict(info: object) -> None:
    """A list would hide the last observations."""
    if not isinstance(info, Mapping):
        raise TypeError("Got the infos as a list. Put DictInfoToList outside this wrapper.")


class Finals(NamedTuple):
    """The last observations in the ``info`` of a simulator that resets in the same step."""

    key: str
    # An array of objects with None for the other rows, or a whole batch with anything there.
    values: Value
    # Which rows have one.
    flags: Array

    @staticmethod
    def of(info: Info, ended: Array) -> Finals | None:
        """Those of one step, or None if its ``info`` has none."""
        key = next((key for key in FINAL_KEYS if info.get(key) is not None), None)
        if key is None:
            return None
        if _are_objects(info[key]):
            return Finals(key, info[key], np.array([value is not None for value in info[key]]))
        return Finals(key, info[key], info.get(f"_{key}", ended))

    @property
    def are_objects(self) -> bool:
        """Whether they come one by one, and not as a batch."""
        return _are_objects(self.values)

    def batch(self, spec: Spec) -> Value:
        """Those that came one by one, as a batch of just them."""
        return stacked(spec, [self.values[row] for row in np.flatnonzero(self.flags)])

    def as_objects(self, spec: Spec, batch: Value) -> np.ndarray:
        """The inverse of :meth:`batch`."""
        objects = np.full(len(self.flags), None, object)
        for position, row in enumerate(np.flatnonzero(self.flags)):
            objects[row] = row_of(spec, batch, position)
        return objects


def _are_objects(values: Value) -> bool:
    return isinstance(values, list) or getattr(values, "dtype", None) == np.dtype(object)
