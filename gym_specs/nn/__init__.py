"""Encoders and action heads in plain torch."""

from gym_specs.nn._networks._padded_encoders import GraphEncoder, SequenceEncoder

__all__ = ["GraphEncoder", "SequenceEncoder"]
