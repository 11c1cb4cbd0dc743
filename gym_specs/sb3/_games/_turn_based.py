"""Games in which the players take turns: one row for each game."""

from __future__ import annotations

from typing import Any

from gym_specs._tree import Value
from gym_specs.sb3._games._games import Games, Lineup, left_without_an_end
from gym_specs.sb3._games._opponents import Turn
from gym_specs.sb3._games._seats import Game, Name
from gym_specs.wrappers._internal import Info, StepResult, row_of

# In a row of one game. More than that says that the learners never take part.
_MOST_PASSED_OVER = 10_000


class TurnBasedGames(Games):
    """A step is the learner's move and the replies, and pays all that its seat got meanwhile.

    A game that ends before the learner's first move is one step, whose action is not used.

    :ivar drawn: for each game, the name of the seat that the learner has in this episode.
    """

    # While seats alternate, the number of episodes that each game has begun.
    _episodes: list[int] | None = None

    def __init__(self, games: list[Game], lineup: Lineup) -> None:
        super().__init__(games, lineup, rows=len(games))
        self.drawn: list[Name] = [None] * len(games)
        self._has_moved, self._passed_over = [False] * len(games), [0] * len(games)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Value, Info]:
        """Start all games, and play each up to the learner's first move."""
        self._episodes = [0] * len(self.games) if self._alternates else None
        return super().reset(seed=seed, options=options)

    def _move(self, actions: Value) -> None:
        for game, env in enumerate(self.games):
            if not self._are_unchecked[game]:
                env.step(row_of(self._action_spec, actions, game))
            self._has_moved[game] = True

    def _finish_step(self) -> StepResult:
        self._play_the_others()
        return super()._finish_step()

    def _new_game(self, game: int, seed: int | None = None, options: Info | None = None) -> None:
        if self._episodes is None:
            position = int(self._rng.integers(len(self._learners)))
        else:
            position = (game + self._episodes[game]) % len(self._learners)
            self._episodes[game] += 1
        self.drawn[game] = self._learners[position].name
        self._has_moved[game] = self._are_unchecked[game] = False
        self._restart(game, seed, options)

    def _play_the_others(self) -> None:
        waiting = list(range(len(self.games)))
        while turns := [turn for game in waiting if (turn := self._next_opponent(game))]:
            for turn, move in zip(turns, self._moves(turns), strict=True):
                self.games[turn.game].step(move)
            waiting = [turn.game for turn in turns]

    def _next_opponent(self, game: int) -> Turn | None:
        """Go on, into new episodes if need be, until an opponent is to move, or the learner."""
        env = self.games[game]
        while True:
            if not env.agents:
                if self._has_moved[game]:
                    raise left_without_an_end(self.drawn[game])
                self._pass_over(game)
                continue
            name = env.agent_selection
            observation, reward, terminated, truncated, info = env.last()
            is_over = terminated or truncated
            if name != self.drawn[game]:
                if not is_over:
                    return self._turn(game, name, observation, info)
                env.step(None)  # PettingZoo's way to remove a player that is done.
            elif not is_over:
                self._to_the_learner(game, observation, reward, info)
                return None
            elif self._has_moved[game]:
                self._pay(game, reward)
                self._end(game, game, observation, terminated, info)
                self._new_game(game)
            else:
                self._observations[game] = self._filler if observation is None else observation
                self._masks[game], self._passed_over[game] = None, 0
                self._are_unchecked[game] = True
                return None

    def _to_the_learner(self, game: int, observation: Value, reward: float, info: Info) -> None:
        self._show(game, self.drawn[game], observation, info)
        self._passed_over[game] = 0
        if self._has_moved[game]:
            self._pay(game, reward)
        else:
            self._early_rewards[game] = reward

    def _pass_over(self, game: int) -> None:
        """The game has ended without the learner ever being in it."""
        self._passed_over[game] += 1
        if self._passed_over[game] >= _MOST_PASSED_OVER:
            raise ValueError(
                f"{_MOST_PASSED_OVER:,} games in a row have ended without {self.drawn[game]!r}. "
                "Name learners= that take part."
            )
        self._new_game(game)
