"""Gymnasium's wrappers, as steps."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import gymnasium as gym
import numpy as np

from gym_specs import _tree, specs
from gym_specs._arrays import INT64
from gym_specs._tree import Function, Key, Value
from gym_specs.convert import from_space
from gym_specs.discretize import ActionDiscretizer, LevelsSampler
from gym_specs.discretize._internal import steps_of
from gym_specs.export._readers._reading import (
    Reader,
    Reading,
    casts,
    dtype_of,
    has_seen_nothing,
    normalizing,
    stateless,
    whole,
)
from gym_specs.export._readers._replay import Replay
from gym_specs.export._steps._arithmetic import Clip, Inverse, Normalize, Rescale
from gym_specs.export._steps._flatten import Concatenate, OneHots, Renumber
from gym_specs.export._steps._frames import StackFrames, Unstack
from gym_specs.export._steps._memory import AddClock
from gym_specs.pipeline import (
    AddAxis,
    AsNumbers,
    Cast,
    Chain,
    Leafwise,
    Regroup,
    Reshape,
    Shift,
    Step,
    TextIds,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Numeric


def _normalize_observation(wrapper: gym.wrappers.NormalizeObservation, spec: Spec) -> Reading:
    still = copy.copy(wrapper)
    still.update_running_mean = False
    return standardized(wrapper, still.observation, spec)


def standardized(wrapper: Any, convert: Function, spec: Spec) -> Reading:
    """A ``NormalizeObservation``, single or vector, whose ``convert`` does not learn."""
    return Reading(
        whole(normalizing(wrapper.obs_rms, wrapper.epsilon, spec)),
        stateless(convert),
        learns=wrapper.update_running_mean,
        is_blank=has_seen_nothing(wrapper.obs_rms),
        has_only_reset=wrapper.obs_rms.count < getattr(wrapper, "num_envs", 1) + 1,
    )


def _rescale(wrapper: gym.wrappers.RescaleObservation | gym.wrappers.RescaleAction) -> list[Step]:
    """Gymnasium keeps the two terms nowhere but in the function that applies them."""
    terms = inspect.getclosurevars(wrapper.func).nonlocals
    return whole(Rescale(np.array(terms["gradient"]), np.array(terms["intercept"])))


def _rescale_observation(wrapper: gym.wrappers.RescaleObservation, spec: Spec) -> Reading:
    return Reading(_rescale(wrapper), stateless(wrapper.observation))


def _rescale_action(wrapper: gym.wrappers.RescaleAction, spec: Spec) -> Reading:
    return Reading(action_steps=_rescale(wrapper), act=wrapper.action)


def _clip_action(wrapper: Any, spec: Spec) -> Reading:
    inner = wrapper.env.action_space
    step = Inverse(Clip(inner.low, inner.high), from_space(wrapper.action_space))
    return Reading(action_steps=whole(step), act=wrapper.action)


def _reshape_observation(wrapper: gym.wrappers.ReshapeObservation, spec: Spec) -> Reading:
    step = Reshape(spec._shape, from_space(wrapper.observation_space)._shape)
    return Reading(whole(step), stateless(wrapper.observation))


def _dtype_observation(wrapper: gym.wrappers.DtypeObservation, spec: Spec) -> Reading:
    declared = from_space(wrapper.observation_space)
    steps = (*_as_declared(spec, declared), *casts(spec, dtype_of(declared)))
    return Reading(whole(*steps), stateless(wrapper.observation))


def _as_declared(leaf: Spec, declared: Spec) -> tuple[Step, ...]:
    became_a_box = isinstance(leaf, CategoricalBase) and isinstance(declared, Numeric)
    return (AsNumbers(),) if became_a_box else ()


def _filter_observation(wrapper: gym.wrappers.FilterObservation, spec: Spec) -> Reading:
    keys: list[Key] = list(wrapper.filter_keys)
    before: Any = _tree.nesting_of(spec)
    if isinstance(before, tuple):
        old_keys: dict[Any, Any] = {new: old % len(before) for new, old in enumerate(keys)}
        after: Any = tuple(before[old] for old in keys)
    else:
        old_keys = {key: key for key in keys}
        after = {key: before[key] for key in keys}
    sources = {path: (old_keys[path[0]], *path[1:]) for path, _ in _tree.leaves(after)}
    return Reading([Regroup(before, after, sources)], stateless(wrapper.observation))


def _flatten_observation(wrapper: gym.wrappers.FlattenObservation, spec: Spec) -> Reading:
    steps = _flattened(spec, from_space(wrapper.env.observation_space))
    return Reading(steps, stateless(wrapper.observation))


def _flattened(spec: Spec, declared: Spec) -> list[Step]:
    """Gymnasium's ``flatten``, for which the order and the dtypes of the declared space count."""
    steps = {}
    for path, leaf in _tree.leaves(declared):
        with _tree.at(path):
            steps[path] = Chain(_flattening(_tree.get(spec, path), leaf))
    vectors = [step.output_spec(_tree.get(spec, path)) for path, step in steps.items()]
    widths = tuple(vector.shape[0] for vector in vectors)
    joining = Concatenate(_tree.nesting_of(declared), widths, tuple(map(dtype_of, vectors)))
    return [Leafwise(steps), joining]


