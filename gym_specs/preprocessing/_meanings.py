"""What a network gets of angles and of nullable numbers: two numbers for each, on the last axis."""

from __future__ import annotations

import torch
from torch import Tensor

from gym_specs._arrays import Shape


def doubled(shape: Shape) -> Shape:
    """The shape of either result. A single number counts as a vector of one."""
    *outer, last = shape or (1,)
    return (*outer, 2 * last)


def sines_and_cosines(angles: Tensor) -> Tensor:
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def with_missing_flags(values: Tensor, is_missing: Tensor) -> Tensor:
    """The values with 0 where they are missing, and then 1 where they are."""
    return torch.cat([torch.where(is_missing, 0.0, values), is_missing.to(values.dtype)], dim=-1)
