"""The vector wrappers that apply no single wrapper to each row, as steps for one row."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import gymnasium as gym

from gym_specs import wrappers
from gym_specs._arrays import all_placed, row_at, stack_rows
from gym_specs._tree import Value
from gym_specs.export._readers._gymnasium import standardized
from gym_specs.export._readers._own import discretizing, scaling
from gym_specs.export._readers._reading import Reader, Reading
from gym_specs.specs import Spec


def _for_one_row(wrapper: Any, action: Value) -> Value:
    """What a wrapper makes of an action that all its rows take."""
    return row_at(all_placed(wrapper.actions(stack_rows([action] * wrapper.num_envs)), None), 0)


def _scale_observation(wrapper: wrappers.vector.ScaleObservation, spec: Spec) -> Reading:
    return scaling(wrapper, wrapper._stream.transform_one)


def _scale_action(wrapper: wrappers.vector.ScaleAction, spec: Spec) -> Reading:
    steps = wrapper._scaling.pipeline().steps
    return Reading(action_steps=steps, act=partial(_for_one_row, wrapper))


def _discretize_action(wrapper: wrappers.vector.DiscretizeAction, spec: Spec) -> Reading:
    return discretizing(wrapper.discretizer, partial(_for_one_row, wrapper))


def _normalize_observation(
    wrapper: gym.wrappers.vector.NormalizeObservation, spec: Spec
) -> Reading:
    still = copy.copy(wrapper)
    still.update_running_mean = False
    return standardized(wrapper, still.observations, spec)


VECTOR_READERS: dict[type, Reader] = {
    gym.wrappers.vector.NormalizeObservation: _normalize_observation,
    wrappers.vector.DiscretizeAction: _discretize_action,
    wrappers.vector.ScaleAction: _scale_action,
    wrappers.vector.ScaleObservation: _scale_observation,
}
