"""What this package offers to the others, beside its public names."""

from gym_specs.nn._actions._distribution import Factors
from gym_specs.nn._actions._layout import ActionLayout
from gym_specs.nn._actions._selector import Selection, Selector
from gym_specs.nn._inputs._leaf import Input, call, check_adapted, flat_key
from gym_specs.nn._inputs._observation import Feature, Observation, read_inputs
from gym_specs.nn._inputs._padded import PaddedInput, StructureInput
from gym_specs.nn._inputs._padded_checks import check_wrappers
from gym_specs.nn._inputs._scaler_placement import Placement, without_dropped
from gym_specs.nn._networks._building import Networks, check_adapter
from gym_specs.nn._networks._factories import Factories, FactoriesByKey, Names
from gym_specs.nn._networks._ownership import Modules, own_modules
from gym_specs.nn._networks._rows import Encoded, features_of, output_shapes
