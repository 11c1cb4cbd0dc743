"""``make``: the choice of the policy, the buffers and the callbacks."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from gym_specs import _config, _tree
from gym_specs.convert import action_spec
from gym_specs.nn._internal import learned_scaler
from gym_specs.sb3._games._games import Games
from gym_specs.sb3._make._algorithms import (
    Algorithm,
    algorithm_class,
    check_policy,
    default_policy,
    fuse_optimizers,
    keywords_of,
)
from gym_specs.sb3._make._buffers import with_buffer
from gym_specs.sb3._make._callbacks import SavedSelfPlay
from gym_specs.sb3._make._file import Description, Weights
from gym_specs.sb3._make._model import Made, Setup, as_made
from gym_specs.sb3._make._recipe import ADAPT_KEYWORDS, Built, Recipe, Source
from gym_specs.sb3._policies._policy_kwargs import policy_kwargs as our_policy_kwargs
from gym_specs.stack import Record
from gym_specs.wrappers._internal import form_for, name_of

_POLICY_KEYWORDS = frozenset(inspect.signature(our_policy_kwargs).parameters) - {
    "env",
    "tags",
    "algorithm",
}


def make(
    algorithm: Algorithm | str,
    env: Source,
    *,
    n_envs: int = 1,
    workers: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    frames: int = 1,
    normalize_reward: bool | None = None,
    self_play: bool | Mapping[str, Any] = False,
    seed: int | None = None,
    device: torch.device | str = "auto",
    policy: type | str | None = None,
    policy_kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """A model that is set up right for an environment, and whose file knows that environment.

    It chooses :func:`adapt`, :func:`policy_kwargs`, the policy, the buffers and the callbacks
    together. See :doc:`training`.

    :param algorithm: a class of SB3 or sb3-contrib or its name, :class:`FactorizedDQN`, or a
        subclass.
    :param env: an id, a function that makes an environment or a game, an environment, a batch, or a
        ``VecEnv`` that needs no adapting.
    :param n_envs: how many environments or games to make of an id or a function.
    :param workers: step those environments in processes of their own.
    :param env_kwargs: the arguments of that id or function.
    :param frames: how many of the last observations the policy sees. Masks, text, padded values and
        goals are not stacked.
    :param normalize_reward: divide the rewards of training by the running deviation of returns. By
        default, only on-policy algorithms with a continuous action do.
    :param self_play: True, or the arguments of :class:`SelfPlayCallback`.
    :param seed: for the environments, the weights and the algorithm.
    :param device: where the policy and any pretrained models lie.
    :param policy: in the place of our choice.
    :param policy_kwargs: they overrule and extend ours.
    :param options: those of :func:`adapt`, :func:`adapt_agents` and :func:`policy_kwargs`. The rest
        go to the algorithm. A mask called "action_mask" and an ``action_masks()`` are obeyed unless
        ``mask=False``. Observations are scaled in the policy unless ``scaler=None``.
    :returns: an instance of the algorithm.
    :raises TypeError: for an unknown keyword, or one that does not suit this kind of environment.
    :raises ValueError: for what the algorithm cannot do, with one that can.

    >>> model = sb3.make(PPO, "Blackjack-v1", n_envs=2, n_steps=32).learn(64)
    >>> isinstance(model, PPO), model.num_timesteps
    (True, 64)
    """
    own = {"n_envs": n_envs, "workers": workers, "env_kwargs": env_kwargs, "frames": frames}
    own |= {"normalize_reward": normalize_reward, "self_play": self_play, "seed": seed}
    arguments = {**own, "policy": policy, "policy_kwargs": policy_kwargs, **options}
    kind = algorithm_class(algorithm)
    keywords = keywords_of(kind)
    require_known(options, kind, own)
    for_adapt, for_policy = take(options, ADAPT_KEYWORDS), take(options, _POLICY_KEYWORDS)
    gamma = options.get("gamma", keywords["gamma"].default if "gamma" in keywords else 0.99)
    recipe = Recipe(
        name_for_adapt(kind, for_adapt),
        for_adapt,
        dict(env_kwargs or {}),
        _config.integer("n_envs", n_envs, 1),
        _config.flag("workers", workers),
        _config.integer("frames", frames, 1),
        finds_ids="features_extractor_class" not in (policy_kwargs or {}),
    ).with_models_on(device)
    if normalize_reward is not None:
        _config.flag("normalize_reward", normalize_reward)
    built = recipe.build(env, seed)
    try:
        if normalize_reward is None:
            normalize_reward = not isinstance(env, VecEnv) and _needs_normalized_rewards(
                kind, built
            )
        if normalize_reward:
            built = built.with_normalized_rewards(float(gamma))
        stack = built.stack()
        policy = default_policy(kind, stack, options) if policy is None else policy
        check_policy(kind, policy, stack)
        if isinstance(env, VecEnv) and "tags" in for_adapt:
            for_policy["tags"] = for_adapt["tags"]
        kwargs = _policy_kwargs(kind, built, for_policy, dict(policy_kwargs or {}))
        record, self_play_options = Record.of(stack), self_play_arguments(self_play)
        if issubclass(kind, OffPolicyAlgorithm):
            options = with_buffer(kind, built, options, gamma)
        model: Any = kind(
            policy, built.env, policy_kwargs=kwargs, seed=seed, device=device, **options
        )
        fuse_optimizers(model)
        built = built.discounting_by(float(model.gamma))  # A subclass may have set its own.
        env_id = env if isinstance(env, str) else None
        description = Description(
            importable_name(kind), env_id, built.recipe, record, arguments, self_play_options
        )
        return with_setup(model, Setup(description, env, built), [])
    except Exception:
        if recipe.factory(env) is not None:  # Workers would outlive the error.
            built.env.close()
        raise


def _needs_normalized_rewards(algorithm: Algorithm, built: Built) -> bool:
    """On-policy algorithms learn continuous control much better with them."""
    stack = built.stack()
    is_normalized = any(layer.name == "NormalizeReward" for layer in stack.layers)
    is_game = stack.find(Games) is not None
    leaves = _tree.leaves(action_spec(stack.layers[0].env))
    is_continuous = all(
        leaf.dtype is not None and leaf.dtype.is_floating_point for _, leaf in leaves
    )
    is_on_policy = not issubclass(algorithm, OffPolicyAlgorithm)
    return is_on_policy and is_continuous and not (is_game or is_normalized)


def require_known(given: Iterable[str], algorithm: Algorithm, more: Iterable[str]) -> None:
    """Refuse a keyword that is not ours, not the algorithm's, and not among ``more``."""
    known = sorted({*ADAPT_KEYWORDS, *_POLICY_KEYWORDS, *keywords_of(algorithm), *more})
    for name in given:
        if name not in known:
            near = ["n_envs"] if name == "n_games" else difflib.get_close_matches(name, known, 1)
            advice = "An argument of the environment goes into env_kwargs=."
            if near:
                advice = f"The nearest keyword is {near[0]}=."
            raise TypeError(f"Neither gym-specs nor {algorithm.__name__} takes {name}=. {advice}")


