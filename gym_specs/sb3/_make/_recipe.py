"""From what a user calls the environment to the ``VecEnv`` of a model, the same way each time."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from reprlib import repr as brief
from typing import Any, NamedTuple

import gymnasium as gym
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from gym_specs import _tree, stack
from gym_specs._host._masks import MASK_KEY, METHOD, has_options, method_without_arguments
from gym_specs._ids import is_game, make_by_id
from gym_specs._playing import has_time_limit
from gym_specs.agent import load_agent
from gym_specs.convert import action_spec
from gym_specs.convert._internal import (
    declared_spec,
    is_batch,
    plain_space,
    single_observation_space,
)
from gym_specs.pipeline import idle_key
from gym_specs.pretrained._internal import opened
from gym_specs.sb3._batches._adapt import adapt
from gym_specs.sb3._batches._vec_env import BatchVecEnv
from gym_specs.sb3._games._adapt import adapt_agents
from gym_specs.sb3._make._ids import with_id_tags
from gym_specs.sb3._make._reports import ReportMissedEnds, reports_episodes
from gym_specs.sb3._make._wrappers import LastFrames, NormalizeRewards
from gym_specs.wrappers._internal import (
    AsVectorEnv,
    Simulator,
    action_pipeline,
    changes_nothing,
    form_for,
)

# An id, a function that makes an environment or a game, an environment, a batch or a VecEnv.
Source = str | Callable[[], Any] | gym.Env | gym.vector.VectorEnv | VecEnv


def _keywords(function: Callable[..., object]) -> frozenset[str]:
    chosen_by_make = {"env", "make_env", "n_games", "algorithm", "idle_rows", "seed"}
    return frozenset(inspect.signature(function).parameters) - chosen_by_make


_FOR_BATCHES, _FOR_GAMES = _keywords(adapt), _keywords(adapt_agents)
ADAPT_KEYWORDS = _FOR_BATCHES | _FOR_GAMES
_ONLY_FOR_BATCHES = {"autoreset", "final_observations"}


class Built(NamedTuple):
    """A model's environment."""

    env: VecEnv
    # The recipe, with the name of any mask that was found.
    recipe: Recipe
    # One environment like those in worker processes, whose wrappers can be read.
    single: gym.Env | None = None

    def stack(self, ignore: tuple[type, ...] = ()) -> stack.Stack:
        """Its wrappers, with their statistics as they stand."""
        return stack.read(self.env, ignore=ignore, single=self.single)

    def with_normalized_rewards(self, gamma: float) -> Built:
        """The same behind one more wrapper, which the recipe then has too."""
        recipe = replace(self.recipe, reward_gamma=gamma)
        return Built(NormalizeRewards(self.env, gamma), recipe, self.single)

    def discounting_by(self, gamma: float) -> Built:
        """The same with another discount for its normalized rewards, if it has those."""
        if not isinstance(self.env, NormalizeRewards):
            return self
        self.env.gamma = gamma
        return self._replace(recipe=replace(self.recipe, reward_gamma=gamma))


