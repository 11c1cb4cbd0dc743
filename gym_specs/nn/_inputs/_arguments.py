"""From an environment to the plain data from which its encoders are built."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gym_specs import _config, _tree
from gym_specs._tree import Key
from gym_specs.convert import from_space
from gym_specs.convert._internal import (
    AnyEnv,
    apply_tags,
    mark_normalized_images,
    normalizes,
    require_env,
    spec_through_wrappers,
)
from gym_specs.nn._inputs._leaf import check_adapted, flat_key
from gym_specs.nn._inputs._observation import Observation
from gym_specs.nn._inputs._padded_checks import check_wrappers
from gym_specs.nn._inputs._scaler_placement import Placement, without_dropped
from gym_specs.nn._networks._factories import Factories, FactoriesByKey, Names
from gym_specs.pipeline import Route
from gym_specs.scalers import scaler_from_config
from gym_specs.scalers._internal import (
    ScalerLike,
    take_bounds,
    warn_if_config_differs,
    warn_if_scaled,
)
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import TagsOption


def encoder_arguments(
    env: AnyEnv,
    scaler: ScalerLike | None,
    tags: TagsOption,
    encoders: FactoriesByKey | None,
    adapters: FactoriesByKey | None,
    check_finite: bool,
) -> dict[str, Any]:
    """The arguments of ``LeafEncoders._build``. Saved models hold them, so they are a format."""
    require_env(env)
    flat = spec_through_wrappers(env)
    check_adapted(flat)
    check_wrappers(env, flat)
    observation = Observation.of(flat)
    spec, routes = observation.spec, observation.routes
    if isinstance(tags, Mapping):
        apply_tags(spec, {_tag_key(key, observation): tag for key, tag in tags.items()})
    elif tags is not None:
        masks = spec.paths(SpecMetadata.MASK)
        apply_tags(spec, tags)
        apply_tags(spec, dict.fromkeys(masks, SpecMetadata.MASK))
    mark_normalized_images(env, spec)
    for given in (encoders, adapters):
        Factories.read(given, Names(spec, routes))
    leaves = observation.describe()
    if scaler is not None:
        scaler = _scaler_config(env, scaler, spec, routes)
    return {
        "leaves": leaves,
        "scaler": scaler,
        "encoders": dict(encoders or {}),
        "adapters": dict(adapters or {}),
        "check_finite": _config.flag("check_finite", check_finite),
    }


def _tag_key(key: Key, observation: Observation) -> Key:
    """What a key of ``tags=`` is called in the adapted spec. A bare padded value has no name."""
    name = flat_key(key)
    is_inside_bare = "" in observation.padded and _tree.find(observation.spec, name) is None
    return f"/{name}" if is_inside_bare else name


def _scaler_config(
    env: AnyEnv, option: ScalerLike, spec: Spec, routes: Mapping[_tree.Path, Route]
) -> dict[str, Any]:
    placement = Placement(spec, routes)
    scaler = without_dropped(placement.scaler_from_option(option), routes)
    placement.check_unambiguous(scaler)
    warn_if_config_differs(scaler)
    if spec != from_space(env.observation_space):
        # The extractor would take missing bounds from the space, which has them wrong.
        scaler = scaler_from_config(scaler.to_config())
        take_bounds(placement.match(scaler)[1], only_finite=True)
    warn_if_scaled(placement.match(scaler)[1], normalizes(env))
    return scaler.to_config()
