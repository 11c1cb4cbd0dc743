"""The scaler that ``sb3.make`` gives a policy by default."""

from __future__ import annotations

import torch

from gym_specs import _tree
from gym_specs._arrays import FLOAT64
from gym_specs.convert._internal import AnyEnv
from gym_specs.nn._inputs._observation import Observation
from gym_specs.nn._inputs._scaler_placement import Placement
from gym_specs.pipeline.actions import SELECTED_BY
from gym_specs.scalers import ObservationScaler, scaler_for
from gym_specs.scalers._internal import ScalerLike
from gym_specs.specs import SpecMetadata
from gym_specs.specs._internal import SCALED, Numeric, TagsOption, is_image, meaning_of
from gym_specs.stack import observation_spec, read

# A wider range of integers is a byte's or more, and so says little about the values.
_WIDEST_SMALL_RANGE = 254


def learned_scaler(env: AnyEnv, tags: TagsOption = None) -> ObservationScaler | None:
    """Pixels and small integers go by their bounds, and other numbers by what it learns of them.

    The bounds of those are often loose. None says that no leaf needs a scaler: an encoder divides
    pixels by itself, and what a wrapper has scaled already is left alone.
    """
    if read(env).is_standardized:
        return None
    observation = Observation.of(observation_spec(env, tags))
    placement = Placement(observation.spec, observation.routes)
    form, leaves = placement.match(placement.scaler_from_option("standard"))
    names = {path: _name_for(leaf) for path, (_, leaf) in leaves.items() if not is_image(leaf)}
    if set(names.values()) <= {"identity"}:
        return None
    overrides: dict[_tree.Key, ScalerLike] = dict(names.items())
    for path, name in names.items():
        leaf = leaves[path][1]
        if name == "standard" and SELECTED_BY in leaf.meta:  # Rows must stay comparable.
            kind = "nullable" if meaning_of(leaf) is SpecMetadata.NULLABLE else name
            overrides[path] = {"type": kind, "params": {"shared_axes": 0}}
    return scaler_for(form.pipeline.source, "standard", overrides=overrides, elements=True)


def _name_for(leaf: Numeric) -> str:
    if leaf.dtype is torch.bool or leaf.meta.get(SCALED):
        return "identity"
    ranges = leaf._high.astype(FLOAT64) - leaf._low.astype(FLOAT64)
    is_small = leaf.domain == "discrete" and (ranges <= _WIDEST_SMALL_RANGE).all()
    return "min_max" if is_small else "standard"