@dataclass(frozen=True)
class Recipe:
    """All that ``make`` does to an environment. A saved model holds it.

    :ivar algorithm: the name of the one whose form of action the model takes.
    :ivar options: the arguments of ``adapt`` or ``adapt_agents``.
    :ivar reward_gamma: the discount with which rewards are normalized, or None if they are not.
    :ivar idle_leaf: whether the observation has the flag of idle rows. The first build settles it.
    :ivar finds_ids: whether indices with very many options get the tag "id".
    """

    algorithm: str
    options: Mapping[str, Any] = field(default_factory=dict)
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    n_envs: int = 1
    workers: bool = False
    frames: int = 1
    reward_gamma: float | None = None
    idle_leaf: bool | None = None
    finds_ids: bool = False

    def factory(self, source: Source) -> Callable[[], Any] | None:
        """The function that makes a new bare environment or game, if the source can."""
        if isinstance(source, str):
            return partial(make_by_id, source, **self.env_kwargs)
        return partial(source, **self.env_kwargs) if callable(source) else None

    def with_models_on(self, device: torch.device | str) -> Recipe:
        """The recipe with its pretrained models opened, to be run where a policy would lie."""
        if self.options.get("pretrained") is None:
            return self
        models = opened(self.options["pretrained"])
        placed = {key: model.on(get_device(device)) for key, model in models.items()}
        return replace(self, options={**self.options, "pretrained": placed})

    def for_source(self, source: Source) -> Recipe:
        """The recipe without the arguments that this source cannot take."""
        if self.factory(source) is None:
            return replace(self, env_kwargs={}, n_envs=1, workers=False)
        if callable(source) and self.env_kwargs:
            try:
                inspect.signature(source).bind(**self.env_kwargs)
            except TypeError:  # The function has its own arguments built in.
                return replace(self, env_kwargs={})
        return self

    def build(self, source: Source, seed: int | None = None, max_steps: int | None = None) -> Built:
        """The environment. ``max_steps`` is the time limit for single ones that have none."""
        make = self.factory(source)
        first = source if make is None else make()
        has_rows = isinstance(first, VecEnv) or is_batch(first)
        if (make is None or has_rows) and (self.n_envs > 1 or self.workers):
            raise TypeError(
                "n_envs= and workers= are for an id, or a function that makes one environment or "
                f"game, and this is {type(first).__name__}. Give one of those, or leave them out."
            )
        if make is None and self.env_kwargs:
            raise TypeError("env_kwargs= is for an id or a function. Leave it out.")
        if is_game(first):
            built = self._of_games(first, make, seed)
        elif isinstance(first, VecEnv):
            built = self._of_vec_env(first)
        elif is_batch(first):
            built = self._of_batch(first, seed)
        elif isinstance(first, gym.Env) and (self.idle_leaf or self._embeds_rows_together):
            built = self._as_batch(first, make, seed, max_steps)
        elif isinstance(first, gym.Env):
            built = self._of_singles(first, make, seed, max_steps)
        else:
            raise TypeError(
                "Expected an id, a function that makes an environment or a game, an environment, "
                f"a batch or a VecEnv, got {brief(first)}."
            )
        has_leaf = idle_key(declared_spec(built.env)) is not None
        if has_leaf and self.idle_leaf is False:
            raise ValueError(
                "This environment has idle rows, and the model was trained on one without. Give an "
                "id, a function that makes one environment, or a batch that can reset one row."
            )
        env = built.env if self.frames == 1 else LastFrames(built.env, self.frames)
        built = Built(env, replace(built.recipe, idle_leaf=has_leaf), built.single)
        if self.reward_gamma is None:
            return built
        return built.with_normalized_rewards(self.reward_gamma)

    @property
    def _embeds_rows_together(self) -> bool:
        """As a batch, all environments share one call of a pretrained model, in this process."""
        return bool(self.options.get("pretrained")) and (self.n_envs > 1 or self.workers)

    def _of_singles(
        self,
        first: gym.Env,
        make: Callable[[], Any] | None,
        seed: int | None,
        max_steps: int | None,
    ) -> Built:
        self._require_only(_FOR_BATCHES - _ONLY_FOR_BATCHES, "one environment")
        recipe = self._with_mask(first, seed)
        adapted = partial(_adapted, recipe._adapt_arguments(first), max_steps)
        single = adapted(first)
        others = [] if make is None else [lambda: adapted(make())] * self.n_envs
        if not self.workers:
            _refuse_learning_copies(single, self.n_envs)
            env = DummyVecEnv([lambda: single, *others[1:]])
            return Built(env, recipe)
        _refuse_learning_copies(single, None)
        single.close()
        return Built(SubprocVecEnv(others), recipe, single)

    def _as_batch(
        self,
        first: gym.Env,
        make: Callable[[], Any] | None,
        seed: int | None,
        max_steps: int | None,
    ) -> Built:
        """Single environments, for pretrained models or for a model with the flag of idle rows."""
        if self.idle_leaf is None:
            self._require_only(_FOR_BATCHES - _ONLY_FOR_BATCHES, "one environment")
        batch: gym.vector.VectorEnv
        if not self.workers:
            envs = [first, *(make() for _ in range(self.n_envs - 1) if make is not None)]
            batch = gym.vector.SyncVectorEnv([partial(_limited, env, max_steps) for env in envs])
        elif make is not None and self._embeds_rows_together:
            are_arrays = all(leaf.dtype for _, leaf in _tree.leaves(declared_spec(first)))
            first.close()
            makers = [lambda: _limited(make(), max_steps)] * self.n_envs
            batch = gym.vector.AsyncVectorEnv(makers, shared_memory=are_arrays)
        else:
            raise TypeError("This model was trained on a batch. Leave workers= out.")
        options = {
            name: value for name, value in self.options.items() if name not in _ONLY_FOR_BATCHES
        }
        try:
            built = replace(self, options=options)._of_batch(batch, seed)
        except Exception:
            if self.workers:  # They would outlive the error.
                batch.close()
            raise
        return built._replace(
            recipe=replace(self, options={**self.options, **built.recipe.options})
        )

    def _of_batch(self, batch: Any, seed: int | None) -> Built:
        self._require_only(_FOR_BATCHES, "a batch")
        recipe, inside = self._with_mask(batch, seed), stack.read(batch)
        single, base = None, inside.layers[0].env
        if isinstance(base, gym.vector.AsyncVectorEnv):
            with contextlib.closing(base.env_fns[0]()) as single:
                _refuse_learning_copies(single, None)
        elif (rows := inside.find(gym.vector.SyncVectorEnv)) is not None:
            _refuse_learning_copies(rows.envs[0], rows.num_envs)
        idle_rows = "keep" if self.idle_leaf else "skip"
        env = adapt(batch, idle_rows=idle_rows, **recipe._adapt_arguments(batch))
        return Built(env, recipe, single)

    def _of_games(self, first: Any, make: Callable[[], Any] | None, seed: int | None) -> Built:
        if make is None:
            raise TypeError(f"Give a function that makes the game, and not {brief(first)} itself.")
        self._require_only(_FOR_GAMES, "a game")
        if self.workers or self.options.get("mask") is False:
            raise ValueError(
                "A game is played in this process, and its masks are obeyed. Leave workers= and "
                "mask=False out."
            )
        options = {
            **self._with_ids(self.options, _space_of_learners(first, self.options.get("learners"))),
            "others": _with_loaded_agents(self.options.get("others", "random")),
        }
        first.close()
        env = adapt_agents(
            make, self.n_envs, algorithm=self.algorithm, idle_rows="skip", seed=seed, **options
        )
        return Built(env, self)

    def _of_vec_env(self, env: VecEnv) -> Built:
        advice = "Give make a function that makes one environment, or the batch or game itself."
        if given := [
            name for name in self.options if name != "tags" and self.options[name] is not False
        ]:
            raise TypeError(f"{given[0]}= is for adapt, and a VecEnv is taken as it is. {advice}")
        inside = stack.read(env)
        if not changes_nothing(action_pipeline(action_spec(env), form_for(self.algorithm))):
            raise TypeError(
                f"{self.algorithm} cannot take this VecEnv's {env.action_space}. {advice}"
            )
        if (batch := inside.find(BatchVecEnv)) is not None and batch.idle_rows is not None:
            raise TypeError(
                f"This VecEnv may have idle rows, which its wrappers would count. {advice}"
            )
        may_be_masked = self.options.get("mask") is not False and not inside.masks
        if may_be_masked and (name := self._unread_mask(env)):
            raise ValueError(
                f"Nothing would obey the {name} of this VecEnv. {advice} To train without "
                "the mask, pass mask=False."
            )
        if (holder := inside.find(DummyVecEnv)) is not None:
            _refuse_learning_copies(holder.envs[0], holder.num_envs)
        if any(stack.ask_workers(inside.layers[0].env, _has_learning_wrapper)):
            raise _learns_apart("A wrapper", "in a worker process")
        return Built(env, self)

    def _unread_mask(self, env: VecEnv) -> str | None:
        if env.has_attr(METHOD):
            return None if self.algorithm == "MaskablePPO" else f"{METHOD}()"
        if not has_options(env.action_space):
            return None
        if self.algorithm == "MaskablePPO" and _mask_path(env):
            return repr(MASK_KEY)
        env.unwrapped.reset()  # Beneath any wrapper that would count the observation.
        return f"info[{MASK_KEY!r}]" if MASK_KEY in env.unwrapped.reset_infos[0] else None

    def _require_only(self, keywords: frozenset[str], what: str) -> None:
        if unfit := sorted(self.options.keys() - keywords):
            needed = "a game" if unfit[0] in _FOR_GAMES else "a batch"
            raise TypeError(f"{unfit[0]}= is for {needed}, and this is {what}. Leave it out.")

    def _with_mask(self, env: Any, seed: int | None) -> Recipe:
        """The recipe with ``mask=`` settled, so that a saved model need not look again."""
        if self.options.get("mask") is not None:
            return self
        # Under a structure, an integer Box takes a mask too.
        has_structure = any(self.options.get(name) for name in ("depends", "distinct"))
        can_be_masked = has_structure or has_options(plain_space(action_spec(env)))
        name = _mask_name(env, seed) if can_be_masked else None
        return replace(self, options={**self.options, "mask": name or False})

    def _adapt_arguments(self, env: Any) -> dict[str, Any]:
        arguments = {**self.options, "algorithm": self.algorithm}
        if arguments["mask"] is False:
            arguments["mask"], tags = None, arguments.get("tags")
            if (path := _mask_path(env)) and isinstance(tags, (Mapping, type(None))):
                arguments["tags"] = {path: "state", **(tags or {})}  # It is an ordinary feature.
        return self._with_ids(arguments, single_observation_space(env))

    def _with_ids(self, arguments: Mapping[str, Any], space: gym.Space | None) -> dict[str, Any]:
        if not self.finds_ids or space is None:
            return dict(arguments)
        tags = with_id_tags(space, arguments.get("tags"), arguments.get("drop", ()))
        return {**arguments, "tags": tags}


