"""Gymnasium spaces and example data to specs, and back."""

from gym_specs import _compat
from gym_specs._host._own_spaces import OneHotSpace
from gym_specs.convert._from_data import from_data, make_composite_from_td
from gym_specs.convert._from_space import action_spec, from_space, register_converter
from gym_specs.convert._spaces import SpecSpace
from gym_specs.convert._to_space import to_space

__all__ = [
    "OneHotSpace",
    "SpecSpace",
    "action_spec",
    "from_data",
    "from_space",
    "make_composite_from_td",
    "register_converter",
    "to_space",
]

_compat.restore_old_names(__name__)
