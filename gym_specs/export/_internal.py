"""What this package offers to the others, beside its public names."""

from gym_specs.export._checks._comparison import Question, check_against_predict, draw_where_defined
from gym_specs.export._checks._rehearsal import EagerRuntime, Rehearsal
from gym_specs.export._checks._sampling import sample
from gym_specs.export._files import EXAMPLE_BATCH, as_archive, trace
from gym_specs.export._layers import in_workers, visible_layers
from gym_specs.export._masks import MaskWays
from gym_specs.export._onnx import as_model, without_outputs
from gym_specs.export._players._sb3 import Actor, is_maskable, is_recurrent, policy_of
from gym_specs.export._program import Program
from gym_specs.export._readers import READERS
from gym_specs.export._readers._sb3 import stackers_of
from gym_specs.export._stack import read_stack
