"""A model as the player of one seat of a bare game."""

from __future__ import annotations

import gymnasium as gym
import numpy as np

from gym_specs import stack
from gym_specs._arrays import stack_rows
from gym_specs._playing import Player, PlayerFactory
from gym_specs._tree import Value
from gym_specs.sb3._games._games import Games
from gym_specs.sb3._make._model import Made
from gym_specs.sb3._make._recipe import Built


def model_players(model: Made, built: Built, deterministic: bool) -> PlayerFactory:
    """Each sees the game through the wrappers of ``built``, and has a memory of its own."""
    inside = stack.read(built.env, outside=(Games,))
    if not isinstance(inside.start.env, Games):
        raise TypeError("This model was not trained on a game.")
    trained_on = inside.start.env.single_observation_space, inside.start.env.single_action_space

    def new_player(observation_space: gym.Space, action_space: gym.Space) -> Player:
        if (observation_space, action_space) != trained_on:
            raise ValueError(
                f"This player has {observation_space} -> {action_space}, and gets a model for "
                f"{trained_on[0]} -> {trained_on[1]}. Give it one that was trained for its seat."
            )
        return _ModelPlayer(model, inside, deterministic)

    return new_player


class _ModelPlayer:
    """Runs the wrappers' own conversions around ``predict``, for one episode."""

    def __init__(self, model: Made, inside: stack.Stack, deterministic: bool) -> None:
        self._model, self._deterministic, self._route = model, deterministic, inside.shown_mask
        # New entries, since they keep the frames.
        self._entries = [type(w.entry)(w.entry.env, w.entry.spec) for w in inside.wrappers]
        self._state: tuple[np.ndarray, ...] | None = None
        self._is_first = True

    def __call__(self, observation: Value, mask: Value, /) -> Value:
        is_first, self._is_first = self._is_first, False
        if self._route is not None:
            allowed = self._route.translate(self._route.layout.read(mask))
            for entry in self._entries:
                entry.set_mask(allowed)
        for entry in self._entries:
            observation = entry.observe(observation, is_first)
        batch, starts = stack_rows([observation]), np.array([is_first])
        (action,), self._state = self._model.predict(
            batch, self._state, starts, self._deterministic
        )
        for entry in reversed(self._entries):
            action = entry.act(action, is_first)
        return action
