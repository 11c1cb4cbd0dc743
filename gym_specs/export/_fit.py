"""Whether a stack of wrappers is the one a policy was trained behind."""

from __future__ import annotations

import gymnasium as gym
from torch import nn

from gym_specs import _tree
from gym_specs._host._fit import same_leaf_space
from gym_specs.convert import from_space, to_space
from gym_specs.convert._internal import (
    AnyEnv,
    declared_spec,
    is_sb3,
    single_action_space,
    single_observation_space,
)
from gym_specs.export._pipelines import Pipelines
from gym_specs.nn import ActionHead, Encoder
from gym_specs.pipeline import CHANNELS_TO_FRONT, IDLE_KEY, Leafwise
from gym_specs.specs import Spec
from gym_specs.specs._internal import is_scaled, looks_like_image
from gym_specs.stack import (
    Stack,
    Training,
    is_normalized_image,
    is_vec_env,
    unwrap,
)


def fitted_to(model: AnyEnv, stack: Stack, takes_mask: bool) -> Pipelines:
    """The pipelines up to a model or a policy of SB3. The stack must end in their spaces."""
    seen, declared = (
        dict(_tree.leaves(from_space(model.observation_space))),
        declared_spec(stack.top.env),
    )
    images = [
        path
        for path, leaf in _tree.leaves(declared)
        if looks_like_image(leaf) and path in seen and leaf.shape != seen[path].shape
    ]
    transposing = Leafwise(dict.fromkeys(images, CHANNELS_TO_FRONT))
    check_same_spaces(transposing.output_spec(declared), stack.top.env, model)
    return Pipelines.of(stack, takes_mask).then(transposing)


def check_same_spaces(observation: Spec, env: AnyEnv, other: AnyEnv) -> None:
    """``observation`` is the spec of what ``env`` shows to ``other``."""
    called = "the model's VecEnv" if is_vec_env(other) else "the model"
    ours = dict(_tree.leaves(observation))
    theirs = dict(_tree.leaves(from_space(single_observation_space(other))))
    is_normalized = is_vec_env(other) or any(is_sb3(layer, "VecNormalize") for layer in unwrap(env))
    are_same = ours.keys() == theirs.keys() and all(
        same_leaf_space(to_space(leaf), to_space(theirs[path]))
        or (is_normalized and is_normalized_image(leaf, theirs[path]))
        for path, leaf in ours.items()
    )
    advice = "Give env= every wrapper that the model was trained behind, in the same order."
    if (IDLE_KEY,) in theirs.keys() - ours.keys():
        advice = (
            "It was trained on a batch with idle rows, so give env= a batch, adapted as that was."
        )
    if not are_same:
        raise ValueError(
            f"The environment shows {to_space(observation)}, but {called} has "
            f"{single_observation_space(other)}. {advice}"
        )
    if single_action_space(env) != single_action_space(other):
        raise ValueError(
            f"The environment takes {single_action_space(env)}, but {called} has "
            f"{single_action_space(other)}. {advice}"
        )


def check_as_trained(training: Training | None, stack: Stack, ignore: tuple[type, ...]) -> None:
    """Raise unless a stack has the converting wrappers of a training, if those are known."""
    if training is not None and (difference := training.difference(stack, ignore)):
        raise ValueError(
            f"These are not the wrappers that the model was trained behind. {difference} If it "
            "has gone on to train behind these, or policy_kwargs was given another environment "
            "than the model, pass as_trained=False. Otherwise give env= those of the training, "
            "with their statistics, and name in ignore= those that change no value."
        )


def check_scaling_is_kept(trained_on: gym.Space, stack: Stack) -> None:
    """The space of a training still has the mark of ScaleObservation."""
    # A loaded VecNormalize brings the space of the training along, and with it the mark.
    inner = [stack.start, *(w for w in stack.wrappers if not is_sb3(w.env, "VecEnvWrapper"))]
    is_kept = any(is_scaled(layer.declared) for layer in inner)
    if is_scaled(from_space(trained_on)) and not is_kept:
        raise ValueError(
            "This model was trained behind ScaleObservation, and the environment has none. Give "
            "env= every wrapper that the model was trained behind, with its statistics."
        )


def check_parts_fit(actor: nn.Module, stack: Stack) -> None:
    """Our encoders and heads know the spaces that they were built for."""
    env = stack.top.env
    seen = [part.observation_space for part in actor.modules() if isinstance(part, Encoder)]
    taken = [part.action_space for part in actor.modules() if isinstance(part, ActionHead)]
    for space in seen:
        check_scaling_is_kept(space, stack)
    for name, spaces, own in (
        ("Encoder", seen, single_observation_space(env)),
        ("ActionHead", taken, single_action_space(env)),
    ):
        if spaces and own not in spaces:
            raise ValueError(
                f"The actor's {name} was built for {spaces[0]}, but the environment has {own}. "
                "Give env= every wrapper that the actor was trained behind, in the same order."
            )
