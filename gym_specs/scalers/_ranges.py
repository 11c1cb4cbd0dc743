"""Scaling a range to [-1, 1]: that of all the data, or that between two quantiles."""

from __future__ import annotations

from reprlib import repr as brief
from typing import Any

import numpy as np

from gym_specs import _config
from gym_specs._arrays import as_array, require
from gym_specs.scalers import _formula
from gym_specs.scalers._fitted import FittedScaler, statistic, statistics_pair
from gym_specs.scalers._registry import register_observation_scaler
from gym_specs.scalers._sketch import MAX_VALUES, Sketch
from gym_specs.scalers._statistics import Extremes
from gym_specs.specs import Spec
from gym_specs.specs._numeric import Numeric


def _to_unit_range(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.asarray(low / 2 + high / 2), _formula.nonzero(high / 2 - low / 2)


@register_observation_scaler
class MinMaxObservationScaler(FittedScaler):
    """``(x - minimum) / (maximum - minimum) * 2 - 1``. A constant feature becomes 0.

    Given statistics broadcast, unless ``count`` says that they were measured.

    >>> MinMaxObservationScaler(0, 10).transform(torch.tensor([0, 5, 10]))
    tensor([-1.,  0.,  1.])
    """

    _summary_type = Extremes
    _setting_names = ()
    _statistic_names = ("minimum", "maximum")

    def __init__(
        self, minimum: Any = None, maximum: Any = None, *, clip: float | None = None, count: int = 0
    ) -> None:
        given = statistics_pair(count, minimum=minimum, maximum=maximum)
        if given is not None:
            require(given[0] <= given[1], given[0], "a minimum that does not exceed the maximum")
        super().__init__(None if given is None else Extremes(*given), clip)

    @staticmethod
    def get_type() -> str:
        return "min_max"

    def _center_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        return _to_unit_range(self._summary.minimum, self._summary.maximum)

    def _ends(self) -> Any:
        return self._summary.minimum, self._summary.maximum

    def _summary_of_bounds(self, spec: Spec) -> Extremes:
        if not isinstance(spec, Numeric):
            raise TypeError(f"Min-max scaling needs a Box, got {spec._summary()}.")
        if unbounded := spec._unbounded_dimensions():
            raise ValueError(
                f"The dimensions {brief(unbounded)} are unbounded, so min-max scaling has no "
                "range. Use fit() on data, or a standard scaler."
            )
        return Extremes.of(np.stack(spec._full_bounds()))


@register_observation_scaler
class QuantileObservationScaler(FittedScaler):
    """Maps the ``lower`` and ``upper`` quantiles to -1 and 1, so outliers do not set the range.

    The quantiles are exact up to 6,656 observations, and within 0.4% in rank after that.
    ``sketch``, ``level_sizes`` and ``count`` are the summary, as ``to_config`` gives it.
    """

    _summary_type = Sketch
    _setting_names = ("lower", "upper")
    _statistic_names = ("sketch", "level_sizes")

    def __init__(
        self,
        lower: float = 0.01,
        upper: float = 0.99,
        *,
        clip: float | None = None,
        sketch: Any = None,
        level_sizes: Any = None,
        count: int = 0,
    ) -> None:
        self._lower = _config.number("lower", lower, least=0)
        self._upper = _config.number("upper", upper, above=self._lower)
        if self._upper > 1:
            raise ValueError(f"upper is a share of the data, at most 1, got {upper!r}.")
        count = _config.integer("count", count, 0)
        is_empty = sketch is None and level_sizes is None and not count
        super().__init__(None if is_empty else _read_sketch(sketch, level_sizes, count), clip)

    @staticmethod
    def get_type() -> str:
        return "quantile"

    @property
    def lower(self) -> float:
        """The share of the data that falls below -1."""
        return self._lower

    @property
    def upper(self) -> float:
        """The share of the data that falls below 1."""
        return self._upper

    def _statistics(self) -> dict[str, np.ndarray]:
        return {"sketch": self._summary.rows(), "level_sizes": np.array(self._summary.sizes())}

    def _center_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        return _to_unit_range(*self._summary.quantiles([self._lower, self._upper]))


def _read_sketch(sketch: Any, level_sizes: Any, count: int) -> Sketch:
    rows = np.atleast_1d(statistic("sketch", sketch))
    sizes = [_config.integer("level_sizes", size, 0) for size in as_array(level_sizes).ravel()]
    if len(sizes) < 64 and 0 < len(rows) == sum(sizes) <= MAX_VALUES:
        summary = Sketch.from_rows(rows, sizes)
        if summary.count == count < 2**63:
            return summary
    raise ValueError(
        f"A sketch of {len(rows)} rows does not match level_sizes={brief(sizes)} and "
        f"count={count}. Give them as to_config() did."
    )
