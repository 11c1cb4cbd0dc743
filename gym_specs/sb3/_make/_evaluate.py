"""Playing a model or an agent on a new environment, without a trace in the training."""

from __future__ import annotations

import contextlib
import copy
import os
import random
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from reprlib import repr as brief
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from gym_specs import _config, stack
from gym_specs._host._masks import MASK_KEY, FlatMask
from gym_specs._ids import is_game, make_by_id
from gym_specs._playing import (
    MAX_STEPS,
    Episode,
    Evaluation,
    Match,
    PlayerFactory,
    agent_players,
    check_fit,
    has_time_limit,
    id_of,
    lineups,
    mask_layouts,
    mask_name_of,
    play_episode,
    random_players,
    seats_for,
)
from gym_specs._tree import Value
from gym_specs.agent import Agent, load_agent
from gym_specs.convert._internal import is_batch
from gym_specs.sb3._games._games import Games
from gym_specs.sb3._games._seats import Seat
from gym_specs.sb3._make._load import load
from gym_specs.sb3._make._model import Made, Setup
from gym_specs.sb3._make._players import model_players
from gym_specs.sb3._make._recipe import Built, Source
from gym_specs.sb3._make._reports import Reports, require_true_returns


def evaluate(
    model_or_agent: BaseAlgorithm | Agent | str | os.PathLike[str],
    env: Source | None = None,
    *,
    episodes: int = 100,
    deterministic: bool = True,
    seed: int | None = None,
    others: Any = None,
    max_steps: int = MAX_STEPS,
) -> Evaluation:
    """Play a new environment with statistics that stand still, and sum its unnormalized rewards.

    Nothing of the training changes, not even the state of its random numbers.

    :param model_or_agent: a model of :func:`make` or :func:`load`, an agent, or the file of either.
    :param env: what ``make`` took, and for an agent the bare environment, its id or its function.
        It is needed where no new one can be made.
    :param episodes: how many to play. In a game, the seats alternate, and every game counts.
    :param deterministic: False samples the actions, also those of ``others``.
    :param seed: makes the result repeatable.
    :param others: who plays a game's other seats: "random", a model, an agent, the file of either,
        a function ``f(observation, mask)``, or a dict of these by name. By default those of the
        training, and for an agent "random".
    :param max_steps: where there is no time limit, an episode is cut after so many.
    :returns: ``mean``, its standard ``error``, ``returns``, ``lengths``, and how many were ``cut``.
    :raises ValueError: if ``env`` is needed, is the training's own, or differs from that.

    >>> model = sb3.make(PPO, "CartPole-v1", env_kwargs={"max_episode_steps": 5})
    >>> sb3.evaluate(model, episodes=2).returns
    array([5., 5.])
    """
    episodes = _config.integer("episodes", episodes, 1)
    max_steps = _config.integer("max_steps", max_steps, 1)
    deterministic = _config.flag("deterministic", deterministic)
    rng = np.random.default_rng(seed)
    with _own_random_numbers(rng), contextlib.ExitStack() as closing:
        played = _opened(model_or_agent, env, closing, has_rival=others is not None)
        play = _Evaluator(played, env, deterministic, max_steps, rng, closing)
        return Evaluation._of(play.episodes(episodes, others))


def _opened(
    given: object, env: Source | None, closing: contextlib.ExitStack, has_rival: bool
) -> Made | Agent:
    """A model or an agent, from its file if need be. A rival replaces its own others."""
    if isinstance(given, (str, os.PathLike)):
        if os.fspath(given).lower().endswith((".onnx", ".pt2")):
            return load_agent(given)
        source = env if isinstance(env, str) or callable(env) else None
        with _own_random_numbers(np.random.default_rng()):  # It seeds the global generators.
            given = load(given, source, **({"others": "random"} if has_rival else {}))
        if given.env is not None:
            closing.callback(given.env.close)
    if not isinstance(given, (Made, Agent)):
        raise TypeError(
            f"Expected a model of sb3.make or sb3.load, an agent or a file, got {brief(given)}. "
            "For any other model, evaluate its exported agent, or use SB3's evaluate_policy."
        )
    return given


@contextlib.contextmanager
def _own_random_numbers(rng: np.random.Generator) -> Iterator[None]:
    """Seed the global generators, from which SB3 draws, and put their states back afterwards."""
    states, seed = (random.getstate(), np.random.get_state()), int(rng.integers(2**31))
    with torch.random.fork_rng(
        range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    ):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


@contextlib.contextmanager
def _left_as_it_is(model: BaseAlgorithm, rng: np.random.Generator) -> Iterator[None]:
    """``predict`` switches to evaluation, and DQN explores with its action space's generator."""
    was_training, space = model.policy.training, model.action_space
    own_generator, space._np_random = space._np_random, np.random.default_rng(rng.integers(2**31))
    try:
        yield
    finally:
        model.policy.set_training_mode(was_training)
        space._np_random = own_generator


