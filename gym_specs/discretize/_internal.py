"""What this package offers to the others, beside its public names."""

from gym_specs.discretize._coder import MANY_ACTIONS, Coder
from gym_specs.discretize._levels import MAX_LEVELS
from gym_specs.discretize._plot import MAX_PANELS, draw, draw_levels, new_panels
from gym_specs.discretize._registry import SamplerLike
from gym_specs.discretize._samplers import Intervals
from gym_specs.discretize._step import draws_at_random, steps_of
