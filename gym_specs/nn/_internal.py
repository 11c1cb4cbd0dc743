"""What this package offers to the others, beside its public names."""

from gym_specs.nn._actions._heads import Heads
from gym_specs.nn._actions._layout import ActionLayout
from gym_specs.nn._actions._parts import Choices, Numbers
from gym_specs.nn._actions._selector import Selection
from gym_specs.nn._actions._walks import Draw
from gym_specs.nn._features import LeafEncoders
from gym_specs.nn._inputs._arguments import encoder_arguments
from gym_specs.nn._inputs._leaf import Input
from gym_specs.nn._inputs._learned_scaler import learned_scaler
from gym_specs.nn._inputs._observation import Description
from gym_specs.nn._inputs._scaler_placement import without_dropped
from gym_specs.nn._networks._factories import FactoriesByKey, ForNewModel, Names
from gym_specs.nn._networks._rows import Encoded
