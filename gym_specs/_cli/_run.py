"""An agent's file plays an environment or a game."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_specs import _config
from gym_specs._cli._video import Film, check_can_film
from gym_specs._ids import is_game, make_by_id
from gym_specs._playing import (
    MAX_STEPS,
    Episode,
    Evaluation,
    Match,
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
from gym_specs.agent import Agent, load_agent

# Plays the episode of this number and seed, and calls a function for each of its frames.
Play = Callable[[int, int, Callable[[], None] | None], Episode]


def run(
    file: Path,
    env_id: str | None,
    *,
    episodes: int,
    seed: int,
    max_steps: int | None,
    against: str | None,
    video: Path | None,
    verify: bool,
) -> tuple[Evaluation, bool]:
    """The result, and whether it is that of a game. Progress goes to standard error."""
    _config.integer("--episodes", episodes, 1)
    if max_steps is not None:
        _config.integer("--max-steps", max_steps, 1)
    if video is not None:
        check_can_film(video)
    agent = load_agent(file, verify=verify)
    options: dict[str, Any] = {} if video is None else {"render_mode": "rgb_array"}
    with contextlib.closing(make_by_id(env_id or id_of(agent), **options)) as env:
        if is_game(env):
            play = _game(agent, env, against, max_steps or MAX_STEPS, seed)
        elif against is not None:
            raise ValueError("--against is for a game, and this has one player. Leave it out.")
        else:
            play = _environment(agent, env, max_steps)
        film, results = None if video is None else Film(env), []
        for n in range(episodes):
            results.append(play(n, seed + n, film.take_frame if film and not n else None))
            print(f"Episode {n + 1} of {episodes}: {results[-1].total:.6g}", file=sys.stderr)
    if video is not None and film is not None:
        film.save(video)
    return Evaluation._of(results), is_game(env)


def _environment(agent: Agent, env: gym.Env, max_steps: int | None) -> Play:
    check_fit(agent, env)
    limit = MAX_STEPS if max_steps is None and not has_time_limit(env) else max_steps
    return lambda _, seed, on_frame: play_episode(agent, env, seed, limit, on_frame=on_frame)


def _game(agent: Agent, game: Any, against: str | None, max_steps: int, seed: int) -> Play:
    seats = seats_for(agent, game)
    layouts = mask_layouts(game, seats, agent._manifest.structure, agent._manifest.weights)
    if against in (None, "random"):
        rng = np.random.default_rng(seed)
        others = {name: random_players(layout, rng) for name, layout in layouts.items()}
    else:
        rival = agent_players(load_agent(Path(str(against)).expanduser()), deterministic=True)
        others = dict.fromkeys(layouts, rival)
    teams = lineups(game, seats, has_rival=against is not None)
    ours = agent_players(agent, deterministic=True)
    match = Match(game, ours, others, layouts, mask_name_of(agent))
    return lambda n, seed, on_frame: match.play(teams[n % len(teams)], seed, max_steps, on_frame)
