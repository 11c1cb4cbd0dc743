"""Wrappers that a model was trained behind, and that the ``env=`` of an export lacks."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize, VecTransposeImage

from gym_specs import _config
from gym_specs.convert import from_space
from gym_specs.convert._internal import layers
from gym_specs.export._layers import (
    Layer,
    converting_class,
    in_workers,
    name_of,
    visible_layers,
)
from gym_specs.export._readers import READERS
from gym_specs.specs._internal import is_scaled


def check_against_own(
    env: Layer, own: VecEnv, outside: tuple[type, ...], ignore: tuple[type, ...]
) -> None:
    """Raise unless ``env`` converts as the model's own environment does, as far as that is seen."""
    given, theirs = visible_layers(env), visible_layers(own)
    if not isinstance(env, VecEnv):  # It stands inside the model's own VecEnv.
        given = [*layers(own), *given]
    bottom = theirs[-1]
    has_workers = isinstance(bottom, VecEnv) or isinstance(given[-1], VecEnv)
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


def _before(found: list[Layer], outside: tuple[type, ...]) -> list[Layer]:
    return list(takewhile(lambda layer: not isinstance(layer, outside), found))


def _conversions(found: list[Layer], ignore: tuple[type, ...]) -> list[tuple[type, str]]:
    """The deciding class and the name of each wrapper that changes observations or actions."""
    conversions = []
    for layer in found:
        is_off = isinstance(layer, VecNormalize) and not layer.norm_obs
        # SB3 adds VecTransposeImage by itself, and so does the export.
        if is_off or isinstance(layer, VecTransposeImage):
            continue
        if isinstance(layer, (gym.Wrapper, VecEnvWrapper)):
            kind = converting_class(layer, READERS, isinstance(layer, ignore))
            if kind is not None:
                conversions.append((kind, name_of(layer)))
    return conversions


def check_against_workers(single: gym.Env, base: VecEnv) -> None:
    """Workers can say which classes they are wrapped in, though not in which order."""
    for kind in (*READERS, gym.ObservationWrapper, gym.ActionWrapper):
        theirs = in_workers(base, kind)
        if theirs is not None and theirs != any(isinstance(w, kind) for w in layers(single)):
            has, lacks = ("The workers have", "env= has") if theirs else ("env= has", "they have")
            raise ValueError(
                f"{has} a wrapper of the class {kind.__name__}, and {lacks} none. Build env= as "
                "the worker processes were built."
            )


def check_scaling_is_kept(model: BaseAlgorithm, stack: Sequence[Layer]) -> None:
    """A saved model's space still has the mark of ScaleObservation. ``stack`` is inside out."""
    # A loaded VecNormalize brings the space of the training along, and with it the mark.
    inner = [stack[0], *(layer for layer in stack if not isinstance(layer, VecEnvWrapper))]
    if _is_marked(model) and not any(map(_is_marked, inner)):
        raise ValueError(
            "This model was trained behind ScaleObservation, and the environment has none. Give "
            "env= every wrapper that the model was trained behind, with its statistics."
        )


def _is_marked(owner: Layer | BaseAlgorithm) -> bool:
    return is_scaled(from_space(owner.observation_space))


def warn_of_missing_vec_normalize(model: BaseAlgorithm, env: Layer) -> None:
    """An on-policy model keeps an unnormalized observation only if it had a VecNormalize."""
    had_one = isinstance(model, OnPolicyAlgorithm) and model._last_original_obs is not None
    has_one = any(isinstance(layer, VecNormalize) for layer in layers(env))
    if had_one and not has_one and model.get_vec_normalize_env() is None:
        _config.warn(
            "This model has no environment with a VecNormalize, but was trained behind one. Unless "
            "that had norm_obs=False, the agent's actions are wrong. Pass "
            "env=VecNormalize.load(...)."
        )
