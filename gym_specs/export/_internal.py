"""What this package offers to the others, beside its public names."""

from gym_specs.export._agent import Target, check_action_space, write_agent
from gym_specs.export._bare_policy import bare_policy_archive
from gym_specs.export._fit import check_against_workers, check_scaling_is_kept, fitted_to
from gym_specs.export._reading import StrictReader
from gym_specs.export._sb3_policy import Sb3Predictor
