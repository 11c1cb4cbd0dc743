"""Scalers that need no data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gym_specs import _config
from gym_specs._arrays import FLOAT32, FLOAT64, ArrayT, as_array, as_tensor, cast, limits, to_unit
from gym_specs._compat import Retired
from gym_specs._tensors import TORCH_DTYPES
from gym_specs._tree import Value
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._registry import register_observation_scaler
from gym_specs.scalers._statistics._formula import clipped
from gym_specs.scalers._statistics._settings import as_clip
from gym_specs.specs._internal import DType

_DTYPES = tuple(TORCH_DTYPES)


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
    def from_tensor(cls, tensor: Tensor) -> _PixelSettings:
        bits = as_array(tensor)
        is_valid = bits.shape == (3,) and bits.dtype == np.int64
        if not is_valid or bits.view(FLOAT64)[1] not in range(len(_DTYPES)):
            raise ValueError(f"The settings {bits.tolist()} are not those of a pixel scaler.")
        maximum, position, clip = bits.view(FLOAT64).tolist()
        return cls.checked(maximum, _DTYPES[int(position)], None if clip == math.inf else clip)

    def as_tensor(self) -> Tensor:
        """The entry of a ``state_dict``: the bits of float64 numbers, as integers."""
        numbers = np.array([self.maximum, _DTYPES.index(self.dtype), self.clip or math.inf])
        return torch.from_numpy(numbers.view(np.int64))


@register_observation_scaler
class PixelObservationScaler(ObservationScaler):
    """``x / maximum``. The reverse gives the nearest pixel from 0 to ``maximum``.

    :param maximum: the value that becomes 1.
    :param dtype: what the reverse gives. By default that is the smallest unsigned dtype that holds
        a whole ``maximum`` above 1, and float32 for any other.
    :param clip: keeps the results within ``[-clip, clip]``.
    :raises ValueError: if ``maximum`` is not positive, or ``dtype`` cannot hold it.
    """

    def __init__(
        self, maximum: float = 255, *, dtype: str | None = None, clip: float | None = None
    ) -> None:
        super().__init__()
        self._settings = _PixelSettings.checked(maximum, dtype, clip)

    @staticmethod
    def get_type() -> str:
        return "pixel"

    @property
    def maximum(self) -> float:
        """The value that becomes 1."""
        return self._settings.maximum

    @property
    def dtype(self) -> str:
        """The name of the dtype that the reverse gives."""
        return self._settings.dtype.name

    @property
    def clip(self) -> float | None:
        """The results stay within [-clip, clip]."""
        return self._settings.clip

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

    def _scale(self, x: ArrayT) -> ArrayT:
        return clipped(to_unit(x, self._settings.maximum), self._settings.clip)

    def _reverse(self, x: ArrayT) -> ArrayT:
        maximum, dtype, _ = self._settings
        pixels = (cast(x, FLOAT64) * maximum).clip(0, maximum)
        return cast(pixels if dtype.kind == "f" else pixels.round(), dtype)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """The settings are no buffer, since averaging one would round their bits."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "settings"] = self._settings.as_tensor()

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        rest = dict(state_dict)
        settings = rest.pop(prefix + "settings", None)
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        if settings is None:
            missing_keys.append(prefix + "settings")
            return
        try:
            self._settings = _PixelSettings.from_tensor(settings)
        except ValueError as error:
            error_msgs.append(f"The state of the scaler {prefix!r} is not valid: {error}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_settings" not in state:  # 0.1.0 pickled them one by one.
            self._settings = _PixelSettings(state["_maximum"], state["_dtype"], state["_clip"])
        # Up to 0.3.0, the settings were also a buffer, which a hook read after each load.
        self._buffers.pop("settings", None)
        vars(self).pop("_watch", None)
        hooks = self._load_state_dict_post_hooks
        for key in [key for key, hook in hooks.items() if hook is Retired]:
            del hooks[key]
