"""The one reader of a stack of wrappers. Whoever must know what those do, asks a ``Stack``.

It is internal. These are the names that it offers to the other packages.
"""

from gym_specs.stack._entry import (
    ActionEntry,
    Entry,
    ObservationEntry,
    Progress,
    Statistics,
    entry_of,
)
from gym_specs.stack._layer import Layer
from gym_specs.stack._leaves import FRAMES_IN_WIDTH
from gym_specs.stack._masks import MaskRoute, MaskSource
from gym_specs.stack._parts import Vectorizing, is_normalized_image
from gym_specs.stack._problems import Learner, problems
from gym_specs.stack._record import Record
from gym_specs.stack._stack import Stack, observation_spec, read
from gym_specs.stack._training import Training, with_training
from gym_specs.stack._walk import (
    all_inside,
    ask_workers,
    classes_in_workers,
    is_vec_env,
    known_wrapper_classes,
    unwrap,
    without_bases,
)
