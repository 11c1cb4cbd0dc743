"""What this package offers to the others, beside its public names."""

from gym_specs.wrappers._action_forms import (
    DEFAULT_LEVELS,
    ActionBounds,
    LevelCounts,
    action_pipeline,
    changes_nothing,
    segments_of,
)
from gym_specs.wrappers._adapt._action_findings import describe_action
from gym_specs.wrappers._adapt._algorithms import (
    adapted_for,
    form_for,
    known_name,
    learner_for,
    may_tune_entropy,
    name_of,
    require_masking,
)
from gym_specs.wrappers._adapt._environment import adapt
from gym_specs.wrappers._adapt._findings import findings, make_line
from gym_specs.wrappers._adapt._structure import Depends, Distinct, Each
from gym_specs.wrappers._batch._adapted import AdaptedBatch, StepResult
from gym_specs.wrappers._batch._rows import (
    FINAL_INFO,
    FINAL_KEYS,
    IDLE_ROWS,
    UNCHECKED_ROWS,
    Finals,
    Info,
    row_of,
    stacked,
)
from gym_specs.wrappers._batch._simulator import AsVectorEnv, Autoreset, Simulator
from gym_specs.wrappers._flatten_action import PackingShell
from gym_specs.wrappers._leaves import GOALS
from gym_specs.wrappers._masks import into_dict
from gym_specs.wrappers._observations import paths_to_drop
from gym_specs.wrappers._shell import own_copy
