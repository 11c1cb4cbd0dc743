"""The players of a game, with their spaces. PettingZoo is known by the names of its classes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space

from gym_specs import _tree
from gym_specs._host._masks import FlatMask, has_options
from gym_specs._host._structure import Structure
from gym_specs._host._structured_masks import mask_layout
from gym_specs._playing import check_move
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import class_name, plain_space
from gym_specs.pipeline.actions import Choice
from gym_specs.specs._internal import check_single

# An ``AECEnv`` or a ``ParallelEnv``.
Game = Any
Name = Hashable


def is_parallel(game: Game) -> bool:
    """Whether all players move at once. Anything but a PettingZoo environment is an error."""
    kinds = set(map(class_name, type(game).__mro__))
    if not kinds & {"pettingzoo.ParallelEnv", "pettingzoo.AECEnv"}:
        raise TypeError(
            f"make_env must return a PettingZoo environment, got {type(game).__name__}. For one "
            "player, use sb3.adapt."
        )
    return "pettingzoo.ParallelEnv" in kinds


class Seat:
    """One player of a game.

    :param mask: the name of its action mask, in its observation or its ``info``.
    :ivar selectable: with ``selects=``, gives for an observation the options that exist.
    """

    selectable: Callable[[Value], list[tuple[Choice, np.ndarray]]] | None = None

    def __init__(self, game: Game, name: Name, mask: str) -> None:
        self.name = name
        self.observation_space: Space = game.observation_space(name)
        self.action_space: Space = game.action_space(name)
        self.observation_spec = from_space(self.observation_space)
        self._action_spec = from_space(self.action_space)
        self._flat, self._mask_name = FlatMask(plain_space(self._action_spec)), mask
        #: The path of the observation that holds the mask, if one does.
        self.mask_key = _tree.find(self.observation_spec, mask)

    def is_like(self, other: Seat) -> bool:
        """Whether one policy can play both."""
        has_same_observations = self.observation_space == other.observation_space
        return has_same_observations and self.action_space == other.action_space

    @cached_property
    def has_options(self) -> bool:
        """Whether a mask would have anything to forbid."""
        return has_options(plain_space(self._action_spec))

    def obey(self, structure: Structure | None, weights: _tree.Path | None) -> None:
        """Keep to the learners' rules. A structure also knows any padding."""
        self._flat = mask_layout(plain_space(self._action_spec), structure, weights)

    def mask_in(self, observation: Value, info: Mapping[str, Value]) -> Value:
        """The mask as the game gives it, or None."""
        return _tree.get(observation, self.mask_key) if self.mask_key else info.get(self._mask_name)

    def is_stuck(self, mask: Value) -> bool:
        """Whether a mask allows nothing."""
        try:
            return self._flat.allows_nothing(mask)
        except (ValueError, TypeError):
            with _tree.at((self.name, self._mask_name)):  # Only here, since entering it is slow.
                raise

    def random_move(self, observation: Value, mask: Value, rng: np.random.Generator) -> Value:
        """One that the mask allows, and that chooses no padding if it has another choice."""
        with _tree.at((self.name, self._mask_name)):
            allowed = self._flat.read(mask)
        if self.selectable is None:
            with _tree.at((self.name,)):
                return self._flat.random_action(allowed, rng, observation)
        existing = allowed.copy()
        for choice, exists in self.selectable(observation):
            flags = self._flat.flags_of(existing, choice.path, choice.position)
            if flags is None:
                raise TypeError(
                    f"A random move of {self.name!r} cannot select with a Box. Make that action a "
                    "Discrete, or give a function as others=."
                )
            before = flags.copy()
            flags[: len(exists)] &= exists
            if self._flat.allows_nothing(existing):
                flags[:] = before
        return self._flat.random_action(existing, rng)

    def check_move(self, action: Value, observation: Value, mask: Value) -> None:
        """Refuse an opponent's move that is not in the action space, or that the mask forbids."""
        with _tree.at((self.name,)):
            check_single(self._action_spec, action)
            check_move(self._flat, action, observation, mask)


def groups_of(seats: Iterable[Seat]) -> list[list[Seat]]:
    """The players, in groups of equal spaces."""
    groups: list[list[Seat]] = []
    for seat in seats:
        if group := next((group for group in groups if group[0].is_like(seat)), None):
            group.append(seat)
        else:
            groups.append([seat])
    return groups


def require_players(option: str, names: Iterable[Name], seats: Mapping[Name, Seat]) -> None:
    for name in names:
        if name not in seats:
            raise ValueError(f"{option}= names {name!r}, who is none of the players {list(seats)}.")


def learners_among(seats: Mapping[Name, Seat], given: Name | Iterable[Name] | None) -> list[Seat]:
    """The seats that ``learners=`` names, in its order."""
    names: Any = seats if given is None else given
    names = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    require_players("learners", names, seats)
    if not names or len(set(names)) < len(names):
        raise ValueError(f"learners= must name at least one player, and each once, got {names}.")
    groups = groups_of(seats[name] for name in names)
    if len(groups) > 1:
        listed = [[seat.name for seat in group] for group in groups]
        raise ValueError(
            f"Learners share one policy, so they need equal spaces, and these groups differ: "
            f"{listed}. Train one at a time, as with learners={listed[0]}, and give the others' "
            "agents as others=."
        )
    return groups[0]
