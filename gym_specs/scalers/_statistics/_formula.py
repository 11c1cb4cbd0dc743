"""The one formula behind every fitted scaler: ``(x - center) / scale``, and its inverse."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import divide, subtract
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gym_specs._arrays import (
    FLOAT32,
    FLOAT64,
    ArrayT,
    Constants,
    Shape,
    as_array,
    cast,
    has_float64,
    leading_axes,
    library,
    widest_float,
)
from gym_specs._tree import Value

# In float32, the centre's rounding error, in units of the result, grows with |center| / scale.
_MAX_FLOAT32_OFFSET = 8
NOT_BUILT = (
    "This scaler is not built. Call fit() or fit_with_env(), or give its constructor "
    "the statistics."
)


def clipped(x: ArrayT, clip: float | None) -> ArrayT:
    return x if clip is None else x.clip(-clip, clip)


def nonzero(scale: ArrayT) -> ArrayT:
    """A constant feature is moved to 0, and not stretched."""
    if isinstance(scale, Tensor):
        return torch.where(scale == 0, 1.0, scale)
    return scale + np.logical_not(scale)  # Half the time of np.where, and a step may need it.


def symlog(x: ArrayT) -> ArrayT:
    """``sign(x) log(1 + abs(x))``, in float64 where the device has it."""
    x, sign = _with_sign(x)
    return sign * library(x).log1p(sign * x)


def symexp(y: ArrayT) -> ArrayT:
    """The inverse of :func:`symlog`."""
    y, sign = _with_sign(y)
    return sign * library(y).expm1(sign * y)


def _with_sign(x: ArrayT) -> tuple[ArrayT, ArrayT]:
    """With ``sign`` and ``abs``, 0 would get no gradient."""
    dtype = widest_float(x)
    return cast(x, dtype), 1 - 2 * cast(x < 0, dtype)


def _standardize(x: ArrayT, center: ArrayT, scale: ArrayT) -> ArrayT:
    result = x - center
    result /= scale
    return result


class FeatureShape(NamedTuple):
    """The shapes that statistics serve: their own, with any size on the ``free`` axes."""

    shape: Shape
    free: Shape
    # Measured statistics belong to one number of axes. Given ones broadcast.
    is_measured: bool

    @classmethod
    def of_given(cls, shape: Shape) -> FeatureShape:
        """For statistics that were given without a count, and so broadcast."""
        while shape[:1] == (1,):  # d3rlpy 1.x kept a batch axis on its statistics.
            shape = shape[1:]
        return cls(shape, tuple(axis for axis, size in enumerate(shape) if size == 1), False)

    def check_values(self, shape: Shape) -> None:
        """Refuse a shape that is not one of these after any leading axes."""
        extra = len(shape) - len(self.shape)
        if self.is_measured and not self.free:
            leading_axes(shape, self.shape)
        elif extra < 0 or not self._matches(shape[extra:]):
            raise ValueError(
                f"Statistics of shape {self.shape} do not broadcast to {tuple(shape)}."
            )

    def check_observation(self, shape: Shape) -> None:
        """Refuse a shape that is not that of one observation."""
        if self.is_measured and not (len(shape) == len(self.shape) and self._matches(shape)):
            raise ValueError(
                f"The scaler was fitted on observations of shape {self.shape}, and "
                f"these have {shape}. Fit it on batches of them, with one leading axis."
            )
        self.check_values(shape)

    def _matches(self, shape: Shape) -> bool:
        return all(axis in self.free or size == self.shape[axis] for axis, size in enumerate(shape))


class Formula:
    """``(x - center) / scale`` for one set of statistics, clipped, as float32.

    It works in float64, or in float32 for inputs that fit it when that is as good. That choice
    takes longer than a wrapper's step, so :meth:`prepare` makes it only once it is needed.
    ``ends`` are values that must come out as exactly -1 and 1.
    """

    _is_prepared = False
    # One observation of this shape skips the general checks.
    _quick_shape: Shape | None = None

    def __init__(
        self,
        center: np.ndarray,
        scale: np.ndarray,
        clip: float | None,
        features: FeatureShape,
        ends: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self._center, self._scale, self._clip = center, scale, clip
        self.features, self._ends = features, ends

    def prepare(self) -> None:
        """Choose the precision for small dtypes, and prepare the terms for torch."""
        if self._is_prepared:
            return
        self._narrow_center, self._narrow_scale = self._terms_for_float32()
        self._wide = self._narrow = Constants(center=self._center, scale=self._scale)
        is_narrow = self._narrow_center is not self._center
        if is_narrow:
            self._narrow = Constants(center=self._narrow_center, scale=self._narrow_scale)
        self._stays_float32 = is_narrow and self._clip is None
        self._is_prepared = True
        self._quick_shape = self.features.shape or None  # On scalars, NumPy gives no arrays.

    def settle(self) -> None:
        """What cloudpickle saved of a scaler in 0.2.0 and 0.3.0 holds code that calls this."""
        self.prepare()

    def _terms_for_float32(self) -> tuple[np.ndarray, np.ndarray]:
        center, scale = self._center, self._scale
        is_moderate = (scale > 1e-30) & (scale < 1e30)
        if not (is_moderate & (abs(center) / _MAX_FLOAT32_OFFSET <= scale)).all():
            return center, scale
        narrow = center.astype(FLOAT32), scale.astype(FLOAT32)
        if self._ends is None:
            return narrow
        keeps_ends = (abs(_standardize(np.array(self._ends, FLOAT32), *narrow)) == 1).all()
        return narrow if keeps_ends else (center, scale)

    def on_array(self, x: Value) -> np.ndarray:
        """Scale an array."""
        # The usual cases are inlined, since each call would cost 5% of a wrapper's step.
        if type(x) is np.ndarray and x.shape == self._quick_shape:
            dtype = x.dtype
            if dtype is FLOAT64 and self._clip is None:
                return divide(subtract(x, self._center), self._scale).astype(FLOAT32)
            if dtype is FLOAT32:
                result = divide(subtract(x, self._narrow_center), self._narrow_scale)
                if self._stays_float32:
                    return result
                return clipped(result, self._clip).astype(FLOAT32)
        x = as_array(x)
        terms = self._terms(x, narrow=x.itemsize < 4 or x.dtype == FLOAT32)
        return np.asarray(clipped(_standardize(x, terms.center, terms.scale), self._clip), FLOAT32)

    def on_learned_array(self, x: Value) -> np.ndarray:
        """Scale a checked array that was just learned from. float64 is quicker than to prepare."""
        if self._is_prepared or type(x) is not np.ndarray or not x.ndim:
            return self.on_array(x)
        result = divide(subtract(x, self._center), self._scale)
        return (result if self._clip is None else clipped(result, self._clip)).astype(FLOAT32)

    def on_tensor(self, x: Tensor) -> Tensor:
        """Scale a tensor, on its device."""
        dtype, shape = x.dtype, self._quick_shape
        fits = shape is not None and x.shape[-len(shape) :] == shape
        if fits and dtype is torch.float32 and self._stays_float32:  # A network's usual call.
            terms = self._narrow.like(x)
            return (x - terms.center).div_(terms.scale)
        if not has_float64(x.device):
            fixed = self._split_terms(x)
            return clipped((x.float() - fixed.center - fixed.rest) / fixed.scale, self._clip)
        is_small = dtype.itemsize < 4 or (dtype.itemsize == 4 and dtype.is_floating_point)
        terms = self._terms(x, narrow=is_small)
        if dtype != terms.center.dtype:
            x = x.to(terms.center.dtype)
        return clipped(_standardize(x, terms.center, terms.scale), self._clip).float()

    def reverse(self, x: ArrayT, dtype: np.dtype = FLOAT32) -> ArrayT:
        """Undo the scaling of an array or a tensor."""
        if isinstance(x, Tensor) and not has_float64(x.device):
            fixed = self._split_terms(x)
            return x.float() * fixed.scale + fixed.rest + fixed.center
        terms = self._terms(x, narrow=False)
        return cast(cast(x, FLOAT64) * terms.scale + terms.center, dtype)

    # An action is reversed like any value, unless there are constant features.
    to_action = reverse

    def _split_terms(self, x: Tensor) -> Any:
        """For a device without float64: the centre as a float32, and what that leaves over."""
        self._terms(torch.empty(x.shape, device="meta"), narrow=False)  # For its checks.
        return self._split.like(x)

    @cached_property
    def _split(self) -> Constants:
        center, scale = self._center.astype(FLOAT32), self._scale.astype(FLOAT32)
        return Constants(center=center, rest=(self._center - center).astype(FLOAT32), scale=scale)

    def _terms(self, x: np.ndarray | Tensor, narrow: bool) -> Any:
        self.features.check_values(x.shape)
        if not self._is_prepared:
            if is_dynamo_compiling():  # It cannot trace the choice of float32.
                return Constants(center=self._center, scale=self._scale).like(x)
            self.prepare()
        return (self._narrow if narrow else self._wide).like(x)


class FormulaWithConstants(Formula):
    """A formula whose actions stay at ``values`` in the features that are constant."""

    def __init__(self, plain: Formula, is_constant: np.ndarray, values: np.ndarray) -> None:
        super().__init__(plain._center, plain._scale, plain._clip, plain.features, plain._ends)
        is_constant, values = (np.reshape(a, self._center.shape) for a in (is_constant, values))
        self._held = Constants(
            center=np.where(is_constant, values, self._center),
            scale=np.where(is_constant, 0.0, self._scale),
        )

    def to_action(self, x: ArrayT, dtype: np.dtype = FLOAT32) -> ArrayT:
        """As :meth:`reverse`, but any value gives the constant of a constant feature."""
        self.features.check_values(x.shape)
        terms = self._held.like(x)
        return cast(cast(x, FLOAT64) * terms.scale + terms.center, dtype)


class NoFormula(Formula):
    """Stands in while there are no statistics, and refuses every value."""

    def __init__(self) -> None:
        pass

    def prepare(self) -> None:
        pass

    def on_learned_array(self, x: Value) -> np.ndarray:
        return self.on_array(x)

    def _terms(self, x: np.ndarray | Tensor, narrow: bool) -> Any:
        raise ValueError(NOT_BUILT)


# The centre and the scale that follow from a scaler's buffers.
TermsOfBuffers = Callable[[Mapping[str, Any]], tuple[Tensor, Tensor]]


class TensorFormula:
    """:class:`Formula` in torch operations on a scaler's buffers, whose values Python never reads.

    So a trace follows the buffers, gradients reach them, and nothing waits for a device. It always
    works in float64, since the choice of float32 depends on the values.
    """

    def __init__(
        self,
        buffers: Mapping[str, Any],
        terms: TermsOfBuffers,
        reverse_terms: TermsOfBuffers,
        features: FeatureShape,
    ) -> None:
        self._buffers, self._features = buffers, features
        self._terms, self._reverse_terms = terms, reverse_terms

    def on_tensor(self, x: Tensor) -> Tensor:
        """Scale a tensor, on its device."""
        center, scale = self._shaped(self._terms, x)
        if has_float64(x.device):
            result = (x.double() - center.to(x.device)) / scale.to(x.device)
        else:
            center, rest, scale = _in_float32(center, scale, x.device)
            result = (x.float() - center - rest) / scale
        clip = self._buffers["settings"][-2]
        # "No clip" is kept as inf, and torch's running average of that is NaN.
        clip = torch.where(clip == clip, clip, math.inf).float().to(x.device)
        return torch.clamp(result.float(), -clip, clip)

    def reverse(self, x: Tensor) -> Tensor:
        """Undo the scaling of a tensor."""
        center, scale = self._shaped(self._reverse_terms, x)
        if has_float64(x.device):
            return (x.double() * scale.to(x.device) + center.to(x.device)).float()
        center, rest, scale = _in_float32(center, scale, x.device)
        return x.float() * scale + rest + center

    def _shaped(self, terms: TermsOfBuffers, x: Tensor) -> tuple[Tensor, Tensor]:
        self._features.check_values(x.shape)
        center, scale = terms(self._buffers)
        shape = self._features.shape
        if center.ndim == len(shape):
            return center, scale
        return center.reshape(shape), scale.reshape(shape)


def _in_float32(center: Tensor, scale: Tensor, device: torch.device) -> tuple[Tensor, ...]:
    """For a device without float64: the centre, what its rounding leaves over, and the scale."""
    rounded = center.float()
    return tuple(term.float().to(device) for term in (rounded, center - rounded, scale))
