"""The way between an environment and a network, as steps of plain data. Internal."""

from gym_specs.pipeline._axes import CHANNELS_TO_FRONT, AddAxis, MoveAxis, Reshape, rearranged
from gym_specs.pipeline._legacy import take_routes
from gym_specs.pipeline._nesting import (
    Chain,
    Layout,
    Leafwise,
    Regroup,
    at_paths,
    layout_of,
    unchained,
)
from gym_specs.pipeline._own_form import OwnForm
from gym_specs.pipeline._pipeline import Pipeline
from gym_specs.pipeline._routes import Move, Route, dropped_paths, first_place, recorded_target
from gym_specs.pipeline._step import Origins, Step
from gym_specs.pipeline._text import TextIds
from gym_specs.pipeline._values import Cast, Label, Shift
