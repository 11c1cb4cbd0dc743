"""The entries of SB3's wrappers. They go by name, since nothing here imports SB3."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from gym_specs import _tree, specs
from gym_specs._arrays import FLOAT32, row_at, stack_rows
from gym_specs._host._spaces import Config
from gym_specs._tree import Value
from gym_specs.pipeline import (
    BYTES,
    CHANNELS_TO_FRONT,
    AddAxis,
    Chain,
    Clip,
    Grey,
    Leafwise,
    Regroup,
    Resize,
    StackFrames,
    Step,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import map_leaves
from gym_specs.stack._entry import Entry, Progress, Statistics, entry_of
from gym_specs.stack._parts import (
    RunningMoments,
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

# These change neither observations nor actions.
entry_of(
    "stable_baselines3.Monitor",
    "stable_baselines3.VecMonitor",
    "stable_baselines3.VecCheckNan",
    "stable_baselines3.VecEnvWrapper",
    "stable_baselines3.VecVideoRecorder",
)(Entry)


@entry_of("stable_baselines3.DummyVecEnv")
class DummyVecEnv(Vectorizing):
    """Holds its environments in this process."""

    @staticmethod
    def members(env: Any) -> Sequence[gym.Env]:
        return env.envs


@entry_of("stable_baselines3.SubprocVecEnv")
class SubprocVecEnv(Vectorizing):
    """Holds its environments in worker processes."""

    has_workers = True


@entry_of("stable_baselines3.VecNormalize")
class VecNormalize(Entry):
    """Standardizes some keys by running moments, and clips them."""

    converts = True

    def __init__(self, env: Any, spec: Spec) -> None:
        super().__init__(env, spec)
        self.converts = bool(env.norm_obs)

    @property
    def moments(self) -> dict[_tree.Path, RunningMoments]:
        """Those of each leaf that it normalizes."""
        if not self.env.norm_obs:
            return {}
        if isinstance(self.env.obs_rms, dict):
            return {(key,): self.env.obs_rms[key] for key in self.env.norm_obs_keys or ()}
        return {(): self.env.obs_rms}

    def read_observation_steps(self) -> Sequence[Step]:
        clip = Clip(np.array(-self.env.clip_obs, FLOAT32), np.array(self.env.clip_obs, FLOAT32))
        steps: dict[_tree.Path, Step] = {
            path: Chain((normalizing(moments, self.env.epsilon, _tree.get(self.spec, path)), clip))
            for path, moments in self.moments.items()
        }
        return [Leafwise(steps)] if steps else []

    def observe(self, observation: Value, is_first: bool) -> Value:
        return row_at(self.env.normalize_obs(stack_rows([observation])), 0)

    def progress(self) -> Progress | None:
        if not (moments := self.moments.values()):
            return None
        has_only_reset = any(part.count < self.env.num_envs + 1 for part in moments)
        return Progress(self.env.training, any(map(has_seen_nothing, moments)), has_only_reset)

    def settings(self) -> Config:
        keys = sorted(map(_tree.text, self.moments))
        return {"keys": keys, "epsilon": self.env.epsilon, "clip_obs": float(self.env.clip_obs)}

    def statistics(self) -> Statistics:
        return statistics_of(self._named_moments)

    def fixed_statistics(self) -> Statistics:
        fixed = super().fixed_statistics().items()
        return {name: x for name, x in fixed if name.startswith("observation")}

    def restore(self, statistics: Statistics) -> None:
        restore_moments(self._named_moments, statistics)

    def freeze(self) -> None:
        self.env.training = self.env.norm_reward = False

    @property
    def _named_moments(self) -> dict[str, RunningMoments]:
        named = {_tree.text(("observation", *path)): one for path, one in self.moments.items()}
        return {**named, "return": self.env.ret_rms}


@entry_of("stable_baselines3.VecFrameStack")
class VecFrameStack(Entry):
    """Lays the last frames of each leaf side by side, along its first or its last axis."""

    converts = True

    def read_observation_steps(self) -> Sequence[Step]:
        steps: dict[_tree.Path, Step] = {}
        for path, stacker in self._stackers.items():
            leaf, dtype = _tree.get(self.spec, path), stacker.stacked_obs.dtype
            axis = -leaf.ndim if stacker.channels_first else -1
            stack = StackFrames(stacker.n_stack, axis, np.zeros(leaf.shape, dtype))
            steps[path] = Chain((*casts(leaf, dtype), stack))
        return [Leafwise(steps)]

    def corrected(self, declared: Spec, inner: Spec) -> Spec:
        """Its space repeats the bounds (a a b b), but it tiles the values (a b a b)."""

        def tiled(path: _tree.Path, claimed: Spec) -> Spec:
            frame, stacker = _tree.get(inner, path), self._stackers[path]
            low, high = (
                np.concatenate([bound] * stacker.n_stack, stacker.repeat_axis)
                for bound in frame._full_bounds()
            )
            if isinstance(frame, specs.Unbounded):
                return specs.Unbounded(low.shape, dtype=frame.dtype)._labelled_as(claimed)
            return specs.Bounded(low, high, dtype=frame.dtype)._labelled_as(claimed)

        return map_leaves(tiled, declared)

    def observe(self, observation: Value, is_first: bool) -> Value:
        def stacked(path: _tree.Path, frame: Value) -> np.ndarray:
            stacker, batch = self._for_one_row[path], np.asarray(frame)[None]
            if is_first:
                return stacker.reset(batch)[0].copy()
            return stacker.update(batch, np.array([False]), [{}])[0][0].copy()

        return _tree.build(stacked, observation)

    @cached_property
    def _stackers(self) -> dict[_tree.Path, Any]:
        by_key = getattr(self.env.stacked_obs, "sub_stacked_observations", None)
        if by_key is None:
            return {(): self.env.stacked_obs}
        return {(key,): stacker for key, stacker in by_key.items()}

    @cached_property
    def _for_one_row(self) -> dict[_tree.Path, Any]:
        copies = {path: copy.copy(stacker) for path, stacker in self._stackers.items()}
        for stacker in copies.values():
            stacker.stacked_obs = stacker.stacked_obs[:1].copy()
        return copies


@entry_of("stable_baselines3.VecTransposeImage")
class VecTransposeImage(Entry):
    """Moves the channels of images to the front."""

    converts = is_automatic = True

    def read_observation_steps(self) -> Sequence[Step]:
        if self.env.skip:
            return []
        keys = getattr(self.env, "image_space_keys", None)
        paths: list[_tree.Path] = [()] if keys is None else [(key,) for key in keys]
        return [Leafwise(dict.fromkeys(paths, CHANNELS_TO_FRONT))]

    def observe(self, observation: Value, is_first: bool) -> Value:
        return self.env.transpose_observations(observation)


@entry_of("stable_baselines3.VecExtractDictObs")
class VecExtractDictObs(Entry):
    """Keeps one key of a Dict."""

    converts = True

    def read_observation_steps(self) -> Sequence[Step]:
        return [Regroup(_tree.nesting_of(self.spec), None, {(): (self.env.key,)})]

    def observe(self, observation: Value, is_first: bool) -> Value:
        return observation[self.env.key]


@entry_of("stable_baselines3.WarpFrame")
class WarpFrame(WithOpenCv):
    """Makes an RGB image grey, and resizes it."""

    def read_observation_steps(self) -> Sequence[Step]:
        if dtype_of(self.spec) != BYTES or self.spec._shape[2:] != (3,):
            raise TypeError(
                f"An agent reproduces WarpFrame on RGB bytes, got {self.spec._summary()}. Pass "
                "outside=WarpFrame."
            )
        # OpenCV's weights have 15 bits, and it rounds to the nearest.
        grey = Grey((9798 / 2**15, 19235 / 2**15, 3735 / 2**15), 0.5)
        resize = Resize(self.spec._shape[:2], (self.env.height, self.env.width))
        return whole(grey, resize, AddAxis(0))
