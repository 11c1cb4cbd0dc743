"""The wrapper that shows and enforces an action mask."""

from __future__ import annotations

from functools import cached_property
from reprlib import repr as brief
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _tree, specs
from gym_specs._arrays import (
    FLOAT32,
    INT64,
    INTEGER_TYPES,
    Array,
    as_array,
    cast,
    check_shape,
    is_readable,
    require,
)
from gym_specs._host._methods import METHOD
from gym_specs._tree import Value
from gym_specs.convert import action_spec, observation_spec, to_space
from gym_specs.convert._internal import with_packing
from gym_specs.pipeline import Pipeline, Regroup, recorded_target
from gym_specs.pipeline.actions import BARE_KEY, MASK_KEY, MaskLayout
from gym_specs.specs._internal import CategoricalBase
from gym_specs.wrappers._action_forms import segments_of
from gym_specs.wrappers._read_mask import ReadMask
from gym_specs.wrappers._shell import (
    MISSED_STEP,
    MissedStep,
    ObservationShell,
    Result,
    own_copy,
)

_WHO_OBEYS = (
    "SB3's own policies do not read masks: use PPO(sb3.SpecPolicy, ...), sb3.FactorizedDQN or "
    "MaskablePPO, and in a loop of your own, nn.ActionHead. MaskablePPO needs sb3-contrib's "
    "MaskableEvalCallback and evaluate_policy, since SB3's own give it no mask."
)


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
        self._pipeline = into_dict(observation_spec(env), MASK_KEY, f"Name it as mask={MASK_KEY!r}")
        target: Any = recorded_target(self._pipeline)
        target[MASK_KEY] = specs.Bounded(0, 1, (self._segments.slots,), metadata="mask")
        self.observation_space = to_space(target)
        self.action_space = with_packing(env.action_space, {"masked": True})
        #: The flags that :meth:`observation` shows and :meth:`action` obeys.
        self.allowed = np.ones(self._segments.slots, bool)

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
        return {**self._pipeline.encode(observation), MASK_KEY: self.allowed.astype(FLOAT32)}

    def action(self, action: Value) -> Value:
        """An action that the newest mask allows, or scores of which an allowed one wins."""
        is_index = type(action) in INTEGER_TYPES and 0 <= action < self._discrete_size
        if is_index and self.allowed[action]:
            return action
        flat = as_array(action)
        check_shape(flat.shape, self._action._shape)
        obeying = self._obeying(flat, self.allowed)
        return action if isinstance(self._action, CategoricalBase) else obeying

    def _obeying(self, x: Array, allowed: Array) -> Array:
        """As :meth:`action`, for an action of the right shape or a batch, under these flags."""
        if not isinstance(self._action, CategoricalBase):
            require(x == x, x, "scores that are numbers")
            return self._segments.obey(x, allowed)
        indices = self._action._indices.checked(x).reshape((*allowed.shape[:-1], -1))
        is_allowed = self._segments.allows(indices, allowed).all(-1)
        if not is_readable(is_allowed):
            require(is_allowed, x, "actions that the mask allows")
        elif not is_allowed.all():
            row = tuple(np.argwhere(~as_array(is_allowed))[0].tolist())  # () for one action.
            where = f"In row {row[0]}: " if row else ""
            raise ValueError(
                f"{where}The mask {brief(cast(allowed[row], INT64).tolist())} forbids the action "
                f"{brief(x[row].tolist())}. {_WHO_OBEYS}"
            )
        return x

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
        """After an error inside: a wrapper may have refused the action, or the observation."""
        try:
            return np.array_equal(self._read_mask(may_be_empty=True), self.allowed)
        except Exception:  # The environment's own method may raise anything.
            return False

    def _read_mask(self, may_be_empty: bool) -> np.ndarray:
        if type(self.env) is ReadMask:  # It has made the same checks.
            return self.env.action_masks()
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
