"""Who plays the seats that no learner has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from reprlib import repr as brief
from typing import NamedTuple

import numpy as np

from gym_specs import _tree
from gym_specs._playing import check_seat
from gym_specs._tree import Value
from gym_specs.agent import Agent
from gym_specs.convert import from_space
from gym_specs.sb3._games._seats import Name, Seat, require_players
from gym_specs.wrappers._internal import row_of, stacked


class Turn(NamedTuple):
    """A seat that waits for its move in one game."""

    game: int
    seat: Seat
    observation: Value
    mask: Value


class Opponent(ABC):
    """Answers all the turns that wait for it at once."""

    @abstractmethod
    def moves(self, turns: list[Turn], rng: np.random.Generator) -> list[Value]:
        """A legal action for each turn."""

    def forget(self, game: int) -> None:  # noqa: B027 (most have no memory)
        """Called as a game starts anew."""


#: "random", a loaded agent, or a function of a bare observation and its mask.
Other = str | Agent | Callable[[Value, Value], Value]


class _Random(Opponent):
    """Each legal move is as likely."""

    def moves(self, turns: list[Turn], rng: np.random.Generator) -> list[Value]:
        return [turn.seat.random_move(turn.observation, turn.mask, rng) for turn in turns]


class _Function(Opponent):
    """A user's ``f(observation, mask)``."""

    def __init__(self, function: Callable[[Value, Value], Value]) -> None:
        self._function = function

    def moves(self, turns: list[Turn], rng: np.random.Generator) -> list[Value]:
        return _checked(turns, [self._function(turn.observation, turn.mask) for turn in turns])


class _LoadedAgent(Opponent):
    """An agent's moves, with a state of its own for each seat of each game."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._specs = from_space(agent.observation_space), from_space(agent.action_space)
        self._states: dict[int, dict[Name, list[np.ndarray]]] = {}

    def moves(self, turns: list[Turn], rng: np.random.Generator) -> list[Value]:
        manifest, (observation_spec, action_spec) = self._agent._manifest, self._specs
        blank = [port.zeros(1) for port in manifest.states]
        known = [self._states.get(turn.game, {}).get(turn.seat.name) for turn in turns]
        names = dict.fromkeys(str(turn.seat.name) for turn in turns)
        with _tree.at((", ".join(names),)):
            actions, state = self._agent.predict(
                stacked(observation_spec, [turn.observation for turn in turns]),
                [
                    np.concatenate(rows)
                    for rows in zip(*(one or blank for one in known), strict=True)
                ],
                [one is None for one in known],
                deterministic=True,
                action_masks=None if manifest.mask is None else [turn.mask for turn in turns],
            )
        for row, turn in enumerate(turns if state else ()):
            own = [part[row : row + 1] for part in state or ()]
            self._states.setdefault(turn.game, {})[turn.seat.name] = own
        return _checked(turns, [row_of(action_spec, actions, row) for row in range(len(turns))])

    def forget(self, game: int) -> None:
        self._states.pop(game, None)


def _checked(turns: list[Turn], actions: list[Value]) -> list[Value]:
    for turn, action in zip(turns, actions, strict=True):
        turn.seat.check_move(action, turn.observation, turn.mask)
    return actions


def opponents_for(
    others: Other | Mapping[Name, Other], seats: Mapping[Name, Seat], needed: Collection[Name]
) -> dict[Name, Opponent]:
    """For each of the seats that need one. A dict may leave some out, which then play at random."""
    given = dict(others) if isinstance(others, Mapping) else dict.fromkeys(needed, others)
    require_players("others", given, seats)
    if idle := [name for name in given if name not in needed]:
        raise ValueError(f"others= names {idle}, whom the policy always plays. Leave those out.")
    if not needed and not isinstance(others, Mapping) and others != "random":
        raise ValueError("others= has no seat, since the policy plays all. Name fewer learners=.")
    made: dict[int, Opponent] = {}  # One for all its seats, so that it is asked once.
    opponents = {}
    for name in needed:
        other = given.get(name, "random")
        with _tree.at((name,)):
            opponent = opponents[name] = made.setdefault(id(other), _opponent(other))
            if isinstance(opponent, _LoadedAgent):
                check_seat(opponent._agent, seats[name].observation_space, seats[name].action_space)
    return opponents


def _opponent(other: Other) -> Opponent:
    if isinstance(other, Agent):
        return _LoadedAgent(other)
    if callable(other):
        return _Function(other)
    if other != "random":
        raise TypeError(
            f'others= takes "random", a loaded agent or a function, got {brief(other)}. Open a '
            "file with load_agent."
        )
    return _Random()
