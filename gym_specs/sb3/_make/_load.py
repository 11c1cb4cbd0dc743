"""``load``: a saved model with its environment, and the changes that it can go on with."""

from __future__ import annotations

import io
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from gym_specs import _config
from gym_specs.sb3._make._algorithms import Algorithm, algorithm_class, keywords_of
from gym_specs.sb3._make._callbacks import scaled_inputs
from gym_specs.sb3._make._file import Description, File, Saved
from gym_specs.sb3._make._make import (
    importable_name,
    name_for_adapt,
    require_known,
    self_play_arguments,
    take,
    with_setup,
)
from gym_specs.sb3._make._model import Setup
from gym_specs.sb3._make._recipe import Source
from gym_specs.stack import Record
from gym_specs.wrappers._internal import name_of

_OF_THE_SETUP = ("n_envs", "workers", "env_kwargs", "others", "self_play", "ignore", "algorithm")
# The settings that may change. SB3's load accepts any other too, and then restores the old value.
_OF_THE_TRAINING = frozenset(
    """
    action_noise batch_size buffer_size cg_damping cg_max_steps clip_range clip_range_vf ent_coef
    exploration_final_eps exploration_fraction exploration_initial_eps gae_lambda gamma
    gradient_steps learning_rate learning_starts max_grad_norm n_critic_updates n_epochs n_steps
    normalize_advantage policy_delay sde_sample_freq seed target_entropy target_kl
    target_noise_clip target_policy_noise target_update_interval tau tensorboard_log train_freq
    verbose vf_coef
    """.split()  # noqa: SIM905
)


def load(
    path: File, env: Source | None = None, device: torch.device | str = "auto", **changes: Any
) -> Any:
    """A model that :func:`make` set up, with its environment and all statistics, as it was saved.

    A zip holds pickles, so load only one that you trust. It holds no replay buffer: unless you load
    one, the model first collects ``learning_starts`` steps with its policy.

    :param path: the zip, with or without its suffix, or an open file.
    :param env: what ``make`` took. By default the environment is made from its id. Without either,
        the model only predicts.
    :param device: where the policy and any pretrained models lie.
    :param changes: settings of the training, such as ``learning_rate``; ``n_envs``, ``workers``,
        more ``env_kwargs``, ``others`` and ``self_play``; ``algorithm``, for a subclass that cannot
        be imported; and ``ignore``, wrapper classes that change neither observations nor actions.
    :raises ValueError: if the spaces or the converting wrappers are not those of the training, and
        for a file that is damaged, is newer than this release, or is not from ``make``.
    :raises TypeError: for any other change.
    """
    saved = Saved.read(path)
    description = saved.description
    arguments = {**description.arguments, **changes}
    ours = take(changes, _OF_THE_SETUP)
    kind = _saved_algorithm(saved, ours.get("algorithm"))
    for name in sorted(changes.keys() - _changeable(kind, description)):
        # The call of make, or the same command, may be repeated with all its keywords.
        if not description.was_given(name, changes.pop(name)):
            require_known([name], kind, [*description.arguments, *_OF_THE_SETUP])
            raise TypeError(f"This model cannot go on with another {name}=. Make a new one.")
    setup = _saved_setup(saved, env, device, ours)
    setup.description = replace(
        setup.description, algorithm=importable_name(kind), arguments=arguments
    )
    content = io.BytesIO(saved.content)
    if setup.built is None:
        model = _load_without_env(kind, content, device, changes)
    else:
        model = kind.load(content, setup.built.env, device, **changes)
    _prepare_to_go_on(model)
    return with_setup(model, setup, saved.snapshots)


def _changeable(algorithm: Algorithm, description: Description) -> frozenset[str]:
    """The algorithm's arguments whose new value would take effect."""
    names = _OF_THE_TRAINING.intersection(keywords_of(algorithm))
    is_discounted_elsewhere = description.recipe.reward_gamma is not None
    if issubclass(algorithm, OffPolicyAlgorithm):
        names -= {"ent_coef", "n_steps"}
        is_discounted_elsewhere |= description.arguments.get("n_steps", 1) > 1
    return names - {"gamma"} if is_discounted_elsewhere else names


def _prepare_to_go_on(model: BaseAlgorithm) -> None:
    uncounted = vars(model).pop("_uncounted_rows", ())
    for leaf, rows in zip(scaled_inputs(model), uncounted, strict=False):
        leaf.pending = rows
    noise = model.action_noise
    if isinstance(noise, VectorizedActionNoise) and noise.n_envs != model.n_envs:
        model.action_noise = noise.base_noise
    if model.seed is not None and model.num_timesteps:
        # With the seed itself, it would meet the first episodes of its training again.
        model.set_random_seed(
            int(np.random.default_rng([model.seed, model.num_timesteps]).integers(2**30))
        )


def _saved_algorithm(saved: Saved, given: Algorithm | str | None) -> Algorithm:
    name, recipe = saved.description.algorithm, saved.description.recipe
    if given is not None:
        kind = algorithm_class(given)
        if ":" in name:
            fits = name_for_adapt(kind, recipe.options) == recipe.algorithm
        else:
            fits = name_of(kind) == name
        if not fits:
            raise ValueError(
                f"{saved.name} was trained by {name}, and {kind.__name__} is another algorithm. "
                "Pass that class, its parent or a subclass as algorithm=."
            )
        return kind
    try:
        return algorithm_class(_config.function(name) if ":" in name else name)
    except ValueError as error:
        raise ValueError(
            f"{saved.name} was trained by {name}, which cannot be imported. Pass that class, or "
            "its parent, as algorithm=."
        ) from error


def _saved_setup(
    saved: Saved, env: Source | None, device: torch.device | str, changes: dict[str, Any]
) -> Setup:
    description, recipe = saved.description, saved.description.recipe
    source = description.env_id if env is None else env
    ignore = changes.get("ignore", ())
    ignore = tuple(ignore) if isinstance(ignore, Iterable) else (ignore,)
    if "self_play" in changes:
        description = replace(description, self_play=self_play_arguments(changes["self_play"]))
    if source is None:
        if unused := sorted(changes.keys() & {"env_kwargs", "others"}):
            raise TypeError(f"{saved.name} names no id, so {unused[0]}= needs env= too.")
        return Setup(description, None, None, ignore)
    recipe = recipe.for_source(source).with_models_on(device)
    if "others" in changes:
        recipe = replace(recipe, options={**recipe.options, "others": changes["others"]})
    recipe = replace(
        recipe,
        n_envs=_config.integer("n_envs", changes.get("n_envs", recipe.n_envs), 1),
        workers=_config.flag("workers", changes.get("workers", recipe.workers)),
        env_kwargs={**recipe.env_kwargs, **(changes.get("env_kwargs") or {})},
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
