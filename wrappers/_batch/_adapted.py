"""The vector wrapper that ``adapt`` puts around a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from gym_specs import stack
from gym_specs._arrays import Array, as_array, device_of, to_device
from gym_specs._host._masks import MASK_KEY, METHOD
from gym_specs._host._structure import Structure
from gym_specs._tree import Value
from gym_specs.convert._internal import declared_spec
from gym_specs.pipeline.actions import Choice
from gym_specs.wrappers._batch._conversions import BatchConversions
from gym_specs.wrappers._batch._masks import BatchMasks
from gym_specs.wrappers._batch._members import ResetOptions, guarded
from gym_specs.wrappers._batch._rows import (
    IDLE_ROWS,
    UNCHECKED_ROWS,
    Finals,
    Info,
    either,
    ended_rows,
    require_dict,
    reset_mask_in,
    row_of,
    stacked,
)
from gym_specs.wrappers._batch._simulator import MODE_NAMES, AsVectorEnv, Autoreset, Simulator
from gym_specs.wrappers._masks import ReadMask
from gym_specs.wrappers._shell import MISSED_STEP, MissedStep
from gym_specs.wrappers._structure import NO_FLAT_MASK

StepResult = tuple[Value, Array, Array, Array, Info]
# Takes a batch of adapted observations and any flags of their masks, and gives adapted actions.
Policy = Callable[[Value, Array | None], Array]


class Row(gym.Env):
    """Stands for one row of a batch, so that our single wrappers can be built around it."""

    #: What its ``action_masks()`` gives, if the simulator has that method.
    mask: Value = None

    def __init__(self, env: VectorEnv, simulator: Simulator) -> None:
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        if simulator.has_method(METHOD):
            self.action_masks = self._action_masks

    def _action_masks(self) -> Value:
        return self.mask


class AdaptedBatch(VectorWrapper):
    """Does to every row of a batch what ``adapt`` does to one environment.

    :ivar template: the single wrappers, around a stand-in for one row. They are never stepped.
    :ivar mode: how the simulator resets, or None if nobody has said.
    :ivar structure: that of the action, if it has one.
    :ivar ignored_rows: those whose next action the simulator will not use, or None.
    """

    _unchecked_rows: Array | None = None
    structure: Structure | None = None

    def __init__(
        self,
        env: VectorEnv | gym.Env,
        adapt_one: Callable[[gym.Env], gym.Env],
        autoreset: str | None,
    ) -> None:
        super().__init__(env if isinstance(env, VectorEnv) else AsVectorEnv(env))
        self.simulator, size = Simulator(self.env), self.env.num_envs
        self.mode = self.simulator.stated_mode() if autoreset is None else Autoreset.read(autoreset)
        self.simulator.check_mode(self.mode)
        if self.mode is not None and hasattr(gym.vector, "AutoresetMode"):
            stated = gym.vector.AutoresetMode[self.mode.name]  # Wrappers outside go by it.
            self.metadata = {**self.env.metadata, "autoreset_mode": stated}
        self._row = Row(self.env, self.simulator)
        self.template = adapt_one(self._row)
        self.single_observation_space = self.template.observation_space
        self.single_action_space = self.template.action_space
        self.observation_space = batch_space(self.single_observation_space, size)
        self.action_space = batch_space(self.single_action_space, size)
        self._bare_spec = declared_spec(self._row)
        template = stack.read(self.template)
        self._conversions = BatchConversions(template)
        self.structure = template.structure
        self.masks: BatchMasks | None = None
        if (reader := template.find(ReadMask)) is not None:
            route = template.mask_route(template.top)
            self.masks = BatchMasks(reader, route.translate, self.simulator)
        if self.masks or self.structure or self._conversions.selects:
            self.required_mode()  # Only it tells which rows must obey.
        self.ignored_rows: Array | None = None
        self._shown: Value = None
        self._device: torch.device | None = None
        self._has_missed_a_step = False

    def required_mode(self) -> Autoreset:
        """The mode, for whoever cannot do without."""
        if self.mode is None:
            raise ValueError(
                f"{self.simulator.name} does not say when it resets a row whose episode has ended. "
                f"Pass autoreset=, one of {MODE_NAMES}."
            )
        return self.mode

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Value, Info]:
        """Reset all rows, or those of ``options["reset_mask"]``."""
        rows = reset_mask_in(options)
        if options is not None and rows is not None:  # A new dict: Gymnasium takes the mask out.
            rows = to_device(rows, self._device)
            options = ResetOptions(options, reset_mask=rows)
            if self._has_missed_a_step and not rows.all():
                raise MissedStep(f"{MISSED_STEP} That must reset all rows.")
        self._has_missed_a_step = True
        with guarded(None if rows is None else self.simulator.base):
            observations, info = self.env.reset(seed=seed, options=options)
        require_dict(info)
        self._device = self.simulator.device_behind(observations)
        if self.ignored_rows is not None and not self.simulator.resets_twice:
            kept = None if rows is None else ~to_device(rows, device_of(self.ignored_rows))
            self.ignored_rows = None if kept is None else self.ignored_rows & kept
        self.ignored_rows = info.get(IDLE_ROWS, self.ignored_rows)
        self._unchecked_rows = info.get(UNCHECKED_ROWS)
        if self.masks is not None and rows is None:
            self.masks.read(observations, info, info.get(IDLE_ROWS))
        elif self.masks is not None:
            self.masks.read_after_reset(observations, info, rows)
        return self._finish(observations), info

    def step(self, actions: Value) -> StepResult:
        """Step all rows. An action that is refused steps none."""
        if self._shown is None:
            raise gym.error.ResetNeeded("Call reset() before the first step.")
        if self._has_missed_a_step:
            raise MissedStep(MISSED_STEP)
        allowed = None if self.masks is None else self.masks.allowed
        ignored, unchecked = self.ignored_rows, self._unchecked_rows
        bare = self._conversions.actions(
            actions, self.num_envs, self._shown, allowed, ignored, self._device, unchecked
        )
        self._has_missed_a_step = True  # An error from here on may leave half a step.
        observations, rewards, terminated, truncated, info = self._step_simulator(bare)
        require_dict(info)
        ended = ended_rows(terminated, truncated)
        if (finals := Finals.of(info, ended)) is not None:
            info = self._with_shown_finals(finals, observations, info)
            self.simulator.check_finals(self._bare_spec, finals, observations, truncated)
        if self.mode is Autoreset.NEXT_STEP:
            self.simulator.check_filler_steps(info, terminated)
        self._unchecked_rows = info.get(UNCHECKED_ROWS)
        self.ignored_rows = ended if self.mode is Autoreset.NEXT_STEP else info.get(IDLE_ROWS)
        if self.masks is not None:
            over = self.ignored_rows if self.mode is Autoreset.SAME_STEP else ended
            self.masks.read(observations, info, over)
        return self._finish(observations), rewards, terminated, truncated, info

    def _step_simulator(self, actions: Value) -> StepResult:
        if self.mode is not Autoreset.SAME_STEP:
            return self.env.step(actions)
        with guarded(self.simulator.base):
            return self.env.step(actions)

    def answers(self, policy: Policy, observations: list[Value], masks: list[Value]) -> list[Value]:
        """A policy's bare actions for some bare observations that are none of the batch's rows."""
        size = len(observations)
        allowed = None if self.masks is None else self.masks.of_rows(masks)
        shown = self._conversions.observations(
            stacked(self._bare_spec, observations), size, allowed
        )
        bare = self._conversions.actions(policy(shown, allowed), size, shown, allowed, None, None)
        return [row_of(self._conversions.bare_action_spec, bare, row) for row in range(size)]

    def selectable(self, observation: Value) -> list[tuple[Choice, np.ndarray]]:
        """For a bare observation: each choice of ``selects=``, and which of its options exist."""
        allowed = None if self.masks is None else self.masks.of_rows([None])
        batch = stacked(self._bare_spec, [observation])
        shown = self._conversions.observations(batch, 1, allowed)
        return [(choice, shown[key][0] != 0) for choice, key in self._conversions.selections]

    def require_reset(self) -> None:
        """Refuse every step until a reset, since the result of the last one is lost."""
        self._has_missed_a_step = True

    def _finish(self, observations: Value) -> Value:
        if self.mode is Autoreset.SAME_STEP:
            self.simulator.note(observations)
        allowed = None if self.masks is None else self.masks.allowed
        self._shown = self._conversions.observations(observations, self.num_envs, allowed)
        self._has_missed_a_step = False
        return self._shown

    def _with_shown_finals(self, finals: Finals, observations: Value, info: Info) -> Info:
        if self.mode not in (None, Autoreset.SAME_STEP):
            raise ValueError(
                f"The info has {finals.key!r}, so {self.simulator.name} resets in the same step, "
                f'and its mode is not {self.mode.value!r}. Pass autoreset="same_step".'
            )
        is_empty = finals.are_objects and not finals.flags.any()
        if is_empty or not self._conversions.changes_observations:
            return info
        if finals.are_objects:
            batch, size = finals.batch(self._bare_spec), int(finals.flags.sum())
        else:  # The other rows may hold anything.
            batch = either(self._bare_spec, finals.flags, finals.values, observations)
            size = self.num_envs
        allowed = None if self.masks is None else self.masks.of_finals(finals, batch, info)
        shown = self._conversions.observations(batch, size, allowed)
        if finals.are_objects:
            shown = finals.as_objects(self._conversions.observation_spec, shown)
        return {**info, finals.key: shown}

    def _masks_for_predict(self) -> np.ndarray:
        """One row of flags for each environment, as MaskablePPO takes them."""
        if self.structure is not None:
            if not isinstance(self.single_action_space, gym.spaces.Discrete):
                raise TypeError(NO_FLAT_MASK)
            return as_array(self._shown[MASK_KEY]) != 0
        if self.masks is not None:
            return as_array(self.masks.allowed).copy()
        given, rows = self.simulator.call_for_batch(METHOD), []
        for mask in given if isinstance(given, list) else as_array(given):
            self._row.mask = mask
            rows.append(np.ravel(self.template.get_wrapper_attr(METHOD)()))
        return np.stack(rows) != 0

    @property
    def action_masks(self) -> Callable[[], np.ndarray]:
        """The method that gives the newest masks. A batch without any lacks it."""
        if not (self.masks or self.structure or hasattr(self._row, METHOD)):
            raise AttributeError(f"{self.simulator.name} has no masks. Pass mask= to adapt.")
        return self._masks_for_predict

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_conversions" not in state:  # A pickle of 0.3.0.
            del vars(self)["_show"], vars(self)["_unpack"]
            self._conversions = BatchConversions(stack.read(self.template))
