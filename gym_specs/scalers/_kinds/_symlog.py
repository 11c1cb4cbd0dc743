"""Standard scaling of the logarithm, for numbers of many orders of magnitude."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from gym_specs import _config
from gym_specs._arrays import FLOAT32, ArrayT, as_array, cast, widest_float
from gym_specs._tree import Value
from gym_specs.scalers._kinds._standard import MomentScaler, StandardSettings, given_moments
from gym_specs.scalers._registry import register_observation_scaler
from gym_specs.scalers._statistics._formula import Formula, TensorFormula, symexp, symlog
from gym_specs.scalers._statistics._settings import as_axes, as_clip
from gym_specs.scalers._statistics._summaries import Moments


class SymlogFormula(Formula):
    """Another formula, of the ``symlog`` of the values."""

    def __init__(self, inner: Formula) -> None:
        self._inner, self.features = inner, inner.features

    def prepare(self) -> None:
        self._inner.prepare()

    def on_array(self, x: Value) -> np.ndarray:
        return self._inner.on_array(symlog(as_array(x)))

    def on_learned_array(self, x: Value) -> np.ndarray:
        return self.on_array(x)

    def on_tensor(self, x: Tensor) -> Tensor:
        return self._inner.on_tensor(symlog(x))

    def reverse(self, x: ArrayT, dtype: np.dtype = FLOAT32) -> ArrayT:
        widest = widest_float(x)
        result = symexp(self._inner.reverse(x, widest))
        return cast(result, min(dtype, widest))

    to_action = reverse


class SymlogTensorFormula(TensorFormula):
    """As :class:`SymlogFormula`, for a formula that follows a scaler's buffers."""

    def __init__(self, inner: TensorFormula) -> None:
        self._inner = inner

    def on_tensor(self, x: Tensor) -> Tensor:
        return self._inner.on_tensor(symlog(x))

    def reverse(self, x: Tensor) -> Tensor:
        return symexp(self._inner.reverse(x)).float()


@dataclass(frozen=True)
class SymlogSettings(StandardSettings):
    """The moments are those of the ``symlog``."""

    marks = (1.0,)

    @property
    def is_logarithmic(self) -> bool:
        return True

    def formula(self, summary: Moments | None) -> Formula:
        plain = super().formula(summary)
        return plain if summary is None else SymlogFormula(plain)


@register_observation_scaler
class SymlogObservationScaler(MomentScaler):
    """``sign(x) log(1 + abs(x))``, and then what :class:`StandardObservationScaler` does.

    It suits prices, counts and other numbers with heavy tails. It has the arguments and the errors
    of that scaler, and its ``mean`` and ``std`` are those of the logarithms.

    >>> SymlogObservationScaler(eps=0).fit(np.array([[0.0], [99.0]])).transform_numpy([9999.0])
    array([3.], dtype=float32)
    """

    _settings_type = SymlogSettings

    def __init__(
        self,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        eps: float = 1e-3,
        *,
        clip: float | None = None,
        count: int = 0,
        shared_axes: int | Sequence[int] = (),
    ) -> None:
        eps = _config.number("eps", eps, least=0)
        settings = SymlogSettings(as_clip(clip), as_axes(shared_axes), eps)
        super().__init__(settings, given_moments(mean, std, count, settings.shared_axes))

    @staticmethod
    def get_type() -> str:
        return "symlog"

    def _formula_of_buffers(self) -> TensorFormula:
        return SymlogTensorFormula(super()._formula_of_buffers())
