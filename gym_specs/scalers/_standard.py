"""Scaling by the mean and the standard deviation."""

from __future__ import annotations

import math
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
        self._eps = _config.number("eps", eps, least=0)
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
        return self._eps

    def _center_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        scale = self._summary.std + self._eps
        return self._summary.mean, scale if self._eps else _formula.nonzero(scale)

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

    # Learning at every step. Nothing changes until every leaf has checked its observation.

    def _gap(self, x: np.ndarray) -> np.ndarray | None:
        """An observation's distance from the mean, or None if it needs the general path."""
        summary = self._summary
        if summary is None or not summary.count or x.shape != summary.mean.shape:
            return None
        gap = x - summary.mean
        return gap if math.isfinite(np.vdot(gap, gap)) else None

    def _add_one(self, x: np.ndarray, gap: np.ndarray) -> None:
        self._summary.add_in_place(gap)
        if self._own is not None:
            self._own.add_in_place(x - self._own.mean)
        elif self._common is not None:
            self._own = Moments.of(x[None])
        self._refresh()

    def _add_in_place(self, total: Moments, own: Moments | None) -> None:
        """As ``_update``, without making new buffers."""
        summary = self._summary
        if summary is None or summary.shape != total.shape:
            self._update(total, own)
            return
        summary.mean[...], summary.std[...], summary.count = total.mean, total.std, total.count
        vars(self)["_own"] = own
        self._refresh()

    def _refresh(self) -> None:
        if self._device.type != "cpu":
            self._publish(self._summary, lazily=True)
            return
        state = vars(self)
        state["_terms"], state["_tensor_terms"] = self._center_and_scale(), None
        self._count[()] = self._summary.count
