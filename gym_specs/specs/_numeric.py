"""Specs of numbers, and the rules for which of them are images."""

from __future__ import annotations

import contextlib
import math
from typing import TypeGuard

import numpy as np
import torch
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import Shape, as_array, as_tensor, limits, require, saturate
from gym_specs._tensors import NUMPY_DTYPES
from gym_specs.specs._axes import ShapeLike, as_shape, compact
from gym_specs.specs._base import Device, DType, Meta, Numbers, Spec, as_dtype
from gym_specs.specs._metadata import SpecMetadata, TagsLike
from gym_specs.specs._ranged import Ranged, rounded, show

# Environments write float32's largest number where they mean "no bound".
LARGEST_REAL_BOUND = 1e30


# The key in ``meta`` that marks a leaf as the output of a scaler.
SCALED = "scaled"
# The key in ``meta`` for the value of white, in an image whose bounds do not tell it.
WHITE = "white"
# All the keys in ``meta`` that decide whether a leaf is divided, and by what.
IMAGE_KEYS = ("is_pixel", SCALED, WHITE)

# The smallest side that SB3's NatureCNN takes.
NATURE_SIDE = 36
_MOST_COLOURS = 4


class Numeric(Ranged):
    """Numbers, which a network reads as they are: the specs of a Box."""

    def __init__(
        self, shape: Shape, device: Device, dtype: torch.dtype, metadata: TagsLike, meta: Meta
    ) -> None:
        super().__init__(shape, device, dtype, metadata, meta)
        unfit = ("id",) if dtype.is_floating_point else ("angle", "nullable")
        for tag in unfit if metadata is not None else ():
            if tag in self._metadata:
                needed = "integers" if tag == "id" else "floats"
                raise ValueError(
                    f"The tag {tag!r} needs {needed}, got {dtype}. Pass such a dtype=."
                )

    @property
    def low(self) -> Tensor:
        """A copy of the lower bounds."""
        return self._as_value(self._low)

    @property
    def high(self) -> Tensor:
        """A copy of the upper bounds."""
        return self._as_value(self._high)

    @property
    def domain(self) -> str:
        """Follows the dtype: floats are "continuous", the rest "discrete"."""
        return "continuous" if self._dtype.is_floating_point else "discrete"

    def _as_value(self, bound: np.ndarray) -> Tensor:
        return as_tensor(bound.copy()).to(self._device, self._dtype).expand(self._shape)

    def _full_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.broadcast_to(self._low, self._shape), np.broadcast_to(self._high, self._shape)

    def _is_real(self, bound: np.ndarray) -> np.ndarray:
        """Where a bound is a true limit of the values, and not a placeholder for infinity."""
        if bound.dtype.kind == "f":
            return np.abs(bound.astype(np.float64)) <= LARGEST_REAL_BOUND
        if bound.dtype.itemsize <= 2:
            return np.full(bound.shape, True)
        lowest, highest = limits(bound.dtype)
        return (bound == 0) | ((bound != lowest) & (bound != highest))

    def _unbounded_dimensions(self) -> list[int]:
        """The flat positions of the elements that lack a real lower or upper bound."""
        real = self._is_real(self._low) & self._is_real(self._high)
        return np.flatnonzero(~np.broadcast_to(real, self._shape)).tolist()


def _broadcast_shape(low: Shape, high: Shape, wanted: Shape | None) -> Shape:
    """The shape of a spec with bounds of these shapes: ``wanted``, or else the one they share."""
    if low == high and wanted in (None, low):
        return low
    with contextlib.suppress(ValueError):
        shared = np.broadcast_shapes(low, high, wanted or ())
        if wanted in (None, shared):
            return shared
    raise ValueError(
        f"low of shape {low} and high of shape {high} must broadcast to "
        f"{'one shape' if wanted is None else wanted}."
    )


class Bounded(Numeric):
    """Numbers from ``low`` to ``high``, both included.

    :param low: the lower bounds, which broadcast to the shape. ``-inf`` is no bound.
    :param high: the upper bounds, likewise.
    :param shape: the shape of one value. By default that of the bounds.
    :param device: where new values are made. By default the CPU.
    :param dtype: one of torch's or NumPy's. By default float32.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises ValueError: if a bound is NaN, does not fit the dtype or the shape, or ``low > high``.

    >>> Bounded(1, 2, (3,)).zero()
    tensor([1., 1., 1.])
    """

    def __init__(
        self,
        low: Numbers,
        high: Numbers,
        shape: ShapeLike | None = None,
        device: Device = None,
        dtype: DType = None,
        *,
        metadata: TagsLike = None,
        meta: Meta = None,
    ) -> None:
        low, high = as_array(low), as_array(high)
        full = _broadcast_shape(low.shape, high.shape, None if shape is None else as_shape(shape))
        super().__init__(full, device, as_dtype(dtype, torch.float32), metadata, meta)
        self._low, self._high = compact(low), compact(high)
        self._fit_to_dtype()

    def _fit_to_dtype(self) -> None:
        self._low, self._high = self._as_bound(self._low), self._as_bound(self._high)
        ordered = self._low <= self._high
        if np.count_nonzero(ordered) != ordered.size:
            raise ValueError(
                f"low must not exceed high, got low={show(self._low)} and high={show(self._high)}."
            )

    def _as_bound(self, bound: np.ndarray) -> np.ndarray:
        if bound.dtype.kind != "f":
            return rounded(bound, self._dtype)
        require(~np.isnan(bound), bound, "a bound that is a number (write inf for no bound)")
        if not self._dtype.is_floating_point:  # An infinite bound is the end of the dtype.
            rounded(np.where(np.isinf(bound), 0, bound), self._dtype)  # The others must fit.
            return saturate(bound, NUMPY_DTYPES[self._dtype])
        return rounded(bound, self._dtype)

    def _per_element(self) -> dict[str, np.ndarray]:
        bounds = {"_low": self._low, "_high": self._high}
        return {name: np.broadcast_to(end, self._shape) for name, end in bounds.items() if end.ndim}

    def _details(self) -> list[str]:
        return [f"low={show(self._low)}", f"high={show(self._high)}"]


