"""The one formula behind every fitted scaler: ``(x - center) / scale``, and its inverse."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gym_specs._arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Constants,
    Shape,
    as_array,
    cast,
    has_float64,
    leading_axes,
    widest_float,
)
from gym_specs._tree import Value

# In float32, the centre's rounding error, in units of the result, grows with |center| / scale.
_MAX_FLOAT32_OFFSET = 8
NOT_BUILT = (
    "This scaler is not built. Call fit() or fit_with_env(), or give its constructor "
    "the statistics."
)


def clipped(x: Array, clip: float | None) -> Array:
    return x if clip is None else x.clip(-clip, clip)


def nonzero(scale: np.ndarray) -> np.ndarray:
    """A constant feature is moved to 0, and not stretched."""
    return scale + np.logical_not(scale)  # Half the time of np.where, and a step may need it.


def _standardize(x: Array, center: Array, scale: Array) -> Array:
    result = x - center
    result /= scale
    return result


class Features(NamedTuple):
    """The shapes that statistics serve: their own, with any size on the ``free`` axes."""

    shape: Shape
    free: Shape
    # Measured statistics belong to one number of axes. Given ones broadcast.
    is_measured: bool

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

    It works in float64, or in float32 for inputs that fit it when that is as good. To *settle* is
    to make that choice. It takes longer than a wrapper's step, so it waits until it is needed.
    ``ends`` are values that must come out as exactly -1 and 1.
    """

    _is_settled = False
    # One observation of this shape skips the general checks.
    _quick_shape: Shape | None = None

    def __init__(
        self,
        center: np.ndarray,
        scale: np.ndarray,
        clip: float | None,
        features: Features,
        ends: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self._center, self._scale, self._clip = center, scale, clip
        self.features, self._ends = features, ends

    def settle(self) -> None:
        """Choose the precision for small dtypes, and prepare the terms for torch."""
        if self._is_settled:
            return
        self._narrow_center, self._narrow_scale = self._terms_for_float32()
        self._wide = self._narrow = Constants(center=self._center, scale=self._scale)
        is_narrow = self._narrow_center is not self._center
        if is_narrow:
            self._narrow = Constants(center=self._narrow_center, scale=self._narrow_scale)
        self._stays_float32 = is_narrow and self._clip is None
        self._is_settled = True
        self._quick_shape = self.features.shape or None  # On scalars, NumPy gives no arrays.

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
        # A wrapper's step is written out, since each call would cost 5% of it.
        if type(x) is np.ndarray and x.shape == self._quick_shape:
            dtype = x.dtype
            if dtype is FLOAT32:
                result = x - self._narrow_center
                result /= self._narrow_scale
                if self._stays_float32:
                    return result
                return clipped(result, self._clip).astype(FLOAT32)
            if dtype is FLOAT64 and self._clip is None:
                result = x - self._center
                result /= self._scale
                return result.astype(FLOAT32)
        x = as_array(x)
        terms = self._terms(x, narrow=x.itemsize < 4 or x.dtype == FLOAT32)
        return np.asarray(clipped(_standardize(x, terms.center, terms.scale), self._clip), FLOAT32)

    def on_learned_array(self, x: Value) -> np.ndarray:
        """If a checked ``x`` has just moved the terms, float64 is quicker than to settle them."""
        if self._is_settled or type(x) is not np.ndarray or not x.ndim:
            return self.on_array(x)
        result = x - self._center
        result /= self._scale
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

    def reverse(self, x: Array, dtype: np.dtype = FLOAT32) -> Array:
        """Undo the scaling of an array or a tensor."""
        if widest_float(x) is FLOAT32:
            fixed = self._split_terms(x)
            return x.float() * fixed.scale + fixed.rest + fixed.center
        terms = self._terms(x, narrow=False)
        return cast(cast(x, FLOAT64) * terms.scale + terms.center, dtype)

    # What an action is reversed by.
    to_action = reverse

    def _split_terms(self, x: Tensor) -> Any:
        """For a device without float64: the centre as a float32, and what that leaves over."""
        self._terms(torch.empty(x.shape, device="meta"), narrow=False)  # For its checks.
        return self._split.like(x)

    @cached_property
    def _split(self) -> Constants:
        center, scale = self._center.astype(FLOAT32), self._scale.astype(FLOAT32)
        return Constants(center=center, rest=(self._center - center).astype(FLOAT32), scale=scale)

    def _terms(self, x: Array, narrow: bool) -> Any:
        self.features.check_values(x.shape)
        if not self._is_settled:
            if is_dynamo_compiling():  # It cannot trace the choice of float32.
                return Constants(center=self._center, scale=self._scale).like(x)
            self.settle()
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

    def to_action(self, x: Array, dtype: np.dtype = FLOAT32) -> Array:
        """As :meth:`reverse`, but any value gives the constant of a constant feature."""
        self.features.check_values(x.shape)
        terms = self._held.like(x)
        return cast(cast(x, FLOAT64) * terms.scale + terms.center, dtype)


class NoFormula(Formula):
    """Stands in while there are no statistics, and refuses every value."""

    def __init__(self) -> None:
        pass

    def settle(self) -> None:
        pass

    def on_learned_array(self, x: Value) -> np.ndarray:
        return self.on_array(x)

    def _terms(self, x: Array, narrow: bool) -> Any:
        raise ValueError(NOT_BUILT)
