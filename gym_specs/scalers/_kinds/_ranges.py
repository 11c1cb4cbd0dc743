"""Scaling a range to [-1, 1]: that of all the data, or that between two quantiles."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from reprlib import repr as brief
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gym_specs import _config
from gym_specs._arrays import ArrayT, as_array, library, require
from gym_specs.scalers._kinds._fitted import BufferScaler, FittedScaler
from gym_specs.scalers._registry import register_observation_scaler
from gym_specs.scalers._statistics._formula import Formula, FormulaWithConstants
from gym_specs.scalers._statistics._settings import (
    Settings,
    as_axes,
    as_clip,
    has_shared_axes,
    statistic,
    statistics_pair,
)
from gym_specs.scalers._statistics._summaries import MAX_VALUES, Extremes, Sketch
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric

# A range of up to this many times the dtype's eps, relative to its values, is noise on a constant.
_ROUNDING_STEPS = 4

S = TypeVar("S", bound=Extremes | Sketch)


def is_within_rounding(low: ArrayT, high: ArrayT, resolution: Any) -> ArrayT:
    """Where a range is only rounding noise, in a dtype with that relative rounding step."""
    magnitude = library(low).maximum(abs(low), abs(high))
    return high / 2 - low / 2 <= _ROUNDING_STEPS / 2 * resolution * magnitude


@dataclass(frozen=True)
class RangeSettings(Settings[S]):
    """Maps a range to [-1, 1]. One within the rounding of the data counts as a constant."""

    # For a range with constant features.
    formula_type: ClassVar[type[FormulaWithConstants]] = FormulaWithConstants

    @abstractmethod
    def range(self, summary: S) -> tuple[np.ndarray, np.ndarray]:
        """The values that become -1 and 1."""

    def center_and_scale(self, summary: S) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.range(summary)
        center, scale = self.terms(low, high, is_within_rounding(low, high, summary.resolution))
        return np.asarray(center), np.asarray(scale)

    @classmethod
    def terms(cls, low: ArrayT, high: ArrayT, is_constant: ArrayT) -> tuple[ArrayT, ArrayT]:
        """The centre and the scale of a range. Its ends are halved first, against overflow."""
        return low / 2 + high / 2, library(low).where(is_constant, 1.0, high / 2 - low / 2)

    def formula(self, summary: S | None) -> Formula:
        formula = super().formula(summary)
        if summary is None:
            return formula
        low, high = self.range(summary)
        is_constant = is_within_rounding(low, high, summary.resolution)
        if not is_constant.any():
            return formula
        return self.formula_type(formula, is_constant, low / 2 + high / 2)

    def _resolution_if_needed(self, summary: S) -> dict[str, np.ndarray]:
        """The resolution is stored only where it changes a result."""
        if not summary.resolution:
            return {}
        low, high = self.range(summary)
        matters = (is_within_rounding(low, high, summary.resolution) & (low < high)).any()
        return {"resolution": np.array(summary.resolution)} if matters else {}


@dataclass(frozen=True)
class MinMaxSettings(RangeSettings[Extremes]):
    """The range is that of all the data, or the bounds of a space."""

    summary_type = Extremes
    own_names = ()
    statistic_names = ("minimum", "maximum")

    def range(self, summary: Extremes) -> tuple[np.ndarray, np.ndarray]:
        return summary.minimum, summary.maximum

    def ends(self, summary: Extremes) -> tuple[np.ndarray, np.ndarray]:
        return self.range(summary)

    def statistics(self, summary: Extremes) -> dict[str, np.ndarray]:
        return super().statistics(summary) | self._resolution_if_needed(summary)

    def summary_of_bounds(self, spec: Spec) -> Extremes:
        if not isinstance(spec, Numeric):
            raise TypeError(f"Min-max scaling needs a Box, got {spec._summary()}.")
        if unbounded := spec._unbounded_dimensions():
            raise ValueError(
                f"The dimensions {brief(unbounded)} are unbounded, so min-max scaling has no "
                "range. Use fit() on data, or a standard scaler."
            )
        bounds = Extremes.of(np.stack(spec._full_bounds()), self.pooled_axes(spec._shape))
        return replace(bounds, resolution=0.0)  # Close bounds are no rounding noise.


@dataclass(frozen=True)
class QuantileSettings(RangeSettings[Sketch]):
    """The range lies between two quantiles."""

    lower: float
    upper: float

    summary_type = Sketch
    own_names = ("lower", "upper")
    statistic_names = ("sketch", "level_sizes")

    def range(self, summary: Sketch) -> tuple[np.ndarray, np.ndarray]:
        low, high = summary.quantiles([self.lower, self.upper])
        return low, high

    def statistics(self, summary: Sketch) -> dict[str, np.ndarray]:
        arrays = {"sketch": summary.rows(), "level_sizes": np.array(summary.sizes())}
        return arrays | self._resolution_if_needed(summary)


@register_observation_scaler
class MinMaxObservationScaler(BufferScaler):
    """``(x - minimum) / (maximum - minimum) * 2 - 1``. A constant feature becomes 0.

    :param minimum: given with ``maximum``, or else set by fitting. Given statistics broadcast.
    :param maximum: the values that become 1.
    :param clip: keeps the results within ``[-clip, clip]``.
    :param count: the number of values behind each given statistic. It fixes their shape.
    :param shared_axes: axes of one observation that pool their statistics.
    :param resolution: the relative rounding step of the data, which fitting takes from its dtype.
        A range of up to ``4 * resolution`` times the size of its values counts as a constant.
    :raises ValueError: for statistics that are not finite, do not match, or are out of order.

    >>> MinMaxObservationScaler(0, 10).transform(torch.tensor([0, 5, 10]))
    tensor([-1.,  0.,  1.])
    """

    _settings_type: type[MinMaxSettings] = MinMaxSettings

    def __init__(
        self,
        minimum: ArrayLike | None = None,
        maximum: ArrayLike | None = None,
        *,
        clip: float | None = None,
        count: int = 0,
        shared_axes: int | Sequence[int] = (),
        resolution: float = 0.0,
    ) -> None:
        settings = self._settings_type(as_clip(clip), as_axes(shared_axes))
        resolution = _config.number("resolution", resolution, least=0)
        given = statistics_pair(count, settings.shared_axes, minimum=minimum, maximum=maximum)
        if given is not None:
            require(given[0] <= given[1], given[0], "a minimum that does not exceed the maximum")
        super().__init__(settings, None if given is None else Extremes(*given, resolution))

    @staticmethod
    def get_type() -> str:
        return "min_max"

    def _terms_of_buffers(self, buffers: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        return self._settings_type.terms(*self._range_of_buffers(buffers))

    def _range_of_buffers(self, buffers: Mapping[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
        """The ends of the range, and where it counts as a constant."""
        low, high, resolution = buffers["minimum"], buffers["maximum"], buffers["resolution"]
        return low, high, is_within_rounding(low, high, 0.0 if resolution is None else resolution)


def _read_only(name: str, doc: str) -> property:
    """An entry of a quantile scaler's ``state_dict`` as an attribute."""

    def get(scaler: FittedScaler) -> Tensor | None:
        array = scaler._state.as_arrays().get(name)
        return None if array is None else torch.from_numpy(array.copy())

    def refuse_a_change(scaler: FittedScaler, value: Tensor) -> None:
        # functional_call assigns each entry of a state_dict, so the present value must pass.
        present = get(scaler)
        if present is None or not np.array_equal(present.numpy(), as_array(value)):
            raise AttributeError(
                f"A quantile scaler's {name} cannot be set. Use fit() or load_state_dict()."
            )

    return property(get, refuse_a_change, doc=doc)


