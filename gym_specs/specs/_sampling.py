"""Random tensors between two bounds, over the whole range of every dtype."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Generator, Tensor

from gym_specs._arrays import INT64, Constants, Shape

Draw = Callable[[Shape, torch.device, Generator | None], Tensor]

_SIGN_BIT = -(2**63)


def between(low: np.ndarray, high: np.ndarray, dtype: torch.dtype) -> Draw:
    """Choose, once, the cheapest way to draw from ``[low, high]``."""
    if low.ndim == high.ndim == 0:
        first, last = low.item(), high.item()
        if low.dtype.kind == "f" and (first, last) == (-math.inf, math.inf):
            return partial(_normal, dtype)
        if low.dtype.kind == "f" and dtype.itemsize >= 4 and last - first < 1e38:
            return partial(_uniform, first, last, dtype)
        if low.dtype.kind == "i" and last < 2**63 - 1:
            return partial(_integers, first, last + 1, dtype)
    if low.dtype.kind == "f":
        return partial(_any_floats, Constants(low=low, high=high), dtype)
    start = low.astype(INT64)
    span = np.subtract(high.astype(INT64), start)
    return partial(_any_integers, Constants(start=start, span=span), dtype)


def _normal(dtype: torch.dtype, shape: Shape, on: torch.device, rng: Generator | None) -> Tensor:
    return torch.randn(size=shape, dtype=dtype, device=on, generator=rng)


def _uniform(
    low: float,
    high: float,
    dtype: torch.dtype,
    shape: Shape,
    on: torch.device,
    rng: Generator | None,
) -> Tensor:
    return torch.empty(size=shape, dtype=dtype, device=on).uniform_(low, high, generator=rng)


def _integers(
    low: int, end: int, dtype: torch.dtype, shape: Shape, on: torch.device, rng: Generator | None
) -> Tensor:
    return torch.randint(low, end, shape, dtype=dtype, device=on, generator=rng)


def _any_floats(
    bounds: Constants, dtype: torch.dtype, shape: Shape, on: torch.device, rng: Generator | None
) -> Tensor:
    """Uniform between finite bounds, half a normal beside one, and normal without any."""
    work = torch.promote_types(dtype, torch.float32)
    low, high = bounds.on(on).low.to(work), bounds.on(on).high.to(work)
    share = torch.rand(shape, dtype=work, device=on, generator=rng)
    noise = torch.randn(shape, dtype=work, device=on, generator=rng)
    has_low, has_high = low.isfinite(), high.isfinite()
    # A weighted mean, since high - low may overflow.
    with_low = torch.where(has_high, low * (1 - share) + high * share, low + noise.abs())
    without_low = torch.where(has_high, high - noise.abs(), noise)
    draw = torch.where(has_low, with_low, without_low)
    largest = torch.finfo(dtype).max
    return draw.clamp(-largest, largest).clamp(low, high).to(dtype)


def _any_integers(
    bounds: Constants, dtype: torch.dtype, shape: Shape, on: torch.device, rng: Generator | None
) -> Tensor:
    """Works modulo 2**64, so that it also serves uint64, and spans that overflow int64."""
    start, span = bounds.on(on).start, bounds.on(on).span
    bits = torch.empty(shape, dtype=torch.int64, device=on).random_(_SIGN_BIT, None, generator=rng)
    count = span + 1  # Not positive where there are 2**63 members or more.
    small = (bits & ~_SIGN_BIT) % count.clamp(min=1)
    # Flipping the sign bit makes a signed comparison an unsigned one.
    is_past_span = (bits ^ _SIGN_BIT) > (span ^ _SIGN_BIT)
    large = torch.where(is_past_span, bits ^ _SIGN_BIT, bits)
    return (start + torch.where(count > 0, small, large)).to(dtype)
