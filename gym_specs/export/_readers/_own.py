"""Our own wrappers, as steps."""

from __future__ import annotations

import copy
from functools import partial

from gym_specs import _tree, wrappers
from gym_specs._tree import Function
from gym_specs.convert._internal import packing_of
from gym_specs.discretize import ActionDiscretizer
from gym_specs.discretize._internal import draws_at_random, steps_of
from gym_specs.export._readers._reading import Reader, Reading, stateless
from gym_specs.export._steps._masks import AddMask, ObeyMask
from gym_specs.export._steps._selecting import FlagPadding, NoteRows
from gym_specs.pipeline import Chain, Shift
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase
from gym_specs.wrappers import ObserveMask
from gym_specs.wrappers._internal import ActionShell, ObservationShell, Scaling


def _observation_shell(wrapper: ObservationShell, spec: Spec) -> Reading:
    return Reading(wrapper._pipeline.steps, stateless(wrapper.observation))


def _select_elements(wrapper: wrappers.SelectElements, spec: Spec) -> Reading:
    steps = (*wrapper._pipeline.steps, NoteRows(tuple(wrapper._choices)))
    return Reading(steps, action_steps=[FlagPadding(wrapper)])


def _action_shell(wrapper: ActionShell, spec: Spec) -> Reading:
    return Reading(action_steps=wrapper._pipeline.steps, act=wrapper.action)


def scaling(wrapper: Scaling, convert: Function) -> Reading:
    """A ``ScaleObservation``, single or vector, whose ``convert`` does not learn."""
    if not wrapper.scaler.built:
        return Reading(learns=wrapper.learns, is_blank=True)
    return Reading(wrapper._pipeline.steps, stateless(convert), learns=wrapper.learns)


def discretizing(discretizer: ActionDiscretizer, act: Function) -> Reading:
    """A ``DiscretizeAction``, single or vector."""
    steps = steps_of(discretizer)
    if draws_at_random(discretizer):  # A draw cannot be compared, and would move the generator on.
        return Reading(action_steps=steps, act=Chain(tuple(steps)).decode)
    return Reading(action_steps=steps, act=act)


def _scale_observation(wrapper: wrappers.ScaleObservation, spec: Spec) -> Reading:
    still = copy.copy(wrapper)
    still.update = False
    return scaling(wrapper, still.observation)


def _discretize_action(wrapper: wrappers.DiscretizeAction, spec: Spec) -> Reading:
    return discretizing(wrapper.discretizer, wrapper.action)


def _observe_mask(wrapper: ObserveMask, spec: Spec) -> Reading:
    still, steps = copy.copy(wrapper), wrapper._pipeline.steps
    path, leaf = next(_tree.leaves(wrapper._pipeline.target))
    action = wrapper._action
    shift = Shift.of(action) if isinstance(action, CategoricalBase) else None
    factors = () if action.ndim else tuple(packing_of(wrapper.action_space).get("sizes", ()))
    return Reading(
        [*steps, AddMask(len(wrapper.allowed), path, leaf.ndim)],
        stateless(still.observation),
        [ObeyMask(wrapper._segments.sizes, shift, factors)],
        still.action,
        set_mask=partial(setattr, still, "allowed"),
    )


OWN_READERS: dict[type, Reader] = {
    ObservationShell: _observation_shell,
    ActionShell: _action_shell,
    ObserveMask: _observe_mask,
    wrappers.DiscretizeAction: _discretize_action,
    wrappers.ScaleObservation: _scale_observation,
    wrappers.SelectElements: _select_elements,
}
