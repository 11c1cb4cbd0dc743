"""From an environment to the arguments of a policy."""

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
    spec_through_wrappers,
)
from gym_specs.nn._internal import (
    Factories,
    FactoriesByKey,
    Names,
    Observation,
    Placement,
    check_adapted,
    check_wrappers,
    flat_key,
    without_dropped,
)
from gym_specs.pipeline import Route
from gym_specs.sb3._policies._extractor import SpecFeaturesExtractor
from gym_specs.scalers import scaler_from_config
from gym_specs.scalers._internal import (
    ScalerLike,
    take_bounds,
    warn_if_config_differs,
    warn_if_scaled,
)
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import TagsOption


def policy_kwargs(
    env: AnyEnv,
    scaler: ScalerLike | None = None,
    *,
    tags: TagsOption = None,
    encoders: FactoriesByKey | None = None,
    adapters: FactoriesByKey | None = None,
    check_finite: bool = False,
    ordinal: bool = False,
) -> dict[str, Any]:
    """The ``policy_kwargs`` that give "MultiInputPolicy" a :class:`SpecFeaturesExtractor`.

    :param env: the environment or ``VecEnv`` that the model gets.
    :param scaler: a scaler in the environment's own nesting, the name of a type, or "auto".
        The policy holds a copy, so that ``model.save`` keeps the statistics.
    :param tags: what leaves mean, as for :func:`~gym_specs.from_space`.
    :param encoders: for a path or a tag, a factory ``f(spec)`` of a module that gives ``(B, k)``.
        A path wins over a tag. ``spec`` describes the module's input: images come as
        ``(channels, height, width)``, and indices come one-hot. The path of a container, a
        Sequence, a Graph or a OneOf gives the module that whole subtree, with its masks.
    :param adapters: likewise, for a module in front of the encoder that keeps its input's shape.
    :param check_finite: name the leaf that holds a NaN or an inf. On a GPU it waits for the check.
    :param ordinal: for :class:`SpecPolicy`: the choices are ordered levels.
    :returns: plain data and the given factories, for the ``policy_kwargs=`` of any algorithm.
    :raises TypeError: if SB3 cannot read the observation, which :func:`adapt` mends.
    :raises KeyError: if an argument names a path that the observation lacks.
    :raises ValueError: if the scaler does not fit the observation, or if a wrapper scales or
        stacks padded leaves.
    """
    if not hasattr(env, "observation_space"):
        raise TypeError(f"Expected an environment or a VecEnv, got {env!r}. Use gymnasium.make.")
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
    kwargs: dict[str, Any] = {
        "features_extractor_class": SpecFeaturesExtractor,
        "features_extractor_kwargs": {
            "leaves": leaves,
            "scaler": scaler,
            "encoders": dict(encoders or {}),
            "adapters": dict(adapters or {}),
            "check_finite": _config.flag("check_finite", check_finite),
        },
        "normalize_images": False,  # The extractor knows better what is an image.
    }
    if _config.flag("ordinal", ordinal):  # Only SpecPolicy takes it.
        kwargs["ordinal"] = True
    return kwargs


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
