"""Helpers that work on NumPy arrays and torch tensors alike.

Agents run without torch, so it is imported only when a tensor or a device is passed in.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from reprlib import repr as brief
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from gym_specs import _tree
from gym_specs._tree import Function, Value

if TYPE_CHECKING:
    import torch
    from numpy.typing import ArrayLike
    from torch import Tensor
    from typing_extensions import TypeIs

ArrayOrTensor: TypeAlias = "np.ndarray | Tensor"
# For a function that returns arrays for arrays, and tensors for tensors.
ArrayT = TypeVar("ArrayT", np.ndarray, "Tensor")
# An array or a tensor, where only the run-time value tells which. Prefer the two types above.
Array = Any
Shape = tuple[int, ...]

# Pixel scalers store a dtype by its position here, so only append.
_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"
DTYPES = tuple(map(np.dtype, _NAMES.split()))
# Keyed by dtype code, because torch.compile in torch 2.9 cannot hash a NumPy dtype.
_NAME_OF = {dtype.str: dtype.name for dtype in DTYPES}
BOOL, INT8, INT64, UINT64 = map(np.dtype, ("bool", "int8", "int64", "uint64"))
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")
INTEGER_TYPES = frozenset({int, np.int64, np.int32})


def is_tensor(value: object) -> TypeIs[Tensor]:
    """``isinstance(value, torch.Tensor)``, without importing torch."""
    if type(value) is np.ndarray:
        return False
    loaded = sys.modules.get("torch")
    return loaded is not None and isinstance(value, loaded.Tensor)


def as_array(value: object) -> np.ndarray:
    """Convert numbers to an array, which may share memory with ``value``."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if is_tensor(value):
        if value.dtype is library(value).bfloat16:
            value = value.float()
        value = value.numpy(force=value.requires_grad or not value.is_cpu)
    try:
        array = np.asarray(value)
    except (RuntimeError, TypeError):  # It holds tensors with gradients, or on a device.
        if not isinstance(value, (tuple, list)):
            raise
        return as_array([as_array(part) for part in value])
    except ValueError:
        raise ValueError(f"Expected numbers in rows of one length, got {brief(value)}.") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"Expected real numbers of at most 64 bits, got {brief(value)}.")
    return array


def as_tensor(value: object) -> Tensor:
    """Convert numbers to a tensor of the same dtype, which may share memory with ``value``."""
    if is_tensor(value):
        return value
    import torch

    array = as_array(value)
    if not (array.flags.writeable and array.flags.c_contiguous and array.dtype.isnative):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array)


def as_numbers(value: object) -> Array:
    """Return a tensor as it is, and convert anything else to an array."""
    return value if is_tensor(value) else as_array(value)


def map_numbers(function: Function, value: Value, kinds: type | tuple[type, ...]) -> Value:
    """Apply a function to each instance of ``kinds`` in nested dicts, lists and tuples."""
    if isinstance(value, kinds):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_numbers(function, part, kinds) for key, part in value.items()}
    if not isinstance(value, (tuple, list)):
        return value
    parts = [map_numbers(function, part, kinds) for part in value]
    return value._make(parts) if hasattr(value, "_make") else type(value)(parts)


def stack_rows(rows: Sequence[Value]) -> Value:
    """Stack nested values into one nested batch of new arrays."""
    return _tree.build(lambda path, _: np.stack([_tree.get(row, path) for row in rows]), rows[0])


def row_at(batch: Value, row: int) -> Value:
    """One row of a nested batch of arrays, which shares their memory."""
    return _tree.build(lambda _, leaf: leaf[row], batch)


def device_of(value: object) -> torch.device | None:
    """The device of the first tensor in dicts and tuples, or None if there is none."""
    if is_tensor(value):
        return value.device
    if isinstance(value, Mapping):
        value = tuple(value.values())
    if type(value) is not tuple:
        return None
    for part in value:
        if (device := device_of(part)) is not None:
            return device
    return None


def to_device(x: object, device: torch.device | None) -> Array:
    """Convert numbers to a tensor on ``device``, or to an array if that is None."""
    if device is None:
        return as_array(x)
    tensor = as_tensor(x)
    return tensor if tensor.device == device else tensor.to(device)


def all_to_device(value: Value, device: torch.device | None) -> Value:
    """As :func:`to_device`, for every array and tensor in a nested value."""
    import torch

    return map_numbers(lambda x: to_device(x, device), value, (np.ndarray, torch.Tensor))


def has_float64(device: torch.device) -> bool:
    """Whether a device supports float64. Apple's MPS does not."""
    if device.type in ("cpu", "cuda", "meta"):
        return True
    import torch

    try:
        torch.empty(1, dtype=torch.float64, device=device)
    except TypeError:
        return False
    return True


