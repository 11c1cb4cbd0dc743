"""What this package offers to the others, beside its public names."""

from gym_specs.wrappers._action_forms import action_pipeline, segments_of
from gym_specs.wrappers._adapt._action_findings import describe_action
from gym_specs.wrappers._adapt._environment import adapt
from gym_specs.wrappers._adapt._findings import NATURE_SIDE, findings
from gym_specs.wrappers._flatten_action import PackingShell
from gym_specs.wrappers._leaves import GOALS
from gym_specs.wrappers._read_mask import METHOD
from gym_specs.wrappers._shell import ActionShell, ObservationShell
from gym_specs.wrappers._structure._survey import Survey
from gym_specs.wrappers._structure._verdicts import verdicts
