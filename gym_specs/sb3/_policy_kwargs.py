"""From an environment to the arguments of a policy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage

from gym_specs import _config, _tree
from gym_specs.convert import _tags, from_space
from gym_specs.sb3._extractor import SpecFeaturesExtractor, factories
from gym_specs.sb3._inputs import (
    FRAMES_IN_WIDTH,
    attach,
    check_adapted,
    describe,
    flat_path,
    own_nesting,
    read_inputs,
    without_dropped,
)
from gym_specs.scalers._choosing import scaler_from_option, warn_if_scaled
from gym_specs.specs import Spec
from gym_specs.specs._images import SCALED, channels_first, is_image, looks_like_image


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
    if not hasattr(env, "observation_space"):
        raise TypeError(f"Expected an environment or a VecEnv, got {env!r}. Use gymnasium.make.")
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
        built = without_dropped(scaler_from_option(scaler, own_nesting(inputs)[0]), spec)
        warn_if_scaled(attach(built, inputs), _normalizes(env))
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


def has_scaling_wrapper(env: Any) -> bool:
    """Whether a wrapper is seen to scale what an environment or a ``VecEnv`` shows."""
    leaves = _tree.leaves(_spec_through_wrappers(env))
    return _normalizes(env) or any(leaf.meta.get(SCALED) for _, leaf in leaves)


def _normalizes(env: Any) -> bool:
    *wrappers, innermost = _layers(env)
    envs = getattr(innermost, "envs", [innermost])  # Worker processes may have ended.
    return any(is_wrapped(one, NormalizeObservation) for one in envs) or any(
        isinstance(layer, VecNormalize) and layer.norm_obs for layer in wrappers
    )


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
            is_wider = leaf._shape[:-1] == source._shape[:-1] and leaf._shape != source._shape
            if is_wider and (leaf.ndim < 3 or channels_first(source)):
                leaf.meta[FRAMES_IN_WIDTH] = leaf._shape[-1] // source._shape[-1]
    return spec