def _space_of_learners(game: Any, learners: Any) -> gym.Space | None:
    """None if there is no such player, which ``adapt_agents`` then explains."""
    named = learners if isinstance(learners, (list, tuple, set)) else [learners]
    players = getattr(game, "possible_agents", ())
    player = next((name for name in players if learners is None or name in named), None)
    return None if player is None else game.observation_space(player)


def _mask_name(env: Any, seed: int | None) -> str | None:
    """Where an environment or a batch gives a mask under one of the two usual names."""
    if path := _mask_path(env):
        return _tree.text(path)
    if is_batch(env):
        has_method = Simulator(AsVectorEnv(env) if isinstance(env, gym.Env) else env).has_method(
            METHOD
        )
    else:
        has_method = method_without_arguments(env, METHOD) is not None
    if has_method:
        return METHOD
    return MASK_KEY if MASK_KEY in env.reset(seed=seed)[1] else None


def _mask_path(env: Any) -> _tree.Path | None:
    paths = (path for path, _ in _tree.nodes(declared_spec(env)) if path[-1:] == (MASK_KEY,))
    return min(paths, key=len, default=None)


def _limited(env: gym.Env, max_steps: int | None) -> gym.Env:
    """With a time limit if one is asked for, and so that no end escapes an inner report."""
    if max_steps is not None and not has_time_limit(env):
        env = gym.wrappers.TimeLimit(env, max_steps)
    return ReportMissedEnds(env) if reports_episodes(stack.read(env)) else env


