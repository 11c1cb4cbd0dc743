"""``state=True``: each game's whole state, for the critic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from gym_specs import _tree
from gym_specs._arrays import as_array, check_shape
from gym_specs._tree import Value
from gym_specs.convert import from_space, to_space
from gym_specs.pipeline import CHANNELS_TO_FRONT, AddsKey, Chain, Step
from gym_specs.sb3._games._parallel import ParallelGames
from gym_specs.sb3._games._seats import Game, Name
from gym_specs.specs import Spec
from gym_specs.specs._internal import CRITIC_ONLY, channels_first, looks_like_image
from gym_specs.stack import ObservationEntry, entry_of
from gym_specs.wrappers._internal import into_dict

STATE_KEY = "state"


def state_space_of(game: Game, learners: list[Name]) -> spaces.Box:
    """The Box of the ``state()`` of a game that has been reset."""
    try:
        state = np.atleast_1d(as_array(game.state()))
    except (NotImplementedError, AttributeError, TypeError) as error:
        raise ValueError(
            f"state=True shows the critic of {learners} the game's state(), and this game has none "
            f"that gives an array: {error!r}. Leave state= out."
        ) from error
    stated = getattr(game, "state_space", None)
    if isinstance(stated, spaces.Box) and stated.shape == state.shape:
        return stated
    return spaces.Box(-np.inf, np.inf, state.shape)


class WithState(VecEnvWrapper):
    """Adds the leaf "state", which ``SpecPolicy`` gives to its value function alone."""

    def __init__(self, venv: VecEnv, games: ParallelGames, box: spaces.Box) -> None:
        spec: Any = from_space(venv.observation_space)
        into_dict(spec, STATE_KEY, "Rename it")
        leaf = from_space(box)
        # As adapt does it. Else SB3 would transpose all images, also those that are arranged.
        is_transposed = looks_like_image(leaf) and not channels_first(leaf)
        self._arrange = Chain((CHANNELS_TO_FRONT,) if is_transposed else ())
        spec[STATE_KEY] = self._arrange.output_spec(leaf)
        spec[STATE_KEY].meta[CRITIC_ONLY] = True
        super().__init__(venv, to_space(spec))
        self._games, self._box = games.games, box
        self._rows_of_a_game = self.num_envs // len(self._games)
        # For the games in which a learner has ended in this step, the state at that moment.
        self._last_states: dict[int, np.ndarray] = {}
        games.on_end = self._keep_last_state

    def _state_of(self, game: int) -> np.ndarray:
        state = np.atleast_1d(as_array(self._games[game].state()))
        with _tree.at((STATE_KEY,)):
            check_shape(state.shape, self._box.shape)
        return self._arrange.encode(state.astype(self._box.dtype))

    def _keep_last_state(self, game: int) -> None:
        self._last_states[game] = self._state_of(game)

    def _with_states(self, observations: Value) -> Value:
        states = np.stack([self._state_of(game) for game in range(len(self._games))])
        return {**observations, STATE_KEY: states.repeat(self._rows_of_a_game, 0)}

    def reset(self) -> Value:
        """Start all games."""
        return self._with_states(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        """A last observation gets the state from before its game was reset."""
        self._last_states.clear()
        observations, rewards, dones, infos = self.venv.step_wait()
        observations = self._with_states(observations)
        for row in np.flatnonzero(dones).tolist():
            last = self._last_states.get(row // self._rows_of_a_game, observations[STATE_KEY][row])
            infos[row]["terminal_observation"][STATE_KEY] = last.copy()
        return observations, rewards, dones, infos


@dataclass(frozen=True, eq=False)
class AddUnseen(AddsKey):
    """Adds a key to a dict, with None for its value, as for a leaf that is dropped later."""

    key: str
    leaf: Spec

    def added(self) -> tuple[str, Spec]:
        return self.key, self.leaf.clone()

    def encode(self, x: Value) -> Value:
        return {**x, self.key: None}


@entry_of(WithState)
class _WithState(ObservationEntry):
    """An agent is not given the state, so its policy must not read that."""

    def read_observation_steps(self) -> Sequence[Step]:
        return [AddUnseen(STATE_KEY, self._leaf)]

    def observe(self, observation: Value, is_first: bool) -> Value:
        return {**observation, STATE_KEY: self._leaf.to_numpy(self._leaf.zero())}

    @cached_property
    def _leaf(self) -> Spec:
        return from_space(self.env.observation_space[STATE_KEY])
