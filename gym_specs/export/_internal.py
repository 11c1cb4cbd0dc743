"""What this package offers to the others, beside its public names."""

from gym_specs.export._agent import Target, check_action_space, write_agent
from gym_specs.export._bare_policy import bare_policy_archive
from gym_specs.export._fit import check_as_trained, check_scaling_is_kept, fitted_to
from gym_specs.export._reading import StrictReader
from gym_specs.export._sb3_policy import Sb3Predictor
from gym_specs.export._workers import check_against_workers