def _adapted(arguments: Mapping[str, Any], max_steps: int | None, env: gym.Env) -> gym.Env:
    adapted = adapt(_limited(env, max_steps), **arguments)
    # An inner report of episodes wins, since wrappers outside it may clip or scale the rewards.
    return adapted if reports_episodes(stack.read(adapted)) else Monitor(adapted)


def _refuse_learning_copies(env: gym.Env, count: int | None) -> None:
    """Statistics can be saved only if there is one set of them, in this process."""
    if count != 1 and (name := _learning_wrapper(env)):
        where = "in a worker process" if count is None else f"in each of {count} environments"
        raise _learns_apart(name, where)


def _learning_wrapper(env: gym.Env) -> str | None:
    for layer in stack.read(env).wrappers:
        if layer.entry.statistics().keys() - layer.entry.fixed_statistics().keys():
            return layer.name
    return None


def _has_learning_wrapper(env: gym.Env) -> bool:
    return _learning_wrapper(env) is not None


def _learns_apart(name: str, where: str) -> ValueError:
    return ValueError(
        f"{name} would learn statistics of its own {where}, and a saved model has one set. Leave "
        "it out: make scales observations in the policy, and rewards with normalize_reward=True."
    )


def _with_loaded_agents(others: Any) -> Any:
    """``others=``, with an agent in the place of each file."""
    if isinstance(others, Mapping):
        return {name: _with_loaded_agents(other) for name, other in others.items()}
    is_file = isinstance(others, (str, os.PathLike)) and others != "random"
    if isinstance(others, BaseAlgorithm) or (is_file and os.fspath(others).endswith(".zip")):
        raise TypeError("In training, others= takes no model. Export it, and give that agent.")
    return load_agent(others) if is_file else others
