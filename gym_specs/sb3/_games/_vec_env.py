"""The ``VecEnv`` of several games."""

from __future__ import annotations

from typing import Any

from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from gym_specs._host._masks import METHOD
from gym_specs.sb3._batches._vec_env import BatchVecEnv
from gym_specs.sb3._games._seats import Game

# The batch answers for these.
_OF_THE_BATCH = (METHOD, "render_mode", "compute_reward")


class GamesVecEnv(BatchVecEnv):
    """The attributes and methods of a row are those of its game, without PettingZoo's wrappers."""

    def _games_of(self, indices: VecEnvIndices) -> list[Game]:
        games = self._simulator.base.games
        rows_of_a_game = self.num_envs // len(games)
        return [games[row // rows_of_a_game].unwrapped for row in self._get_indices(indices)]

    def has_attr(self, attr_name: str) -> bool:
        """Whether the games have an attribute."""
        if attr_name == METHOD:
            return super().has_attr(attr_name)
        return all(hasattr(game, attr_name) for game in self._games_of(None))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """An attribute of each row's game."""
        if attr_name in _OF_THE_BATCH:
            return super().get_attr(attr_name, indices)
        return [getattr(game, attr_name) for game in self._games_of(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute of each row's game."""
        for game in self._games_of(indices):
            setattr(game, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call a method of each game once, and give its result for each of its rows."""
        if method_name in _OF_THE_BATCH:
            return super().env_method(method_name, *args, indices=indices, **kwargs)
        games, results = self._games_of(indices), {}
        for game in games:
            if id(game) not in results:
                results[id(game)] = getattr(game, method_name)(*args, **kwargs)
        return [results[id(game)] for game in games]
