"""Scaling by the mean and the standard deviation."""

from __future__ import annotations

from typing import Any

import numpy as np

from gym_specs import _config
from gym_specs._arrays import require
from gym_specs.scalers import _formula
from gym_specs.scalers._fitted import FittedScaler, statistics_pair
from gym_specs.scalers._registry import register_observation_scaler
from gym_specs.scalers._statistics import Moments, Summary


@register_observation_scaler
class StandardObservationScaler(FittedScaler):
    """``(x - mean) / (std + eps)``, with the population standard deviation.

    Given statistics broadcast. With ``count``, the number of observations behind them, they fix
    the shape instead, and learning can go on from them.

    >>> StandardObservationScaler(eps=0).fit(np.array([[1.0], [3.0]])).transform_numpy([4.0])
    array([2.], dtype=float32)
    """

    _summary_type = Moments
    _setting_names = ("eps",)
    _statistic_names = ("mean", "std")

    def __init__(
        self,
        mean: Any = None,
        std: Any = None,
        eps: float = 1e-3,
        *,
        clip: float | None = None,
        count: int = 0,
    ) -> None:
        self._eps = np.array(_config.number("eps", eps, least=0))  # Adds sooner than a float.
        given = statistics_pair(count, mean=mean, std=std)
        if given is not None:
            require(given[1] >= 0, given[1], "a std that is not negative")
        super().__init__(None if given is None else Moments(*given), clip)

    @staticmethod
    def get_type() -> str:
        return "standard"

    @property
    def eps(self) -> float:
        """What is added to the standard deviation."""
        return float(self._eps)

    def _center_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        summary, eps = self._summary, self._eps
        return summary.mean, summary.std + eps if eps else _formula.nonzero(summary.std)

    def _mergeable(self) -> Any:
        if self._summary is not None and not self._summary.count:
            raise ValueError("Statistics that came without count= have no weight in a merge.")
        return super()._mergeable()

    def _plus(self, addition: Summary) -> tuple[Any, Any]:
        result = super()._plus(addition)
        if self._summary is not None and not self._summary.count:
            _config.warn(
                "New data replaces the given mean and std, since they came without a count. "
                "Pass count= to go on from them."
            )
        return result

    def _shares(self) -> tuple[Any, Any]:
        """The own share is worked out here, so that a wrapper's step need not track it."""
        common, total = self._common, self._summary
        return common, total if common is None else total.without(common)

    def _learn_in_place(self, gaps: np.ndarray) -> None:
        """The step of a wrapper, given the distances of checked observations from the mean."""
        self._summary.add_in_place(gaps)
        self._formula.move(self._center_and_scale())
        self.__dict__["_buffers_are_behind"] = True  # nn.Module's setattr takes microseconds.
