"""The one table of what SB3 accepts in an observation, and of the steps that get a leaf there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gym_specs import specs
from gym_specs._arrays import limits
from gym_specs.convert._internal import holds_strings
from gym_specs.pipeline._axes import CHANNELS_TO_FRONT, AddAxis, Reshape
from gym_specs.pipeline._nesting import Chain
from gym_specs.pipeline._step import Step
from gym_specs.pipeline._text import TextIds
from gym_specs.pipeline._values import AsNumbers, Cast, Label, Shift
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import (
    CategoricalBase,
    Container,
    Numeric,
    channels_first,
    holds_indices,
    is_image,
    looks_like_image,
    smallest_side_first,
)


class Rule(NamedTuple):
    """One kind of leaf that SB3 cannot take as it is."""

    applies: Callable[[Any], bool]
    # What stock SB3 does with such a leaf, or None where it copes.
    problem: Callable[[Any], str | None]
    # The step for such a leaf, given the options of the wrapper that follows this rule.
    step: Callable[..., Step]
    # Whether the leaf is lost or misread before any features extractor sees it.
    is_required: bool = False


def is_flat(spec: Spec) -> bool:
    """Whether it is one leaf or one level of string keys, which is all the nesting SB3 takes."""
    if not isinstance(spec, specs.Composite):
        return not isinstance(spec, Container)
    return all(isinstance(key, str) and not isinstance(m, Container) for key, m in spec.items())


def has_awkward_indices(leaf: Spec) -> bool:
    """Whether SB3 misreads these indices: it counts from 0, on one axis, in their own dtype."""
    if not holds_indices(leaf) or _would_be_one_hot(leaf):
        return False
    overflows = leaf._indices.width > limits(leaf._numpy_dtype)[1]
    expected_ndim = 1 if isinstance(leaf, specs.MultiCategorical) else 0
    return bool(leaf._low.any()) or overflows or leaf.ndim != expected_ndim


def _flat_indices(leaf: CategoricalBase) -> Step:
    if isinstance(leaf, specs.Categorical):
        return Shift.of(leaf)
    return Chain((Shift.of(leaf), Reshape(tuple(leaf.shape), (leaf._sizes.size,))))


def _would_be_one_hot(leaf: Spec) -> bool:
    return holds_indices(leaf) and SpecMetadata.ID in leaf.metadata


def _ids_as_box(leaf: CategoricalBase) -> Step:
    return Chain((Shift.of(leaf), AsNumbers(), *([] if leaf.ndim else [AddAxis(0)])))


def _is_scalar(leaf: Spec) -> bool:
    return isinstance(leaf, Numeric) and not leaf.ndim


def _is_false_image(leaf: Spec) -> bool:
    return looks_like_image(leaf) and not is_image(leaf)


def _is_awkward_image(leaf: Spec) -> bool:
    """Whether SB3 would transpose this image, or would have to."""
    if not (looks_like_image(leaf) and is_image(leaf)):
        return False
    return not (channels_first(leaf) and smallest_side_first(tuple(leaf.shape)))


def _image_problem(leaf: Spec) -> str | None:
    if channels_first(leaf) == smallest_side_first(tuple(leaf.shape)):
        return None
    return "SB3 would take the wrong axis for the channels."


def _channels_first(leaf: Spec) -> Step:
    steps: list[Step] = [] if channels_first(leaf) else [CHANNELS_TO_FRONT]
    moved = Chain(tuple(steps)).output_spec(leaf)
    if not smallest_side_first(tuple(moved.shape)):
        steps.append(AddAxis(3))  # SB3 transposes only what has three axes.
    return Chain((*steps, Label({"channels": "first"})))


INDICES = Rule(
    applies=has_awkward_indices,
    problem=lambda _: "SB3 needs indices from 0, on one axis, whose total fits their dtype.",
    step=_flat_indices,
    is_required=True,
)
IDS = Rule(
    applies=_would_be_one_hot,
    problem=lambda _: "SB3 would make a one-hot of these ids.",
    step=_ids_as_box,
    is_required=True,
)
SCALARS = Rule(
    applies=_is_scalar,
    problem=lambda _: "SB3 cannot flatten a Box without axes.",
    step=lambda _: AddAxis(0),
)
STRINGS = Rule(
    applies=holds_strings,
    problem=lambda _: "SB3 cannot store text.",
    step=TextIds.of,
    is_required=True,
)
GRIDS = Rule(
    applies=_is_false_image,
    problem=lambda _: "SB3 would take this for an image, and divide it by 255.",
    step=lambda _: Cast(np.dtype(np.uint8), np.dtype(np.int16)),
)
IMAGES = Rule(applies=_is_awkward_image, problem=_image_problem, step=_channels_first)

# At most one applies to a leaf.
RULES = (INDICES, IDS, SCALARS, STRINGS, GRIDS, IMAGES)


def rule_for(leaf: Spec) -> Rule | None:
    """The rule that applies to a leaf, if any."""
    return next((rule for rule in RULES if rule.applies(leaf)), None)
