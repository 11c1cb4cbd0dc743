"""Observation scalers, their statistics and their files."""

from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._choosing import scaler_for
from gym_specs.scalers._elements import (
    GraphObservationScaler,
    OneOfObservationScaler,
    SequenceObservationScaler,
)
from gym_specs.scalers._lerobot import scaler_from_lerobot
from gym_specs.scalers._nested import DictObservationScaler, TupleObservationScaler
from gym_specs.scalers._ranges import MinMaxObservationScaler, QuantileObservationScaler
from gym_specs.scalers._registry import load_scaler, register_observation_scaler, scaler_from_config
from gym_specs.scalers._standard import StandardObservationScaler
from gym_specs.scalers._stateless import IdentityObservationScaler, PixelObservationScaler

__all__ = [
    "DictObservationScaler",
    "GraphObservationScaler",
    "IdentityObservationScaler",
    "MinMaxObservationScaler",
    "ObservationScaler",
    "OneOfObservationScaler",
    "PixelObservationScaler",
    "QuantileObservationScaler",
    "SequenceObservationScaler",
    "StandardObservationScaler",
    "TupleObservationScaler",
    "load_scaler",
    "register_observation_scaler",
    "scaler_for",
    "scaler_from_config",
    "scaler_from_lerobot",
]
