"""What this package offers to the others, beside its public names."""

from gym_specs.convert._from_env import before_normalizing
from gym_specs.convert._from_function import from_function
from gym_specs.convert._from_space import as_actions
from gym_specs.convert._layers import (
    AnyEnv,
    as_single,
    class_name,
    is_batch,
    is_ours,
    is_sb3,
    layers,
    require_env,
    single_action_space,
    single_observation_space,
    vec_layers,
    visible_layers,
)
from gym_specs.convert._packed_spaces import (
    PackingRecord,
    in_the_order_of,
    packing_of,
    with_packing,
)
from gym_specs.convert._plain import array_to_config, plain_space, spec_from_config, spec_to_config
from gym_specs.convert._spaces import ForeignSpace
from gym_specs.convert._tags import (
    apply_tags,
    holds_strings,
    is_stated,
    labels_of,
    recorded_tags,
    set_labels,
)
from gym_specs.convert._through_wrappers import (
    FRAMES_IN_WIDTH,
    mark_normalized_images,
    normalized_paths,
    normalizes,
    spec_through_wrappers,
)
from gym_specs.convert._to_space import RESTORERS
