"""Observation scalers, their statistics and their files."""

from gym_specs import _compat
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._choosing import scaler_for
from gym_specs.scalers._formats._lerobot import scaler_from_lerobot
from gym_specs.scalers._kinds._elements import (
    GraphObservationScaler,
    OneOfObservationScaler,
    SequenceObservationScaler,
)
from gym_specs.scalers._kinds._nested import DictObservationScaler, TupleObservationScaler
from gym_specs.scalers._kinds._nullable import NullableObservationScaler
from gym_specs.scalers._kinds._ranges import MinMaxObservationScaler, QuantileObservationScaler
from gym_specs.scalers._kinds._standard import StandardObservationScaler
from gym_specs.scalers._kinds._stateless import IdentityObservationScaler, PixelObservationScaler
from gym_specs.scalers._kinds._symlog import SymlogObservationScaler
from gym_specs.scalers._registry import load_scaler, register_observation_scaler, scaler_from_config

__all__ = [
    "DictObservationScaler",
    "GraphObservationScaler",
    "IdentityObservationScaler",
    "MinMaxObservationScaler",
    "NullableObservationScaler",
    "ObservationScaler",
    "OneOfObservationScaler",
    "PixelObservationScaler",
    "QuantileObservationScaler",
    "SequenceObservationScaler",
    "StandardObservationScaler",
    "SymlogObservationScaler",
    "TupleObservationScaler",
    "load_scaler",
    "register_observation_scaler",
    "scaler_for",
    "scaler_from_config",
    "scaler_from_lerobot",
]

_compat.restore_old_names(__name__)
