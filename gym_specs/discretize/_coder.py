"""The map between an index and an action, for one Box."""

from __future__ import annotations

import math

import numpy as np
from torch import Tensor

from gym_specs import specs
from gym_specs._arrays import (
    BOOL,
    FLOAT64,
    INT8,
    INT64,
    INTEGER_TYPES,
    Array,
    ArrayT,
    Constants,
    as_array,
    as_numbers,
    cast,
    check_shape,
    is_bool,
    leading_axes,
    library,
    require,
    widest_float,
)
from gym_specs._config import warn
from gym_specs._tree import Value
from gym_specs.discretize._levels import (
    FEWER_ACTIONS,
    Codebook,
    FlatBox,
    Grid,
    RandomGrid,
    count_flat_actions,
)
from gym_specs.specs._internal import CategoricalBase, Numbers, ends_with

MANY_ACTIONS = 65_536
# All actions are precomputed if their table has at most this many numbers.
MAX_TABLE_NUMBERS = 2**17


class Coder:
    """The map between the agent's indices and the actions of one Box.

    ``levels`` maps an action to digits and back. This class packs those digits into the form of
    ``spec``: one row-major index or one index per dimension, plain or one-hot. ``encode(decode(i))
    == i`` unless levels repeat, and ``decode(encode(a))`` is the nearest action that the agent can
    take. Both take any leading axes, and return the library that they get.
    """

    def __init__(
        self, box: FlatBox, levels: Grid | Codebook, multidiscrete: bool, categorical: bool
    ) -> None:
        self.box, self.levels = box, levels
        self._shape = box.spec._shape
        self._is_flat = isinstance(levels, Codebook) or not multidiscrete
        self._is_one_hot = not categorical
        index: CategoricalBase
        if self._is_flat:
            size = self._size()
            index = specs.Categorical(size)
            self._radix = Constants(counts=levels.counts, strides=size // np.cumprod(levels.counts))
        else:
            index = specs.MultiCategorical(levels.counts)
        self.spec = index if categorical else index.to_one_hot_spec()
        self.spec.metadata.add(specs.SpecMetadata.ACTION)
        self._indices = index._indices

        # decode_one has fast paths for the two commonest cases. The first is an int that indexes
        # the table of all actions.
        self._table = np.empty(0)
        self._table_rows = 0
        is_fixed = not isinstance(levels, RandomGrid)
        if self._is_flat and is_fixed and size * box.size <= MAX_TABLE_NUMBERS:
            self._table = self._values(np.arange(size))
            if categorical and self._shape:
                self._table_rows = size
        # The second is one index per dimension, for a Box of one axis.
        is_row = categorical and not self._is_flat and len(self._shape) == 1
        self._digits_shape = self._shape if is_row else None

    def _size(self) -> int:
        """The number of flat actions. Warns if they are too many to explore."""
        size = count_flat_actions(self.levels.counts.tolist())
        if size > MANY_ACTIONS and isinstance(self.levels, Grid):
            name = self.box.name("The flat action space")
            warn(f"{name} has {size} actions, too many to explore. {FEWER_ACTIONS}")
        return size

    def _values(self, index: ArrayT) -> ArrayT:
        """The actions for checked indices."""
        if self._is_flat:
            if self._table.size and not isinstance(index, Tensor):
                return np.asarray(self._table.take(index, 0))
            radix = self._radix.like(index)
            index = index[..., None] // radix.strides % radix.counts
        values = self.levels.values(index)
        return values if len(self._shape) == 1 else values.reshape(values.shape[:-1] + self._shape)

    def decode(self, index: Numbers) -> Array:
        """The actions for indices. One that is not in ``spec`` is an error."""
        x = as_numbers(index)
        if self._is_one_hot:
            return self._values(self._indices.from_one_hot(x))
        if is_bool(x):
            raise TypeError(f"Expected an index, got the bool {index}.")
        return self._values(self._indices.checked(x))

    def decode_one(self, index: Value) -> np.ndarray:
        """The action for one step of one environment."""
        if type(index) in INTEGER_TYPES and 0 <= index < self._table_rows:
            return self._table[index].copy()
        if type(index) is np.ndarray and index.dtype is INT64 and index.shape == self._digits_shape:
            return self.levels.values(self._indices.checked(index))
        return self.decode_batch((), index)

    def decode_batch(self, batch: tuple[int, ...], index: Numbers) -> np.ndarray:
        """As :meth:`decode`, to NumPy, for exactly these leading axes."""
        x = as_array(index)
        if x.shape != batch + self.spec._shape:
            if self.spec._shape == () and x.shape == (*batch, 1):
                x = x[..., 0]
            check_shape(x.shape, batch + self.spec._shape)
        return self.decode(x)

    def encode(self, action: Numbers) -> Array:
        """The indices of the nearest levels. An action that is not finite is an error."""
        x = as_numbers(action)
        if widest_float(x) is not FLOAT64:  # The borders between levels need float64.
            return self.encode(x.cpu()).to(x.device)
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

    def encode_loosely(self, action: Numbers) -> Array:
        """As :meth:`encode`, but one action may come in any shape of its size, as in Gymnasium."""
        x = as_numbers(action)
        if math.prod(x.shape) == self.box.size and not ends_with(x.shape, self._shape):
            x = x.reshape(self._shape)
        return self.encode(x)
