"""The settings of each kind of fitted scaler, and the checks of its arguments."""

from __future__ import annotations

import math
import numbers
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from reprlib import repr as brief
from typing import Any, ClassVar, Generic, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from gym_specs import _config
from gym_specs._arrays import FLOAT64, Shape, as_array, as_numbers, refuse_masked, require
from gym_specs._tree import Value
from gym_specs.scalers._statistics._formula import FeatureShape, Formula, NoFormula, symlog
from gym_specs.scalers._statistics._summaries import Summary, combine
from gym_specs.specs import Spec

# Work on about this many numbers at a time: it bounds memory, and fits a processor's cache.
_CHUNK_NUMBERS = 2**16
_LEAST_CHUNK_ROWS = 16

S = TypeVar("S", bound=Summary)


@dataclass(frozen=True)
class Settings(ABC, Generic[S]):
    """How data becomes a summary, and a summary a formula.

    Law: a scaler's results depend on its settings and its summary, and on nothing else. A kind
    adds its own fields, names its summary, and says what centre and scale follow from one.
    """

    clip: float | None
    shared_axes: Shape

    summary_type: ClassVar[type[Summary]]
    # The kind's own fields, and the constructor's arguments that are arrays of statistics.
    own_names: ClassVar[tuple[str, ...]]
    statistic_names: ClassVar[tuple[str, ...]]
    # Numbers by which a state_dict differs from that of another kind with the same names.
    marks: ClassVar[tuple[float, ...]] = ()

    @abstractmethod
    def center_and_scale(self, summary: S) -> tuple[np.ndarray, np.ndarray]:
        """The terms of ``(x - center) / scale``."""

    def statistics(self, summary: S) -> dict[str, np.ndarray]:
        """A summary as the constructor takes it, without its count."""
        return {name: getattr(summary, name) for name in self.statistic_names}

    @property
    def is_logarithmic(self) -> bool:
        """Whether the summary is that of the ``symlog`` of the values."""
        return False

    def measured(self, values: np.ndarray) -> np.ndarray:
        """What the summary is taken of."""
        return symlog(values) if self.is_logarithmic else values

    def ends(self, summary: S) -> tuple[np.ndarray, np.ndarray] | None:
        """The values that must become exactly -1 and 1, if there are any."""
        return None

    def summary_of_bounds(self, spec: Spec) -> Summary | None:
        """The statistics that a space's bounds give, for the kinds that take them from there."""
        return None

    def formula(self, summary: S | None) -> Formula:
        """The formula for a summary, not yet prepared."""
        if summary is None:
            return NoFormula()
        center, scale = self.center_and_scale(summary)
        if summary.count:
            features = FeatureShape(summary.shape, self.pooled_axes(summary.shape), True)
            return Formula(center, scale, self.clip, features, self.ends(summary))
        features = FeatureShape.of_given(summary.shape)
        center, scale = center.reshape(features.shape), scale.reshape(features.shape)
        return Formula(center, scale, self.clip, features, self.ends(summary))

    def pooled_axes(self, shape: Shape) -> Shape:
        """``shared_axes`` for observations of a shape, counted from the front."""
        if not self.shared_axes:
            return ()
        ndim = len(shape)
        axes = {axis % ndim for axis in self.shared_axes if -ndim <= axis < ndim}
        if len(axes) != len(self.shared_axes):
            raise ValueError(
                f"shared_axes={self.shared_axes} must be different axes of one observation, which "
                f"has the shape {shape}. The batch axis does not count."
            )
        return tuple(sorted(axes))

    def summarize(self, batch: Value) -> Summary | None:
        """The summary of one batch, or None if it is empty."""
        rows = _as_rows(batch)
        pooled = self.pooled_axes(tuple(rows.shape[1:]))
        width = math.prod(rows.shape[1:])
        if pooled and not width:
            return None
        step = max(_CHUNK_NUMBERS // max(width, 1), self.least_chunk_rows(rows))
        total = None
        for start in range(0, len(rows), step):
            try:
                chunk = self.measured(as_array(rows[start : start + step]))
                total = combine(total, self.summary_type.of(chunk, pooled))
            except ValueError as error:
                if not start:
                    raise
                raise ValueError(f"{error} Indices count from row {start}.") from None
        if rows.dtype is torch.bfloat16 and hasattr(total, "resolution"):  # NumPy saw float32.
            return replace(cast(Any, total), resolution=torch.finfo(torch.bfloat16).eps)
        return total

    def least_chunk_rows(self, rows: np.ndarray | Tensor) -> int:
        """The fewest observations that are worth a summary of their own."""
        return _LEAST_CHUNK_ROWS


def _as_rows(batch: Value) -> np.ndarray | Tensor:
    if isinstance(batch, list) and batch and isinstance(batch[0], Tensor):
        raise TypeError(
            "A batch is one tensor, got a list of them. Use torch.stack for observations, or "
            "(item[0] for item in loader) for the columns that a DataLoader gives."
        )
    refuse_masked(batch)
    rows = as_numbers(batch)
    if rows.ndim == 0:
        raise ValueError(f"A batch has one leading axis, got the single value {brief(batch)}.")
    return rows


def as_clip(clip: object) -> float | None:
    return None if clip is None else _config.number("clip", clip, above=0)


def as_axes(given: object) -> Shape:
    """``shared_axes=`` as a sorted tuple."""
    axes = given.tolist() if hasattr(given, "tolist") else given
    axes = list(axes) if isinstance(axes, (list, tuple, range)) else [axes]
    if any(isinstance(axis, bool) or not isinstance(axis, numbers.Integral) for axis in axes):
        raise TypeError(f"shared_axes must be integers, such as (0, 1), got {brief(given)}.")
    if len(set(axes)) != len(axes):
        raise ValueError(f"shared_axes names an axis twice: {brief(given)}. Name each once.")
    return tuple(sorted(map(int, axes)))


def statistic(name: str, value: Value) -> np.ndarray:
    """Finite float64 numbers. Strings count, since YAML reads ``1e-3`` as one."""
    refuse_masked(value)
    try:
        array = as_array(value) if isinstance(value, Tensor) else np.asarray(value)
        values = np.array(array.tolist() if array.dtype.kind == "U" else array, FLOAT64)
        if array.dtype.kind not in "biufU":
            raise TypeError
        if isinstance(value, (list, bool)) and bool in map(type, np.array(value, object).flat):
            raise TypeError  # NumPy would read a stray "true" in a file as 1.
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must be an array of numbers, got {brief(value)}.") from None
    require(np.isfinite(values), array, f"finite numbers for {name}")
    return values


def statistics_pair(
    count: object, shared_axes: Shape, **given: Value
) -> tuple[np.ndarray, np.ndarray, int] | None:
    """Two statistics of one shape and their count, or None if neither is given."""
    count, (first, second) = _config.integer("count", count, 0), given
    if count >= 2**63:
        raise ValueError(f"count must fit int64, got {brief(count)}.")
    missing = [name for name, value in given.items() if value is None]
    if len(missing) == 2 and not count:
        return None
    if missing:
        raise ValueError(f"{missing[0]} is missing. Give both {first} and {second}, or neither.")
    a, b = (statistic(name, value) for name, value in given.items())
    if a.shape != b.shape and (count or (a.ndim and b.ndim)):
        raise ValueError(f"{first} has the shape {a.shape}, but {second} has {b.shape}.")
    a, b = (np.array(part, order="C") for part in np.broadcast_arrays(a, b))
    if has_shared_axes(a.shape, shared_axes) or not (a.ndim or count):
        return a, b, count
    try:  # The shared axes may be left out, as in one number for each channel.
        return np.expand_dims(a, shared_axes), np.expand_dims(b, shared_axes), count
    except ValueError:
        raise ValueError(
            f"{first} of shape {a.shape} does not go with shared_axes={shared_axes}. Give it the "
            "shape of one observation, with 1 on each shared axis."
        ) from None


def has_shared_axes(shape: Shape, shared_axes: Shape) -> bool:
    """Whether statistics have the size 1 on each shared axis."""
    return all(-len(shape) <= axis < len(shape) and shape[axis] == 1 for axis in shared_axes)
