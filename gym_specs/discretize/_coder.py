"""The map between an index and an action, for one Box."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from torch import Tensor

from gym_specs import specs
from gym_specs._arrays import (
    BOOL,
    FLOAT64,
    INT8,
    INT64,
    Array,
    Constants,
    as_array,
    as_numbers,
    cast,
    check_shape,
    is_bool,
    leading_axes,
    library,
    require,
)
from gym_specs._config import warn
from gym_specs._indices import Indices
from gym_specs.discretize._levels import (
    FEWER_ACTIONS,
    Codebook,
    FlatBox,
    Grid,
    RandomGrid,
    count_flat_actions,
)
from gym_specs.specs._axes import ends_with

MANY_ACTIONS = 65_536
# All actions are laid out in a table while that takes no more than this many numbers.
MAX_TABLE_NUMBERS = 2**17

_INTEGER_TYPES = frozenset({int, np.int64, np.int32})


class Coder:
    def __init__(
        self, box: FlatBox, levels: Grid | Codebook, multidiscrete: bool, categorical: bool
    ) -> None:
        self.box, self.levels = box, levels
        self._shape = box.spec._shape
        self._is_flat = isinstance(levels, Codebook) or not multidiscrete
        self._is_one_hot = not categorical
        counts = levels.counts
        index: Any = (
            specs.Categorical(self._size()) if self._is_flat else specs.MultiCategorical(counts)
        )
        self.spec = index if categorical else index.to_one_hot_spec()
        self.spec.metadata.add(specs.SpecMetadata.ACTION)
        self._indices: Indices = index._indices
        # The two commonest steps skip the general path: an int in the table, and a row of digits.
        self._table, self._table_rows = np.empty(0), 0
        is_row = categorical and not self._is_flat and len(self._shape) == 1
        self._digits_shape = self._shape if is_row else None
        if self._is_flat:
            self._radix = Constants(counts=counts, strides=index.n // np.cumprod(counts))
            if index.n * box.size <= MAX_TABLE_NUMBERS and not isinstance(levels, RandomGrid):
                self._table = self._values(np.arange(index.n))
                self._table_rows = index.n if categorical and self._shape else 0

    def _size(self) -> int:
        size = count_flat_actions(self.levels.counts.tolist())
        if size > MANY_ACTIONS and isinstance(self.levels, Grid):
            name = self.box.name("The flat action space")
            warn(f"{name} has {size} actions, too many to explore. {FEWER_ACTIONS}")
        return size

    def _values(self, index: Array) -> Array:
        if self._is_flat:
            if self._table.size and not isinstance(index, Tensor):
                return np.asarray(self._table.take(index, 0))
            fixed = self._radix.like(index)
            index = index[..., None] // fixed.strides % fixed.counts
        values = self.levels.values(index)
        return values if len(self._shape) == 1 else values.reshape(values.shape[:-1] + self._shape)

    def decode(self, index: Any) -> Array:
        x = as_numbers(index)
        if self._is_one_hot:
            return self._values(self._indices.from_one_hot(x))
        if is_bool(x):
            raise TypeError(f"Expected an index, got the bool {index}.")
        return self._values(self._indices.checked(x))

    def decode_one(self, index: Any) -> np.ndarray:
        """The action for one step of one environment."""
        if type(index) in _INTEGER_TYPES and 0 <= index < self._table_rows:
            return self._table[index].copy()
        if type(index) is np.ndarray and index.dtype is INT64 and index.shape == self._digits_shape:
            return self.levels.values(self._indices.checked(index))
        return self.decode_batch((), index)

    def decode_batch(self, batch: tuple[int, ...], index: Any) -> np.ndarray:
        """As :meth:`decode`, to NumPy, for exactly these leading axes."""
        x = as_array(index)
        if x.shape != batch + self.spec._shape:
            if self.spec._shape == () and x.shape == (*batch, 1):
                x = x[..., 0]
            check_shape(x.shape, batch + self.spec._shape)
        return self.decode(x)

    def encode(self, action: Any) -> Array:
        x = as_numbers(action)
        batch = leading_axes(x.shape, self._shape)
        wide = cast(x, FLOAT64)
        require(library(x).isfinite(wide), x, "a finite action")
        digits = self.levels.digits(wide.reshape((-1, self.box.size)))
        if self._is_flat:
            digits = (digits * self._radix.like(x).strides).sum(-1)
        index = digits.reshape(batch + self._indices.shape)
        if self._is_one_hot:
            return self._indices.one_hot(index, BOOL if isinstance(x, Tensor) else INT8)
        return index[()]

    def encode_loosely(self, action: Any) -> Array:
        """As :meth:`encode`, but one action may come in any shape of its size, as in Gymnasium."""
        x = as_numbers(action)
        if math.prod(x.shape) == self.box.size and not ends_with(x.shape, self._shape):
            x = x.reshape(self._shape)
        return self.encode(x)
