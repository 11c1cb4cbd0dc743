"""Refusing a padded value whose parts are no longer those that were padded."""

from __future__ import annotations

from gym_specs import _tree
from gym_specs.pipeline.padding import PaddedValue
from gym_specs.specs import Spec
from gym_specs.specs._internal import SCALED

_IN_THE_POLICY = 'Scale in the policy, with policy_kwargs(env, scaler="auto")'


def check_parts(name: str, value: PaddedValue, flat: Spec) -> None:
    """Refuse a padded value of which a later wrapper has changed or removed a part."""
    for inner, box in value.pad.boxes().items():
        if inner not in value.keys:
            with _tree.at((name,) if name else ()):
                raise ValueError(
                    f"A wrapper has removed or replaced {_tree.text(inner)!r}, a part of this "
                    "padded value. Put that wrapper inside sb3.adapt."
                )
        seen = _tree.get(flat, (value.keys[inner],))
        is_same = (seen.shape, seen.dtype) == (box.shape, box.dtype)
        if not is_same or seen.meta.get(SCALED) != box.meta.get(SCALED):
            with _tree.at((value.keys[inner],)):
                raise ValueError(
                    "A wrapper has changed this padded leaf, with its padding. Put that wrapper "
                    f"inside sb3.adapt. {_IN_THE_POLICY}, or there with elements=True."
                )
