"""Refusing the wrappers that would mix padding into numbers, or numbers into masks and links."""

from __future__ import annotations

from typing import Any

from gymnasium.wrappers import FrameStackObservation

from gym_specs import _tree
from gym_specs.convert._internal import AnyEnv, is_sb3, layers, normalized_paths, vec_layers
from gym_specs.pipeline import recorded_routes
from gym_specs.pipeline.padding import MASKS, PaddedValue, padded_values
from gym_specs.specs import Spec
from gym_specs.specs._internal import SCALED
from gym_specs.wrappers import PadObservation

_IN_THE_POLICY = 'Scale in the policy, with policy_kwargs(env, scaler="auto")'
_NO_FRAMES = (
    "stacks frames of padded leaves, in which a row is not the same element from one frame to the "
    "next. Let the environment show each element's history, or use a recurrent policy."
)


def check_wrappers(env: AnyEnv, flat: Spec) -> None:
    """Refuse VecNormalize and frame stacking around the padded leaves of an environment."""
    padded = padded_values(flat, recorded_routes(flat))
    parts = {key for value in padded.values() for key in value.keys.values()}
    if any((key,) in normalized_paths(env) for key in parts):
        others = [key for key, _ in flat._named_parts() if key not in parts]
        keep = f"norm_obs_keys={others}" if others else "norm_obs=False"
        raise ValueError(
            f"VecNormalize would count the padding of {list(padded)} in its statistics, and scale "
            f"their masks. {_IN_THE_POLICY}, and give VecNormalize {keep}."
        )
    if padded and any(is_sb3(layer, "VecFrameStack") for layer in vec_layers(env)):
        raise ValueError(f"VecFrameStack {_NO_FRAMES}")
    # Gymnasium's wrapper makes new spaces, on which only the names tell of padding.
    has_masks = any(_tree.text(path).rpartition("/")[2] in MASKS for path in flat.paths())
    if has_masks and not padded and _has_wrappers(env, PadObservation, FrameStackObservation):
        raise ValueError(f"FrameStackObservation {_NO_FRAMES}")


def _has_wrappers(env: Any, *kinds: type) -> bool:
    if is_sb3(env, "VecEnv"):
        return all(any(env.env_is_wrapped(kind)) for kind in kinds)
    return all(any(isinstance(layer, kind) for layer in layers(env)) for kind in kinds)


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
