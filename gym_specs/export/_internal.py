"""What this package offers to the others, beside its public names."""

from gym_specs.export._agent import check_action_space, write_agent
from gym_specs.export._checks._comparison import Question, check_against_predict, draw_where_defined
from gym_specs.export._checks._sampling import sample
from gym_specs.export._files import EXAMPLE_BATCH, as_archive, trace
from gym_specs.export._fit import check_against_workers, check_scaling_is_kept
from gym_specs.export._layers import (
    Layer,
    classes_in_workers,
    converting_class,
    is_wrapper,
    name_of,
)
from gym_specs.export._options import Options
from gym_specs.export._players._player import Player
from gym_specs.export._players._sb3 import Sb3Player
from gym_specs.export._readers._sb3 import stackers_of
from gym_specs.export._stack import Stack, StackReader, fitted_to