class _Evaluator:
    """One call of :func:`evaluate`. What it makes, it leaves to ``closing``."""

    def __init__(
        self,
        played: Made | Agent,
        env: Source | None,
        deterministic: bool,
        max_steps: int,
        rng: np.random.Generator,
        closing: contextlib.ExitStack,
    ) -> None:
        self._played, self._deterministic, self._max_steps = played, deterministic, max_steps
        self._rng, self._closing = rng, closing
        self._env_source = _source_for(played, env)
        # Those of a model's training, which know what selects= forbids.
        self._seats: Mapping[Hashable, Seat] = {}
        self._layouts: Mapping[Hashable, FlatMask] = {}

    def episodes(self, count: int, others: Any) -> list[Episode]:
        if isinstance(self._played, Agent):
            return self._of_agent(self._played, count, others)
        self._closing.enter_context(_left_as_it_is(self._played, self._rng))
        built = self._rebuilt(self._played._setup, count)
        inside = built.stack()
        if (games := inside.find(Games)) is not None:
            seats = [seat.name for seat in games._learners]
            ours = model_players(self._played, built, self._deterministic)
            options, self._seats = built.recipe.options, games._seats
            self._layouts = mask_layouts(games.games[0], seats, inside.structure, inside.weights)
            by_default, mask = options.get("others", "random"), options.get("mask") or MASK_KEY
            return self._of_game(games.games[0], seats, ours, count, others, by_default, mask)
        _refuse_others(others)
        return self._of_vec_env(self._played, built, count)

    def _rebuilt(self, setup: Setup, most_rows: int) -> Built:
        recipe = setup.description.recipe.for_source(self._env_source)
        built = setup.rebuild(
            self._env_source, replace(recipe, n_envs=min(recipe.n_envs, most_rows))
        )
        if recipe.factory(self._env_source) is not None:
            self._closing.callback(built.env.close)
        inside = built.stack()
        require_true_returns(inside)
        _freeze(inside)
        return built

    def _seed(self) -> int:
        return int(self._rng.integers(2**30))

    def _of_vec_env(self, model: Made, built: Built, count: int) -> list[Episode]:
        """Each row plays its share, since the first to end would be the shortest episodes."""
        env, inside = built.env, built.stack()
        has_limit = any(isinstance(w.env, gym.wrappers.TimeLimit) for w in inside.layers)
        limit = None if has_limit else self._max_steps
        shares = (count + np.arange(env.num_envs)[::-1]) // env.num_envs
        episodes: list[Episode] = []
        reports = Reports(env, inside)
        while shares.any():  # A row that was cut plays on only after a reset of all rows.
            env.seed(self._seed())
            episodes += self._until_cut(model, env, shares, limit, reports)
        return episodes

    def _until_cut(
        self, model: Made, env: VecEnv, shares: np.ndarray, limit: int | None, reports: Reports
    ) -> Iterator[Episode]:
        observations: Value = env.reset()
        state, starts = None, np.ones(env.num_envs, bool)
        totals, lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, int)
        are_playing = shares > 0
        while are_playing.any():
            actions, state = model.predict(observations, state, starts, self._deterministic)
            observations, rewards, starts, infos = env.step(actions)
            totals += rewards
            were_real = ~getattr(env.unwrapped, "were_idle", np.False_)
            lengths += were_real
            have_ended = (starts & were_real) | (lengths == limit)
            for row in np.flatnonzero(are_playing & have_ended).tolist():
                counted = Episode(totals[row], lengths[row])
                episode = reports.at_end(row, infos[row], counted) if starts[row] else None
                if episode is None and lengths[row] == limit:
                    episode, are_playing[row] = reports.at_cut(row, counted), False
                if episode is None:
                    continue
                yield episode
                totals[row] = lengths[row] = 0
                shares[row] -= 1
                are_playing[row] &= shares[row] > 0

    def _of_agent(self, agent: Agent, count: int, others: Any) -> list[Episode]:
        env: Any = self._env_source
        if isinstance(env, str) or callable(env):
            env = make_by_id(env) if isinstance(env, str) else env()
            self._closing.callback(env.close)
        agent = self._seeded(agent)
        if is_game(env):
            ours, mask = agent_players(agent, self._deterministic), mask_name_of(agent)
            seats = seats_for(agent, env)
            manifest = agent._manifest
            self._layouts = mask_layouts(env, seats, manifest.structure, manifest.weights)
            return self._of_game(env, seats, ours, count, others, "random", mask)
        _refuse_others(others)
        if not isinstance(env, gym.Env) or is_batch(env):
            raise TypeError(f"An agent plays one bare environment or game, got {brief(env)}.")
        check_fit(agent, env)
        limit = None if has_time_limit(env) else self._max_steps
        return [
            play_episode(agent, env, self._seed(), limit, self._deterministic) for _ in range(count)
        ]

    def _seeded(self, agent: Agent) -> Agent:
        own = copy.copy(agent)
        own.seed(self._seed())
        return own

    def _of_game(
        self,
        game: Any,
        seats: list[Hashable],
        ours: PlayerFactory,
        count: int,
        others: Any,
        by_default: Any,
        mask: str,
    ) -> list[Episode]:
        teams = lineups(game, seats, has_rival=others is not None)
        rivals = self._by_seat(game, by_default if others is None else others)
        match = Match(game, ours, rivals, self._layouts, mask)
        return [
            match.play(teams[n % len(teams)], self._seed(), self._max_steps) for n in range(count)
        ]

    def _by_seat(self, game: Any, others: Any) -> dict[Hashable, PlayerFactory]:
        if not isinstance(others, Mapping):
            players = None if _is_random(others) else self._players(others)
            return {name: players or self._random(name) for name in game.possible_agents}
        if unknown := [name for name in others if name not in game.possible_agents]:
            raise ValueError(
                f"others= names {unknown}, and the players are {game.possible_agents}."
            )
        named = {name: other for name, other in others.items() if not _is_random(other)}
        return {
            name: self._players(named[name]) if name in named else self._random(name)
            for name in game.possible_agents
        }

    def _random(self, name: Hashable) -> PlayerFactory:
        if name not in self._seats:
            return random_players(self._layouts[name], self._rng)
        return lambda *spaces: partial(self._seats[name].random_move, rng=self._rng)

    def _players(self, other: Any) -> PlayerFactory:
        if callable(other) and not isinstance(other, Agent):
            return lambda *spaces: other
        opened = _opened(other, self._env_source, self._closing, has_rival=True)
        if isinstance(opened, Agent):
            return agent_players(self._seeded(opened), self._deterministic)
        self._closing.enter_context(_left_as_it_is(opened, self._rng))
        return model_players(opened, self._rebuilt(opened._setup, 1), self._deterministic)


