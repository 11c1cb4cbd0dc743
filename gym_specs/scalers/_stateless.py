"""Scalers that need no data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gym_specs import _config
from gym_specs._arrays import (
    FLOAT32,
    FLOAT64,
    TORCH_DTYPES,
    Array,
    as_array,
    as_tensor,
    cast,
    limits,
    to_unit,
)
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._fitted import as_clip
from gym_specs.scalers._formula import clipped
from gym_specs.scalers._registry import register_observation_scaler

_DTYPES = tuple(TORCH_DTYPES)


@register_observation_scaler
class IdentityObservationScaler(ObservationScaler):
    """Leaves any value untouched."""

    @staticmethod
    def get_type() -> str:
        return "identity"

    def transform(self, x: Any) -> Any:
        return x

    reverse_transform = transform_numpy = reverse_transform_numpy = transform


@register_observation_scaler
class PixelObservationScaler(ObservationScaler):
    """``x / maximum``. The reverse gives the nearest pixel from 0 to ``maximum``, in ``dtype``.

    By default that is the smallest unsigned dtype that holds a whole ``maximum`` above 1, and
    float32 for any other.
    """

    settings: Tensor

    def __init__(
        self, maximum: float = 255, *, dtype: str | None = None, clip: float | None = None
    ) -> None:
        super().__init__()
        self._configure(maximum, dtype, clip)
        self.register_load_state_dict_post_hook(_read_settings)

    def _configure(self, maximum: Any, dtype: Any, clip: Any) -> None:
        top = _config.number("maximum", maximum, above=0)
        if dtype is None:
            dtype = np.min_scalar_type(int(top)) if top.is_integer() and top > 1 else FLOAT32
        pixel = np.dtype(
            str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype
        )
        if pixel not in _DTYPES or top > limits(pixel)[1]:
            raise ValueError(f"dtype must be numeric and hold the maximum {top:g}, got {dtype}.")
        self._maximum, self._dtype, self._clip = top, pixel, as_clip(clip)
        device = self.settings.device if "settings" in self._buffers else None
        settings = np.array([top, _DTYPES.index(pixel), self._clip or math.inf])
        # The bits of float64 in an integer tensor, which half() and float() leave alone.
        self.register_buffer("settings", torch.tensor(settings.view(np.int64), device=device))

    @staticmethod
    def get_type() -> str:
        return "pixel"

    @property
    def maximum(self) -> float:
        """The value that becomes 1."""
        return self._maximum

    @property
    def dtype(self) -> str:
        """The name of the dtype that the reverse gives."""
        return self._dtype.name

    @property
    def clip(self) -> float | None:
        """The results stay within [-clip, clip]."""
        return self._clip

    def _reverse(self, x: Array) -> Array:
        pixels = (cast(x, FLOAT64) * self._maximum).clip(0, self._maximum)
        return cast(pixels if self._dtype.kind == "f" else pixels.round(), self._dtype)

    def transform(self, x: Any) -> Tensor:
        return clipped(to_unit(as_tensor(x), self._maximum), self._clip)

    def reverse_transform(self, x: Any) -> Tensor:
        return self._reverse(as_tensor(x))

    def transform_numpy(self, x: Any) -> np.ndarray:
        return clipped(to_unit(as_array(x), self._maximum), self._clip)

    def reverse_transform_numpy(self, x: Any) -> np.ndarray:
        return np.asarray(self._reverse(as_array(x)))

    def extra_repr(self) -> str:
        return f"maximum={self._maximum:g}"


def _read_settings(scaler: PixelObservationScaler, _: Any) -> None:
    maximum, dtype, clip = as_array(scaler.settings).view(FLOAT64).tolist()
    scaler._configure(maximum, _DTYPES[int(dtype)], None if clip == math.inf else clip)
