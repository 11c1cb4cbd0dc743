"""The base class of tensor specs with bounds per element, and sampling between those bounds."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from torch import Generator, Tensor

from gym_specs._arrays import (
    INT64,
    Constants,
    Shape,
    as_array,
    as_tensor,
    convert,
    leading_axes,
    limits,
    require,
    saturate,
)
from gym_specs._tensors import NUMPY_DTYPES
from gym_specs.specs import _counting
from gym_specs.specs._base import Numbers, Spec

# torch has no clamp for these.
_UNORDERED = (torch.bool, torch.uint16, torch.uint32, torch.uint64)
# Up to this many numbers, a Python loop checks bounds faster than NumPy or torch.
_MAX_PYTHON_CHECK = 24


Draw = Callable[[Shape, torch.device, Generator | None], Tensor]

_SIGN_BIT = -(2**63)


def show(array: np.ndarray) -> str:
    """An array on one short line."""
    line = np.array2string(
        array, threshold=8, edgeitems=2, separator=", ", formatter={"float_kind": "{:g}".format}
    )
    return " ".join(line.split())


def rounded(values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    """Values as a spec of this dtype holds them. NumPy keeps bfloat16 in float32."""
    values = convert(values, NUMPY_DTYPES[dtype])
    return as_array(as_tensor(values).to(dtype)) if dtype is torch.bfloat16 else values


def refuse_nan(x: Tensor) -> None:
    """Raise if a value that is to be projected holds NaN."""
    if x.dtype.is_floating_point and not x.is_meta and not x.equal(x):
        require(~x.isnan().cpu(), x, "a number (NaN has no nearest member)")


class Ranged(Spec):
    """Tensors whose members satisfy ``_low <= value <= _high``, element by element.

    A subclass supplies the two arrays, which broadcast to the shape and never change in place.
    Their dtype says what lies between them: any number if they are floats, and else only whole
    numbers, even in a spec of floats. Drawing, checking, projecting and counting follow from that.
    """

    _low: np.ndarray
    _high: np.ndarray

    @cached_property
    def _draw(self) -> Draw:
        return _sampler_between(self._low, self._high, self._dtype)

    @cached_property
    def _ends(self) -> tuple[float, float] | None:
        """The bounds as Python numbers, if all elements share them."""
        if self._low.ndim == self._high.ndim == 0:
            return self._low.item(), self._high.item()
        return None

    @cached_property
    def _bounds(self) -> Constants:
        return Constants(low=self._low, high=self._high)

    @cached_property
    def _compares_directly(self) -> bool:
        """Whether a tensor of the spec's dtype compares with the bounds as it is."""
        return self._low.dtype.kind == "f" or not self._dtype.is_floating_point

    @cached_property
    def _clamps(self) -> bool:
        """Whether ``torch.clamp`` projects a tensor of the spec's dtype."""
        return self._compares_directly and self._dtype not in _UNORDERED

    def _rand(self, batch: Shape, generator: torch.Generator | None) -> Tensor:
        if generator is None:
            return self._draw(batch + self._shape, self._device, None)
        return self._draw(batch + self._shape, generator.device, generator).to(self._device)

    def _zero(self, batch: Shape) -> Tensor:
        if self._holds_zero:
            return torch.zeros(size=batch + self._shape, dtype=self._dtype, device=self._device)
        return self._project(torch.zeros(batch + self._shape, dtype=self._dtype))

    @cached_property
    def _holds_zero(self) -> bool:
        return bool(np.all(self._low <= 0) and np.all(self._high >= 0))

    def _numbers(self, value: Numbers) -> np.ndarray:
        """A value in the dtype of the bounds. A lost fraction or an overflow is an error."""
        array = as_array(value)
        if self._dtype is torch.bfloat16 and self._compares_directly:
            array = rounded(array, self._dtype)
        return convert(array, self._low.dtype)

    def _check(self, value: Numbers) -> Shape:
        if type(value) is Tensor:
            batch = leading_axes(value.shape, self._shape)
            if value.is_meta or (value.dtype is self._dtype and self._is_small_member(value)):
                return batch
        array = as_array(value)
        batch = leading_axes(array.shape, self._shape)
        try:
            numbers = self._numbers(array)
        except ValueError as error:
            raise ValueError(f"{error} The spec is {self._summary()}.") from None
        inside = (numbers >= self._low) & (numbers <= self._high)
        if np.count_nonzero(inside) != inside.size:
            first = np.argmin(inside)
            low = np.broadcast_to(self._low, inside.shape).flat[first]
            high = np.broadcast_to(self._high, inside.shape).flat[first]
            require(inside, numbers, f"a value from {low!s} to {high!s}")
        return batch

    def _is_small_member(self, x: Tensor) -> bool:
        """A fast check for small tensors. False means only that the full check is needed."""
        if (
            self._ends is None
            or not self._compares_directly
            or x.ndim > 1
            or x.numel() > _MAX_PYTHON_CHECK
        ):
            return False
        low, high = self._ends
        for number in x.tolist() if x.ndim else (x.item(),):  # noqa: SIM110 (all() is slower)
            if not low <= number <= high:
                return False
        return True

    def _project(self, value: Numbers) -> Tensor:
        x = as_tensor(value)
        leading_axes(x.shape, self._shape)
        refuse_nan(x)
        if x.dtype is not self._dtype or not self._clamps:
            nearest = saturate(as_array(x), self._low.dtype).clip(self._low, self._high)
            return as_tensor(nearest).to(self._device, self._dtype)
        if x.device != self._device:
            x = x.to(self._device)
        if self._ends is not None:
            return x.clamp(*self._ends)
        bounds = self._bounds.like(x)
        return x.clamp(bounds.low.to(x.dtype), bounds.high.to(x.dtype))

    def _encode(self, value: Numbers) -> Tensor:
        if not isinstance(value, Tensor) or value.dtype is not self._dtype:
            value = as_tensor(convert(self._numbers(value), NUMPY_DTYPES[self._dtype]).copy())
        return value.to(self._device, self._dtype)

    def _to_numpy(self, encoded: Tensor) -> np.ndarray:
        return as_array(encoded).copy()

    def _spans(self) -> np.ndarray:
        """``high - low`` of whole numbers, without overflow."""
        return np.subtract(self._high.astype(np.uint64), self._low.astype(np.uint64))

    def cardinality(self) -> int | float:
        if 0 in self._shape or np.all(self._low == self._high):
            return 1
        if self._low.dtype.kind == "f":
            return math.inf
        return self._count(self._spans(), 1)

    def _count(self, options: np.ndarray, plus: int = 0) -> int | float:
        """The product of ``options + plus`` over all elements, to which ``options`` broadcasts."""
        repeats = math.prod(self._shape) // max(options.size, 1)
        values, counts = np.unique(options, return_counts=True)
        pairs = zip(values.tolist(), counts.tolist(), strict=True)
        return _counting.product((value + plus, count * repeats) for value, count in pairs)

    def _digits(self, positions: np.ndarray, options: np.ndarray) -> np.ndarray:
        """For positions in the enumeration, which of its ``options`` each element takes."""
        digits = _counting.digits(positions, np.broadcast_to(options, self._shape).ravel())
        return digits.reshape(positions.shape + self._shape)

    def _take(self, positions: np.ndarray) -> Tensor:
        if self._low.dtype.kind == "f":  # Finite only where both bounds are equal.
            return self._zero(positions.shape)
        values = self._digits(positions, self._spans() + 1) + self._low.astype(INT64)
        return self._encode(values.astype(self._low.dtype))

    def _equals(self, other: Ranged) -> bool:
        if 0 in self._shape:
            return True
        return bool(np.all(self._low == other._low) and np.all(self._high == other._high))

    def _spans_dtype(self) -> bool:
        """Whether every element may take every value of the dtype."""
        low, high = limits(self._low.dtype)
        return self._ends == (low, high)


