"""What this package offers to the others, beside its public names."""

from gym_specs.convert._envs import (
    AnyEnv,
    class_name,
    is_batch,
    is_sb3,
    require_env,
    single_action_space,
    single_observation_space,
)
from gym_specs.convert._from_data import from_function
from gym_specs.convert._from_space import as_actions, declared_spec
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
    read_overwritten_image,
    recorded_tags,
    set_labels,
)
from gym_specs.convert._to_space import RESTORERS
