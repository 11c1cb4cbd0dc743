"""The wrappers that find an action mask, and that show and enforce it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from reprlib import repr as brief
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree, specs
from gym_specs._arrays import INTEGER_TYPES, as_array, check_shape
from gym_specs._host._masks import MASK_KEY, METHOD, FlatMask, method_without_arguments
from gym_specs._host._structure import Structure
from gym_specs._host._structured_masks import StructuredMask
from gym_specs._tree import Value
from gym_specs.convert import action_spec, to_space
from gym_specs.convert._internal import declared_spec, packing_of, plain_space, with_packing
from gym_specs.pipeline import Context, Pipeline, Regroup, Shift, recorded_target
from gym_specs.pipeline.actions import BARE_KEY, AddMask, MaskLayout, ObeyMask
from gym_specs.specs._internal import CategoricalBase, is_scaled
from gym_specs.wrappers._action_forms import segments_of
from gym_specs.wrappers._shell import (
    MISSED_STEP,
    MissedStep,
    ObservationShell,
    Result,
    own_copy,
    with_own_last,
)


def warn_of_order(layout: FlatMask) -> None:
    """Say how a flat mask is read, where that may not be the order that the user wrote."""
    _config.warn(
        f"A flat action mask is read in the order of the action space: {layout.order()}. "
        "Gymnasium sorts the keys of a dict, so that may not be the order that you wrote. To be "
        f"sure, {layout.way_around_order}."
    )


class ReadMask(gym.Wrapper, RecordConstructorArgs):
    """Reads the action mask after each reset and step, and offers it as ``action_masks()``.

    The mask has the action's nesting, with each leaf as ``space.sample(mask=)`` takes it, or is
    one flat array in the order of the space. Observations and actions pass as they are.

    :param env: the environment to wrap.
    :param name: a key of the observation; else a method that needs no arguments; else a key of
        ``info``.
    :param structure: what ``adapt`` makes of ``depends=``, ``distinct=`` and ``each=``.
    :raises ValueError: if the action has no options to mask. ``reset`` and ``step`` raise it for a
        mask that is missing, has a wrong length, or allows nothing before the episode's end.
    """

    __module__ = "gym_specs.wrappers"

    _structure: Structure | None = None

    def __init__(self, env: gym.Env, name: str, structure: Mapping[str, Any] | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(
                "mask= is the name of an observation key, a method or a key of info, got "
                f"{brief(name)}."
            )
        super().__init__(env)
        self._name, action = name, action_spec(env)
        self._layout: FlatMask = MaskLayout(action)
        if structure is None:
            RecordConstructorArgs.__init__(self, name=name)
        else:
            RecordConstructorArgs.__init__(self, name=name, structure=structure)
            self._structure = Structure.from_config(structure)
            self._layout = StructuredMask(plain_space(action), self._structure)
        if not (self._structure.segments.choices if self._structure else self._layout.width):
            raise ValueError(
                f"mask={name!r} has nothing to forbid in {env.action_space}, since a Box has no "
                "mask. Leave it out."
            )
        #: The path of the observation that holds the mask, if one does.
        self.key = _tree.find(declared_spec(env), name)
        self._is_method = not self.key and method_without_arguments(env, name) is not None
        self._doubts_order = self._layout.has_sorted_keys
        self._mask: np.ndarray | None = None

    def action_masks(self) -> np.ndarray:
        """The newest mask, as one flag for each option in the order of the action space."""
        return self.flat_mask().copy()

    def flat_mask(self) -> np.ndarray:
        """The same without a copy, and under a name that no wrapper outside translates."""
        if self._mask is None:
            raise gym.error.ResetNeeded("There is no action mask yet. Call reset() first.")
        return self._mask

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Value, dict[str, Any]]:
        """Reset the environment, and read its mask."""
        self._mask = None
        observation, info = self.env.reset(seed=seed, options=options)
        self._read(observation, info, is_last=False)
        return observation, info

    def step(self, action: Value) -> tuple[Value, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the environment, and read its mask."""
        self._mask = None  # After an error, the mask of the step before must not pass for this one.
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._read(observation, info, is_last=terminated or truncated)
        return with_own_last((observation, reward, terminated, truncated, info))

    def _read(self, observation: Value, info: dict[str, Any], is_last: bool) -> None:
        if self.key:
            mask = _tree.get(observation, self.key)
        elif self._is_method:
            mask = self.env.get_wrapper_attr(self._name)()
        elif self._name in info or is_last:
            mask = info.get(self._name)
        else:
            raise ValueError(
                f"mask={self._name!r} is no key of the observation, no method without arguments, "
                f"and no key of info, which has {brief(list(info))}. Name one of these."
            )
        try:
            self._mask = self._layout.read(mask, may_be_empty=is_last)
        except (ValueError, TypeError) as error:
            with _tree.at((self._name,)):
                self._blame_any_scaling(error)
                self._suggest_depends(mask, error)
                raise
        self._warn_once_of_order(mask)

    def _warn_once_of_order(self, mask: Value) -> None:
        if self._doubts_order and self._layout.is_flat(mask):
            self._doubts_order = False
            warn_of_order(self._layout)

    def _suggest_depends(self, mask: Value, error: Exception) -> None:
        has_table = any(getattr(part, "ndim", 0) > 1 for _, part in _tree.leaves(mask))
        if has_table and self._structure is None and self._layout.segments().choices > 1:
            raise ValueError(
                f'{error} For a table of combinations, pass depends="all", or name the parents.'
            ) from error

    def _blame_any_scaling(self, error: Exception) -> None:
        if self.key and is_scaled(_tree.get(declared_spec(self.env), self.key)):
            raise ValueError(
                "ScaleObservation has scaled this mask. Put it outside adapt, or tag the mask "
                f'inside it, with TagObservation(env, {{{self._name!r}: "mask"}}).'
            ) from error


