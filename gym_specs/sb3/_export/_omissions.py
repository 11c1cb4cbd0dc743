"""Wrappers that a model was trained behind, and that the ``env=`` of an export lacks."""

from __future__ import annotations

from itertools import takewhile

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecNormalize,
    VecTransposeImage,
)

from gym_specs import _config, _tree
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import class_name, is_batch, layers, visible_layers
from gym_specs.export._internal import (
    Layer,
    check_against_workers,
    converting_class,
    is_wrapper,
    name_of,
)
from gym_specs.specs._internal import Numeric


def check_against_own(
    env: Layer, own: VecEnv, outside: tuple[type, ...], ignore: tuple[type, ...]
) -> None:
    """Raise unless ``env`` converts as the model's own environment does, as far as that is seen."""
    given, theirs = visible_layers(env), visible_layers(own)
    if not (isinstance(env, VecEnv) or is_batch(env)):  # It stands inside the model's own VecEnv.
        given = [*_around_the_environments(theirs), *given]
    bottom = theirs[-1]
    has_workers = any(isinstance(last, (VecEnv, AsyncVectorEnv)) for last in (bottom, given[-1]))
    if all(any(isinstance(layer, outside) for layer in found) for found in (given, theirs)):
        given, theirs = _before(given, outside), _before(theirs, outside)
    if has_workers:
        single = next((layer for layer in given if isinstance(layer, gym.Env)), None)
        if single is not None and isinstance(bottom, VecEnv):
            check_against_workers(single, bottom)
        given = [layer for layer in given if isinstance(layer, VecEnv)]
        theirs = [layer for layer in theirs if isinstance(layer, VecEnv)]
    ours, others = _conversions(given, ignore), _conversions(theirs, ignore)
    if [kind for kind, _ in ours] != [kind for kind, _ in others]:
        raise ValueError(
            f"The model's own environment converts with {[name for _, name in others]}, but env= "
            f"with {[name for _, name in ours]}. Give env= every wrapper that the model was "
            "trained behind, in the same order, and load a saved model with that environment or "
            "with none. Name in ignore= those that change neither observations nor actions."
        )


def _around_the_environments(found: list[Layer]) -> list[Layer]:
    """The layers down to the one that holds single environments, or all if none does."""
    holders = (
        n for n, layer in enumerate(found) if isinstance(layer, (DummyVecEnv, SyncVectorEnv))
    )
    return found[: next(holders, len(found)) + 1]


def _before(found: list[Layer], outside: tuple[type, ...]) -> list[Layer]:
    return list(takewhile(lambda layer: not isinstance(layer, outside), found))


def _conversions(found: list[Layer], ignore: tuple[type, ...]) -> list[tuple[str, str]]:
    """The deciding class and the name of each wrapper that changes observations or actions."""
    conversions = []
    for layer in found:
        is_off = isinstance(layer, VecNormalize) and not layer.norm_obs
        # SB3 adds VecTransposeImage by itself, and so does the export.
        if is_off or isinstance(layer, VecTransposeImage):
            continue
        if is_wrapper(layer):
            kind = converting_class(layer, ignore)
            if kind is not None:
                conversions.append((class_name(kind), name_of(layer)))
    return conversions


def warn_of_missing_vec_normalize(model: BaseAlgorithm, env: Layer) -> None:
    """Warn if the model's last observation shows that it had a VecNormalize, and now has none."""
    if model.get_vec_normalize_env() or any(isinstance(w, VecNormalize) for w in layers(env)):
        return
    if isinstance(model, OffPolicyAlgorithm):  # It keeps an unnormalized observation in any case.
        had_one = model.get_env() is None and _lies_outside(
            model._last_obs, model.observation_space
        )
    else:
        had_one = model._last_original_obs is not None
    if had_one:
        _config.warn(
            "This model has no environment with a VecNormalize, but was trained behind one. Unless "
            "that had norm_obs=False, the agent's actions are wrong. Pass "
            "env=VecNormalize.load(...)."
        )


def _lies_outside(batch: Value, space: gym.Space) -> bool:
    """Whether a number of a batch lies outside its Box."""
    for path, leaf in () if batch is None else _tree.leaves(from_space(space)):
        x = _tree.get(batch, path)
        if isinstance(leaf, Numeric) and ((x < leaf._low) | (x > leaf._high)).any():
            return True
    return False
