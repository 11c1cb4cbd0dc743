"""What this package offers to the others, beside its public names."""

from gym_specs.scalers._applying._actions import ActionScaling
from gym_specs.scalers._applying._learning import (
    collect,
    constrain_shapes,
    is_learning,
    keep_constraints,
    publish,
    share_statistics,
)
from gym_specs.scalers._applying._observations import Stream
from gym_specs.scalers._applying._steps import Scale
from gym_specs.scalers._base import require_whole_config
from gym_specs.scalers._choosing import nest_scalers, scaler_from_option, spare_masks
from gym_specs.scalers._kinds._standard import MomentScaler
from gym_specs.scalers._matching import (
    Leaves,
    refuse_if_too_fine,
    scaled_leaves,
    take_bounds,
    warn_if_scaled,
)
from gym_specs.scalers._registry import ScalerLike, as_scaler
from gym_specs.scalers._sources._rollouts import random_observations
from gym_specs.scalers._statistics._formula import symlog
from gym_specs.scalers._statistics._settings import as_clip
from gym_specs.scalers._statistics._summaries import Summary