def _flattening(leaf: Spec, declared: Spec) -> tuple[Step, ...]:
    if isinstance(declared, specs.Text):
        ids = TextIds.of(declared, declared.max_length)
        order = declared._origin["order"]
        # Gymnasium numbers the characters in its own order, and pads with the next number.
        table = np.array([len(order), *map(order.index, declared.charset)], np.int32)
        return ids, Renumber(table, dtype_of(ids.output_spec(leaf)))
    if isinstance(declared, (Numeric, specs.Binary)):
        flat = Reshape(tuple(leaf.shape), (leaf.shape.numel(),))
        return *casts(leaf, dtype_of(declared)), flat
    if isinstance(declared, (specs.Categorical, specs.MultiCategorical)):
        return (OneHots(Shift.of(declared)),)
    raise TypeError(
        f"An agent cannot flatten a {type(declared).__name__} as Gymnasium does. Use sb3.adapt "
        "in its place, or start the agent outside it with outside=FlattenObservation."
    )


def _frame_stack_observation(wrapper: gym.wrappers.FrameStackObservation, spec: Spec) -> Reading:
    declared = from_space(wrapper.observation_space)
    steps = {}
    for path, leaf in _tree.leaves(spec):
        repeats = wrapper.padding_type == "reset"
        padding = None if repeats else _tree.get(wrapper.padding_value, path)
        with _tree.at(path):
            stacking = _stacking(leaf, _tree.get(declared, path), wrapper.stack_size, padding)
        steps[path] = Chain(stacking)
    return Reading([Leafwise(steps)], Replay(wrapper).observe)


def _stacking(leaf: Spec, declared: Spec, count: int, padding: Value) -> tuple[Step, ...]:
    if isinstance(leaf, specs.Text):  # Gymnasium gives a tuple of strings.
        ids = TextIds.of(leaf, leaf.max_length)
        padding = None if padding is None else ids.encode(padding)[None]
        strings = Leafwise({(row,): Inverse(ids, leaf) for row in range(count)})
        return ids, AddAxis(1), StackFrames(count, -2, padding), Unstack(), strings
    if leaf.dtype is None:
        raise TypeError(
            f"An agent cannot stack frames of a {type(leaf).__name__}. Drop this leaf first, or "
            "start the agent outside the stack with outside=FrameStackObservation."
        )
    dtype = dtype_of(declared)
    padding = None if padding is None else np.array(padding, dtype)[None]
    stack = StackFrames(int(count), -leaf.ndim - 1, padding)
    return *_as_declared(leaf, declared), *casts(leaf, dtype), AddAxis(leaf.ndim), stack


def _time_aware_observation(wrapper: Any, spec: Spec) -> Reading:
    counted = Cast(INT64, np.dtype(np.int32))
    share = Normalize(np.array(0.0), np.array(float(wrapper.max_timesteps)), INT64)
    steps: list[Step] = [AddClock(), Leafwise({(1,): share if wrapper.normalize_time else counted})]
    before, time = _tree.nesting_of((spec, None)), object()
    # The wrapper's own function says where the time goes.
    places = wrapper._append_data_func(_tree.build(lambda path, _: [0, *path], spec), time)
    sources = {path: (1,) if old is time else tuple(old) for path, old in _tree.leaves(places)}
    steps.append(Regroup(before, _tree.nesting_of(places), sources))
    if wrapper.flatten:
        joined = inspect.getclosurevars(wrapper._obs_postprocess_func).nonlocals[
            "observation_space"
        ]
        steps += _flattened(Chain(tuple(steps)).output_spec(spec), from_space(joined))
    return Reading(steps, Replay(wrapper).observe)


def _discretize_action(wrapper: Any, spec: Spec) -> Reading:
    sampler = LevelsSampler(wrapper.bin_centers)
    discretizer = ActionDiscretizer(
        wrapper.env.action_space, None, wrapper.multidiscrete, sampler=sampler
    )
    return Reading(action_steps=steps_of(discretizer), act=wrapper.action)


GYMNASIUM_READERS: dict[type, Reader] = {
    gym.wrappers.ClipAction: _clip_action,
    gym.wrappers.DtypeObservation: _dtype_observation,
    gym.wrappers.FilterObservation: _filter_observation,
    gym.wrappers.FlattenObservation: _flatten_observation,
    gym.wrappers.FrameStackObservation: _frame_stack_observation,
    gym.wrappers.NormalizeObservation: _normalize_observation,
    gym.wrappers.RescaleAction: _rescale_action,
    gym.wrappers.RescaleObservation: _rescale_observation,
    gym.wrappers.ReshapeObservation: _reshape_observation,
    gym.wrappers.TimeAwareObservation: _time_aware_observation,
}
if hasattr(gym.wrappers, "DiscretizeAction"):  # Gymnasium 1.0 lacks it.
    GYMNASIUM_READERS[gym.wrappers.DiscretizeAction] = _discretize_action