def _is_random(other: object) -> bool:
    return isinstance(other, str) and other == "random"


def _source_for(played: Made | Agent, env: Source | None) -> Source:
    if env is not None:
        return env
    if isinstance(played, Agent):
        return id_of(played)
    source = played._setup.source
    if source is None or played._setup.description.recipe.factory(source) is None:
        raise ValueError(
            "This model has no id and no function from which to make a new environment. Pass env=, "
            "a new one of the kind that make took."
        )
    return source


def _refuse_others(others: object) -> None:
    if others is not None:
        raise TypeError(
            "others= is for a game, and this is one player's environment. Leave it out."
        )


def _freeze(inside: stack.Stack) -> None:
    for layer in inside.layers:
        layer.entry.freeze()


def evaluation_env(model: BaseAlgorithm, env: Source | None = None) -> VecEnv:
    """A new environment for ``EvalCallback``, which converts as the model's own does.

    Its rewards are not normalized. Its statistics stand still, and become those of the training at
    each reset. A single environment without a time limit gets one of 10,000 steps. In a game with
    turns, the seats alternate.

    :param model: a model of :func:`make` or :func:`load`.
    :param env: as for :func:`evaluate`.
    :raises ValueError: as that does.
    """
    if not isinstance(model, Made):
        raise TypeError(f"Expected a model of sb3.make or sb3.load, got {brief(model)}.")
    setup, source = model._setup, _source_for(model, env)
    with _own_random_numbers(np.random.default_rng()):
        built = setup.rebuild(source, setup.description.recipe.for_source(source), MAX_STEPS)
    inside = built.stack(setup.ignore)
    require_true_returns(inside)
    _freeze(inside)
    if (games := inside.find(Games)) is not None:
        games.begin_evaluation()
    if not any(layer.entry.progress() for layer in inside.wrappers):
        return built.env
    # EvalCallback walks the wrappers of both environments side by side, so ours goes beneath them.
    wrappers = [layer.env for layer in inside.wrappers if isinstance(layer.env, VecEnvWrapper)]
    if not wrappers:
        return _FollowsTraining(built.env, inside, setup)
    wrappers[0].venv = _FollowsTraining(wrappers[0].venv, inside, setup)
    return built.env


class _FollowsTraining(VecEnvWrapper):
    """Gives a stack the statistics of the training, at each reset."""

    def __init__(self, venv: VecEnv, inside: stack.Stack, setup: Setup) -> None:
        super().__init__(venv)
        self._inside, self._setup = inside, setup

    def reset(self) -> Value:
        self._setup.record().restore(self._inside)
        _freeze(self._inside)
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()
