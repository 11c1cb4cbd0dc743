"""What this package offers to the others, beside its public names."""

from gym_specs.wrappers._action_forms import (
    DEFAULT_LEVELS,
    ActionBounds,
    Form,
    LevelCounts,
    action_pipeline,
    can_be_rescaled,
    changes_nothing,
    packed_space,
    segments_of,
)
from gym_specs.wrappers._flatten_action import PackingShell, is_uniform
from gym_specs.wrappers._flatten_keys import paths_to_drop
from gym_specs.wrappers._leaves import GOALS
from gym_specs.wrappers._read_mask import METHOD
from gym_specs.wrappers._shell import ActionShell, ObservationShell
