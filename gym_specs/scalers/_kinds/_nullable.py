"""Standard scaling of numbers among which NaN stands for a missing value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gym_specs import _config
from gym_specs._arrays import require
from gym_specs.scalers._kinds._standard import MomentScaler, StandardSettings, given_moments
from gym_specs.scalers._kinds._symlog import SymlogFormula, SymlogTensorFormula
from gym_specs.scalers._registry import register_observation_scaler
from gym_specs.scalers._statistics._formula import Formula, TensorFormula
from gym_specs.scalers._statistics._settings import as_axes, as_clip, statistic
from gym_specs.scalers._statistics._summaries import GappedMoments, Moments


@dataclass(frozen=True)
class NullableSettings(StandardSettings):
    """Each feature has the moments of its present values. One that has had none is not scaled."""

    symlog: bool

    summary_type = GappedMoments
    own_names = ("eps", "symlog")
    statistic_names = ("mean", "std", "present")

    def center_and_scale(self, summary: Moments) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(summary, GappedMoments)
        center, scale = super().center_and_scale(summary)
        return center, np.where(summary.present > 0, scale, 1.0)

    @property
    def is_logarithmic(self) -> bool:
        return self.symlog

    def formula(self, summary: Moments | None) -> Formula:
        plain = super().formula(summary)
        return SymlogFormula(plain) if self.symlog and summary is not None else plain


@register_observation_scaler
class NullableObservationScaler(MomentScaler):
    """A :class:`StandardObservationScaler` whose statistics skip NaN, and which passes it on.

    A leaf that is tagged "nullable" gets it in the place of "standard" and "symlog".

    :param mean: as for that scaler, and so are ``std``, ``eps``, ``clip``, ``count`` and
        ``shared_axes``.
    :param present: for each statistic, how many of the ``count`` values were there. By default all.
    :param symlog: scale as :class:`SymlogObservationScaler` does.
    :raises ValueError: for statistics that are not valid. From fitting, for an inf.

    >>> scaler = NullableObservationScaler(eps=0).fit(np.array([[1.0], [np.nan], [3.0]]))
    >>> scaler.transform_numpy([[4.0], [np.nan]]).tolist()
    [[2.0], [nan]]
    """

    _settings_type = NullableSettings

    def __init__(
        self,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        eps: float = 1e-3,
        *,
        clip: float | None = None,
        count: int = 0,
        shared_axes: int | Sequence[int] = (),
        present: ArrayLike | None = None,
        symlog: bool = False,
    ) -> None:
        eps, symlog = _config.number("eps", eps, least=0), _config.flag("symlog", symlog)
        settings = NullableSettings(as_clip(clip), as_axes(shared_axes), eps, symlog)
        moments = given_moments(mean, std, count, settings.shared_axes)
        if moments is None and present is not None:
            raise ValueError("present= counts the values behind mean and std. Give those too.")
        super().__init__(settings, None if moments is None else _with_gaps(moments, present))

    @staticmethod
    def get_type() -> str:
        return "nullable"

    def _terms_of_buffers(self, buffers: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        center, scale = super()._terms_of_buffers(buffers)
        return center, torch.where(buffers["present"] > 0, scale, 1.0)

    def _formula_of_buffers(self) -> TensorFormula:
        plain = super()._formula_of_buffers()
        settings = self._statistics.state.settings
        assert isinstance(settings, NullableSettings)
        return SymlogTensorFormula(plain) if settings.symlog else plain


def _with_gaps(moments: Moments, given: ArrayLike | None) -> GappedMoments:
    most = max(moments.count, 1)  # Statistics without a count scale every feature too.
    present = np.full(moments.shape, float(most)) if given is None else statistic("present", given)
    if present.shape != moments.shape:
        raise ValueError(f"mean has the shape {moments.shape}, but present has {present.shape}.")
    require((present >= 0) & (present <= most), present, f"present to be from 0 to {most}")
    return GappedMoments(moments.mean, moments.std, moments.count, present)
