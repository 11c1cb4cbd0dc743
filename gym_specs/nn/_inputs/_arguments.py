"""From an environment to the plain data from which its encoders are built."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gym_specs import _config, _tree
from gym_specs._tree import Key
from gym_specs.convert import from_space
from gym_specs.convert._internal import AnyEnv, apply_tags
from gym_specs.nn._inputs._leaf import check_adapted, flat_key
from gym_specs.nn._inputs._observation import Observation, require_features
from gym_specs.nn._inputs._scaler_placement import Placement, without_dropped
from gym_specs.nn._networks._factories import Factories, FactoriesByKey, ForNewModel, Names
from gym_specs.pipeline import Route
from gym_specs.scalers import DictObservationScaler, ObservationScaler, scaler_from_config
from gym_specs.scalers._internal import (
    ScalerLike,
    require_whole_config,
    spare_masks,
    take_bounds,
    warn_if_scaled,
)
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import TagsOption
from gym_specs.stack import Learner, Stack, problems, read


def encoder_arguments(
    env: AnyEnv,
    scaler: ScalerLike | None,
    tags: TagsOption,
    encoders: FactoriesByKey | None,
    adapters: FactoriesByKey | None,
    check_finite: bool,
    learner: Learner,
) -> dict[str, Any]:
    """The arguments of ``LeafEncoders._build``. Saved models hold them, so they are a format."""
    stack = read(env)
    flat = stack.spec.clone()
    check_adapted(flat)
    tagged = _tagged(flat, tags)
    for problem in problems(stack, tagged, learner):
        raise ValueError(problem)
    observation = Observation.of(flat)
    spec, routes = observation.spec, observation.routes
    if isinstance(tags, Mapping):
        apply_tags(spec, {_tag_key(key, observation): tag for key, tag in tags.items()})
    elif tags is not None:
        masks = spec.paths(SpecMetadata.MASK)
        apply_tags(spec, tags)
        apply_tags(spec, dict.fromkeys(masks, SpecMetadata.MASK))
    require_features(set(spec.paths()) - set(spec.paths(SpecMetadata.MASK)))
    stack.mark_normalized_images(spec)
    for given in (encoders, adapters):
        Factories.read(ForNewModel(given or {}), Names(spec, routes))
    leaves = observation.describe()
    if scaler is not None:
        masks = [*stack.masks, *tagged.paths(SpecMetadata.MASK)]
        scaler = _scaler_config(stack, scaler, spec, routes, masks)
    return {
        "leaves": leaves,
        "scaler": scaler,
        "encoders": ForNewModel(encoders or {}),
        "adapters": dict(adapters or {}),
        "check_finite": _config.flag("check_finite", check_finite),
    }


def _tagged(flat: Spec, tags: TagsOption) -> Spec:
    """A copy of a flat spec, with those of ``tags=`` that name its own leaves."""
    spec = flat.clone()
    if isinstance(tags, Mapping):
        by_key = {flat_key(key): tag for key, tag in tags.items()}
        tags = {key: tag for key, tag in by_key.items() if _tree.find(spec, key) is not None}
    if tags is not None:
        apply_tags(spec, tags)
    return spec


def _without_keys(scaler: ObservationScaler, masks: list[_tree.Path]) -> ObservationScaler:
    """A mask is no feature, so the entry that a VecNormalize had for it has nothing to scale."""
    members = _tree.members(scaler)
    if not isinstance(members, Mapping) or not any((key,) in masks for key in members):
        return scaler
    return DictObservationScaler({key: s for key, s in members.items() if (key,) not in masks})


def _tag_key(key: Key, observation: Observation) -> Key:
    """What a key of ``tags=`` is called in the adapted spec. A bare padded value has no name."""
    name = flat_key(key)
    is_inside_bare = "" in observation.padded and _tree.find(observation.spec, name) is None
    return f"/{name}" if is_inside_bare else name


def _scaler_config(
    stack: Stack,
    option: ScalerLike,
    spec: Spec,
    routes: Mapping[_tree.Path, Route],
    masks: list[_tree.Path],
) -> dict[str, Any]:
    placement = Placement(spec, routes)
    scaler = without_dropped(placement.scaler_from_option(option), routes)
    if isinstance(option, str):
        scaler = spare_masks(scaler, masks)
    else:
        scaler = _without_keys(scaler, spec.paths(SpecMetadata.MASK))
    placement.check(scaler)
    require_whole_config(scaler)
    if spec != from_space(stack.top.env.observation_space):
        # The extractor would take missing bounds from the space, which has them wrong.
        scaler = scaler_from_config(scaler.to_config())
        take_bounds(placement.match(scaler)[1], only_finite=True)
    warn_if_scaled(placement.match(scaler)[1], stack.is_standardized)
    return scaler.to_config()
