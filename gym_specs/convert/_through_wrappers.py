"""What an environment's observations mean once SB3's vector wrappers have had them."""

from __future__ import annotations

from gymnasium.wrappers import NormalizeObservation, vector

from gym_specs import _tree
from gym_specs.convert._from_env import before_normalizing, observation_spec
from gym_specs.convert._layers import AnyEnv, is_sb3, vec_layers, visible_layers
from gym_specs.convert._tags import is_stated
from gym_specs.specs import Spec
from gym_specs.specs._internal import SCALED, channels_first, is_image, looks_like_image

# The key in ``meta`` for the number of frames that VecFrameStack has put side by side.
FRAMES_IN_WIDTH = "frames_in_width"


def spec_through_wrappers(env: AnyEnv) -> Spec:
    """SB3's vector wrappers make new spaces, so the labels come from the environment inside."""
    spec = observation_spec(env)
    *wrappers, innermost = vec_layers(env)
    if not wrappers:
        return spec
    inner = dict(_tree.leaves(before_normalizing(innermost)))
    transposes = any(is_sb3(layer, "VecTransposeImage") and not layer.skip for layer in wrappers)
    for path, leaf in _tree.leaves(spec):
        source = inner.get(path)
        if source is None or source.ndim != leaf.ndim or is_stated(leaf):
            continue
        leaf._labelled_as(source)
        if is_image(source):
            is_first = channels_first(source) or (transposes and _stays_bytes(source, leaf))
            leaf.meta["channels"] = "first" if is_first else "last"
            is_wider = leaf.shape[:-1] == source.shape[:-1] and leaf.shape != source.shape
            if is_wider and (leaf.ndim < 3 or channels_first(source)):
                leaf.meta[FRAMES_IN_WIDTH] = leaf.shape[-1] // source.shape[-1]
    return spec


def _stays_bytes(source: Spec, leaf: Spec) -> bool:
    """Whether VecTransposeImage met this image before VecNormalize made floats of it."""
    return looks_like_image(source) and (looks_like_image(leaf) or leaf.shape[0] != source.shape[0])


def mark_normalized_images(env: AnyEnv, spec: Spec) -> None:
    """Say which images VecNormalize has scaled, so that nothing divides them again."""
    for path in normalized_paths(env):
        if path in spec.paths() and is_image(_tree.get(spec, path)):
            _tree.get(spec, path).meta[SCALED] = True


def normalized_paths(env: AnyEnv) -> set[_tree.Path]:
    """The leaves that a VecNormalize scales."""
    paths: set[_tree.Path] = set()
    for layer in reversed(vec_layers(env)):
        if is_sb3(layer, "VecExtractDictObs"):
            paths = {()} if (layer.key,) in paths else set()
        elif is_sb3(layer, "VecNormalize") and layer.norm_obs:
            keys = layer.norm_obs_keys
            paths |= {()} if keys is None else {(key,) for key in keys}
    return paths


def normalizes(env: AnyEnv) -> bool:
    """Whether one of SB3's or Gymnasium's wrappers is seen to standardize the observations."""
    standardizers = (NormalizeObservation, vector.NormalizeObservation)
    is_inside = any(isinstance(layer, standardizers) for layer in visible_layers(env))
    return is_inside or bool(normalized_paths(env))