def take(options: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Remove the options of these names, and return them."""
    return {name: options.pop(name) for name in list(options) if name in names}


def name_for_adapt(algorithm: Algorithm, for_adapt: Mapping[str, Any]) -> str:
    """The algorithm to name to ``adapt``. For levels, PPO takes the form of MaskablePPO."""
    name = str(name_of(algorithm))
    if "num_intervals" not in for_adapt:
        return name
    if form_for(name) == "box":
        raise ValueError(
            f"{name} acts in a Box, so it takes no levels. Leave num_intervals= out, or use PPO, "
            "DQN or FactorizedDQN."
        )
    return "MaskablePPO" if form_for(name) == "any" else name


def _policy_kwargs(
    algorithm: Algorithm, built: Built, options: dict[str, Any], given: dict[str, Any]
) -> dict[str, Any]:
    if "features_extractor_class" in given:
        if unused := [name for name in options if name != "ordinal" and options[name] is not None]:
            raise TypeError(
                f"{unused[0]}= is for our features extractor, and policy_kwargs= names another. "
                "Give your network as encoders= instead."
            )
        return {**({"ordinal": True} if options.get("ordinal") else {}), **given}
    if "scaler" not in options:
        options["scaler"] = learned_scaler(built.env, options.get("tags"))
    ours = our_policy_kwargs(built.env, algorithm=algorithm, **options)
    ours["features_extractor_kwargs"].update(given.pop("features_extractor_kwargs", {}))
    ours.update(given)
    return ours


def importable_name(algorithm: Algorithm) -> str:
    """What a zip calls it: the name of a known algorithm, or else ``"module:name"``."""
    name = str(name_of(algorithm))
    is_known = algorithm is algorithm_class(name)
    return name if is_known else f"{algorithm.__module__}:{algorithm.__qualname__}"


def self_play_arguments(option: bool | Mapping[str, Any]) -> dict[str, Any] | None:
    if isinstance(option, Mapping):
        return _config.plain(option)
    return {} if _config.flag("self_play", option) else None


def with_setup(model: BaseAlgorithm, setup: Setup, snapshots: list[Weights]) -> Made:
    """The model as one of ours, with any self-play and its saved snapshots."""
    arguments = setup.description.self_play
    if setup.built is None:
        setup.snapshots = snapshots
    elif arguments is not None:
        setup.self_play = SavedSelfPlay(model, snapshots, **arguments)
    return as_made(model, setup)
