"""From an environment to the arguments of a policy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage

from gym_specs import _config, _tree
from gym_specs.convert import _tags, from_space
from gym_specs.sb3._extractor import SpecFeaturesExtractor, factories
from gym_specs.sb3._inputs import (
    attach,
    check_adapted,
    describe,
    flat_path,
    own_nesting,
    read_inputs,
)
from gym_specs.scalers._choosing import scaler_from_option, warn_if_scaled
from gym_specs.specs import Spec
from gym_specs.specs._images import channels_first, is_image, looks_like_image


def policy_kwargs(
    env: Any,
    scaler: Any = None,
    *,
    tags: Any = None,
    encoders: Mapping[Any, Any] | None = None,
    adapters: Mapping[Any, Any] | None = None,
    check_finite: bool = False,
) -> dict[str, Any]:
    """The ``policy_kwargs`` that give "MultiInputPolicy" a :class:`SpecFeaturesExtractor`.

    :param env: the environment or ``VecEnv`` that the model gets.
    :param scaler: a scaler in the environment's own nesting, the name of a type, or "auto".
        The policy holds a copy, so that ``model.save`` keeps the statistics.
    :param tags: what leaves mean, as for :func:`~gym_specs.from_space`.
    :param encoders: for a path or a tag, a factory ``f(spec)`` of a module that gives ``(B, k)``.
        A path wins over a tag. ``spec`` describes the module's input: images come as
        ``(channels, height, width)``, and indices come one-hot.
    :param adapters: likewise, for a module in front of the encoder that keeps its input's shape.
    :param check_finite: name the leaf that holds a NaN or an inf. On a GPU it waits for the check.
    """
    spec = _spec_through_wrappers(env)
    check_adapted(spec)
    if isinstance(tags, Mapping):
        tags = {flat_path(spec, key): tag for key, tag in tags.items()}
    if tags is not None:
        _tags.apply(spec, tags)
    for given in (encoders, adapters):
        factories(spec, given)
    leaves = describe(spec)
    if scaler is not None:
        _, inputs = read_inputs(env.observation_space, leaves)
        built = scaler_from_option(scaler, own_nesting(inputs)[0])
        warn_if_scaled(attach(built, inputs), any(map(normalizes, _layers(env))))
        scaler = built.to_config()
    return {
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


def normalizes(env: Any) -> bool:
    return isinstance(env, VecNormalize) and env.norm_obs


def _layers(env: Any) -> Iterator[Any]:
    yield env
    if hasattr(env, "venv"):
        yield from _layers(env.venv)


def _spec_through_wrappers(env: Any) -> Spec:
    """SB3's vector wrappers make new spaces, so the tags come from the environment inside."""
    spec = from_space(env.observation_space)
    *wrappers, innermost = _layers(env)
    if not wrappers:
        return spec
    inner = dict(_tree.leaves(from_space(innermost.observation_space)))
    transposes = any(isinstance(layer, VecTransposeImage) and not layer.skip for layer in wrappers)
    for path, leaf in _tree.leaves(spec):
        source = inner.get(path)
        if source is None or source.ndim != leaf.ndim or _tags.is_stated(leaf):
            continue
        leaf._labelled_as(source)
        if is_image(source):
            is_first = channels_first(source) or (transposes and looks_like_image(source))
            leaf.meta["channels"] = "first" if is_first else "last"
    return spec
