"""Exact equality of nested values."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from gym_specs._arrays import as_array
from gym_specs._tree import Value, check_depth


def same(a: Value, b: Value, depth: int = 0) -> bool:
    """``a == b`` as one bool, even where arrays or tensors are inside."""
    check_depth(depth)
    if a is b:
        return True
    if isinstance(a, (np.ndarray, Tensor)) or isinstance(b, (np.ndarray, Tensor)):
        return np.array_equal(_without_torch(a), _without_torch(b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key], depth + 1) for key in a)
    if isinstance(a, (list, tuple)) and type(a) is type(b):
        return len(a) == len(b) and all(same(x, y, depth + 1) for x, y in zip(a, b, strict=True))
    if isinstance(a, np.generic) or isinstance(b, np.generic):
        return np.isscalar(a) and np.isscalar(b) and bool(a == b)
    return bool(a == b)


def _without_torch(value: Value) -> Value:
    return as_array(value) if isinstance(value, Tensor) else value
