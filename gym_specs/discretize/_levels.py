"""The levels that a sampler places in one Box, and the maps between them and their positions."""

from __future__ import annotations

import math
from reprlib import repr as brief
from typing import Any

import numpy as np
import torch

from gym_specs import _tree
from gym_specs._arrays import (
    FLOAT64,
    INT64,
    ArrayT,
    Constants,
    cast,
    convert,
    is_tracing,
    library,
    require,
    take,
)
from gym_specs._config import warn
from gym_specs.specs._internal import Numeric

MAX_LEVELS = 2**22
FEWER_ACTIONS = "Use multidiscrete=True, or a codebook such as KMeansSampler."

# A codebook compares at most this many numbers at a time.
_CHUNK = 2**22


def check_level_total(total: int) -> None:
    """Refuse more levels than one Box may have."""
    if total > MAX_LEVELS:
        raise ValueError(f"{total} levels are more than {MAX_LEVELS}. Use fewer intervals.")


def count_flat_actions(counts: list[int]) -> int:
    """The product of the numbers of levels, which must fit one int64 index."""
    digits = sum(map(math.log10, counts))
    if digits >= 1000:  # The product would be slow to compute, and too long to print.
        shown = f"about 10**{digits:.0f}"
    elif math.prod(counts) >= 2**63:
        shown = str(math.prod(counts))
    else:
        return math.prod(counts)
    raise ValueError(f"One flat index for {shown} actions does not fit int64. {FEWER_ACTIONS}")


class FlatBox:
    """A Box that is being discretized, flattened to one pair of bounds per dimension.

    ``has_flat_index`` says that one index will stand for all dimensions, so that a sampler can
    refuse too many actions before it places any level.
    """

    def __init__(self, spec: Numeric, path: _tree.Path, has_flat_index: bool = False) -> None:
        self.spec, self.path, self.has_flat_index = spec, path, has_flat_index
        self.low, self.high = (bound.ravel() for bound in spec._full_bounds())
        self.size, self.dtype = self.low.size, self.low.dtype
        self.is_integer = self.dtype.kind != "f"
        if not self.size:
            raise ValueError(f"A Box of shape {spec._shape} has nothing to discretize.")

    def ranges(self) -> list[tuple[float, float]]:
        """The ``(low, high)`` of each dimension as Python numbers. Raises if one is infinite."""
        unbounded = self.spec._unbounded_dimensions()
        if self.is_integer:  # Past this, float64 cannot tell neighbours apart.
            ends = np.abs(np.stack([self.low, self.high]).astype(FLOAT64))
            unbounded = sorted({*unbounded, *np.flatnonzero(ends.max(0) >= 2**52).tolist()})
        if unbounded:
            raise ValueError(
                f"The dimensions {brief(unbounded)} have no finite bounds to divide. Bound them, "
                "or give the values with LevelsSampler, QuantileSampler or a codebook."
            )
        return list(zip(self.low.tolist(), self.high.tolist(), strict=True))

    def checked_levels(self, values: np.ndarray, dimension: int | None = None) -> np.ndarray:
        """Check one dimension's levels, or whole actions, and cast them to the Box's dtype."""
        if dimension is None:
            low, high, where = self.low, self.high, ""
        else:
            low, high = self.low[dimension], self.high[dimension]
            where = f" for dimension {dimension}"
        require(np.isfinite(values), values, f"finite levels{where}")
        levels = convert(values, self.dtype).copy()
        bounds = f"{brief(low.tolist())} to {brief(high.tolist())}"
        require((levels >= low) & (levels <= high), values, f"levels from {bounds}{where}")
        return levels

    def check_counts(self, counts: list[int]) -> None:
        """Raise if these numbers of levels, one for each dimension, exceed a limit."""
        check_level_total(sum(counts))
        if self.has_flat_index:
            count_flat_actions(counts)

    def name(self, what: str) -> str:
        """``what``, followed by the path of this Box if it has one."""
        return f"{what} of {_tree.text(self.path)!r}" if self.path else what

    def warn_of_repeats(self, what: str) -> None:
        """Warn that ``what``, which names some levels, are not distinct."""
        warn(
            f"{self.name(what)} repeat, or collapse in {self.dtype}, so that different indices "
            "give the same action. Use fewer of them, or a wider dtype if rounding is the cause."
        )