@register_observation_scaler
class QuantileObservationScaler(FittedScaler):
    """Maps the ``lower`` and ``upper`` quantiles to -1 and 1, so outliers do not set the range.

    The quantiles are exact up to 6,656 values, and within 0.4% in rank after that.

    :param lower: the share of the data that falls below -1.
    :param upper: the share of the data that falls below 1.
    :param clip: keeps the results within ``[-clip, clip]``.
    :param sketch: with ``level_sizes`` and ``count``, the summary as ``to_config`` gives it.
    :param shared_axes: axes of one observation that pool their statistics.
    :param resolution: as for :class:`MinMaxObservationScaler`.
    :raises ValueError: unless ``0 <= lower < upper <= 1``, or if the summary's parts do not match.
    """

    _settings_type = QuantileSettings

    # The sketch grows with the data and only whole ones are valid, so it is kept in no buffer.
    sketch = _read_only("sketch", "A copy of the weighted sample, as ``to_config`` gives it.")
    level_sizes = _read_only("level_sizes", "A copy of the number of rows in each level.")
    count = _read_only("count", "The number of values behind each quantile.")

    def __init__(
        self,
        lower: float = 0.01,
        upper: float = 0.99,
        *,
        clip: float | None = None,
        sketch: ArrayLike | None = None,
        level_sizes: ArrayLike | None = None,
        count: int = 0,
        shared_axes: int | Sequence[int] = (),
        resolution: float = 0.0,
    ) -> None:
        lower = _config.number("lower", lower, least=0)
        upper = _config.number("upper", upper, above=lower)
        if upper > 1:
            raise ValueError(f"upper is a share of the data, at most 1, got {upper!r}.")
        settings = QuantileSettings(as_clip(clip), as_axes(shared_axes), lower, upper)
        count = _config.integer("count", count, 0)
        resolution = _config.number("resolution", resolution, least=0)
        summary = None
        if sketch is not None or level_sizes is not None or count:
            summary = _read_sketch(sketch, level_sizes, count, resolution)
            if not has_shared_axes(summary.shape, settings.shared_axes):
                raise ValueError(
                    f"A sketch of shape {summary.shape} was not fitted with "
                    f"shared_axes={settings.shared_axes}. Give both as to_config() did."
                )
        super().__init__(settings, summary)

    @staticmethod
    def get_type() -> str:
        return "quantile"

    @property
    def lower(self) -> float:
        """The share of the data that falls below -1."""
        return self._settings.lower

    @property
    def upper(self) -> float:
        """The share of the data that falls below 1."""
        return self._settings.upper

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, array in self._state.as_arrays().items():
            destination[prefix + name] = torch.from_numpy(array.copy())


def _read_sketch(
    sketch: ArrayLike | None, level_sizes: ArrayLike | None, count: int, resolution: float
) -> Sketch:
    rows = np.atleast_1d(statistic("sketch", sketch))
    sizes = [_config.integer("level_sizes", size, 0) for size in as_array(level_sizes).ravel()]
    if len(sizes) < 64 and 0 < len(rows) == sum(sizes) <= MAX_VALUES:
        summary = Sketch.from_rows(rows, sizes, resolution)
        if summary.count == count < 2**63:
            return summary
    raise ValueError(
        f"A sketch of {len(rows)} rows does not match level_sizes={brief(sizes)} and "
        f"count={count}. Give them as to_config() did."
    )
