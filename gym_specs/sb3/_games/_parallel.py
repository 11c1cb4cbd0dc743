"""Games in which all players move at once: one row for each learner of each game."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gym_specs._tree import Value
from gym_specs.sb3._games._games import Games, Lineup, left_without_an_end
from gym_specs.sb3._games._seats import Game, Name
from gym_specs.wrappers._internal import IDLE_ROWS, Info, StepResult, row_of

# After so many games without a learner, or steps of one game without any, none is expected.
_MOST_GAMES, _MOST_STEPS = 1_000, 10_000


class ParallelGames(Games):
    """A learner that is dead, or not there yet, has an idle row.

    A game goes on until each learner has had its episode, or no player is left.

    :ivar on_end: called with a game's number once a learner has ended in it, before any reset.
    :ivar needs_all: whether a learner that never appears is an error, as for an evaluation.
    """

    needs_all = True

    def __init__(self, games: list[Game], lineup: Lineup) -> None:
        learners = lineup.learners
        super().__init__(games, lineup, rows=len(games) * len(learners))
        self._rows = [
            {seat.name: game * len(learners) + n for n, seat in enumerate(learners)}
            for game in range(len(games))
        ]
        # For each game, the observation and the info of each player that is to move.
        self._living: list[dict[Name, tuple[Value, Info]]] = [{} for _ in games]
        self._are_idle = np.ones(self.num_envs, bool)
        self.on_end: Callable[[int], None] | None = None
        self._start_counts()

    def _start_counts(self) -> None:
        # For each game, the learners that have yet to appear, and its steps in a row without any.
        self._awaited = [set(rows) for rows in self._rows]
        self._waits = [0] * len(self.games)
        self._never_seen, self._games_begun = set(self._rows[0]), 0

    def begin_evaluation(self) -> None:
        """Each learner has a row of its own, for which an evaluation waits."""
        self.needs_all = True

    def _move(self, actions: Value) -> None:
        moves: list[dict[Name, Value]] = [dict.fromkeys(living) for living in self._living]
        turns = []
        for game, living in enumerate(self._living):
            for name, (observation, info) in living.items():
                if name in self._rows[game]:
                    moves[game][name] = row_of(self._action_spec, actions, self._rows[game][name])
                    continue
                turn = self._turn(game, name, observation, info)
                if turn.seat.is_stuck(turn.mask):  # The game wants a move all the same.
                    moves[game][name] = turn.seat.random_move(observation, None, self._rng)
                else:
                    turns.append(turn)
        for turn, move in zip(turns, self._moves(turns), strict=True):
            moves[turn.game][turn.seat.name] = move
        for game, own in enumerate(moves):
            self._play(game, own)

    def _finish_step(self) -> StepResult:
        observations, rewards, terminated, truncated, info = super()._finish_step()
        info[IDLE_ROWS] = self._are_idle.copy()
        return observations, rewards, terminated, truncated, info

    def _play(self, game: int, moves: dict[Name, Value]) -> None:
        observations, rewards, terminated, truncated, infos = self.games[game].step(moves)
        over = {name for flags in (terminated, truncated) for name in flags if flags[name]}
        self._see(game, observations, infos, over)
        rows, living, has_lost_one = self._rows[game], self._living[game], False
        for name, row in rows.items():
            if name not in moves:
                self._early_rewards[row] = rewards.get(name, 0) if name in living else 0
                continue
            self._pay(row, rewards.get(name, 0))
            if name in over:
                is_terminated, has_lost_one = bool(terminated.get(name)), True
                self._end(game, row, observations.get(name), is_terminated, infos.get(name, {}))
            elif name not in living:
                raise left_without_an_end(name)
        if has_lost_one and self.on_end is not None:
            self.on_end(game)
        has_no_learner = living.keys().isdisjoint(rows)
        if not living or (has_no_learner and not self._awaited[game]):
            self._new_game(game)
            return
        self._waits[game] = self._waits[game] + 1 if has_no_learner else 0
        if self._waits[game] >= _MOST_STEPS:
            raise _not_appearing(self._awaited[game], f"{_MOST_STEPS:,} steps without any learner")

    def _new_game(self, game: int, seed: int | None = None, options: Info | None = None) -> None:
        if (
            self.needs_all
            and self._never_seen
            and self._games_begun >= _MOST_GAMES + len(self.games)
        ):
            raise _not_appearing(self._never_seen, f"{_MOST_GAMES:,} games")
        self._games_begun += 1
        self._awaited[game], self._waits[game] = set(self._rows[game]), 0
        self._early_rewards[list(self._rows[game].values())] = 0
        observations, infos = self._restart(game, seed, options)
        self._see(game, observations, infos, over=set())

    def _see(
        self,
        game: int,
        observations: Mapping[Name, Value],
        infos: Mapping[Name, Info],
        over: set[Name],
    ) -> None:
        names = [name for name in self.games[game].agents if name in observations]
        living = {n: (observations[n], infos.get(n, {})) for n in names if n not in over}
        self._living[game] = living
        if self._awaited[game]:
            self._awaited[game].difference_update(living)
            self._never_seen.difference_update(living)
        for name, row in self._rows[game].items():
            self._are_idle[row] = name not in living
            if name in living:
                self._show(row, name, *living[name])
                seat = self._seats[name]
                self._are_unchecked[row] = seat.is_stuck(seat.mask_in(*living[name]))
            else:
                self._observations[row], self._masks[row] = self._filler, None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_awaited" not in state:  # A pickle of 0.3.0.
            self._start_counts()


def _not_appearing(names: set[Name], wait: str) -> ValueError:
    return ValueError(
        f"{sorted(names, key=str)} did not appear in {wait}, and an evaluation would wait for "
        "ever. Name learners= that take part."
    )
