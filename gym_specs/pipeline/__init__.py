"""The way between an environment and a network, as steps of plain data.

It is internal. These are the names that it offers to the other packages.
"""

from gym_specs import _compat
from gym_specs.pipeline._arithmetic import Clip, Inverse, Multiply, Normalize, Rescale
from gym_specs.pipeline._axes import CHANNELS_TO_FRONT, AddAxis, MoveAxis, Reshape
from gym_specs.pipeline._flatten import Concatenate, OneHots, Renumber
from gym_specs.pipeline._idle import (
    IDLE_KEY,
    AddIdleFlag,
    idle_key,
    idle_rows,
    is_idle_flag,
    without_idle_rows,
)
from gym_specs.pipeline._images import BYTES, Grey, Resize
from gym_specs.pipeline._memory import (
    AddClock,
    AddLastAction,
    NoteAction,
    Smooth,
    StackFrames,
    Unstack,
    no_inverse,
)
from gym_specs.pipeline._nesting import Chain, Leafwise, Regroup, unchained
from gym_specs.pipeline._pipeline import Pipeline
from gym_specs.pipeline._routes import (
    Route,
    recorded_routes,
    recorded_target,
    route_of_notes,
    take_routes,
    with_route,
    without_route,
)
from gym_specs.pipeline._rules import (
    GRIDS,
    IDS,
    IMAGES,
    INDICES,
    SCALARS,
    STRINGS,
    Rule,
    has_awkward_indices,
    is_flat,
    rule_for,
)
from gym_specs.pipeline._step import AddsKey, Context, Effect, Origins, Passing, StatefulStep, Step
from gym_specs.pipeline._text import TextIds
from gym_specs.pipeline._unadapted_form import UnadaptedForm, assemble, axes_undone
from gym_specs.pipeline._values import AsNumbers, Cast, Label, Shift

_compat.restore_old_names(__name__)
