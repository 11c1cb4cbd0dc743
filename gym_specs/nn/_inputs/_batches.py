"""Checking a batch of an adapted environment's observations, as SB3 would hand it over."""

from __future__ import annotations

import torch
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import (
    FLOAT32,
    Array,
    as_numbers,
    check_batch,
    common_size,
    placed,
)
from gym_specs._tree import Value
from gym_specs.specs import Spec
from gym_specs.specs._internal import holds_indices


def checked_batch(spec: Spec, observations: Value) -> Value:
    """The arrays or tensors of a flat spec, each with the same one leading axis."""
    batch = _tree.zip_leaves(_checked_leaf, spec, observations)
    if isinstance(batch, dict):
        common_size(batch)
    return batch


def _checked_leaf(leaf: Spec, value: Value) -> Array:
    x = as_numbers(value)
    check_batch(x.shape, leaf._shape)
    return x


def as_floats(spec: Spec, batch: Value, device: torch.device) -> Value:
    """A checked batch as float32 on a device, with indices as one-hots."""

    def convert(leaf: Spec, x: Array) -> Tensor:
        if holds_indices(leaf):
            return leaf._indices.one_hot(placed(leaf._indices.checked(x), device), FLOAT32)
        return placed(x, device).float()

    return _tree.zip_leaves(convert, spec, batch)
