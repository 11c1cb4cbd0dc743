"""The entries of Gymnasium's wrappers and vector environments."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from gym_specs import _tree, specs
from gym_specs._arrays import INT64
from gym_specs._host._spaces import Config
from gym_specs._tree import Key, Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import declared_spec
from gym_specs.discretize import ActionDiscretizer, LevelsSampler
from gym_specs.discretize._internal import steps_of
from gym_specs.pipeline import (
    AddAxis,
    AddClock,
    AsNumbers,
    Cast,
    Chain,
    Clip,
    Concatenate,
    Grey,
    Inverse,
    Leafwise,
    Normalize,
    OneHots,
    Regroup,
    Renumber,
    Rescale,
    Reshape,
    Resize,
    Shift,
    StackFrames,
    Step,
    TextIds,
    Unstack,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Numeric
from gym_specs.stack._entry import (
    ActionEntry,
    Entry,
    ObservationEntry,
    Progress,
    Statistics,
    entry_of,
)
from gym_specs.stack._parts import (
    Remembering,
    Vectorizing,
    WithOpenCv,
    casts,
    dtype_of,
    has_seen_nothing,
    normalizing,
    restore_moments,
    statistics_of,
    whole,
)

# These change neither observations nor actions. A name stands for the vector form too.
entry_of(
    "gymnasium.ArrayConversion",
    "gymnasium.Autoreset",
    "gymnasium.DictInfoToList",
    "gymnasium.HumanRendering",
    "gymnasium.JaxToNumpy",
    "gymnasium.JaxToTorch",
    "gymnasium.NumpyToTorch",
    "gymnasium.OrderEnforcing",
    "gymnasium.PassiveEnvChecker",
    "gymnasium.RecordEpisodeStatistics",
    "gymnasium.RecordVideo",
    "gymnasium.RenderCollection",
    "gymnasium.RewardWrapper",
    "gymnasium.TimeLimit",
    "gymnasium.VectorRewardWrapper",
    "gymnasium.VectorWrapper",
    "gymnasium.Wrapper",
)(Entry)


@entry_of(gym.vector.SyncVectorEnv)
class SyncVectorEnv(Vectorizing):
    """Holds its environments in this process."""

    @staticmethod
    def members(env: gym.vector.SyncVectorEnv) -> Sequence[gym.Env]:
        return env.envs


@entry_of(gym.vector.AsyncVectorEnv)
class AsyncVectorEnv(Vectorizing):
    """Holds its environments in worker processes."""

    has_workers = True


@entry_of(wrappers.vector.VectorizeTransformObservation, wrappers.vector.VectorizeTransformAction)
class Vectorizer(Entry):
    """Applies a single wrapper to each row."""

    @staticmethod
    def single_wrappers(env: Any) -> list[gym.Env]:
        # Gymnasium builds it around a stand-in that lacks one of the two spaces.
        single = copy.copy(env.wrapper)
        single.observation_space = env.single_observation_space
        single.action_space = env.single_action_space
        return [single]


@entry_of(wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)
class NormalizeObservation(ObservationEntry):
    """Standardizes by running moments."""

    def read_observation_steps(self) -> Sequence[Step]:
        return whole(normalizing(self.env.obs_rms, self.env.epsilon, self.spec))

    def observe(self, observation: Value, is_first: bool) -> Value:
        if isinstance(self.env, gym.Env):
            return self._frozen.observation(observation)
        return self._frozen.observations(observation)

    def progress(self) -> Progress:
        moments, rows = self.env.obs_rms, getattr(self.env, "num_envs", 1)
        learns = self.env.update_running_mean
        return Progress(learns, has_seen_nothing(moments), moments.count < rows + 1)

    def settings(self) -> Config:
        return {"epsilon": self.env.epsilon}

    def statistics(self) -> Statistics:
        return statistics_of({"observation": self.env.obs_rms})

    def restore(self, statistics: Statistics) -> None:
        restore_moments({"observation": self.env.obs_rms}, statistics)

    def freeze(self) -> None:
        self.env.update_running_mean = False

    @cached_property
    def _frozen(self) -> Any:
        frozen = copy.copy(self.env)
        frozen.update_running_mean = False
        return frozen


@entry_of(wrappers.NormalizeReward, wrappers.vector.NormalizeReward)
class NormalizeReward(Entry):
    """Divides rewards by the running deviation of returns."""

    def statistics(self) -> Statistics:
        return statistics_of({"return": self.env.return_rms})

    def restore(self, statistics: Statistics) -> None:
        restore_moments({"return": self.env.return_rms}, statistics)

    def freeze(self) -> None:
        self.env.update_running_mean = False
        self.env.return_rms.var = np.array(1 - self.env.epsilon)  # It then divides by 1.


@entry_of(wrappers.RescaleObservation)
class RescaleObservation(ObservationEntry):
    """Maps a Box onto other bounds."""

    def read_observation_steps(self) -> Sequence[Step]:
        return _rescaling(self.env)


@entry_of(wrappers.RescaleAction)
class RescaleAction(ActionEntry):
    """Maps a Box of actions onto other bounds."""

    def read_action_steps(self) -> Sequence[Step]:
        return _rescaling(self.env)


def _rescaling(wrapper: wrappers.RescaleObservation | wrappers.RescaleAction) -> list[Step]:
    """Gymnasium keeps the two terms nowhere but in the function that applies them."""
    terms = inspect.getclosurevars(wrapper.func).nonlocals
    return whole(Rescale(np.array(terms["gradient"]), np.array(terms["intercept"])))


@entry_of(wrappers.ClipAction)
class ClipAction(ActionEntry):
    """Takes any numbers, and clips them to the inner bounds."""

    def read_action_steps(self) -> Sequence[Step]:
        inner = self.env.env.action_space
        return whole(Inverse(Clip(inner.low, inner.high), from_space(self.env.action_space)))


@entry_of("gymnasium.DiscretizeAction")  # By name, since Gymnasium 1.0 lacks it.
class DiscretizeAction(ActionEntry):
    """Takes the index of a bin, and gives its centre."""

    def read_action_steps(self) -> Sequence[Step]:
        space, sampler = self.env.env.action_space, LevelsSampler(self.env.bin_centers)
        return steps_of(ActionDiscretizer(space, None, self.env.multidiscrete, sampler=sampler))


@entry_of(wrappers.ReshapeObservation)
class ReshapeObservation(ObservationEntry):
    """Gives a Box another shape."""

    def read_observation_steps(self) -> Sequence[Step]:
        return whole(Reshape(self.spec._shape, declared_spec(self.env)._shape))


@entry_of(wrappers.DtypeObservation)
class DtypeObservation(ObservationEntry):
    """Gives a leaf another dtype."""

    def read_observation_steps(self) -> Sequence[Step]:
        declared = declared_spec(self.env)
        return whole(*_as_declared(self.spec, declared), *casts(self.spec, dtype_of(declared)))


def _as_declared(leaf: Spec, declared: Spec) -> tuple[Step, ...]:
    became_a_box = isinstance(leaf, CategoricalBase) and isinstance(declared, Numeric)
    return (AsNumbers(),) if became_a_box else ()


@entry_of(wrappers.GrayscaleObservation)
class GrayscaleObservation(ObservationEntry):
    """Makes an RGB image grey."""

    def read_observation_steps(self) -> Sequence[Step]:
        grey = Grey((0.2125, 0.7154, 0.0721))
        return whole(grey, AddAxis(0)) if self.env.keep_dim else whole(grey)


@entry_of(wrappers.ResizeObservation)
class ResizeObservation(WithOpenCv):
    """Gives an image another size."""

    def read_observation_steps(self) -> Sequence[Step]:
        return whole(Resize(self.spec._shape, self.env.shape))


@entry_of(wrappers.FilterObservation)
class FilterObservation(ObservationEntry):
    """Keeps some keys of a Dict, or some positions of a Tuple."""

    keeps_labels = True

    def read_observation_steps(self) -> Sequence[Step]:
        keys: list[Key] = list(self.env.filter_keys)
        before: Any = _tree.nesting_of(self.spec)
        if isinstance(before, tuple):
            old_keys: dict[Any, Any] = {new: old % len(before) for new, old in enumerate(keys)}
            after: Any = tuple(before[old] for old in keys)
        else:
            old_keys = {key: key for key in keys}
            after = {key: before[key] for key in keys}
        sources = {path: (old_keys[path[0]], *path[1:]) for path, _ in _tree.leaves(after)}
        return [Regroup(before, after, sources)]


@entry_of(wrappers.FlattenObservation)
class FlattenObservation(ObservationEntry):
    """Makes one vector of all leaves."""

    def read_observation_steps(self) -> Sequence[Step]:
        return _flattened(self.spec, from_space(self.env.env.observation_space))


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


@entry_of(wrappers.FrameStackObservation)
class FrameStackObservation(Remembering):
    """Gives each leaf a new first axis, with its last frames."""

    def read_observation_steps(self) -> Sequence[Step]:
        declared, repeats = declared_spec(self.env), self.env.padding_type == "reset"
        steps = {}
        for path, leaf in _tree.leaves(self.spec):
            padding = None if repeats else _tree.get(self.env.padding_value, path)
            with _tree.at(path):
                stacking = _stacking(leaf, _tree.get(declared, path), self.env.stack_size, padding)
            steps[path] = Chain(stacking)
        return [Leafwise(steps)]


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


@entry_of(wrappers.TimeAwareObservation)
class TimeAwareObservation(Remembering):
    """Adds the number of steps, or their share of the time limit."""

    def read_observation_steps(self) -> Sequence[Step]:
        wrapper, spec = self.env, self.spec
        clock: Step = Cast(INT64, np.dtype(np.int32))
        if wrapper.normalize_time:
            clock = Normalize(np.array(0.0), np.array(float(wrapper.max_timesteps)), INT64)
        # The wrapper's own function says where the time goes.
        time = object()
        places = wrapper._append_data_func(_tree.build(lambda path, _: [0, *path], spec), time)
        sources = {path: (1,) if old is time else tuple(old) for path, old in _tree.leaves(places)}
        placing = Regroup(_tree.nesting_of((spec, None)), _tree.nesting_of(places), sources)
        steps: list[Step] = [AddClock(), Leafwise({(1,): clock}), placing]
        if wrapper.flatten:
            closure = inspect.getclosurevars(wrapper._obs_postprocess_func).nonlocals
            joined = from_space(closure["observation_space"])
            steps += _flattened(Chain(tuple(steps)).output_spec(spec), joined)
        return steps
