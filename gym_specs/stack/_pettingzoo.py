"""PettingZoo's games and wrappers as layers. They go by name."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from gymnasium import Space

from gym_specs.convert._internal import class_name
from gym_specs.stack._entry import Entry, entry_of
from gym_specs.stack._parts import Vectorizing

# Under which name each kind of wrapper keeps the game inside it.
_INNER = {
    "pettingzoo.BaseWrapper": "env",
    "pettingzoo.BaseParallelWrapper": "env",
    "pettingzoo.parallel_to_aec_wrapper": "env",
    "pettingzoo.aec_to_parallel_wrapper": "aec_env",
    "pettingzoo.turn_based_aec_to_parallel_wrapper": "aec_env",
}

# These change neither observations nor actions that are members of their space.
entry_of(
    *_INNER,
    "pettingzoo.AssertOutOfBoundsWrapper",
    "pettingzoo.CaptureStdoutWrapper",
    "pettingzoo.ClipOutOfBoundsWrapper",
    "pettingzoo._ClipOutOfBoundsParallelWrapper",
    "pettingzoo.ClipRewardParallelV1",
    "pettingzoo.ClipRewardV1",
    "pettingzoo.MultiEpisodeEnv",
    "pettingzoo.MultiEpisodeParallelEnv",
    "pettingzoo.OrderEnforcingWrapper",
    "pettingzoo.RecordVideo",
    "pettingzoo.RecordVideoParallel",
    "pettingzoo.TerminateIllegalWrapper",
)(Entry)


class PlayerView:
    """A game or a wrapper of one, with the spaces of one player, as an environment has them."""

    def __init__(self, game: Any, player: Hashable) -> None:
        self.game, self._player = game, player

    @property
    def observation_space(self) -> Space:
        return self.game.observation_space(self._player)

    @property
    def action_space(self) -> Space:
        return self.game.action_space(self._player)

    @property
    def inner(self) -> PlayerView | None:
        """The view of what it wraps, or None for the game itself."""
        kinds = map(class_name, type(self.game).__mro__)
        name = next((_INNER[kind] for kind in kinds if kind in _INNER), None)
        if name is None or name not in vars(self.game):
            return None
        game = vars(self.game)[name]
        players = getattr(game, "possible_agents", None) or [self._player]
        # A wrapper may rename the players.
        return PlayerView(game, self._player if self._player in players else players[0])


def subject_of(env: Any) -> Any:
    """The object whose class and attributes a user knows a layer by."""
    return env.game if isinstance(env, PlayerView) else env


@entry_of("gym_specs.Games")
class Games(Vectorizing):
    """Holds its games in this process."""

    @staticmethod
    def members(env: Any) -> Sequence[PlayerView]:
        learners = (env.single_observation_space, env.single_action_space)
        first = env.games[0]
        alike = (
            name
            for name in first.possible_agents
            if (first.observation_space(name), first.action_space(name)) == learners
        )
        player = next(alike, first.possible_agents[0])
        return [PlayerView(game, player) for game in env.games]
