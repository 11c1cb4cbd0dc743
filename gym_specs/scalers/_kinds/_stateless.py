"""Scalers that need no data."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling

from gym_specs import _config
from gym_specs._arrays import FLOAT32, FLOAT64, Array, as_array, as_tensor, cast, limits, to_unit
from gym_specs._tensors import TORCH_DTYPES
from gym_specs._tree import Value
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._registry import register_observation_scaler
from gym_specs.scalers._statistics._formula import clipped
from gym_specs.scalers._statistics._settings import as_clip
from gym_specs.scalers._statistics._watch import Watch
from gym_specs.specs._internal import DType

_DTYPES = tuple(TORCH_DTYPES)
# The most that one weighted average in float32 changes a number by, relative to it.
_AVERAGING_ERROR = 2**-22


@register_observation_scaler
class IdentityObservationScaler(ObservationScaler):
    """Leaves any value untouched."""

    @staticmethod
    def get_type() -> str:
        return "identity"

    def transform(self, x: Value) -> Value:
        return x

    reverse_transform = transform_numpy = reverse_transform_numpy = transform


def changes_nothing(scaler: ObservationScaler) -> bool:
    """Whether it is the identity, and no subclass of that with a transform of its own."""
    return type(scaler).transform is IdentityObservationScaler.transform


class _PixelSettings(NamedTuple):
    """The checked arguments of a pixel scaler."""

    maximum: float
    dtype: np.dtype
    clip: float | None

    @classmethod
    def checked(cls, maximum: float, dtype: DType, clip: float | None) -> _PixelSettings:
        top = _config.number("maximum", maximum, above=0)
        if dtype is None:
            dtype = np.min_scalar_type(int(top)) if top.is_integer() and top > 1 else FLOAT32
        pixel = np.dtype(
            str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype
        )
        if pixel not in _DTYPES or top > limits(pixel)[1]:
            raise ValueError(f"dtype must be numeric and hold the maximum {top:g}, got {dtype}.")
        return cls(top, pixel, as_clip(clip))

    @classmethod
    def from_buffer(cls, buffer: Tensor) -> _PixelSettings:
        maximum, position, clip = as_array(buffer).view(FLOAT64).tolist()
        if position not in range(len(_DTYPES)):
            raise ValueError(f"The settings {buffer.tolist()} are not those of a pixel scaler.")
        return cls.checked(maximum, _DTYPES[int(position)], None if clip == math.inf else clip)

    def as_buffer(self, device: torch.device | None) -> Tensor:
        """The bits of float64 in an integer tensor, which half() and float() leave alone."""
        numbers = np.array([self.maximum, _DTYPES.index(self.dtype), self.clip or math.inf])
        with torch.inference_mode(False):  # Nothing could write to a tensor made for inference.
            return torch.tensor(numbers.view(np.int64), device=device)


@register_observation_scaler
class PixelObservationScaler(ObservationScaler):
    """``x / maximum``. The reverse gives the nearest pixel from 0 to ``maximum``.

    :param maximum: the value that becomes 1.
    :param dtype: what the reverse gives. By default that is the smallest unsigned dtype that holds
        a whole ``maximum`` above 1, and float32 for any other.
    :param clip: keeps the results within ``[-clip, clip]``.
    :raises ValueError: if ``maximum`` is not positive, or ``dtype`` cannot hold it.
    """

    settings: Tensor

    def __init__(
        self, maximum: float = 255, *, dtype: str | None = None, clip: float | None = None
    ) -> None:
        super().__init__()
        self._show(_PixelSettings.checked(maximum, dtype, clip), None)
        self.register_load_state_dict_post_hook(_read_settings)

    @staticmethod
    def get_type() -> str:
        return "pixel"

    @property
    def maximum(self) -> float:
        """The value that becomes 1."""
        return self._current().maximum

    @property
    def dtype(self) -> str:
        """The name of the dtype that the reverse gives."""
        return self._current().dtype.name

    @property
    def clip(self) -> float | None:
        """The results stay within [-clip, clip]."""
        return self._current().clip

    def transform(self, x: Value) -> Tensor:
        return self._scale(as_tensor(x))

    def reverse_transform(self, x: Value) -> Tensor:
        return self._reverse(as_tensor(x))

    def transform_numpy(self, x: Value) -> np.ndarray:
        return self._scale(as_array(x))

    def reverse_transform_numpy(self, x: Value) -> np.ndarray:
        return np.asarray(self._reverse(as_array(x)))

    def extra_repr(self) -> str:
        return f"maximum={self.maximum:g}"

    def _scale(self, x: Array) -> Array:
        settings = self._current()
        return clipped(to_unit(x, settings.maximum), settings.clip)

    def _reverse(self, x: Array) -> Array:
        maximum, dtype, _ = self._current()
        pixels = (cast(x, FLOAT64) * maximum).clip(0, maximum)
        return cast(pixels if dtype.kind == "f" else pixels.round(), dtype)

    def _show(self, settings: _PixelSettings, device: torch.device | None) -> None:
        self._settings = settings
        self.register_buffer("settings", settings.as_buffer(device))
        self._watch = Watch(self.settings)

    def _current(self) -> _PixelSettings:
        """The settings, once any write into the buffer has been taken over."""
        if not is_compiling() and self._watch.is_touched():
            self._undo_rounding()
            _read_settings(self)
        return self._settings

    @property
    def _buffers(self) -> dict[str, Tensor | None]:
        self._undo_rounding()  # Before each averaging, or the errors would add up.
        return self.__dict__["_buffers"]

    @_buffers.setter
    def _buffers(self, buffers: dict[str, Tensor | None]) -> None:
        self.__dict__["_buffers"] = buffers

    def _undo_rounding(self) -> None:
        """Put the settings back if torch has only averaged their bits, which it does in float32."""
        watch = None if is_compiling() else self.__dict__.get("_watch")
        if watch is None or not watch.is_touched():
            return
        shown, known = watch.tensor.cpu(), self._settings.as_buffer(torch.device("cpu"))
        went_through_float32 = torch.equal(shown.float().long(), shown)
        if went_through_float32 and ((shown - known).abs() <= known * _AVERAGING_ERROR).all():
            watch.tensor.copy_(known)
            self._watch = Watch(watch.tensor)

    def _apply(
        self, fn: Callable[[Tensor], Tensor], recurse: bool = True
    ) -> PixelObservationScaler:
        settings = self._current()
        super()._apply(fn, recurse)
        self._show(settings, self.settings.device)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_settings": self._current(), "_watch": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # 0.1.0 pickled the settings one by one.
        settings = state.get("_settings") or _PixelSettings(
            state["_maximum"], state["_dtype"], state["_clip"]
        )
        self._show(settings, self.settings.device)


def _read_settings(scaler: PixelObservationScaler, _: object = None) -> None:
    """Scale by what the buffer shows, or put it back if that is not valid."""
    settings = scaler._settings
    try:
        settings = _PixelSettings.from_buffer(scaler.settings)
    finally:
        scaler._show(settings, scaler.settings.device)
