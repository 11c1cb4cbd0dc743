"""A model and all its wrappers as one file."""

from __future__ import annotations

import os
from collections.abc import Iterable

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from gym_specs import _config, _tree
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.export._internal import (
    Sb3Predictor,
    StrictReader,
    Target,
    check_action_space,
    check_against_workers,
    check_as_trained,
    check_scaling_is_kept,
    fitted_to,
    write_agent,
)
from gym_specs.sb3._make._model import Made
from gym_specs.specs._internal import Numeric
from gym_specs.stack import Layer, Stack, Training, read


def export_agent(
    model: BaseAlgorithm,
    path: str | os.PathLike[str],
    env: gym.Env | VecEnv | None = None,
    *,
    outside: type | None = None,
    ignore: Iterable[type] = (),
    portable: bool = False,
    stochastic: bool = False,
    as_trained: bool = True,
) -> None:
    """Write the policy and all its wrappers as one file, for ``load_agent``.

    The agent takes the bare environment's observation and gives its action. Before the file
    appears, the loaded agent must agree with ``predict`` and the wrappers on sampled observations.
    The environment is never stepped or reset, and no statistics change.

    :param model: a model of SB3 or sb3-contrib.
    :param path: ends in ``.pt2`` for ``torch.export``, or in ``.onnx``.
    :param env: the whole stack of wrappers, by default the model's. A plain ``gymnasium.Env``
        takes the place of those inside the model's ``VecEnv``, as ``SubprocVecEnv`` needs it. A
        model of :func:`make` needs none, unless that was given a ``SubprocVecEnv``.
    :param outside: a wrapper class. The agent takes what that wrapper shows, and so reproduces
        only the wrappers outside it.
    :param ignore: wrapper classes that change neither observations nor actions.
    :param portable: write an ``.onnx`` that old runtimes and compilers take: opset 18, one row at a
        time, static shapes and no float64.
    :param stochastic: add the input ``noise``, with which the agent can sample its actions.
    :param as_trained: refuse other converting wrappers than those of the training. Pass False
        where they differ on purpose, or where a saved model went on to train behind others.
    :raises TypeError: for a wrapper that an agent cannot reproduce, and for ``stochastic=True``
        with a policy that has no distribution.
    :raises ValueError: for another suffix, an ``env`` that does not fit the model or has other
        wrappers than its own, statistics that are not those of the training, a policy that torch
        cannot trace, or a failed self-check. After any error, an older file at ``path`` is as it
        was.
    :raises ImportError: for ``.onnx``, if the extra ``onnx`` is not installed.
    """
    target = Target.checked(path, portable, stochastic)
    predictor = predictor_of(model)
    check_action_space(model.action_space)
    if isinstance(model, Made):
        env = model._env_to_export(env)
        predictor.takes_mask &= not model._ignores_masks
    # The wrappers of a model that has not trained yet have rightly seen nothing.
    has_trained = model.num_timesteps > 0
    reader = StrictReader(outside, ignore, env is None and not has_trained, has_trained)
    own = model.get_env()
    given = own if env is None else env
    if given is None:
        raise ValueError(
            "This model has no environment. Pass env=, with every wrapper that it was trained "
            "behind and their statistics."
        )
    stack = reader.read(given, holder=own)
    pipelines = fitted_to(model, stack, predictor.takes_mask)
    check_scaling_is_kept(model.observation_space, stack)
    if _config.flag("as_trained", as_trained):
        if env is not None and own is not None:
            own_stack = reader.tolerant(own)
            _check_against_own(stack, own_stack, reader.ignore)
            if model._last_obs is not None:  # It has trained on its own environment.
                _check_statistics(stack, own_stack)
        _check_against_training(model, stack, reader.ignore)
    write_agent(predictor, stack, pipelines, target)


