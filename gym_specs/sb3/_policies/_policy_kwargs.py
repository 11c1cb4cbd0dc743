"""From an environment to the arguments of a policy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gym_specs import _config, _tree
from gym_specs._tree import Key
from gym_specs.convert._internal import (
    AnyEnv,
)
from gym_specs.nn._internal import (
    Description,
    FactoriesByKey,
    encoder_arguments,
)
from gym_specs.pipeline import without_route
from gym_specs.pipeline.actions import SELECTED_BY
from gym_specs.sb3._policies._extractor import SpecFeaturesExtractor
from gym_specs.sb3._policies._refusals import check_algorithm, users_mask
from gym_specs.scalers._internal import (
    ScalerLike,
)
from gym_specs.specs._internal import CRITIC_ONLY, TagsOption
from gym_specs.stack import read, with_training
from gym_specs.wrappers._internal import adapted_for, learner_for, name_of


def policy_kwargs(
    env: AnyEnv,
    scaler: ScalerLike | None = None,
    *,
    algorithm: type | str | None = None,
    tags: TagsOption = None,
    encoders: FactoriesByKey | None = None,
    adapters: FactoriesByKey | None = None,
    check_finite: bool = False,
    ordinal: bool = False,
    critic_only: Key | list[Key] = (),
) -> dict[str, Any]:
    """The ``policy_kwargs`` that give "MultiInputPolicy" a :class:`SpecFeaturesExtractor`.

    :param env: the environment or ``VecEnv`` that the model gets. The model records its
        converting wrappers, and :func:`export_agent` compares them.
    :param scaler: a scaler in the environment's own nesting, the name of a type, or "auto".
        The policy holds a copy, so that ``model.save`` keeps the statistics.
    :param algorithm: the class that will learn, or its name. It changes nothing in the result,
        and only decides what is refused: some stacks are right for DQN and wrong for PPO, or the
        reverse. By default it is the one that :func:`adapt` was given in this process.
    :param tags: what leaves mean, as for :func:`~gym_specs.from_space`.
    :param encoders: for a path or a tag, a factory ``f(spec)`` of a module that gives ``(B, k)``.
        A path wins over a tag. ``spec`` describes the module's input: images come as
        ``(channels, height, width)``, and indices come one-hot. The path of a container, a
        Sequence, a Graph or a OneOf gives the module that whole subtree, with its masks.
    :param adapters: likewise, for a module in front of the encoder that keeps its input's shape.
    :param check_finite: name the leaf that holds a NaN or an inf. On a GPU it waits for the check.
    :param ordinal: for :class:`SpecPolicy`: the choices are ordered levels.
    :param critic_only: for :class:`SpecPolicy`: a key, or a list of keys and paths, that only the
        value function sees. An exported agent accepts them, and does not need them.
    :returns: plain data and the given factories, for the ``policy_kwargs=`` of any algorithm.
    :raises TypeError: if SB3 cannot read the observation, which :func:`adapt` mends.
    :raises KeyError: if an argument names a path that the observation lacks.
    :raises ValueError: if the scaler does not fit the observation, if a wrapper harms a mask,
        padding or text, if SB3 would store other values than the policy saw, or if nothing would
        obey a mask.
    """
    stack = read(env)
    name = adapted_for(stack) if algorithm is None else name_of(algorithm)
    learner = learner_for(name)
    arguments = encoder_arguments(env, scaler, tags, encoders, adapters, check_finite, learner)
    if name is not None:
        check_algorithm(name, stack, arguments["leaves"])
    if learner.reads_mask_leaf:
        arguments["encoders"].tagged_mask = users_mask(stack, arguments["leaves"])
    arguments["leaves"] = with_training(arguments["leaves"], stack)
    # The key is left out if it is empty, so that saved arguments still compare equal.
    if names := names_for_critic(arguments["leaves"], () if critic_only is None else critic_only):
        arguments["critic_only"] = names
    kwargs: dict[str, Any] = {
        "features_extractor_class": SpecFeaturesExtractor,
        "features_extractor_kwargs": arguments,
        "normalize_images": False,  # The extractor knows better what is an image.
    }
    if _config.flag("ordinal", ordinal):  # Only SpecPolicy takes it.
        kwargs["ordinal"] = True
    return kwargs


def names_for_critic(leaves: Mapping[str, Description], given: Key | list[Key]) -> list[str]:
    """The names of the features that these keys name, that lie below them, or are marked."""
    features = {}
    for name, description in leaves.items():
        if "MASK" not in description["tags"]:
            features[name] = _tree.text(without_route(description)[1].own_path((name,)))
    named = {name for name in features if leaves[name]["meta"].get(CRITIC_ONLY)}
    for key in map(_tree.key_text, given if isinstance(given, (list, tuple, set)) else [given]):
        below = {name for name, own in features.items() if f"{own}/".startswith(f"{key}/")}
        if not below and key not in features:
            raise _tree.no_such_path(key, [name for name in features if name])
        named |= below or {key}
    if named == features.keys():
        raise ValueError(
            f"critic_only={sorted(named)} leaves the actor nothing to see. Name fewer."
        )
    if chosen_from := [name for name in named if SELECTED_BY in leaves[name]["meta"]]:
        raise ValueError(
            f"With selects=, the actor chooses from {chosen_from}, and so must see that. Take it "
            "out of critic_only=."
        )
    return sorted(named)
