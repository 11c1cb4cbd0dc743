"""The spec of an observation, also behind SB3's vector wrappers, whose spaces err in places."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from gym_specs import _tree, specs
from gym_specs.convert import _tags
from gym_specs.convert._from_space import from_space
from gym_specs.convert._layers import AnyEnv, is_sb3, single_observation_space, vec_layers
from gym_specs.specs import Spec
from gym_specs.specs._internal import TagsOption, map_leaves


def observation_spec(env: AnyEnv, tags: TagsOption = None) -> Spec:
    """The spec of one observation of an environment.

    :param env: a Gymnasium environment or vector environment, or one of SB3's ``VecEnv``.
    :param tags: what leaves mean, as for :func:`from_space`.
    :returns: a new spec. Behind ``VecFrameStack``, each frame has its own bounds.
    :raises KeyError: if ``tags`` names a path that the observation lacks.
    """
    spec = from_space(single_observation_space(env), tags)
    return _with_true_bounds(env, spec) if hasattr(env, "venv") else spec


def _with_true_bounds(env: AnyEnv, spec: Spec) -> Spec:
    """The spec of an environment's observation, with each stacked frame in its own bounds.

    VecFrameStack repeats the bounds (a a b b), but tiles the values (a b a b).
    """
    # For each stacked leaf: what the space says, and what is true.
    stacked: dict[_tree.Path, tuple[Spec, Spec]] = {}
    for layer in reversed(vec_layers(env)[:-1]):
        if is_sb3(layer, "VecExtractDictObs"):
            stacked = {(): stacked[layer.key,]} if (layer.key,) in stacked else {}
        said = dict(_tree.leaves(from_space(layer.observation_space)))
        if is_sb3(layer, "VecFrameStack"):
            stacked = {
                path: (leaf, _tiled(layer.stacked_obs, path, stacked.get(path)))
                for path, leaf in said.items()
            }
        else:  # A wrapper that changes a leaf speaks for it.
            stacked = {path: pair for path, pair in stacked.items() if said.get(path) == pair[0]}
    wrong = {path: true for path, (claimed, true) in stacked.items() if claimed != true}
    return map_leaves(lambda p, leaf: wrong[p]._labelled_as(leaf) if p in wrong else leaf, spec)


def _tiled(stacking: Any, path: _tree.Path, earlier: tuple[Spec, Spec] | None) -> Spec:
    if path:
        stacking = stacking.sub_stacked_observations[path[0]]
    frame: Any = from_space(stacking.observation_space) if earlier is None else earlier[1]
    low, high = (
        np.concatenate([bound] * stacking.n_stack, stacking.repeat_axis)
        for bound in frame._full_bounds()
    )
    if isinstance(frame, specs.Unbounded):
        return specs.Unbounded(low.shape, dtype=frame.dtype)
    return specs.Bounded(low, high, dtype=frame.dtype)


def before_normalizing(env: Any) -> Spec:
    """The spec of an environment, or of a ``VecEnv`` that wraps no other, with its images.

    VecNormalize overwrites each image of a Dict with a float Box, in the environment's own space.
    """
    space = env.observation_space
    spec = from_space(space)
    if not isinstance(spec, specs.Composite):
        return spec
    suspects = [
        key
        for key, leaf in spec.items()
        if leaf.dtype is torch.float32 and leaf.ndim == 3 and leaf.metadata._guessed
    ]
    if suspects and getattr(env, "remotes", None) and not env.closed:
        return from_space(env.get_attr("observation_space", 0)[0])  # A worker has its own copy.
    buffers = getattr(env, "buf_obs", {})  # DummyVecEnv made them from the space as it was.
    for key in suspects:
        image = specs.Unbounded(spec[key].shape, dtype=torch.uint8)
        has_labels = _tags.read_overwritten_image(space, key, image)
        if has_labels or (key in buffers and buffers[key].dtype == np.uint8):
            spec[key] = from_space(image)
    return spec