def predictor_of(model: BaseAlgorithm) -> Sb3Predictor:
    if not isinstance(model, BaseAlgorithm):
        raise TypeError(
            f"Expected a model of SB3, such as PPO(...), got {type(model).__name__}. For a policy "
            "or any other module, use gym_specs.export_agent."
        )
    return Sb3Predictor(model)


def _check_against_own(given: Stack, own: Stack, ignore: tuple[type, ...]) -> None:
    """Raise unless ``env=`` converts like the model's own environment, as far as can be seen."""
    ours, theirs = given.layers, own.layers
    if given.start is not ours[0] and own.start is not theirs[0]:  # Both have the outside= class.
        ours, theirs = given.wrappers, own.wrappers
    bottom = own.layers[0]
    if bottom.entry.has_workers or isinstance(bottom.env, VecEnv) or given.start.entry.has_workers:
        if isinstance(given.layers[0].env, gym.Env):
            check_against_workers(given, bottom.env, ignore)
        ours = tuple(layer for layer in ours if isinstance(layer.env, VecEnv))
        theirs = tuple(layer for layer in theirs if isinstance(layer.env, VecEnv))
    ours, theirs = _converting(ours), _converting(theirs)
    if [layer.kind for layer in ours] != [layer.kind for layer in theirs]:
        raise ValueError(
            f"The model's own environment converts with {[layer.name for layer in theirs]}, but "
            f"env= with {[layer.name for layer in ours]}. Give env= every wrapper that the model "
            "was trained behind, in the same order, and load a saved model with that environment "
            "or with none. Name in ignore= those that change neither observations nor actions."
        )


def _check_statistics(given: Stack, own: Stack) -> None:
    """Those that a vector wrapper has learned. Single wrappers have a set in each environment."""
    ours, theirs = (
        [w for w in one.wrappers if w.entry.progress() and not isinstance(w.env, gym.Env)]
        for one in (given, own)
    )
    for layer, trained in zip(ours, theirs, strict=False):
        if layer.entry.observation_steps != trained.entry.observation_steps:
            raise ValueError(
                f"The {layer.name} of env= has other statistics than the one that the model trains "
                "behind. Leave env= out, or if they differ on purpose, pass as_trained=False."
            )


def _converting(layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
    """From the outside in."""
    return tuple(w for w in reversed(layers) if w.converts and not w.entry.is_automatic)


def _check_against_training(model: BaseAlgorithm, stack: Stack, ignore: tuple[type, ...]) -> None:
    own, training = model.get_env(), Training.noted_in(model.policy_kwargs)
    # load and set_env drop the last observation, so a model that has one has trained here since.
    if own is not None and model._last_obs is not None:
        training = Training.of(read(own, ignore=ignore))
    check_as_trained(training, stack, ignore)
    recorded = [] if training is None else [one.name for one in training.record.wrappers]
    is_settled = VecNormalize.__name__ in recorded or VecNormalize in ignore
    if not is_settled and stack.find(VecNormalize) is None and _had_vec_normalize(model):
        raise ValueError(
            "By its last observation, this model was trained behind a VecNormalize, and the "
            "environment has none. Pass env=VecNormalize.load(...). If there was none, or it had "
            "norm_obs=False, pass ignore=[VecNormalize]."
        )


def _had_vec_normalize(model: BaseAlgorithm) -> bool:
    """Whether the last observation of a loaded model shows one."""
    if model.get_env() is not None and model._last_obs is not None:
        return False
    if isinstance(model, OffPolicyAlgorithm):  # It keeps an unnormalized observation in any case.
        return _lies_outside(model._last_obs, model.observation_space)
    return model._last_original_obs is not None


def _lies_outside(batch: Value, space: gym.Space) -> bool:
    """Whether a number of a batch lies outside its Box."""
    for path, leaf in () if batch is None else _tree.leaves(from_space(space)):
        x = _tree.get(batch, path)
        if isinstance(leaf, Numeric) and ((x < leaf._low) | (x > leaf._high)).any():
            return True
    return False
