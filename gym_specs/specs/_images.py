"""The one decision on what is an image, and how to read it."""

from __future__ import annotations

import math
from typing import TypeGuard

import torch

from gym_specs import _tree
from gym_specs.specs._base import Spec
from gym_specs.specs._metadata import SpecMetadata
from gym_specs.specs._numeric import Numeric

# The key in ``meta`` that marks a leaf as the output of a scaler.
SCALED = "scaled"
# The key in ``meta`` for the value of white, in an image whose bounds do not tell it.
WHITE = "white"
# All the keys in ``meta`` that decide whether a leaf is divided, and by what.
IMAGE_KEYS = ("is_pixel", SCALED, WHITE)

_MOST_COLOURS = 4


def holds_bytes(spec: Spec) -> bool:
    """Whether a leaf is uint8 numbers from 0 to 255."""
    return isinstance(spec, Numeric) and spec.dtype is torch.uint8 and spec._spans_dtype()


def looks_like_image(spec: Spec) -> bool:
    """SB3's guess: uint8, 0 to 255, three axes."""
    return spec.ndim == 3 and holds_bytes(spec)


def is_image(spec: Spec) -> TypeGuard[Numeric]:
    """By ``meta["is_pixel"]`` where that is set, else by the tag, else by SB3's guess."""
    if not isinstance(spec, Numeric):
        return False
    if spec.meta.get("is_pixel") is not None:
        return bool(spec.meta["is_pixel"])
    if spec.metadata:
        return SpecMetadata.PIXELS in spec.metadata
    return looks_like_image(spec)


def smallest_side_first(shape: tuple[int, ...]) -> bool:
    """SB3's guess that the channels come first."""
    return shape[0] == min(shape)


def channels_first(spec: Spec) -> bool:
    """Whether the channels come before the height and width, in the last three axes."""
    stated = spec.meta.get("channels")
    if stated is not None:
        if stated not in ("first", "last"):
            raise ValueError(f"meta['channels'] must be 'first' or 'last', got {stated!r}.")
        return stated == "first"
    shape = spec._shape[-3:]
    if len(shape) == 3 and min(shape) > _MOST_COLOURS:
        # No side looks like colours, so take the image to be square, as in (12, 8, 8).
        first, middle, last = shape
        if first != middle == last:
            return True
        if first == middle != last:
            return False
    return smallest_side_first(shape)


def brightest(spec: Numeric) -> float:
    """What an image is divided by: its upper bound, or 1 if it has none or is already scaled."""
    if spec.meta.get(SCALED):
        return 1.0
    if WHITE in spec.meta:
        return spec.meta[WHITE]
    if not spec._high.size or not spec._is_real(spec._high).all():
        return 1.0
    top = float(spec._high.max())
    return top if top > 0 else 1.0


def as_channels_first(spec: Spec) -> tuple[int, int, int]:
    """An image's channels, height and width. Stacked frames count as channels."""
    shape = (1, 1, *spec._shape)
    if spec.ndim < 3 or channels_first(spec):
        return math.prod(shape[:-2]), shape[-2], shape[-1]
    return math.prod(shape[:-3]) * shape[-1], shape[-3], shape[-2]


def is_scaled(spec: Spec) -> bool:
    """Whether any leaf is the output of a scaler."""
    return any(leaf.meta.get(SCALED) for _, leaf in _tree.leaves(spec))