class Grid:
    """Levels that are chosen for each dimension on its own. A *digit* is a level's position.

    ``values(digits(x))`` is the action nearest to ``x``, and ``digits(values(d)) == d`` unless
    levels repeat. Both take arrays or tensors with one digit or value per dimension on the last
    axis.

    :param box: the Box, within whose bounds the levels must lie.
    :param levels: one array for each dimension, in any order.
    :param warns: False if the sampler has a better warning of its own about repeats.
    """

    def __init__(self, box: FlatBox, levels: list[np.ndarray], warns: bool = True) -> None:
        self.levels = [box.checked_levels(row, dimension) for dimension, row in enumerate(levels)]
        self.counts = np.array([len(row) for row in self.levels])
        self._offsets = np.cumsum(self.counts) - self.counts
        self._values = Constants(levels=np.concatenate(self.levels), offsets=self._offsets)
        # For each dimension: the borders between its distinct levels, and the digit of each.
        self._finders: list[Constants] = []
        repeated = []
        for dimension, row in enumerate(self.levels):
            distinct, digits = np.unique(row.astype(FLOAT64), return_index=True)
            borders = distinct[:-1] / 2 + distinct[1:] / 2
            self._finders.append(Constants(borders=borders, digits=digits))
            if len(distinct) < len(row):
                repeated.append(dimension)
        if repeated and warns:
            box.warn_of_repeats(f"Levels in the dimensions {brief(repeated)}")

    def values(self, digits: ArrayT) -> ArrayT:
        """The levels that valid digits stand for."""
        constants = self._values.like(digits)
        return take(constants.levels, digits + constants.offsets)

    def digits(self, values: ArrayT) -> ArrayT:
        """For rows of float64 values, the nearest levels. A tie goes to the lower one."""
        xp, columns = library(values), []
        for dimension, finder in enumerate(self._finders):
            constants = finder.like(values)
            column = values[:, dimension]
            if isinstance(column, torch.Tensor):
                column = column.contiguous()
            columns.append(constants.digits[xp.searchsorted(constants.borders, column)])
        return xp.stack(columns, -1)

    def to_config(self) -> dict[str, Any]:
        """A sampler that gives these levels again, as JSON data."""
        return {"type": "levels", "params": {"levels": [row.tolist() for row in self.levels]}}


class RandomGrid(Grid):
    """Intervals, from which each action is drawn anew. ``digits(values(d)) == d`` still holds.

    :param box: the Box that the intervals cover.
    :param middles: for each dimension, the middle of each interval. They serve as ``levels``.
    :param edges: likewise, the first value of each interval.
    """

    def __init__(self, box: FlatBox, middles: list[np.ndarray], edges: list[np.ndarray]) -> None:
        super().__init__(box, middles)
        self.rng = np.random.default_rng()
        self._dtype, self._is_integer = box.dtype, box.is_integer
        firsts = [box.checked_levels(row, dimension) for dimension, row in enumerate(edges)]
        lasts = []
        for dimension, first in enumerate(firsts):
            if box.is_integer:
                before_next = first[1:].astype(INT64) - 1
            else:
                before_next = np.nextafter(first[1:], first[:-1])
            last = np.append(before_next, box.high[dimension]).astype(FLOAT64)
            lasts.append(last)
            self._finders[dimension] = Constants(borders=last[:-1], digits=np.arange(len(last)))
        self._intervals = Constants(
            first=np.concatenate(firsts).astype(FLOAT64),
            last=np.concatenate(lasts),
            offsets=self._offsets,
        )

    def values(self, digits: ArrayT) -> ArrayT:
        """A uniform draw from each interval."""
        xp, constants = library(digits), self._intervals.like(digits)
        first, last = (
            constants.first[digits + constants.offsets],
            constants.last[digits + constants.offsets],
        )
        share = torch.rand_like(first) if xp is torch else self.rng.random(first.shape)
        width = last - first
        step = xp.floor(share * (width + 1)) if self._is_integer else share * width
        return cast(xp.minimum(first + step, last), self._dtype)

    def digits(self, values: ArrayT) -> ArrayT:
        """For rows of float64 values, the intervals that hold them."""
        # In an integer Box, a fraction belongs to the interval of the nearest integer.
        return super().digits(library(values).round(values) if self._is_integer else values)


class Codebook:
    """A list of whole actions, with the interface of a :class:`Grid` that has a single digit."""

    def __init__(self, box: FlatBox, actions: np.ndarray) -> None:
        self._actions = box.checked_levels(actions)
        self.levels = list(self._actions.T)
        self.counts = np.array([len(actions)])
        self._constants = Constants(actions=self._actions, wide=self._actions.astype(FLOAT64))
        if len(np.unique(self._actions, axis=0)) < len(actions):
            box.warn_of_repeats("Actions in the codebook")

    def values(self, digits: ArrayT) -> ArrayT:
        """The actions that valid digits stand for."""
        actions = self._constants.like(digits).actions
        return take(actions, digits).reshape((*digits.shape[:-1], actions.shape[1]))

    def digits(self, values: ArrayT) -> ArrayT:
        """For rows of float64 values, the nearest actions by Euclidean distance."""
        actions = self._constants.like(values).wide

        def nearest(chunk: ArrayT) -> ArrayT:
            return ((chunk[:, None] - actions) ** 2).sum(-1).argmin(-1)[:, None]

        rows = max(_CHUNK // self._actions.size, 1)
        if is_tracing() or len(values) <= rows:  # A loop would fix the batch size of a trace.
            return nearest(values)
        chunks = [values[start : start + rows] for start in range(0, len(values), rows)]
        return library(values).concatenate([nearest(chunk) for chunk in chunks])

    def to_config(self) -> dict[str, Any]:
        """A sampler that gives these actions again, as JSON data."""
        return {"type": "codebook", "params": {"actions": self._actions.tolist()}}
