"""Encoders and action heads in plain torch."""

from gym_specs import _compat
from gym_specs.nn._actions._distribution import Factors
from gym_specs.nn._encoder import Encoder
from gym_specs.nn._head import ActionHead
from gym_specs.nn._networks._padded_encoders import GraphEncoder, SequenceEncoder

__all__ = ["ActionHead", "Encoder", "Factors", "GraphEncoder", "SequenceEncoder"]

_compat.restore_old_names(__name__)
