"""Checks that a value fits a space. The bounds of a Box are checked only for ids."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from reprlib import repr as brief

import numpy as np
from gymnasium import Space, spaces
from gymnasium.spaces import GraphInstance

from gym_specs import _tree
from gym_specs._arrays import Shape, as_array, check_shape, convert, require
from gym_specs._host._own_spaces import OneHotSpace
from gym_specs._host._spaces import ATTRIBUTE
from gym_specs._indices import Indices
from gym_specs._tree import Value


class NumberCheck:
    """Checks the shape of a space's arrays and the range of any indices, and casts them."""

    def __init__(self, space: Space, dtype: np.dtype | None = None) -> None:
        self.shape: Shape = space.shape or ()
        self._dtype = np.dtype(space.dtype if dtype is None else dtype)
        self._check_range = _range_check_for(space)

    def __call__(self, value: object, rows: Shape = ()) -> np.ndarray:
        """Return the checked array. ``rows`` is the batch axes that it must have.

        A cast that would lose a fraction or overflow is an error.
        """
        x = as_array(value)
        if rows or x.shape != self.shape:
            check_shape(x.shape, rows + self.shape)
        if self._check_range is not None:
            self._check_range(x)
        return x if x.dtype is self._dtype else convert(x, self._dtype)


def _range_check_for(space: Space) -> Callable[[np.ndarray], object] | None:
    if isinstance(space, OneHotSpace):
        return Indices(space.nvec).from_one_hot
    if isinstance(space, spaces.MultiBinary):
        return Indices(2).checked
    if isinstance(space, spaces.Discrete):
        return Indices(space.n, space.start).checked
    if isinstance(space, spaces.MultiDiscrete):
        return Indices(space.nvec, space.start).checked
    if isinstance(space, spaces.Box) and "ID" in getattr(space, ATTRIBUTE, {}).get("tags", ()):
        return partial(_check_ids, space.low, space.high)
    return None


def _check_ids(low: np.ndarray, high: np.ndarray, x: np.ndarray) -> None:
    require((x >= low) & (x <= high), x, "an id within the bounds of its Box")


def require_finite(x: np.ndarray, expected: str = "finite numbers") -> None:
    # For small arrays, searching the flags' bytes is three times as fast as all().
    if x.dtype.kind == "f" and b"\0" in np.isfinite(x).tobytes():
        require(np.isfinite(x), x, expected)


def branch_of(value: object, count: int) -> int:
    """Check a OneOf's pair ``(index, value)`` against ``count`` branches, and return the index."""
    if not isinstance(value, tuple) or len(value) != 2:
        raise TypeError(f"Expected a pair (index, value), got {brief(value)}.")
    index = as_array(value[0]).tolist()
    if type(index) is not int or not 0 <= index < count:
        raise ValueError(f"Expected an index from 0 to {count - 1}, got {index}.")
    return index


def has_edges(value: object, may_have: bool) -> bool:
    """Whether a graph has edges. Raises for a malformed graph, or edges that it may not have."""
    if not isinstance(value, GraphInstance):
        raise TypeError(f"Expected a GraphInstance, got {brief(value)}.")
    if value.edges is None and value.edge_links is None:
        return False
    if not may_have or value.edges is None or value.edge_links is None:
        raise ValueError("A graph has both edges and edge_links, with an edge spec, or neither.")
    return True


def count_rows(nesting: object, rows: Value) -> int:
    """The size of a nested Gymnasium batch. Raises unless all leaves have that size."""
    counts: set[int] = set()

    def count(_: object, part: object) -> None:
        if isinstance(part, (str, Mapping)) or not hasattr(part, "__len__") or _is_scalar(part):
            raise TypeError(f"Expected rows along a leading axis, got {brief(part)}.")
        counts.add(len(part))

    _tree.zip_leaves(count, nesting, rows)
    if len(counts) > 1:
        raise ValueError(f"Expected as many rows in each leaf, got {sorted(counts)}.")
    return max(counts, default=0)


def _is_scalar(part: object) -> bool:
    return getattr(part, "ndim", None) == 0
