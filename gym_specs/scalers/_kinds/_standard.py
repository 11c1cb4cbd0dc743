"""Scaling by the mean and the standard deviation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy import add
from numpy.typing import ArrayLike
from torch import Tensor

from gym_specs import _config
from gym_specs._arrays import Shape, require
from gym_specs.scalers._kinds._fitted import BufferScaler
from gym_specs.scalers._registry import register_observation_scaler
from gym_specs.scalers._statistics._formula import nonzero
from gym_specs.scalers._statistics._settings import Settings, as_axes, as_clip, statistics_pair
from gym_specs.scalers._statistics._summaries import Moments

_IMAGES_PER_SUMMARY = 256


@dataclass(frozen=True)
class StandardSettings(Settings[Moments]):
    """The centre is the mean, and the scale is the standard deviation plus ``eps``."""

    eps: float

    summary_type: ClassVar[type[Moments]] = Moments
    own_names: ClassVar[tuple[str, ...]] = ("eps",)
    statistic_names: ClassVar[tuple[str, ...]] = ("mean", "std")

    @cached_property
    def _eps_array(self) -> np.ndarray:
        return np.array(self.eps)  # NumPy adds an array faster than a Python float.

    def center_and_scale(self, summary: Moments) -> tuple[np.ndarray, np.ndarray]:
        scale = add(summary.std, self._eps_array) if self.eps else nonzero(summary.std)
        return summary.mean, scale

    def least_chunk_rows(self, rows: np.ndarray | Tensor) -> int:
        if self.shared_axes and rows.dtype.itemsize == 1:  # Moments works through them in blocks.
            return _IMAGES_PER_SUMMARY
        return super().least_chunk_rows(rows)


def given_moments(
    mean: ArrayLike | None, std: ArrayLike | None, count: int, shared_axes: Shape
) -> Moments | None:
    """The checked arguments of a constructor, or None if it was given no statistics."""
    given = statistics_pair(count, shared_axes, mean=mean, std=std)
    if given is None:
        return None
    require(given[1] >= 0, given[1], "a std that is not negative")
    return Moments(*given)


class MomentScaler(BufferScaler):
    """A scaler that goes by a mean and a standard deviation, which a wrapper can learn online."""

    @property
    def eps(self) -> float:
        """What is added to the standard deviation."""
        return self._settings.eps

    def _terms_of_buffers(self, buffers: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        eps = buffers["settings"][0]
        return buffers["mean"], nonzero(buffers["std"] + eps)


@register_observation_scaler
class StandardObservationScaler(MomentScaler):
    """``(x - mean) / (std + eps)``, with the population standard deviation.

    :param mean: given with ``std``, or else set by fitting. Given statistics broadcast.
    :param std: the standard deviation.
    :param eps: what is added to ``std``. With 0, a constant feature is only moved to 0.
    :param clip: keeps the results within ``[-clip, clip]``.
    :param count: the number of values behind each given statistic. It fixes their shape, and lets
        learning go on from them.
    :param shared_axes: axes of one observation that pool their statistics: ``(0,)`` for a list of
        cars, ``(0, 1)`` for one mean per channel of an image with its channels last.
    :raises ValueError: for statistics that are not finite, do not match, or have a negative std.

    >>> StandardObservationScaler(eps=0).fit(np.array([[1.0], [3.0]])).transform_numpy([4.0])
    array([2.], dtype=float32)
    """

    _settings_type = StandardSettings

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
        settings = StandardSettings(as_clip(clip), as_axes(shared_axes), eps)
        super().__init__(settings, given_moments(mean, std, count, settings.shared_axes))

    @staticmethod
    def get_type() -> str:
        return "standard"
