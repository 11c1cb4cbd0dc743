"""Which leaves can be ids, angles or nullable. A network reads each of those in its own way."""

from __future__ import annotations

import numpy as np
import torch

from gym_specs._indices import Indices
from gym_specs.specs._base import Spec
from gym_specs.specs._categorical import holds_indices
from gym_specs.specs._metadata import MEANINGS, SpecMetadata
from gym_specs.specs._numeric import Numeric

NEVER_SCALED = (SpecMetadata.ID, SpecMetadata.ANGLE)
# SB3 hands a network float32, which has every whole number only up to here.
_MOST_IDS = 2**24


def can_mean(spec: Spec, tag: SpecMetadata) -> bool:
    """Whether a leaf can have one of the ``MEANINGS``."""
    if not isinstance(spec, Numeric):
        return tag is SpecMetadata.ID and holds_indices(spec)
    if tag is SpecMetadata.ID:
        return spec.domain == "discrete" and spec.dtype is not torch.bool
    return spec.domain == "continuous"


def meaning_of(spec: Spec) -> SpecMetadata | None:
    """The one of the ``MEANINGS`` that a leaf has, if any."""
    return next((tag for tag in MEANINGS if tag in spec.metadata and can_mean(spec, tag)), None)


def ids_of(spec: Spec) -> Indices:
    """The options of each entry of a leaf that is tagged ID."""
    if holds_indices(spec):
        sizes, start = spec._sizes, spec._low
        is_exact = sizes.max(initial=0) <= _MOST_IDS
    else:
        assert isinstance(spec, Numeric)
        start = spec._low.astype(np.int64)
        sizes = spec._high.astype(np.int64) - start + 1
        is_exact = np.all(spec._low > -_MOST_IDS) and np.all(spec._high < _MOST_IDS)
    if not is_exact:
        raise ValueError(
            f"An ID needs bounds below {_MOST_IDS:,}, since each gets an embedding, got "
            f"{spec._summary()}. Number the things from 0, and declare how many there are."
        )
    return Indices(np.broadcast_to(sizes, spec._shape), np.broadcast_to(start, spec._shape))
