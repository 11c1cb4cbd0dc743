"""The one formula behind every fitted scaler: ``(x - center) / scale``, and its inverse."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gym_specs._arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Constants,
    as_array,
    cast,
    leading_axes,
)

# In float32, the centre's rounding error, in units of the result, grows with |center| / scale.
_MAX_FLOAT32_OFFSET = 8


def _standardize(x: Array, center: Array, scale: Array) -> Array:
    result = x - center
    result /= scale
    return result


def clipped(x: Array, clip: float | None) -> Array:
    return x if clip is None else x.clip(-clip, clip)


def nonzero(scale: np.ndarray) -> np.ndarray:
    """A constant feature is moved to 0, and not stretched."""
    return np.where(scale > 0, scale, 1.0)


class Formula:
    """Works in float64, or in float32 for inputs that fit it when that is as good.

    A scaler keeps one for life, so that a wrapper can call it without nn.Module in between.
    """

    def __init__(self) -> None:
        self.reset(None, None)

    def reset(
        self, terms: Any, clip: float | None, broadcast: bool = False, ends: Any = None
    ) -> None:
        """``terms`` are the centre and the scale. ``ends`` must come out as exactly -1 and 1."""
        self._clip, self._broadcast, self._ends = clip, broadcast, ends
        self._shape = None if terms is None else terms[0].shape
        self._vector_shape = self._shape or None  # On scalars, NumPy gives no arrays.
        self.move(terms)
        if terms is not None:  # Now, since torch.compile cannot trace it.
            self._settle()

    def move(self, terms: Any) -> None:
        """New terms of the same shape. All that follows from them waits until it is needed."""
        self._terms, self._is_settled = terms, False
        self._terms_by_dtype: dict[np.dtype, Any] = {}
        self._unclipped_float32: np.dtype | None = None

    def _settle(self) -> None:
        center, scale = terms = self._terms
        if ((scale > 1e-30) & (scale < 1e30) & (abs(center) / _MAX_FLOAT32_OFFSET <= scale)).all():
            narrow = center.astype(FLOAT32), scale.astype(FLOAT32)
            ends = self._ends
            if ends is None or (abs(_standardize(np.array(ends, FLOAT32), *narrow)) == 1).all():
                terms = narrow
        self._is_settled = True
        self._wide = Constants(center=center, scale=scale)
        self._narrow = Constants(center=terms[0], scale=terms[1])
        self._terms_by_dtype = {FLOAT32: terms, FLOAT64: self._terms}
        self._float32_center, self._float32_scale = terms
        if terms is not self._terms and self._clip is None:
            self._unclipped_float32 = FLOAT32

    def check(self, shape: tuple[int, ...]) -> None:
        features = self._shape
        if features is None:
            raise ValueError(
                "This scaler is not built. Call fit() or fit_with_env(), or give its constructor "
                "the statistics."
            )
        if not self._broadcast or len(shape) < len(features):
            leading_axes(shape, features)
        elif any(
            n not in (1, given) for n, given in zip(features[::-1], shape[::-1], strict=False)
        ):
            raise ValueError(f"Statistics of shape {features} do not broadcast to {tuple(shape)}.")

    def on_array(self, x: Any) -> np.ndarray:
        if type(x) is np.ndarray and x.shape == self._vector_shape:
            dtype = x.dtype
            if dtype is self._unclipped_float32:  # The commonest step. A call would cost 5% of it.
                result = x - self._float32_center
                result /= self._float32_scale
                return result
            if terms := self._terms_by_dtype.get(dtype):
                result = _standardize(x, terms[0], terms[1])
                return (result if self._clip is None else clipped(result, self._clip)).astype(
                    FLOAT32
                )
        x = as_array(x)
        fixed = self._constants(x, x.itemsize < 4 or x.dtype == FLOAT32)
        return np.asarray(clipped(_standardize(x, fixed.center, fixed.scale), self._clip), FLOAT32)

    def on_learned_array(self, x: Any) -> np.ndarray:
        """If a checked ``x`` has just moved the terms, float64 is quicker than to settle them."""
        if self._is_settled or type(x) is not np.ndarray or not x.ndim:
            return self.on_array(x)
        center, scale = self._terms
        result = _standardize(x, center, scale)
        return (result if self._clip is None else clipped(result, self._clip)).astype(FLOAT32)

    def _constants(self, x: Array, narrow: bool) -> Any:
        self.check(x.shape)
        if not self._is_settled:
            if is_dynamo_compiling():  # It cannot trace the choice of float32.
                return Constants(center=self._terms[0], scale=self._terms[1]).like(x)
            self._settle()
        return (self._narrow if narrow else self._wide).like(x)

    def on_tensor(self, x: Tensor) -> Tensor:
        dtype = x.dtype
        fixed = self._constants(
            x, dtype.itemsize < 4 or (dtype.itemsize == 4 and dtype.is_floating_point)
        )
        if dtype != fixed.center.dtype:
            x = x.to(fixed.center.dtype)
        return clipped(_standardize(x, fixed.center, fixed.scale), self._clip).float()

    def reverse(self, x: Array) -> Array:
        fixed = self._constants(x, narrow=False)
        return cast(cast(x, FLOAT64) * fixed.scale + fixed.center, FLOAT32)
