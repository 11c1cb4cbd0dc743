"""``make`` and ``load``."""

from __future__ import annotations

import difflib
import inspect
import io
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from gym_specs import _config
from gym_specs.nn._internal import learned_scaler
from gym_specs.sb3._batches._vec_env import BatchVecEnv
from gym_specs.sb3._make._algorithms import (
    Algorithm,
    algorithm_class,
    check_policy,
    default_policy,
    fuse_optimizers,
    keywords_of,
)
from gym_specs.sb3._make._callbacks import SavedSelfPlay, scaled_inputs
from gym_specs.sb3._make._file import Description, File, Saved, Weights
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
# The arguments of the environment that a saved model may go on with others of.
_CHANGEABLE = ("n_envs", "workers", "env_kwargs", "others", "self_play", "ignore", "algorithm")


def make(
    algorithm: Algorithm | str,
    env: Source,
    *,
    n_envs: int = 1,
    workers: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    frames: int = 1,
    normalize_reward: bool = False,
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
    :param normalize_reward: divide the rewards of training by the running deviation of returns.
    :param self_play: True, or the arguments of :class:`SelfPlayCallback`.
    :param seed: for the environments, the weights and the algorithm.
    :param device: where the policy lies.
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
    _require_known(options, kind, own)
    for_adapt, for_policy = _take(options, ADAPT_KEYWORDS), _take(options, _POLICY_KEYWORDS)
    gamma = options.get("gamma", keywords["gamma"].default if "gamma" in keywords else 0.99)
    recipe = Recipe(
        _form_giver(kind, for_adapt),
        for_adapt,
        dict(env_kwargs or {}),
        _config.integer("n_envs", n_envs, 1),
        _config.flag("workers", workers),
        _config.integer("frames", frames, 1),
        float(gamma) if _config.flag("normalize_reward", normalize_reward) else None,
    )
    built = recipe.build(env, seed)
    try:
        stack = built.stack()
        policy = default_policy(kind, stack, options) if policy is None else policy
        check_policy(kind, policy, stack)
        if isinstance(env, VecEnv) and "tags" in for_adapt:
            for_policy["tags"] = for_adapt["tags"]
        kwargs = _policy_kwargs(kind, built, for_policy, dict(policy_kwargs or {}))
        description = Description(
            _importable_name(kind),
            env if isinstance(env, str) else None,
            built.recipe,
            Record.of(stack),
            arguments,
            _self_play_arguments(self_play),
        )
        setup = Setup(description, env, built)
        _check_buffer(kind, setup, options)
        model = kind(policy, built.env, policy_kwargs=kwargs, seed=seed, device=device, **options)
        fuse_optimizers(model)
        return _finished(model, setup, [])
    except Exception:
        if recipe.factory(env) is not None:  # Workers would outlive the error.
            built.env.close()
        raise


def _require_known(given: Iterable[str], algorithm: Algorithm, more: Iterable[str]) -> None:
    known = sorted({*ADAPT_KEYWORDS, *_POLICY_KEYWORDS, *keywords_of(algorithm), *more})
    for name in given:
        if name not in known:
            nearest = (
                "n_envs" if name == "n_games" else difflib.get_close_matches(name, known, 1, 0)[0]
            )
            raise TypeError(
                f"Neither gym-specs nor {algorithm.__name__} takes {name}=. The nearest "
                f"keyword is {nearest}=."
            )


def _take(options: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in list(options) if name in names}


def _form_giver(algorithm: Algorithm, for_adapt: Mapping[str, Any]) -> str:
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


def _check_buffer(algorithm: Algorithm, setup: Setup, options: Mapping[str, Any]) -> None:
    assert setup.built is not None
    if not issubclass(algorithm, OffPolicyAlgorithm):
        return
    own_buffer = options.get("replay_buffer_class")
    space = setup.built.env.observation_space
    if own_buffer is None and isinstance(space, spaces.Dict) and options.get("n_steps", 1) > 1:
        raise ValueError(
            "SB3's buffer for n_steps > 1 takes no Dict, and this observation is one, with the "
            f"keys {list(space.keys())}. Leave n_steps= out."
        )
    is_her = own_buffer is not None and issubclass(own_buffer, HerReplayBuffer)
    if is_her and isinstance(setup.built.env.unwrapped, BatchVecEnv):
        raise ValueError("HER does not work on a batch or a game. Give make an id or a function.")
    if own_buffer not in (None, DictReplayBuffer) and setup.idle_batch is not None:
        raise ValueError(
            "This environment has idle rows. To leave them out, transitions move between the "
            f"columns of the buffer, which {own_buffer.__name__} may not allow. Leave "
            "replay_buffer_class= out, or give make an id or a function of one environment."
        )


def _importable_name(algorithm: Algorithm) -> str:
    algorithm = getattr(algorithm, "_algorithm", algorithm)
    name = str(name_of(algorithm))
    is_known = algorithm is algorithm_class(name)
    return name if is_known else f"{algorithm.__module__}:{algorithm.__qualname__}"


def _self_play_arguments(option: bool | Mapping[str, Any]) -> dict[str, Any] | None:
    if isinstance(option, Mapping):
        return _config.plain(option)
    return {} if _config.flag("self_play", option) else None


def _finished(model: BaseAlgorithm, setup: Setup, snapshots: list[Weights]) -> Made:
    arguments = setup.description.self_play
    if setup.built is None:
        setup.snapshots = snapshots
    elif arguments is not None:
        setup.self_play = SavedSelfPlay(model, snapshots, **arguments)
    return as_made(model, setup)


def load(
    path: File, env: Source | None = None, device: torch.device | str = "auto", **changes: Any
) -> Any:
    """A model that :func:`make` set up, with its environment and all statistics, as it was saved.

    A zip holds pickles, so load only one that you trust. It holds no replay buffer: unless you load
    one, the model first collects ``learning_starts`` steps with its policy.

    :param path: the zip, with or without its suffix, or an open file.
    :param env: what ``make`` took. By default the environment is made from its id. Without either,
        the model only predicts.
    :param device: where the policy lies.
    :param changes: arguments of the algorithm, such as ``learning_rate``; ``n_envs``, ``workers``,
        ``env_kwargs``, ``others`` and ``self_play``; ``algorithm``, for a subclass that cannot be
        imported; and ``ignore``, wrapper classes that change neither observations nor actions.
    :raises ValueError: if the spaces or the converting wrappers are not those of the training, and
        for a file that is damaged, is newer than this release, or is not from ``make``.
    :raises TypeError: for any other change.
    """
    saved = Saved.read(path)
    description = saved.description
    changes = {name: new for name, new in changes.items() if not description.was_given(name, new)}
    arguments = {**description.arguments, **changes}
    ours = _take(changes, _CHANGEABLE)
    kind = _saved_algorithm(saved, ours.get("algorithm"))
    changeable = (keywords_of(kind).keys() & saved.attributes) - {"policy_kwargs"}
    if fixed := [name for name in changes if name not in changeable]:
        _require_known(fixed, kind, [*description.arguments, *_CHANGEABLE])
        raise TypeError(f"A saved model cannot go on with another {fixed[0]}=. Make a new one.")
    setup = _saved_setup(saved, env, ours)
    setup.description = replace(setup.description, arguments=arguments)
    content = io.BytesIO(saved.content)
    if setup.built is None:
        model = _load_without_env(kind, content, device, changes)
    else:
        model = kind.load(content, setup.built.env, device, **changes)
    for leaf, rows in zip(
        scaled_inputs(model), vars(model).pop("_uncounted_rows", ()), strict=False
    ):
        leaf.pending = rows
    return _finished(model, setup, saved.snapshots)


def _saved_algorithm(saved: Saved, given: Algorithm | str | None) -> Algorithm:
    name = saved.description.algorithm
    if given is not None or ":" not in name:
        return algorithm_class(given or name)
    try:
        return algorithm_class(_config.function(name))
    except ValueError as error:
        raise ValueError(
            f"{saved.name} was trained by {name}, which cannot be imported. Pass that class, or "
            "its parent, as algorithm=."
        ) from error


def _saved_setup(saved: Saved, env: Source | None, changes: dict[str, Any]) -> Setup:
    description, recipe = saved.description, saved.description.recipe
    source = description.env_id if env is None else env
    ignore = changes.get("ignore", ())
    ignore = tuple(ignore) if isinstance(ignore, Iterable) else (ignore,)
    if "self_play" in changes:
        description = replace(description, self_play=_self_play_arguments(changes["self_play"]))
    if source is None:
        if unused := sorted(changes.keys() & {"env_kwargs", "others"}):
            raise TypeError(f"{saved.name} names no id, so {unused[0]}= needs env= too.")
        return Setup(description, None, None, ignore)
    recipe = recipe.for_source(source)
    if "others" in changes:
        recipe = replace(recipe, options={**recipe.options, "others": changes["others"]})
    recipe = replace(
        recipe,
        n_envs=_config.integer("n_envs", changes.get("n_envs", recipe.n_envs), 1),
        workers=_config.flag("workers", changes.get("workers", recipe.workers)),
        env_kwargs=dict(changes.get("env_kwargs", recipe.env_kwargs)),
    )
    needed = set(description.unsaved) - changes.keys()
    if missing := sorted(needed if recipe.factory(source) else needed - {"env_kwargs"}):
        raise TypeError(f"{saved.name} could not hold {missing[0]}=. Pass it to load again.")
    try:
        built = Setup(description, None, None, ignore).rebuild(source, recipe)
    except ValueError as error:
        raise ValueError(f"{saved.name}: {error}") from error
    except KeyError as error:
        raise ValueError(f"{saved.name} or its environment lacks {error}.") from error
    env_id, record = source if isinstance(source, str) else None, Record.of(built.stack(ignore))
    description = replace(description, env_id=env_id, recipe=recipe, record=record, unsaved=())
    return Setup(description, source, built, ignore)


def _load_without_env(
    algorithm: Algorithm, content: io.BytesIO, device: torch.device | str, changes: dict[str, Any]
) -> BaseAlgorithm:
    """SB3 builds no buffer for a model that has one, and HER's would need the environment."""
    if not issubclass(algorithm, OffPolicyAlgorithm):
        return algorithm.load(content, None, device, **changes)
    model = algorithm.load(content, None, device, replay_buffer=object(), **changes)
    model.replay_buffer = None
    return model
