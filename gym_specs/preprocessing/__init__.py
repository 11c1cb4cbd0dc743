"""Observations as the input of a network, and the shapes that follow."""

from gym_specs import _compat
from gym_specs.preprocessing._preprocess import Preprocessor, preprocess_obs, preprocess_transition
from gym_specs.preprocessing._shapes import (
    compute_output_shape,
    get_action_dim,
    get_flattened_obs_dim,
    get_obs_shape,
    is_image_space,
    is_image_space_channels_first,
)

__all__ = [
    "Preprocessor",
    "compute_output_shape",
    "get_action_dim",
    "get_flattened_obs_dim",
    "get_obs_shape",
    "is_image_space",
    "is_image_space_channels_first",
    "preprocess_obs",
    "preprocess_transition",
]

_compat.restore_old_names(__name__)
