"""What this package offers to the others, beside its public names."""

from gym_specs.specs._axes import compact, ends_with
from gym_specs.specs._base import (
    CPU,
    Device,
    DType,
    Numbers,
    SpaceLike,
    draw_below,
    same,
    uncached_attributes,
)
from gym_specs.specs._categorical import CategoricalBase, holds_indices
from gym_specs.specs._choice import Exactly
from gym_specs.specs._containers import Container, leaf_shapes, map_leaves, nest, with_part
from gym_specs.specs._meanings import NEVER_SCALED, can_mean, ids_of, meaning_of
from gym_specs.specs._metadata import CRITIC_ONLY, MEANINGS, Tags, TagsOption, as_tag, listed
from gym_specs.specs._numeric import (
    IMAGE_KEYS,
    LARGEST_REAL_BOUND,
    NATURE_SIDE,
    SCALED,
    WHITE,
    Numeric,
    as_channels_first,
    brightest,
    channels_first,
    holds_bytes,
    is_image,
    is_scaled,
    is_small_image,
    looks_like_image,
    smallest_side_first,
)
from gym_specs.specs._objects import ObjectSpec
from gym_specs.specs._one_hot import OneHotBase
from gym_specs.specs._ranged import Ranged
from gym_specs.specs._variable import (
    ELEMENT,
    check_single,
    innermost,
    map_specs,
    resolve,
    resolve_all,
    spec_at,
    spec_parts,
    varies,
)
