"""Samplers whose values are given by the user, or learned from recorded actions."""

from __future__ import annotations

from collections.abc import Sequence
from reprlib import repr as brief
from typing import Any

import numpy as np

from gym_specs import _tree
from gym_specs._arrays import FLOAT64, as_array, require
from gym_specs._config import integer, warn
from gym_specs._tree import Value
from gym_specs.discretize._levels import Codebook, FlatBox, Grid
from gym_specs.discretize._samplers import DEFAULT_INTERVALS, Intervals, Sampler, per_dimension
from gym_specs.specs._internal import Numbers

# Two quantiles count as the same level if they are closer than this fraction of an even step.
_COINCIDENT = 0.01


class RecordedActions:
    """An array of actions, a nested dict of such arrays, or a Minari dataset."""

    def __init__(self, actions: Value) -> None:
        if hasattr(actions, "iterate_episodes"):
            self._batches = [episode.actions for episode in actions.iterate_episodes()]
        else:
            self._batches = [actions]

    def rows(self, box: FlatBox) -> np.ndarray:
        """The actions of one Box, one flat row each."""
        parts = [self._part(batch, box.path) for batch in self._batches]
        rows = np.concatenate(parts) if parts else np.empty(0)
        shapes = [box.spec._shape, (box.size,)]
        if box.size == 1:
            shapes.append(())
        if rows.shape[1:] not in shapes or not len(rows):
            raise ValueError(
                f"Expected one or more actions of shape {box.spec._shape} along a leading axis, "
                f"got the shape {rows.shape}."
            )
        require(np.isfinite(rows), rows, "finite actions")
        return rows.reshape(len(rows), box.size)

    @staticmethod
    def _part(batch: Value, path: _tree.Path) -> np.ndarray:
        if path and _tree.members(batch) is not None:
            batch = _tree.get(batch, _tree.resolve(batch, path))
        return np.atleast_1d(as_array(batch))


def _is_list_of_lists(value: Value) -> bool:
    is_list = isinstance(value, Sequence) or np.ndim(value) > 0
    return is_list and len(value) > 0 and np.ndim(value[0]) > 0


class LevelsSampler(Sampler):
    """The given values. The discretizer checks them against its bounds.

    :param levels: one list for all dimensions, or one list for each.
    :raises ValueError: for an empty list, or for lists that are nested deeper.
    :raises TypeError: for anything but numbers.
    """

    def __init__(self, levels: Numbers | Sequence[Numbers]) -> None:
        self._is_shared = not _is_list_of_lists(levels)
        rows: Any = [levels] if self._is_shared else levels
        self._rows = [as_array(row).copy() for row in rows]
        if any(row.ndim != 1 or not row.size for row in self._rows):
            raise ValueError(f"Give a list of levels, or one per dimension, got {brief(levels)}.")

    def _resolve(self, box: FlatBox, num_intervals: Intervals) -> Grid:
        rows = self._rows * box.size if self._is_shared else self._rows
        if len(rows) != box.size:
            raise ValueError(f"Expected levels for {box.size} dimensions, got {len(rows)} lists.")
        counts = [len(row) for row in rows]
        box.check_counts(counts)
        if num_intervals is not None and per_dimension(num_intervals, box) != counts:
            raise ValueError(
                f"The levels fix the intervals at {brief(counts)}, got {brief(num_intervals)}. "
                "Leave num_intervals out."
            )
        return Grid(box, rows)


class QuantileSampler(Sampler):
    """Level k of n is the ``(k + 0.5) / n`` quantile of recorded actions, in each dimension.

    Where many actions are alike, levels coincide and the discretizer warns. :class:`KMeansSampler`
    spreads them.

    :param actions: an array with one action in each row, dicts and tuples of such arrays, or a
        Minari dataset. The discretizer checks them against its space.
    """

    def __init__(self, actions: Value) -> None:
        self._actions = RecordedActions(actions)

    def _resolve(self, box: FlatBox, num_intervals: Intervals) -> Grid:
        counts = per_dimension(num_intervals, box)
        columns = self._actions.rows(box).astype(FLOAT64).T
        method: Any = "inverted_cdf" if box.is_integer else "linear"
        levels = [
            np.quantile(column, (np.arange(count) + 0.5) / count, method=method)
            for column, count in zip(columns, counts, strict=True)
        ]
        grid = Grid(box, levels, warns=False)
        _warn_of_repeated_quantiles(box, grid, np.ptp(columns, axis=1))
        return grid


def _warn_of_repeated_quantiles(box: FlatBox, grid: Grid, recorded_ranges: np.ndarray) -> None:
    """Warn if quantiles coincide, as they do for a controller that mostly rests."""
    repeated = []
    for dimension, levels in enumerate(grid.levels):
        even_step = recorded_ranges[dimension] / len(levels)
        if np.any(np.diff(levels.astype(FLOAT64)) <= _COINCIDENT * even_step):
            repeated.append(dimension)
    if repeated:
        what = box.name(f"Levels in the dimensions {brief(repeated)}")
        warn(
            f"{what} repeat, or nearly so, since many recorded actions are alike. Different "
            "indices then give the same action. Use KMeansSampler, or fewer intervals."
        )


class CodebookSampler(Sampler):
    """The given whole actions, as one ``Discrete(len(actions))``.

    :param actions: an array with one action in each row, dicts and tuples of such arrays, or a
        Minari dataset. The discretizer checks them against its space.
    """

    def __init__(self, actions: Value) -> None:
        self._actions = RecordedActions(actions)

    def _resolve(self, box: FlatBox, num_intervals: Intervals) -> Codebook:
        rows = self._actions.rows(box)
        if num_intervals is not None and integer("num_intervals", num_intervals, 1) != len(rows):
            raise ValueError(
                f"The codebook has {len(rows)} actions, got num_intervals={num_intervals}. "
                "Leave num_intervals out."
            )
        return Codebook(box, rows)


class KMeansSampler(Sampler):
    """A codebook of the ``num_intervals`` k-means centres of recorded actions.

    The discretizer raises an ImportError without the extra ``kmeans``.

    :param actions: an array with one action in each row, dicts and tuples of such arrays, or a
        Minari dataset. The discretizer checks them against its space.
    :param seed: the seed of the first centres.
    :raises ValueError: for a negative seed.
    """

    def __init__(self, actions: Value, seed: int = 0) -> None:
        self._actions = RecordedActions(actions)
        self.seed = integer("seed", seed, 0)

    def _resolve(self, box: FlatBox, num_intervals: Intervals) -> Codebook:
        try:
            from sklearn.cluster import KMeans
        except ImportError as error:
            raise ImportError(
                "KMeansSampler needs scikit-learn. Install the extra gym-specs[kmeans]."
            ) from error
        count = DEFAULT_INTERVALS
        if num_intervals is not None:
            count = integer("num_intervals", num_intervals, 1)
        rows = self._actions.rows(box).astype(FLOAT64)
        if count > len(rows):
            raise ValueError(f"{count} centres need as many recorded actions, got {len(rows)}.")
        centres = KMeans(count, n_init=1, random_state=self.seed).fit(rows).cluster_centers_
        centres = centres.clip(rows.min(0), rows.max(0))  # A mean can round past its data.
        if box.is_integer:
            centres = np.rint(centres)
        by_first_dimension = np.lexsort(centres.T[::-1])
        return Codebook(box, centres[by_first_dimension])
