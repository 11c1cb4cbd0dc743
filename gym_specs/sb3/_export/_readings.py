"""What each wrapper that an agent reproduces does, read from the wrapper object."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common import vec_env
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from gym_specs import _tree, specs, wrappers
from gym_specs._arrays import FLOAT32, NUMPY_DTYPES
from gym_specs.convert import from_space
from gym_specs.discretize._internal import draws_at_random, steps_of
from gym_specs.pipeline import (
    CHANNELS_TO_FRONT,
    AddAxis,
    AddMask,
    AsNumbers,
    Cast,
    Chain,
    Clip,
    Concatenate,
    Inverse,
    Leafwise,
    Normalize,
    ObeyMask,
    OneHots,
    Regroup,
    Renumber,
    Rescale,
    Reshape,
    StackFrames,
    Step,
    TextIds,
    Unstack,
    layout_of,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Numeric
from gym_specs.wrappers import ObserveMask
from gym_specs.wrappers._internal import ActionShell, ObservationShell

# Converts one observation, and is told whether that is the first of an episode.
Observe = Callable[[Any, bool], Any]


def _passes(observation: Any, is_first: bool) -> Any:
    return observation


@dataclass(frozen=True)
class Reading:
    """One wrapper as steps, and beside them its own conversions, against which they are checked.

    ``observe`` and ``act`` change nothing in the wrapper, and never reach the environment.
    """

    observation_steps: Sequence[Step] = ()
    observe: Observe = _passes
    action_steps: Sequence[Step] = ()
    act: Callable[[Any], Any] = _tree.unchanged
    # Tells those two conversions which flags the action mask has, if they depend on it.
    set_mask: Callable[[np.ndarray], None] | None = None
    # Whether observations change its statistics, and whether these are still the initial ones.
    learns: bool = False
    is_blank: bool = False


# A reader gets the wrapper, and the spec of the observations that really reach it.
Reader = Callable[[Any, Spec], Reading]


def dtype_of(leaf: Spec) -> np.dtype:
    assert leaf.dtype is not None
    return NUMPY_DTYPES[leaf.dtype]


def casts(leaf: Spec, dtype: np.dtype) -> tuple[Step, ...]:
    """The step into a dtype, or none if the leaf has it."""
    return () if dtype_of(leaf) == dtype else (Cast(dtype_of(leaf), dtype),)


def _stateless(convert: Callable[[Any], Any]) -> Observe:
    return lambda observation, is_first: convert(observation)


def _whole(*steps: Step) -> list[Step]:
    """Steps for a value that is one leaf."""
    return [Leafwise({(): Chain(steps)})]


# Our own.


def _observation_shell(wrapper: Any, spec: Spec) -> Reading:
    return Reading(wrapper._pipeline.steps, _stateless(wrapper.observation))


def _action_shell(wrapper: Any, spec: Spec) -> Reading:
    return Reading(action_steps=wrapper._pipeline.steps, act=wrapper.action)


def _scale_observation(wrapper: Any, spec: Spec) -> Reading:
    if not wrapper.scaler.built:
        return Reading(learns=wrapper.learns, is_blank=True)
    still = copy.copy(wrapper)
    still.update = False
    return Reading(wrapper._pipeline.steps, _stateless(still.observation), learns=wrapper.learns)


def _discretize_action(wrapper: wrappers.DiscretizeAction, spec: Spec) -> Reading:
    steps = steps_of(wrapper.discretizer)
    # A draw cannot be compared, and would move the wrapper's generator on.
    act = Chain(tuple(steps)).decode if draws_at_random(wrapper.discretizer) else wrapper.action
    return Reading(action_steps=steps, act=act)


def _observe_mask(wrapper: ObserveMask, spec: Spec) -> Reading:
    still, steps = copy.copy(wrapper), wrapper._pipeline.steps
    path, leaf = next(_tree.leaves(wrapper._pipeline.target))
    return Reading(
        [*steps, AddMask(len(wrapper.allowed), path, leaf.ndim)],
        _stateless(still.observation),
        [ObeyMask()],
        still.action,
        set_mask=partial(setattr, still, "allowed"),
    )


# Gymnasium's.


def _normalize(moments: Any, epsilon: float, leaf: Spec) -> Normalize:
    return Normalize(
        np.array(moments.mean), np.array(np.sqrt(moments.var + epsilon)), dtype_of(leaf)
    )


def _is_blank(moments: Any) -> bool:
    return not np.any(moments.mean) and bool(np.all(moments.var == 1))


def _normalize_observation(wrapper: Any, spec: Spec) -> Reading:
    still = copy.copy(wrapper)
    still.update_running_mean = False
    return Reading(
        _whole(_normalize(wrapper.obs_rms, wrapper.epsilon, spec)),
        _stateless(still.observation),
        learns=wrapper.update_running_mean,
        is_blank=_is_blank(wrapper.obs_rms),
    )


def _rescale(wrapper: Any) -> list[Step]:
    """Gymnasium keeps the two terms nowhere but in the function that applies them."""
    terms = inspect.getclosurevars(wrapper.func).nonlocals
    return _whole(Rescale(np.array(terms["gradient"]), np.array(terms["intercept"])))


def _rescale_observation(wrapper: Any, spec: Spec) -> Reading:
    return Reading(_rescale(wrapper), _stateless(wrapper.observation))


def _rescale_action(wrapper: Any, spec: Spec) -> Reading:
    return Reading(action_steps=_rescale(wrapper), act=wrapper.action)


def _clip_action(wrapper: Any, spec: Spec) -> Reading:
    inner = wrapper.env.action_space
    step = Inverse(Clip(inner.low, inner.high), from_space(wrapper.action_space))
    return Reading(action_steps=_whole(step), act=wrapper.action)


def _reshape_observation(wrapper: Any, spec: Spec) -> Reading:
    step = Reshape(tuple(spec.shape), wrapper.observation_space.shape)
    return Reading(_whole(step), _stateless(wrapper.observation))


def _dtype_observation(wrapper: Any, spec: Spec) -> Reading:
    declared = from_space(wrapper.observation_space)
    steps = (*_as_declared(spec, declared), *casts(spec, dtype_of(declared)))
    return Reading(_whole(*steps), _stateless(wrapper.observation))


def _as_declared(leaf: Spec, declared: Spec) -> tuple[Step, ...]:
    became_a_box = isinstance(leaf, CategoricalBase) and isinstance(declared, Numeric)
    return (AsNumbers(),) if became_a_box else ()


def _filter_observation(wrapper: Any, spec: Spec) -> Reading:
    keys = list(wrapper.filter_keys)
    before: Any = layout_of(spec)
    if isinstance(before, tuple):
        old_keys: dict[Any, Any] = {new: old % len(before) for new, old in enumerate(keys)}
        after: Any = tuple(before[old] for old in keys)
    else:
        old_keys = {key: key for key in keys}
        after = {key: before[key] for key in keys}
    sources = {path: (old_keys[path[0]], *path[1:]) for path, _ in _tree.leaves(after)}
    return Reading([Regroup(before, after, sources)], _stateless(wrapper.observation))


def _flatten_observation(wrapper: Any, spec: Spec) -> Reading:
    declared = from_space(wrapper.env.observation_space)  # Its order and its dtypes count.
    steps = {}
    for path, leaf in _tree.leaves(declared):
        with _tree.at(path):
            steps[path] = Chain(_flattening(_tree.get(spec, path), leaf))
    vectors = [step.output_spec(_tree.get(spec, path)) for path, step in steps.items()]
    widths = tuple(vector.shape[0] for vector in vectors)
    joining = Concatenate(layout_of(declared), widths, tuple(map(dtype_of, vectors)))
    return Reading([Leafwise(steps), joining], _stateless(wrapper.observation))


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
        return (OneHots(declared._sizes, declared._low, dtype_of(declared)),)
    raise TypeError(
        f"An agent cannot flatten a {type(declared).__name__} as Gymnasium does. Use sb3.adapt "
        "in its place, or start the agent outside it with outside=FlattenObservation."
    )


def _frame_stack_observation(wrapper: Any, spec: Spec) -> Reading:
    declared = from_space(wrapper.observation_space)
    steps = {}
    for path, leaf in _tree.leaves(spec):
        repeats = wrapper.padding_type == "reset"
        padding = None if repeats else _tree.get(wrapper.padding_value, path)
        with _tree.at(path):
            stacking = _stacking(leaf, _tree.get(declared, path), wrapper.stack_size, padding)
        steps[path] = Chain(stacking)
    return Reading([Leafwise(steps)], _Replay(wrapper).observe)


def _stacking(leaf: Spec, declared: Spec, count: int, padding: Any) -> tuple[Step, ...]:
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


class _Replay(gym.Env[Any, Any]):
    """Stands in for the environment, under a copy of a ``FrameStackObservation``."""

    def __init__(self, wrapper: Any) -> None:
        self.observation_space = wrapper.env.observation_space
        self._wrapper = copy.copy(wrapper)
        self._wrapper.env = self
        self._wrapper.obs_queue = copy.copy(wrapper.obs_queue)
        self._wrapper.stacked_obs = copy.deepcopy(wrapper.stacked_obs)

    def observe(self, observation: Any, is_first: bool) -> Any:
        self._observation = observation
        return self._wrapper.reset()[0] if is_first else self._wrapper.step(None)[0]

    def reset(self, **_: Any) -> Any:
        return self._observation, {}

    def step(self, action: Any) -> Any:
        return self._observation, 0.0, False, False, {}


# SB3's.


def _on_batch_of_one(convert: Callable[[Any], Any], observation: Any) -> Any:
    batch = _tree.build(lambda _, leaf: np.asarray(leaf)[None], observation)
    return _tree.build(lambda _, leaf: np.array(leaf[0]), convert(batch))


def _vec_normalize(wrapper: vec_env.VecNormalize, spec: Spec) -> Reading:
    if not wrapper.norm_obs:
        return Reading()
    if isinstance(wrapper.obs_rms, dict):
        moments = {(key,): wrapper.obs_rms[key] for key in wrapper.norm_obs_keys or ()}
    else:
        moments = {(): wrapper.obs_rms}
    clip = Clip(np.array(-wrapper.clip_obs, FLOAT32), np.array(wrapper.clip_obs, FLOAT32))
    steps: dict[_tree.Path, Step] = {
        path: Chain((_normalize(part, wrapper.epsilon, _tree.get(spec, path)), clip))
        for path, part in moments.items()
    }
    return Reading(
        [Leafwise(steps)],
        _stateless(partial(_on_batch_of_one, wrapper.normalize_obs)),
        learns=wrapper.training,
        is_blank=any(map(_is_blank, moments.values())),
    )


def stackers_of(wrapper: vec_env.VecFrameStack) -> dict[_tree.Path, StackedObservations[Any]]:
    """The object that stacks each leaf."""
    by_key = getattr(wrapper.stacked_obs, "sub_stacked_observations", None)
    if by_key is None:
        return {(): wrapper.stacked_obs}
    return {(key,): stacker for key, stacker in by_key.items()}


def _vec_frame_stack(wrapper: vec_env.VecFrameStack, spec: Spec) -> Reading:
    stackers, steps = stackers_of(wrapper), {}
    for path, stacker in stackers.items():
        leaf, dtype = _tree.get(spec, path), stacker.stacked_obs.dtype
        axis = -leaf.ndim if stacker.channels_first else -1
        stack = StackFrames(stacker.n_stack, axis, np.zeros(leaf.shape, dtype))
        steps[path] = Chain((*casts(leaf, dtype), stack))
        stackers[path] = copy.copy(stacker)
        stackers[path].stacked_obs = stacker.stacked_obs[:1].copy()

    def observe(observation: Any, is_first: bool) -> Any:
        def stacked(path: _tree.Path, frame: Any) -> np.ndarray:
            batch = np.asarray(frame)[None]
            if is_first:
                return stackers[path].reset(batch)[0].copy()
            return stackers[path].update(batch, np.array([False]), [{}])[0][0].copy()

        return _tree.build(stacked, observation)

    return Reading([Leafwise(steps)], observe)


def _vec_transpose_image(wrapper: vec_env.VecTransposeImage, spec: Spec) -> Reading:
    if wrapper.skip:
        return Reading()
    keys = getattr(wrapper, "image_space_keys", None)
    paths: list[_tree.Path] = [()] if keys is None else [(key,) for key in keys]
    step = Leafwise(dict.fromkeys(paths, CHANNELS_TO_FRONT))
    return Reading([step], _stateless(wrapper.transpose_observations))


def _vec_extract_dict_obs(wrapper: vec_env.VecExtractDictObs, spec: Spec) -> Reading:
    step = Regroup(layout_of(spec), None, {(): (wrapper.key,)})
    return Reading([step], _stateless(lambda observation: observation[wrapper.key]))


READERS: dict[type, Reader] = {
    ObservationShell: _observation_shell,
    ActionShell: _action_shell,
    ObserveMask: _observe_mask,
    wrappers.DiscretizeAction: _discretize_action,
    wrappers.ScaleObservation: _scale_observation,
    gym.wrappers.ClipAction: _clip_action,
    gym.wrappers.DtypeObservation: _dtype_observation,
    gym.wrappers.FilterObservation: _filter_observation,
    gym.wrappers.FlattenObservation: _flatten_observation,
    gym.wrappers.FrameStackObservation: _frame_stack_observation,
    gym.wrappers.NormalizeObservation: _normalize_observation,
    gym.wrappers.RescaleAction: _rescale_action,
    gym.wrappers.RescaleObservation: _rescale_observation,
    gym.wrappers.ReshapeObservation: _reshape_observation,
    vec_env.VecExtractDictObs: _vec_extract_dict_obs,
    vec_env.VecFrameStack: _vec_frame_stack,
    vec_env.VecNormalize: _vec_normalize,
    vec_env.VecTransposeImage: _vec_transpose_image,
}
