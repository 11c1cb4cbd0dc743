"""The vector wrappers behind ``frames=`` and ``normalize_reward=``."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from gym_specs import _tree, stack
from gym_specs._tree import Value
from gym_specs.convert import to_space
from gym_specs.pipeline import AddAxis, Chain, Leafwise, StackFrames, Step
from gym_specs.pipeline.actions import SELECTED_BY
from gym_specs.sb3._batches._vec_env import BatchVecEnv
from gym_specs.specs import Spec
from gym_specs.specs._internal import (
    CRITIC_ONLY,
    as_channels_first,
    channels_first,
    holds_bytes,
    is_image,
    smallest_side_first,
    with_part,
)
from gym_specs.wrappers._internal import GOALS


class _History:
    """The last frames of one leaf, for a batch. An episode's first frame stands for its past."""

    def __init__(self, leaf: Spec, count: int) -> None:
        ndim = _ndim_of_stack(leaf, count)
        has_channels_last = is_image(leaf) and leaf.ndim > 2 and not channels_first(leaf)
        self._as_frame = Chain(tuple(AddAxis(n) for n in range(leaf.ndim, ndim)))
        self._stack = StackFrames(count, -1 if has_channels_last else -ndim)
        self.step = Chain((self._as_frame, self._stack))
        self.spec = self.step.output_spec(leaf)
        if is_image(leaf):
            self.spec.meta["channels"] = "last" if has_channels_last else "first"

    def start(self, batch: np.ndarray) -> np.ndarray:
        """Begin an episode in every row."""
        self._frames = self._stack.first_state(self._as_frame.encode(batch))
        return self._frames.copy()

    def follow(self, batch: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Add a frame. In the rows that have ended, it begins a new episode."""
        frame = self._as_frame.encode(batch)
        self._frames = self._stack.next_state(self._frames, frame)
        if ended.any():
            self._frames[ended] = self._stack.first_state(frame[ended])
        return self._frames.copy()

    def ending(self, row: int, last: np.ndarray) -> np.ndarray:
        """The frames of a row, up to the last observation of its episode."""
        frame = self._as_frame.encode(np.asarray(last, self._frames.dtype))
        return self._stack.next_state(self._frames[row], frame)


def _ndim_of_stack(leaf: Spec, count: int) -> int:
    """Frames count as an image's channels, unless SB3 would then take a side for the channels."""
    if not (is_image(leaf) and leaf.ndim in (2, 3)):
        return max(leaf.ndim, 1)
    if not holds_bytes(leaf) or (leaf.ndim == 3 and not channels_first(leaf)):
        return 3
    channels, height, width = as_channels_first(leaf)
    # SB3 transposes only what has three axes.
    return 3 if smallest_side_first((count * channels, height, width)) else 4


class LastFrames(VecEnvWrapper):
    """Shows the last frames of each leaf, side by side along its first axis or its channels.

    Masks, text, padded values, selected rows, goals and the critic's state are left alone.
    """

    def __init__(self, venv: VecEnv, count: int) -> None:
        inside = stack.read(venv)
        self.count, self._histories = count, _histories(inside, count)
        if not self._histories:
            raise ValueError(
                "frames= leaves masks, text and padded values alone, and this observation has "
                "nothing else. Leave it out."
            )
        spec = inside.spec
        for path, history in self._histories.items():
            spec = with_part(spec, path, history.spec)
        super().__init__(venv, to_space(spec))

    def reset(self) -> Value:
        """Start all episodes."""
        starts = {path: history.start for path, history in self._histories.items()}
        return _tree.at_paths(starts)(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        """A last observation comes with the frames before it."""
        observations, rewards, dones, infos = self.venv.step_wait()
        histories = self._histories.items()
        for row in np.flatnonzero(dones).tolist():
            if "terminal_observation" in infos[row]:
                end = _tree.at_paths({path: partial(h.ending, row) for path, h in histories})
                infos[row]["terminal_observation"] = end(infos[row]["terminal_observation"])
        follow = _tree.at_paths({path: partial(h.follow, ended=dones) for path, h in histories})
        return follow(observations), rewards, dones, infos


def _histories(inside: stack.Stack, count: int) -> dict[_tree.Path, _History]:
    return {
        path: _History(leaf, count)
        for path, leaf in _tree.leaves(inside.spec)
        if not (inside.top.role(path) or path in GOALS or leaf.meta.get(CRITIC_ONLY))
        and SELECTED_BY not in leaf.meta
    }


@stack.entry_of(LastFrames)
class _LastFrames(stack.Entry):
    """The self-check runs copies of its histories, on one row."""

    converts = True
    env: LastFrames

    def read_observation_steps(self) -> Sequence[Step]:
        return [Leafwise({path: history.step for path, history in self.env._histories.items()})]

    def observe(self, observation: Value, is_first: bool) -> Value:
        def stacked(history: _History, frame: np.ndarray) -> np.ndarray:
            batch = np.asarray(frame)[None]
            if is_first:
                return history.start(batch)[0]
            return history.follow(batch, np.array([False]))[0]

        stackers = {path: partial(stacked, history) for path, history in self._copies.items()}
        return _tree.at_paths(stackers)(observation)

    @cached_property
    def _copies(self) -> dict[_tree.Path, _History]:
        return {path: copy.copy(history) for path, history in self.env._histories.items()}


class NormalizeRewards(VecNormalize):
    """Divides rewards by the running deviation of returns, in which no idle row counts."""

    def __init__(self, venv: VecEnv, gamma: float) -> None:
        # A replay buffer is filled from here, so SB3's transposing of images must lie inside.
        super().__init__(BaseAlgorithm._wrap_env(venv), norm_obs=False, gamma=gamma)

    def _update_reward(self, reward: np.ndarray) -> None:
        self.returns = self.returns * self.gamma + reward
        batch = self.unwrapped
        real = self.returns[~batch.were_idle] if isinstance(batch, BatchVecEnv) else self.returns
        if len(real):
            self.ret_rms.update(real)
