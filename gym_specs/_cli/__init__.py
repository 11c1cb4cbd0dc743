"""The ``gym-specs`` command."""

from gym_specs._cli._main import main

__all__ = ["main"]