def _sampler_between(low: np.ndarray, high: np.ndarray, dtype: torch.dtype) -> Draw:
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


def _normal(
    dtype: torch.dtype, shape: Shape, device: torch.device, rng: Generator | None
) -> Tensor:
    return torch.randn(size=shape, dtype=dtype, device=device, generator=rng)


def _uniform(
    low: float,
    high: float,
    dtype: torch.dtype,
    shape: Shape,
    device: torch.device,
    rng: Generator | None,
) -> Tensor:
    return torch.empty(size=shape, dtype=dtype, device=device).uniform_(low, high, generator=rng)


def _integers(
    low: int,
    end: int,
    dtype: torch.dtype,
    shape: Shape,
    device: torch.device,
    rng: Generator | None,
) -> Tensor:
    return torch.randint(low, end, shape, dtype=dtype, device=device, generator=rng)


def _any_floats(
    bounds: Constants, dtype: torch.dtype, shape: Shape, device: torch.device, rng: Generator | None
) -> Tensor:
    """Draw uniformly between finite bounds, half-normally from one, and normally without."""
    work = torch.promote_types(dtype, torch.float32)
    low, high = bounds.on(device).low.to(work), bounds.on(device).high.to(work)
    share = torch.rand(shape, dtype=work, device=device, generator=rng)
    noise = torch.randn(shape, dtype=work, device=device, generator=rng)
    has_low, has_high = low.isfinite(), high.isfinite()
    # A weighted mean, since high - low may overflow.
    with_low = torch.where(has_high, low * (1 - share) + high * share, low + noise.abs())
    without_low = torch.where(has_high, high - noise.abs(), noise)
    draw = torch.where(has_low, with_low, without_low)
    largest = torch.finfo(dtype).max
    return draw.clamp(-largest, largest).clamp(low, high).to(dtype)


def _any_integers(
    bounds: Constants, dtype: torch.dtype, shape: Shape, device: torch.device, rng: Generator | None
) -> Tensor:
    """Draw integers modulo 2**64, which also covers uint64 and spans that overflow int64."""
    start, span = bounds.on(device).start, bounds.on(device).span
    bits = torch.empty(shape, dtype=torch.int64, device=device).random_(
        _SIGN_BIT, None, generator=rng
    )
    count = span + 1  # Not positive where there are 2**63 members or more.
    small = (bits & ~_SIGN_BIT) % count.clamp(min=1)
    # Flipping the sign bit makes a signed comparison an unsigned one.
    is_past_span = (bits ^ _SIGN_BIT) > (span ^ _SIGN_BIT)
    large = torch.where(is_past_span, bits ^ _SIGN_BIT, bits)
    return (start + torch.where(count > 0, small, large)).to(dtype)
