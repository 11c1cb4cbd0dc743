"""A PettingZoo game as one of SB3's ``VecEnv``."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from reprlib import repr as brief

from stable_baselines3.common.vec_env import VecEnv

from gym_specs import _config, stack
from gym_specs._host._masks import MASK_KEY
from gym_specs._tree import Key
from gym_specs.pipeline.padding import MaxLength
from gym_specs.pretrained._internal import ModelsByKey
from gym_specs.sb3._batches._idle import check_idle_rows
from gym_specs.sb3._games._games import Lineup
from gym_specs.sb3._games._opponents import Other, opponents_for
from gym_specs.sb3._games._parallel import ParallelGames
from gym_specs.sb3._games._seats import Game, Name, Seat, is_parallel, learners_among
from gym_specs.sb3._games._state import WithState, state_space_of
from gym_specs.sb3._games._turn_based import TurnBasedGames
from gym_specs.sb3._games._vec_env import GamesVecEnv
from gym_specs.specs._internal import TagsOption
from gym_specs.wrappers._internal import (
    DEFAULT_LEVELS,
    ActionBounds,
    Depends,
    Distinct,
    Each,
    LevelCounts,
    adapt,
    may_tune_entropy,
)


def adapt_agents(
    make_env: Callable[[], Game],
    n_games: int = 8,
    *,
    learners: Name | Iterable[Name] | None = None,
    others: Other | Mapping[Name, Other] = "random",
    state: bool = False,
    seed: int | None = None,
    tags: TagsOption = None,
    drop: Key | list[Key] = (),
    text_length: int = 256,
    algorithm: type | str | None = None,
    num_intervals: LevelCounts = DEFAULT_LEVELS,
    action_bounds: ActionBounds = None,
    mask: str | None = None,
    max_length: MaxLength = None,
    selects: Key | Mapping[Key, Key] = None,
    pretrained: ModelsByKey | None = None,
    depends: Depends = None,
    distinct: Distinct = False,
    each: Each = None,
    simplex: bool | Key = False,
    idle_rows: str | None = None,
) -> VecEnv:
    """Several games of PettingZoo, in which some players share one policy. See :doc:`games`.

    The arguments from ``tags`` on are those of :func:`adapt`, for one learner.

    :param make_env: returns a new PettingZoo environment, parallel or turn-based.
    :param n_games: how many are played side by side.
    :param learners: the players that share the policy, by default all. They need equal spaces. A
        parallel game has a row for each. In a turn-based game, one is drawn for each episode.
    :param others: who plays every other seat: "random", a loaded agent, a function
        ``f(observation, mask)`` of the game's own values, or a dict of these by name.
    :param state: show the critic the ``state()`` of a parallel game, as the leaf "state".
    :param seed: for the first reset. The seed of a model takes its place.
    :param mask: the key of the mask in a player's observation or ``info``. An "action_mask" is
        found without being named.
    :raises TypeError: if ``make_env`` gives no PettingZoo environment.
    :raises ValueError: for an unknown player, learners with unequal spaces, or an agent that does
        not fit its seat. ``step`` raises it for an opponent's illegal move.
    """
    check_idle_rows(idle_rows)
    games = _new_games(make_env, _config.integer("n_games", n_games, 1))
    first, moves_at_once = games[0], is_parallel(games[0])
    if not hasattr(first, "possible_agents"):
        raise TypeError(
            f"{first} has no possible_agents, so its rows cannot be laid out. List there all "
            "players that may ever join."
        )
    seats = {name: Seat(first, name, mask or MASK_KEY) for name in first.possible_agents}
    team = learners_among(seats, learners)
    # Of several learners in a turn-based game, all but one need an opponent too.
    always_learning = team if moves_at_once or len(team) == 1 else []
    opponents = opponents_for(others, seats, [n for n in seats if seats[n] not in always_learning])
    infos = _first_infos(first, moves_at_once)
    alike = (info for name, info in infos.items() if seats[name].is_like(team[0]))
    is_in_info = team[0].has_options and any(MASK_KEY in info for info in alike)
    if mask is None and (team[0].mask_key or is_in_info):
        mask = MASK_KEY
    kind = ParallelGames if moves_at_once else TurnBasedGames
    simulator = kind(games, Lineup(seats, team, opponents, None if team[0].mask_key else mask))
    batch = adapt(
        simulator,
        tags,
        drop,
        text_length=text_length,
        algorithm=algorithm,
        num_intervals=num_intervals,
        action_bounds=action_bounds,
        mask=mask,
        max_length=max_length,
        selects=selects,
        pretrained=pretrained,
        depends=depends,
        distinct=distinct,
        each=each,
        simplex=simplex,
    )
    template = stack.read(batch.template)
    for seat in (seat for seat in seats.values() if seat.is_like(team[0])):
        seat.obey(template.structure, template.weights)
    if selects is not None and template.structure is None:
        for name in simulator.rival_seats:
            seats[name].selectable = batch.selectable
    if isinstance(simulator, ParallelGames):
        simulator.needs_all = idle_rows != "skip"
    env: VecEnv = GamesVecEnv(
        batch, True, may_tune_entropy(algorithm), idle_rows, has_absent_rows=moves_at_once
    )
    if _config.flag("state", state):
        box = state_space_of(first, [seat.name for seat in team])
        if not isinstance(simulator, ParallelGames):
            raise ValueError(
                "state=True is for parallel games, and this one has turns. Leave it out."
            )
        env = WithState(env, simulator, box)
    if seed is not None:
        env.seed(seed)
    return env


def _new_games(make_env: Callable[[], Game], count: int) -> list[Game]:
    if not callable(make_env):
        raise TypeError(f"make_env must be a function that makes a game, got {brief(make_env)}.")
    games = [make_env() for _ in range(count)]
    if len(set(map(id, games))) < count:
        raise ValueError("make_env returns the same game each time. Let it make a new one.")
    return games


def _first_infos(game: Game, moves_at_once: bool) -> dict[Name, Mapping[str, object]]:
    """Only a reset tells whether the masks are in ``info``."""
    result = game.reset()
    infos = result[1] if moves_at_once else game.infos
    return {name: infos.get(name, {}) for name in game.agents}
