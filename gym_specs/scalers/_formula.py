"""The one formula behind every fitted scaler: ``(x - center) / scale``, and its inverse."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gym_specs._arrays import FLOAT32, Array, Constants, leading_axes

# In float32, the centre's rounding error, in units of the result, grows with |center| / scale.
_MAX_FLOAT32_OFFSET = 8
_FITS_FLOAT32 = (torch.float32, torch.float16, torch.bfloat16, torch.uint8, torch.int8, torch.int16)


def standardize(x: Array, center: Array, scale: Array) -> Array:
    result = x - center
    result /= scale
    return result


def clipped(x: Array, clip: float | None) -> Array:
    return x if clip is None else x.clip(-clip, clip)


def nonzero(scale: np.ndarray) -> np.ndarray:
    """A constant feature is moved to 0, and not stretched."""
    return np.where(scale > 0, scale, 1.0)


def check_features(shape: tuple[int, ...], features: tuple[int, ...], broadcast: bool) -> None:
    tail = shape[max(len(shape) - len(features), 0) :]
    if not broadcast or len(tail) != len(features):
        leading_axes(shape, features)
    elif any(size not in (1, given) for size, given in zip(features, tail, strict=True)):
        raise ValueError(f"Statistics of shape {features} do not broadcast to {tuple(shape)}.")


class TorchTerms:
    """The centre and the scale as tensors: float32 where that is as good, otherwise float64."""

    def __init__(self, center: np.ndarray, scale: np.ndarray, ends: Any = None) -> None:
        """``ends`` are values that must come out as exactly -1 and 1."""
        self._wide = self._narrow = Constants(center=center, scale=scale)
        moderate = (scale > 1e-30) & (scale < 1e30) & (abs(center) / _MAX_FLOAT32_OFFSET <= scale)
        if moderate.all():
            narrow = center.astype(FLOAT32), scale.astype(FLOAT32)
            if ends is None or (abs(standardize(np.array(ends, FLOAT32), *narrow)) == 1).all():
                self._narrow = Constants(center=narrow[0], scale=narrow[1])

    def apply(self, x: Tensor) -> Tensor:
        fixed = (self._narrow if x.dtype in _FITS_FLOAT32 else self._wide).on(x.device)
        return standardize(x.to(fixed.center.dtype), fixed.center, fixed.scale).float()

    def reverse(self, x: Tensor) -> Tensor:
        fixed = self._wide.on(x.device)
        return restore(x.double(), fixed.center, fixed.scale).float()


def restore(x: Array, center: Array, scale: Array) -> Array:
    return x * scale + center
