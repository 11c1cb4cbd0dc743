"""The one table of which structure survives which wrapper."""

from __future__ import annotations

import enum
from typing import NamedTuple

from gym_specs.convert._internal import class_name
from gym_specs.pipeline import is_idle_flag
from gym_specs.pipeline.padding import LINKS, PADDED
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import Numeric


class Structure(enum.Enum):
    """What a leaf holds that a policy must read exactly. The value is its name in messages."""

    MASK = "the action mask"
    # The flags of a padded value, and its rows, which mean nothing without those.
    PADDING = "the padded values"
    LINKS = "the graph's links"
    TEXT = "the text ids"
    IDLE = "the flag of idle rows"


class Fate(enum.Enum):
    """What a wrapper does to the structure in the leaves that it changes."""

    KEPT = enum.auto()
    # Flags are centred on their mean. They can still be read as > 0, but not if that happens twice.
    CENTRED = enum.auto()
    # It becomes ordinary features. Some policies still learn from those.
    PLAIN = enum.auto()
    # No policy could read it right.
    BROKEN = enum.auto()


class Row(NamedTuple):
    """The fate of each kind of structure under one wrapper."""

    mask: Fate
    padding: Fate
    links: Fate
    text: Fate
    # Only SB3's wrappers can lie outside it.
    idle: Fate = Fate.KEPT

    def fate_of(self, structure: Structure) -> Fate:
        return getattr(self, structure.name.lower())


KEPT, CENTRED, PLAIN, BROKEN = Fate
_ALL_KEPT, _ALL_PLAIN = Row(KEPT, KEPT, KEPT, KEPT), Row(PLAIN, PLAIN, PLAIN, PLAIN)

# Every wrapper of another library that export reads has a row.
TABLE = {
    "gym_specs.WithState": _ALL_KEPT,
    "gymnasium.ClipAction": _ALL_KEPT,
    "gymnasium.DiscretizeAction": _ALL_KEPT,
    "gymnasium.DtypeObservation": _ALL_PLAIN,
    "gymnasium.FilterObservation": Row(PLAIN, BROKEN, BROKEN, KEPT),
    "gymnasium.FlattenObservation": _ALL_PLAIN,
    "gymnasium.FrameStackObservation": Row(KEPT, BROKEN, BROKEN, PLAIN),
    "gymnasium.GrayscaleObservation": _ALL_PLAIN,
    "gymnasium.NormalizeObservation": _ALL_PLAIN,
    "gymnasium.RescaleAction": _ALL_KEPT,
    "gymnasium.RescaleObservation": _ALL_PLAIN,
    "gymnasium.ReshapeObservation": _ALL_PLAIN,
    "gymnasium.ResizeObservation": _ALL_PLAIN,
    "gymnasium.TimeAwareObservation": _ALL_PLAIN,
    "minigrid.ImgObsWrapper": Row(PLAIN, KEPT, KEPT, KEPT),
    "rl_zoo3.ActionSmoothingWrapper": _ALL_KEPT,
    "rl_zoo3.HistoryWrapper": _ALL_PLAIN,
    "rl_zoo3.MaskVelocityWrapper": _ALL_PLAIN,
    "sb3_contrib.TimeFeatureWrapper": _ALL_KEPT,
    "stable_baselines3.VecExtractDictObs": Row(PLAIN, PLAIN, PLAIN, KEPT, BROKEN),
    "stable_baselines3.VecFrameStack": Row(KEPT, BROKEN, BROKEN, KEPT),
    "stable_baselines3.VecMonitor": Row(KEPT, KEPT, KEPT, KEPT, BROKEN),
    "stable_baselines3.VecNormalize": Row(CENTRED, BROKEN, BROKEN, BROKEN, CENTRED),
    "stable_baselines3.VecTransposeImage": _ALL_KEPT,
    "stable_baselines3.WarpFrame": _ALL_PLAIN,
}


def known_name(wrapper: object) -> str | None:
    """The name under which the table has a wrapper's class, or a base of it."""
    return next((name for name in map(class_name, type(wrapper).__mro__) if name in TABLE), None)


def structure_of(leaf: Spec) -> Structure | None:
    """What the labels of a leaf say that it holds, if it is no plain numbers."""
    if is_idle_flag(leaf.meta):
        return Structure.IDLE
    if PADDED in leaf.meta:
        return Structure.LINKS if leaf.meta[PADDED][-1] == LINKS else Structure.PADDING
    if SpecMetadata.MASK in leaf.metadata:
        return Structure.MASK
    is_ids = isinstance(leaf, Numeric) and SpecMetadata.TEXT in leaf.metadata
    return Structure.TEXT if is_ids else None