class ObserveMask(ObservationShell):
    """Adds ``action_masks()`` to the observation, and lets no forbidden action through.

    The leaf "action_mask" is a float32 Box tagged MASK, with a flag for each option of the flat
    action. A bare observation moves to "observation". In a score Box the highest allowed score
    wins. In any other action space, a forbidden action is an error, and nothing is stepped.

    :param env: an environment with a flat action and the method ``action_masks()``.
    :raises TypeError: if the action is not flat, or the observation is a Tuple.
    :raises ValueError: if the action has no choice, or the observation has the leaf already.
    """

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        RecordConstructorArgs.__init__(self)
        self._action, self._segments = action_spec(env), segments_of(env.action_space)
        if not self._segments.choices:
            raise ValueError(f"There is no choice to mask in {env.action_space}.")
        self._layout = MaskLayout(
            self._action
            if isinstance(self._action, CategoricalBase)
            else specs.MultiCategorical(self._segments.options)
        )
        env.get_wrapper_attr(METHOD)  # Raises now if there is none.
        self._pipeline = into_dict(declared_spec(env), MASK_KEY, f"Name it as mask={MASK_KEY!r}")
        self.observation_space = to_space(
            self._add_mask.output_spec(recorded_target(self._pipeline))
        )
        self.action_space = with_packing(env.action_space, {"masked": True})
        #: The flags that :meth:`observation` shows and :meth:`action` obeys.
        self.allowed = np.ones(self._segments.slots, bool)

    @cached_property
    def _add_mask(self) -> AddMask:
        path, leaf = next(_tree.leaves(self._pipeline.target))
        return AddMask(self._segments.slots, path, leaf.ndim)

    @cached_property
    def _obey_mask(self) -> ObeyMask:
        action = self._action
        shift = Shift.of(action) if isinstance(action, CategoricalBase) else None
        factors = () if action.ndim else tuple(packing_of(self.action_space).get("sizes", ()))
        return ObeyMask(self._segments.sizes, shift, factors)

    @cached_property
    def _discrete_size(self) -> int:
        """The number of actions of a Discrete that counts from 0, and otherwise 0."""
        space = self.action_space
        return int(space.n) if isinstance(space, gym.spaces.Discrete) and not space.start else 0

    def action_masks(self) -> np.ndarray:
        """The newest mask, as MaskablePPO takes it."""
        return self.allowed.copy()

    def observation(self, observation: Value) -> dict[str, Any]:
        """The observation, with the newest mask."""
        return self._add_mask.encode_in(self._pipeline.encode(observation), Context(self.allowed))

    def action(self, action: Value) -> Value:
        """An action that the newest mask allows, or scores of which an allowed one wins."""
        is_index = type(action) in INTEGER_TYPES and 0 <= action < self._discrete_size
        if is_index and self.allowed[action]:
            return action
        flat = as_array(action)
        check_shape(flat.shape, self._action._shape)
        obeying = self._obey_mask.decode_in(flat, Context(self.allowed))
        return action if isinstance(self._action, CategoricalBase) else obeying

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Value, dict[str, Any]]:
        """Reset the environment."""
        self._has_missed_a_step = True
        observation, info = self.env.reset(seed=seed, options=options)
        self.allowed = self._read_mask(may_be_empty=False)
        return self._shown(observation), info

    def step(self, action: Value) -> Result:
        """Step the environment, if the mask allows the action."""
        if self._has_missed_a_step:
            raise MissedStep(MISSED_STEP)
        action = self.action(action)
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
            self.allowed = self._read_mask(may_be_empty=terminated or truncated)
        except Exception:
            self._has_missed_a_step = not self._is_mask_current()
            raise
        # Always a copy: a time limit outside this wrapper may end the episode.
        return self._shown(own_copy(observation)), reward, terminated, truncated, info

    def _is_mask_current(self) -> bool:
        """After an error: it is if a wrapper refused the action, before the environment moved."""
        try:
            return np.array_equal(self._read_mask(may_be_empty=True), self.allowed)
        except Exception:  # The environment's own method may raise anything.
            return False

    def _read_mask(self, may_be_empty: bool) -> np.ndarray:
        if type(self.env) is ReadMask:  # It has made the same checks.
            return self.env.flat_mask()
        return self._layout.read(self.env.get_wrapper_attr(METHOD)(), may_be_empty=may_be_empty)


def into_dict(spec: specs.Spec, key: str, advice: str) -> Pipeline:
    """The way to an observation that has room for one more key."""
    if _tree.members(spec) is None:
        return Pipeline(spec, [Regroup.into_dict(spec, {BARE_KEY: ()})])
    if not isinstance(spec, specs.Composite):
        raise TypeError(f"A Tuple observation has no room for {key!r}. Use FlattenKeys first.")
    if key in spec.keys():  # noqa: SIM118 (`in` would also find paths)
        raise ValueError(
            f"The observation has a key {key!r}, where ours would go. {advice}, or leave it out "
            f"with drop={key!r}."
        )
    return Pipeline(spec)