def widest_float(x: ArrayOrTensor) -> np.dtype:
    """float64, unless ``x`` lies on a device that lacks it."""
    return FLOAT32 if is_tensor(x) and not has_float64(x.device) else FLOAT64


def refuse_masked(value: object) -> None:
    """Raise for masked arrays, because ``np.asarray`` would silently drop the mask."""
    if type(value) is np.ndarray:
        return
    parts = value if isinstance(value, (list, tuple)) else [value]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise ValueError(
            "Got a masked array, whose hidden values would be counted. Drop those rows, as "
            "np.ma.compress_rows does, or fill them."
        )


def library(x: ArrayOrTensor) -> ModuleType:
    """The module that handles ``x``: ``torch`` or ``numpy``."""
    return sys.modules["torch"] if is_tensor(x) else np


def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return getattr(sys.modules["torch"], _NAME_OF[dtype.str])


def cast(x: ArrayT, dtype: np.dtype) -> ArrayT:
    return x.to(torch_dtype(dtype)) if is_tensor(x) else x.astype(dtype, copy=False)


def take(table: ArrayT, index: ArrayT | tuple[ArrayT, ...]) -> ArrayT:
    """``table[index]``, which torch 2.9 lacks for unsigned integers wider than a byte."""
    if isinstance(table, np.ndarray) or table.dtype.is_signed or table.dtype.itemsize == 1:
        return table[index]
    return table.long()[index].to(table.dtype)


def clip(x: ArrayT, low: ArrayT, high: ArrayT) -> ArrayT:
    """``x.clip(low, high)`` in a form that exports to ONNX with per-element bounds."""
    xp = library(x)
    return xp.minimum(xp.maximum(x, low), high)


def to_unit(pixels: ArrayT, brightest: float) -> ArrayT:
    """``pixels / brightest`` in float32, with one copy."""
    result = cast(pixels, FLOAT32)
    if result is pixels:
        return pixels / brightest
    result /= brightest
    return result


def is_bool(x: ArrayOrTensor) -> bool:
    return x.dtype is library(x).bool if is_tensor(x) else x.dtype.kind == "b"


def is_float(x: ArrayOrTensor) -> bool:
    return x.is_floating_point() if is_tensor(x) else x.dtype.kind == "f"


def is_tracing() -> bool:
    """Whether torch is recording a graph, in which values that Python reads would be fixed."""
    loaded = sys.modules.get("torch")
    return loaded is not None and (loaded.compiler.is_compiling() or loaded.jit.is_tracing())


def is_readable(x: ArrayOrTensor) -> bool:
    """Whether Python can look at the values without waiting for a device or breaking a trace."""
    return not is_tensor(x) or (x.is_cpu and not is_tracing())


def require(ok: ArrayOrTensor, values: ArrayOrTensor, expected: str) -> None:
    """Raise a ValueError that shows the first of ``values`` where ``ok`` is false.

    On a device or in a trace the flags cannot be read, so an assertion is queued there instead.
    """
    if is_tensor(ok):
        if not is_readable(ok):
            from gym_specs._tensors import assert_later

            assert_later(ok, f"Expected {expected}.")
            return
        ok = ok.numpy()
    if np.count_nonzero(ok) != ok.size:
        index = tuple(map(int, np.unravel_index(np.argmin(ok), ok.shape)))
        where = f" at index {list(index)}" if index else ""
        raise ValueError(f"Expected {expected}, got {brief(values[index].tolist())}{where}.")


def leading_axes(shape: tuple[int, ...], expected: tuple[int, ...]) -> tuple[int, ...]:
    """The batch axes in front of an ``expected`` shape."""
    # Only the trailing axes are compared, or torch.export would fix the size of the batch.
    shape, extra = tuple(shape), len(shape) - len(expected)
    if extra < 0 or shape[extra:] != expected:
        raise ValueError(
            f"Expected the shape {tuple(expected)}, after any batch axes, got {shape}."
        )
    return shape[:extra]


