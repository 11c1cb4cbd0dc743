"""What both kinds of game have in common, as a batch that resets in the same step."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from gym_specs._host._masks import MASK_KEY
from gym_specs._tree import Value
from gym_specs.convert import action_spec
from gym_specs.sb3._games._opponents import Opponent, Turn
from gym_specs.sb3._games._seats import Game, Name, Seat
from gym_specs.wrappers._internal import (
    FINAL_INFO,
    FINAL_KEYS,
    UNCHECKED_ROWS,
    Info,
    StepResult,
    own_copy,
    stacked,
)

OTHERS = "others"


class Rival(NamedTuple):
    """Who plays the seats that are like the learners', in one game. None leaves it to others=."""

    kind: str = OTHERS
    opponent: Opponent | None = None


class League(Protocol):
    """Chooses the rival of each game, and hears how the learners did."""

    def _draw(self) -> Rival: ...

    def _report(self, rival: Rival, total: float) -> None: ...


class Lineup(NamedTuple):
    """Who plays which seat.

    :ivar mask: the name under which each learner's ``info`` must hold a mask, if it must.
    """

    seats: Mapping[Name, Seat]
    learners: list[Seat]
    opponents: Mapping[Name, Opponent]
    mask: str | None


class Games(VectorEnv, ABC):
    """Several games, with a row for each learner that may act.

    A subclass plays. It tells :meth:`_show` and :meth:`_end` what happens in each row.
    """

    autoreset_mode = "same_step"
    _alternates = _has_heard_from_league = False

    def __init__(self, games: list[Game], lineup: Lineup, rows: int) -> None:
        seats, learners, opponents, mask = lineup
        self.games, self.num_envs = games, rows
        self.metadata = dict(getattr(games[0], "metadata", {}))
        self.render_mode = getattr(games[0], "render_mode", None)
        self.single_observation_space = learners[0].observation_space
        self.single_action_space = learners[0].action_space
        self.observation_space = batch_space(self.single_observation_space, rows)
        self.action_space = batch_space(self.single_action_space, rows)
        #: The seats that a snapshot of the policy could take.
        self.rival_seats = {name for name in opponents if seats[name].is_like(learners[0])}
        self._seats, self._learners, self._opponents, self._mask = seats, learners, opponents, mask
        self._spec, self._action_spec = learners[0].observation_spec, action_spec(self)
        # What a row shows in which nobody is to act.
        self._filler = self._spec.to_numpy(self._spec.zero())
        self._rng = np.random.default_rng()
        self._league: League | None = None
        self._rivals = [Rival()] * len(games)
        self._observations, self._masks = [self._filler] * rows, [None] * rows
        self._returns = np.zeros(rows)
        # The rows in which any action will do.
        self._are_unchecked = np.zeros(rows, bool)
        # What each learner got before its first move, which joins its first step.
        self._early_rewards = np.zeros(rows)
        self._begin_step()

    def join(self, league: League | None) -> None:
        """Let a league choose the rivals of new games. With None, only others= plays.

        A league joins again before each step. No callback hears of an exception in ``learn``, so
        that is the only way to tell that it is gone.
        """
        if league is not self._league:
            self._league, self._rivals = league, [Rival()] * len(self.games)
        self._has_heard_from_league = True

    def step(self, actions: Value) -> StepResult:
        """Make the learners' moves, and the others'."""
        if not self._has_heard_from_league:
            self.join(None)
        self._has_heard_from_league = False
        self._move(actions)
        return self._finish_step()

    @abstractmethod
    def _move(self, actions: Value) -> None:
        """Step each game."""

    def begin_evaluation(self) -> None:
        """From the next reset on, a game with turns gives the learner each seat in turn."""
        self._alternates = True

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Value, Info]:
        """Start all games, and play each up to a learner's first move."""
        self._begin_step()
        self.join(None)
        self._returns[:], self._early_rewards[:] = 0, 0
        for game, own_seed in enumerate(self._seeds(seed)):
            self._new_game(game, own_seed, options)
        observations, *_, info = self._finish_step()
        return observations, info

    @abstractmethod
    def _new_game(self, game: int, seed: int | None = None, options: Info | None = None) -> None:
        """Start one game, by way of :meth:`_restart`."""

    def _seeds(self, seed: int | None) -> list[int | None]:
        """Consecutive ones for the games. Seats and random moves follow from the first."""
        if seed is None:
            return [None] * len(self.games)
        self._rng = np.random.default_rng([seed, len(self.games)])  # Not a game's own stream.
        return [seed + game for game in range(len(self.games))]

    def _restart(self, game: int, seed: int | None, options: Info | None) -> Any:
        self._rivals[game] = Rival() if self._league is None else self._league._draw()
        for opponent in self._opponents.values():
            opponent.forget(game)
        return self.games[game].reset(seed=seed, options=options)

    def _turn(self, game: int, name: Name, observation: Value, info: Info) -> Turn:
        seat = self._seats[name]
        return Turn(game, seat, observation, seat.mask_in(observation, info))

    def _moves(self, turns: list[Turn]) -> list[Value]:
        """The opponents' moves. Each is asked once."""
        waiting: dict[Opponent, list[int]] = {}
        for position, (game, seat, _, _) in enumerate(turns):
            rival = self._rivals[game].opponent if seat.name in self.rival_seats else None
            waiting.setdefault(rival or self._opponents[seat.name], []).append(position)
        moves: dict[int, Value] = {}
        for opponent, positions in waiting.items():
            answers = opponent.moves([turns[position] for position in positions], self._rng)
            moves.update(zip(positions, answers, strict=True))
        return [moves[position] for position in range(len(turns))]

    def _begin_step(self) -> None:
        self._rewards = np.zeros(self.num_envs)
        self._terminated, self._truncated = np.zeros((2, self.num_envs), bool)
        self._finals = np.full(self.num_envs, None, object)
        self._final_infos: list[Info | None] = [None] * self.num_envs

    def _show(self, row: int, name: Name, observation: Value, info: Info) -> None:
        """A learner is to act in this row."""
        if self._mask is not None and self._mask not in info:
            raise ValueError(
                f"The info of {name!r} has no {self._mask!r}, and has {list(info)}. Give each "
                "player that is to move a mask, or name its key as mask=."
            )
        seat = self._seats[name]
        if self._mask is None and not seat.mask_key and seat.has_options and MASK_KEY in info:
            raise ValueError(
                f"The info of {name!r} has a mask that the first reset did not show, so nothing "
                f"would obey it. Pass mask={MASK_KEY!r}."
            )
        self._observations[row] = observation
        self._masks[row] = None if self._mask is None else info[self._mask]

    def _pay(self, row: int, reward: float) -> None:
        reward, self._early_rewards[row] = reward + self._early_rewards[row], 0
        self._rewards[row] += reward
        self._returns[row] += reward

    def _end(
        self, game: int, row: int, observation: Value, is_terminated: bool, info: Info
    ) -> None:
        """A learner's episode is over. Its game may reuse the arrays as it goes on."""
        if observation is None and not is_terminated:
            raise ValueError(
                f"Game {game} has truncated a learner without a last observation, from which SB3 "
                "would estimate the rest. Let it give one, or terminate that player instead."
            )
        self._terminated[row], self._truncated[row] = is_terminated, not is_terminated
        self._finals[row], self._final_infos[row] = own_copy(observation), own_copy(dict(info))
        if self._league is not None:
            self._league._report(self._rivals[game], float(self._returns[row]))
        self._returns[row] = 0

    def _finish_step(self) -> StepResult:
        info: Info = {FINAL_KEYS[0]: self._finals, FINAL_INFO: self._final_infos}
        if self._are_unchecked.any():
            info[UNCHECKED_ROWS] = self._are_unchecked.copy()
        if self._mask is not None:
            info[self._mask] = list(self._masks)
        observations = stacked(self._spec, self._observations)
        result = observations, self._rewards, self._terminated, self._truncated, info
        self._begin_step()
        return result

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).setdefault("_are_unchecked", np.zeros(self.num_envs, bool))  # 0.3.0 lacks it.

    def render(self) -> Any:
        """A frame for each game."""
        frames = [game.render() for game in self.games]
        return None if frames[0] is None else frames

    def close_extras(self, **_: Any) -> None:
        """Close the games."""
        for game in self.games:
            game.close()


def left_without_an_end(name: Name) -> ValueError:
    return ValueError(
        f"The game has dropped {name!r} without terminating or truncating it, so its episode has "
        "no end. Let the game set one of these."
    )
