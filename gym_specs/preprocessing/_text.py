"""Pickles of 0.1.0 name these classes here."""

from gym_specs.pipeline import ByteIds, CharacterIds

__all__ = ["ByteIds", "CharacterIds"]
