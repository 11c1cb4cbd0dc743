"""What this package offers to the others, beside its public names."""

from gym_specs.specs._axes import compact, ends_with
from gym_specs.specs._base import CPU, Device, draw_below, uncached_attributes
from gym_specs.specs._categorical import CategoricalBase, holds_indices
from gym_specs.specs._choice import Exactly
from gym_specs.specs._containers import Container, leaf_shapes, map_leaves, nest, with_part
from gym_specs.specs._equality import same
from gym_specs.specs._images import (
    IMAGE_KEYS,
    SCALED,
    WHITE,
    as_channels_first,
    brightest,
    channels_first,
    holds_bytes,
    is_image,
    is_scaled,
    looks_like_image,
    smallest_side_first,
)
from gym_specs.specs._metadata import CRITIC_ONLY, as_tag, listed
from gym_specs.specs._numeric import LARGEST_REAL_BOUND, Numeric
from gym_specs.specs._objects import ObjectSpec
from gym_specs.specs._one_hot import OneHotBase
from gym_specs.specs._paths import (
    ELEMENT,
    innermost,
    map_specs,
    resolve,
    resolve_all,
    spec_at,
    spec_parts,
)
from gym_specs.specs._ranged import Ranged
from gym_specs.specs._types import DType, Numbers, SpaceLike, TagsOption
from gym_specs.specs._variable import check_single, varies
