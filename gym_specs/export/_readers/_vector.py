"""The vector wrappers that apply no single wrapper to each row, as steps for one row."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from gym_specs import _tree, wrappers
from gym_specs._arrays import all_placed
from gym_specs._tree import Value
from gym_specs.discretize._internal import draws_at_random, steps_of
from gym_specs.export._readers._gymnasium import standardized
from gym_specs.export._readers._reading import Reader, Reading, stateless
from gym_specs.pipeline import Chain
from gym_specs.specs import Spec


def _for_one_row(wrapper: Any, action: Value) -> Value:
    """What a wrapper makes of an action that all its rows take."""
    batch = _tree.build(lambda _, leaf: np.stack([leaf] * wrapper.num_envs), action)
    return _tree.build(lambda _, leaf: leaf[0], all_placed(wrapper.actions(batch), None))


def _scale_observation(wrapper: wrappers.vector.ScaleObservation, spec: Spec) -> Reading:
    if not wrapper.scaler.built:
        return Reading(learns=wrapper.learns, is_blank=True)
    observe = stateless(wrapper._stream.transform_one)
    return Reading(wrapper._pipeline.steps, observe, learns=wrapper.learns)


def _scale_action(wrapper: wrappers.vector.ScaleAction, spec: Spec) -> Reading:
    steps = wrapper._scaling.pipeline().steps
    return Reading(action_steps=steps, act=partial(_for_one_row, wrapper))


def _discretize_action(wrapper: wrappers.vector.DiscretizeAction, spec: Spec) -> Reading:
    steps = steps_of(wrapper.discretizer)
    if draws_at_random(wrapper.discretizer):  # A draw cannot be compared.
        return Reading(action_steps=steps, act=Chain(tuple(steps)).decode)
    return Reading(action_steps=steps, act=partial(_for_one_row, wrapper))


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
