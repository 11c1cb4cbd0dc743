"""Our scalers inside d3rlpy's algorithms.

Importing this module registers their types with d3rlpy, so import it before ``load_learnable``.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from d3rlpy import preprocessing
from dataclasses_json import config
from torch import Tensor

from gym_specs._arrays import ArrayT
from gym_specs.convert._internal import AnyEnv
from gym_specs.scalers import ObservationScaler, scaler_from_config
from gym_specs.scalers._internal import ScalerLike, as_scaler, require_whole_config

__all__ = ["as_action_scaler", "as_observation_scaler"]


def _to_config(scaler: ObservationScaler) -> dict[str, Any]:
    require_whole_config(scaler)
    return scaler.to_config()


# d3rlpy saves only the fields of a dataclass. A field with this is saved as the scaler's config.
_AS_CONFIG = config(encoder=_to_config, decoder=scaler_from_config)


class _Adapter:
    """d3rlpy's interface of a scaler, implemented with one of ours."""

    scaler: ObservationScaler
    # What it reads of d3rlpy's episodes and of an environment.
    _field: ClassVar[str]

    @staticmethod
    def get_type() -> str:
        return "gym_specs"

    @property
    def built(self) -> bool:
        return self.scaler.built

    def fit_with_transition_picker(
        self, episodes: Sequence[Any], transition_picker: Callable[..., Any]
    ) -> None:
        self.scaler.fit_with_transition_picker(episodes, transition_picker, field=self._field)

    def fit_with_trajectory_slicer(
        self, episodes: Sequence[Any], trajectory_slicer: Callable[..., Any]
    ) -> None:
        self.scaler.fit_with_trajectory_slicer(episodes, trajectory_slicer, field=self._field)

    def fit_with_env(self, env: AnyEnv) -> None:
        self.scaler.fit_with_env(env, field=self._field)

    def transform(self, x: Tensor | Sequence[Tensor]) -> Tensor | list[Tensor]:
        return _listed(self.scaler.transform(x))

    def reverse_transform(self, x: Tensor | Sequence[Tensor]) -> Tensor | list[Tensor]:
        return _listed(self.scaler.reverse_transform(x))

    def transform_numpy(
        self, x: np.ndarray | Sequence[np.ndarray]
    ) -> np.ndarray | list[np.ndarray]:
        return _listed(self.scaler.transform_numpy(x))

    def reverse_transform_numpy(
        self, x: np.ndarray | Sequence[np.ndarray]
    ) -> np.ndarray | list[np.ndarray]:
        return _listed(self.scaler.reverse_transform_numpy(x))


def _listed(value: ArrayT | tuple[ArrayT, ...]) -> ArrayT | list[ArrayT]:
    """d3rlpy keeps a Tuple observation in a list."""
    return list(value) if isinstance(value, tuple) else value


@dataclasses.dataclass
class _ObservationAdapter(_Adapter, preprocessing.ObservationScaler):
    """What :func:`as_observation_scaler` gives."""

    scaler: ObservationScaler = dataclasses.field(metadata=_AS_CONFIG)
    _field = "observations"


@dataclasses.dataclass
class _ActionAdapter(_Adapter, preprocessing.ActionScaler):
    """What :func:`as_action_scaler` gives."""

    scaler: ObservationScaler = dataclasses.field(metadata=_AS_CONFIG)
    _field = "actions"

    @property
    def minimum(self) -> np.ndarray:
        """The lowest action of a policy, which acts within [-1, 1]."""
        return self._ends().min(0)

    @property
    def maximum(self) -> np.ndarray:
        """The highest action of a policy."""
        return self._ends().max(0)

    def _ends(self) -> np.ndarray:
        leaves = self.scaler._fitted().values()
        shape = next((leaf._state.summary.shape for leaf in leaves if leaf.built), ())
        ones = np.ones(shape, np.float32)
        return self.scaler.reverse_transform_numpy(np.stack([-ones, ones]))


# NormalNoise clips to minimum and maximum only for this class, and else to [-1, 1] in any units.
preprocessing.MinMaxActionScaler.register(_ActionAdapter)

preprocessing.register_observation_scaler(_ObservationAdapter)
preprocessing.register_action_scaler(_ActionAdapter)


def as_observation_scaler(scaler: ScalerLike) -> preprocessing.ObservationScaler:
    """A scaler for the ``observation_scaler=`` of a d3rlpy config.

    :param scaler: one of ours, which is used and not copied, or its name or config. For Tuple
        observations, a tuple scaler. If it is not built, d3rlpy's ``fit`` fits it.
    :returns: an object that d3rlpy saves with the model. Its ``scaler`` is ours.
    :raises TypeError: if ``scaler`` describes no scaler.
    """
    return _ObservationAdapter(as_scaler(scaler))


def as_action_scaler(scaler: ScalerLike) -> preprocessing.ActionScaler:
    """A scaler for the ``action_scaler=`` of a d3rlpy config.

    Most of d3rlpy's policies act within [-1, 1], so min-max and quantile scalers suit them.

    :param scaler: one of ours, which is used and not copied, or its name or config. If it is not
        built, d3rlpy's ``fit`` fits it on the actions.
    :returns: an object that d3rlpy saves with the model. Its ``scaler`` is ours.
    :raises TypeError: if ``scaler`` describes no scaler.
    """
    return _ActionAdapter(as_scaler(scaler))
