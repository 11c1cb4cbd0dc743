"""Thin Gymnasium shells, imported as ``gym_specs.wrappers``."""

from gym_specs import _compat
from gym_specs.wrappers import _entries as _entries
from gym_specs.wrappers import vector
from gym_specs.wrappers._discretize_action import DiscretizeAction
from gym_specs.wrappers._embed_observation import EmbedObservation
from gym_specs.wrappers._flatten_action import FlattenAction, PackAction
from gym_specs.wrappers._leaves import ArrangeImages, EncodeText, FlattenIndices, UnsqueezeScalars
from gym_specs.wrappers._map_observation import MapObservation
from gym_specs.wrappers._masks import ObserveMask, ReadMask
from gym_specs.wrappers._observations import FlattenKeys, PadObservation, TagObservation
from gym_specs.wrappers._scale_action import ScaleAction
from gym_specs.wrappers._scale_observation import ScaleObservation
from gym_specs.wrappers._select_elements import SelectElements
from gym_specs.wrappers._simplex_action import SimplexAction
from gym_specs.wrappers._structure import EachElement, ObeyStructure

__all__ = [
    "ArrangeImages",
    "DiscretizeAction",
    "EachElement",
    "EmbedObservation",
    "EncodeText",
    "FlattenAction",
    "FlattenIndices",
    "FlattenKeys",
    "MapObservation",
    "ObeyStructure",
    "ObserveMask",
    "PackAction",
    "PadObservation",
    "ReadMask",
    "ScaleAction",
    "ScaleObservation",
    "SelectElements",
    "SimplexAction",
    "TagObservation",
    "UnsqueezeScalars",
    "vector",
]

_compat.restore_old_names(__name__)