def check_shape(shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise ValueError(f"Expected the shape {tuple(expected)}, got {tuple(shape)}.")


def check_batch(shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    """Raise unless ``shape`` is ``expected`` with exactly one batch axis in front."""
    if len(shape) != len(expected) + 1 or tuple(shape[1:]) != expected:
        wanted = ", ".join(["B", *map(str, expected)])
        raise ValueError(
            f"Expected a batch of the shape ({wanted}), got {tuple(shape)}. A batch has exactly "
            "one leading axis, also for a single value."
        )


def common_size(batches: Mapping[str, ArrayOrTensor]) -> int:
    """The batch size that all of these named arrays share. Raises if they differ."""
    (first, batch), *others = batches.items()
    for name, other in others:
        if other.shape[0] != batch.shape[0]:
            raise ValueError(
                f"{first!r} has {batch.shape[0]} rows, and {name!r} has {other.shape[0]}. Give "
                "each the same number."
            )
    return batch.shape[0]


def limits(dtype: np.dtype) -> tuple[float, float]:
    """The smallest and the largest value of a dtype."""
    if dtype.kind == "f":
        return -math.inf, math.inf
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _as_whole(values: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rounded values, and flags for those below and above an integer dtype's range."""
    low, high = limits(dtype)
    if values.dtype.kind == "f":
        whole = np.rint(values.astype(FLOAT64))
        return whole, whole < low, whole >= high + 1
    # NumPy 2.0 can crash on a comparison with an int that is outside the array's dtype.
    own_low, own_high = limits(values.dtype)
    return values, values < max(low, own_low), values > min(high, own_high)


def convert(values: np.ndarray, dtype: np.dtype, expected: str = "") -> np.ndarray:
    """Change dtype. Floats may round; overflow and lost fractions are errors."""
    if values.dtype == dtype:
        return values
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            result = values.astype(dtype)
        require(np.isfinite(result) | ~np.isfinite(values), values, f"numbers that fit {dtype}")
        return result
    whole, under, over = _as_whole(values, dtype)
    fits = (whole == values) & ~(under | over)
    require(fits, values, expected or f"whole numbers that fit {dtype}")
    return values.astype(dtype)


def saturate(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert to another dtype, clipping values that do not fit to its range."""
    if dtype.kind == "f":
        wide, top = values.astype(FLOAT64), float(np.finfo(dtype).max)
        return np.where(np.isinf(wide), wide, wide.clip(-top, top)).astype(dtype)
    whole, under, over = _as_whole(values, dtype)
    result = np.where(under | over, 0, whole).astype(dtype)
    result[under], result[over] = limits(dtype)
    return result


class _Named:
    """A SimpleNamespace that torch.compile can construct."""

    def __init__(self, arrays: Mapping[str, ArrayOrTensor]) -> None:
        for name, array in arrays.items():
            setattr(self, name, array)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Array: ...


class Constants:
    """Constant arrays, cached as NumPy arrays and as tensors on each device.

    ``constants.like(x).name`` is the array ``name`` in a form that can be combined with ``x``.
    """

    def __init__(self, **arrays: ArrayLike | None) -> None:
        self._arrays = {name: np.array(value) for name, value in arrays.items()}
        self.numpy = _Named(self._arrays)
        self._tensors: dict[torch.device, _Named] = {}
        self._prepare_for_export()

    def _prepare_for_export(self) -> None:
        """Make the CPU tensors now: strict torch.export keeps tensors, but loses arrays."""
        self._on_cpu: _Named | None = None
        if sys.modules.get("torch") is None or is_tracing():
            return
        import torch

        if torch.is_inference_mode_enabled():  # Autograd refuses tensors made for inference.
            with torch.inference_mode(False):
                self._prepare_for_export()
        else:
            self._on_cpu = _Named({name: torch.from_numpy(a) for name, a in self._arrays.items()})

    def like(self, x: ArrayOrTensor) -> _Named:
        """The constants as arrays if ``x`` is an array, or else as tensors on its device."""
        if type(x) is np.ndarray or not is_tensor(x):  # The first test saves a call.
            return self.numpy
        if x.is_cpu and self._on_cpu is not None:  # These are safe to use in a trace.
            return self._on_cpu
        return self.on(x.device)

    def on(self, device: torch.device) -> _Named:
        """The constants as tensors on a device."""
        if is_tracing():  # Tensors made during a trace must not be cached.
            return self._copy_to(device)
        if device not in self._tensors:
            import torch

            with torch.inference_mode(False):
                self._tensors[device] = self._copy_to(device)
        return self._tensors[device]

    def _copy_to(self, device: torch.device) -> _Named:
        if self._on_cpu is None:
            import torch

            return _Named({n: torch.as_tensor(a, device=device) for n, a in self._arrays.items()})
        return _Named({name: getattr(self._on_cpu, name).to(device) for name in self._arrays})

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_tensors": {}, "_on_cpu": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._prepare_for_export()


def broadcast_mask(mask: ArrayT, over: ArrayT) -> ArrayT:
    """Append axes of size 1 to a mask, so that it broadcasts against ``over``."""
    return mask[(..., *[None] * (over.ndim - mask.ndim))]