class Unbounded(Numeric):
    """Numbers over the whole range of a dtype. That includes uint8 pixels.

    :param shape: the shape of one value.
    :param device: where new values are made. By default the CPU.
    :param dtype: one of torch's or NumPy's. By default float32.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises ValueError: for a negative size.
    :raises TypeError: for a dtype that is not bool, or an integer or a float of up to 64 bits.

    >>> Unbounded((2,), dtype=torch.uint8).high
    tensor([255, 255], dtype=torch.uint8)
    """

    def __init__(
        self,
        shape: ShapeLike = (1,),
        device: Device = None,
        dtype: DType = None,
        *,
        metadata: TagsLike = None,
        meta: Meta = None,
    ) -> None:
        super().__init__(as_shape(shape), device, as_dtype(dtype, torch.float32), metadata, meta)
        self._fit_to_dtype()

    def _fit_to_dtype(self) -> None:
        dtype = NUMPY_DTYPES[self._dtype]
        self._low, self._high = (np.array(end, dtype) for end in limits(dtype))


def holds_bytes(spec: Spec) -> bool:
    """Whether a leaf is uint8 numbers from 0 to 255."""
    return isinstance(spec, Numeric) and spec.dtype is torch.uint8 and spec._spans_dtype()


def looks_like_image(spec: Spec) -> bool:
    """SB3's guess at an image: uint8, from 0 to 255, with three axes."""
    return spec.ndim == 3 and holds_bytes(spec)


def is_image(spec: Spec) -> TypeGuard[Numeric]:
    """Whether a leaf is an image: by ``meta["is_pixel"]``, else its tag, else SB3's guess."""
    if not isinstance(spec, Numeric):
        return False
    if spec.meta.get("is_pixel") is not None:
        return bool(spec.meta["is_pixel"])
    if spec.metadata:
        return SpecMetadata.PIXELS in spec.metadata
    return looks_like_image(spec)


def smallest_side_first(shape: tuple[int, ...]) -> bool:
    """SB3's guess that the channels come first."""
    return shape[0] == min(shape)


def channels_first(spec: Spec) -> bool:
    """Whether the channels come before the height and width, in the last three axes."""
    stated = spec.meta.get("channels")
    if stated is not None:
        if stated not in ("first", "last"):
            raise ValueError(f"meta['channels'] must be 'first' or 'last', got {stated!r}.")
        return stated == "first"
    shape = spec._shape[-3:]
    if len(shape) == 3 and min(shape) > _MOST_COLOURS:
        # No side looks like colours, so take the image to be square, as in (12, 8, 8).
        first, middle, last = shape
        if first != middle == last:
            return True
        if first == middle != last:
            return False
    return smallest_side_first(shape)


def brightest(spec: Numeric) -> float:
    """What an image is divided by: its upper bound, or 1 if it has none or is already scaled."""
    if spec.meta.get(SCALED):
        return 1.0
    if WHITE in spec.meta:
        return spec.meta[WHITE]
    if not spec._high.size or not spec._is_real(spec._high).all():
        return 1.0
    top = float(spec._high.max())
    return top if top > 0 else 1.0


def as_channels_first(spec: Spec) -> tuple[int, int, int]:
    """An image's channels, height and width. Stacked frames count as channels."""
    shape = (1, 1, *spec._shape)
    if spec.ndim < 3 or channels_first(spec):
        return math.prod(shape[:-2]), shape[-2], shape[-1]
    return math.prod(shape[:-3]) * shape[-1], shape[-3], shape[-2]


def is_scaled(spec: Spec) -> bool:
    """Whether any leaf is the output of a scaler."""
    return any(leaf.meta.get(SCALED) for _, leaf in _tree.leaves(spec))


def is_small_image(spec: Spec) -> bool:
    """Whether an image is too small for SB3's CNN. If nobody has tagged it, it may be a grid."""
    return is_image(spec) and min(as_channels_first(spec)[1:]) < NATURE_SIDE
