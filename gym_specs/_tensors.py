"""Array helpers that need torch at import, and so cannot be in ``_arrays.py``."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from gym_specs._arrays import DTYPES, FLOAT32, is_bool, torch_dtype

TORCH_DTYPES: dict[np.dtype, torch.dtype] = {dtype: torch_dtype(dtype) for dtype in DTYPES}
NUMPY_DTYPES = {dtype: numpy_dtype for numpy_dtype, dtype in TORCH_DTYPES.items()}
NUMPY_DTYPES[torch.bfloat16] = FLOAT32


def select(condition: Tensor, x: Tensor, otherwise: Tensor) -> Tensor:
    """``torch.where`` in the dtype of ``x``, even one that torch 2.9 or onnxruntime lacks."""
    if is_bool(x):
        return (condition & x) | (~condition & otherwise)
    if not x.dtype.is_signed and x.dtype.itemsize > 1:
        return torch.where(condition, x.long(), otherwise.long()).to(x.dtype)
    return torch.where(condition, x, otherwise.to(x.dtype))


@torch.jit.script_if_tracing
def _assert_in_trace(ok: Tensor, message: str) -> Tensor:
    """An assertion that torch.jit.trace keeps. It drops those that are not scripted."""
    torch._assert(bool(ok.all()), message)
    return ok


def assert_later(ok: Tensor, message: str) -> None:
    """Assert on a device or in a trace that all flags are true, without waiting for it."""
    if torch.jit.is_tracing():
        _assert_in_trace(ok, message)
    else:
        torch._assert_async(ok.all(), message)
