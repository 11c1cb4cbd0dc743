"""The entries of sb3-contrib, rl-zoo, MiniGrid and Minari. They go by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gym_specs import _tree
from gym_specs._arrays import FLOAT64
from gym_specs._tree import Value
from gym_specs.pipeline import (
    AddClock,
    AddLastAction,
    Cast,
    Chain,
    Concatenate,
    Leafwise,
    Multiply,
    NoteAction,
    Regroup,
    Rescale,
    Smooth,
    StackFrames,
    Step,
)
from gym_specs.stack._entry import Entry, ObservationEntry, entry_of
from gym_specs.stack._parts import Remembering, casts, dtype_of, whole

_PAIR = (None, None)

# These change neither observations nor actions.
entry_of(
    "minari.DataCollector",
    "rl_zoo3.DelayedRewardWrapper",
    "rl_zoo3.PatchedTimeLimit",
    "rl_zoo3.TruncatedOnSuccessWrapper",
)(Entry)


@entry_of("minigrid.ImgObsWrapper")
class ImgObsWrapper(ObservationEntry):
    """Keeps only the image."""

    def read_observation_steps(self) -> Sequence[Step]:
        return [Regroup(_tree.nesting_of(self.spec), None, {(): ("image",)})]


@entry_of("rl_zoo3.MaskVelocityWrapper")
class MaskVelocityWrapper(ObservationEntry):
    """Sets the velocities to 0."""

    def read_observation_steps(self) -> Sequence[Step]:
        return whole(Multiply(np.array(self.env.mask)))


@entry_of("sb3_contrib.TimeFeatureWrapper")
class TimeFeatureWrapper(Remembering):
    """Appends the share of time that is left to a vector, or to the key "observation"."""

    overwrites_space = True

    def read_observation_steps(self) -> Sequence[Step]:
        path = () if _tree.members(self.spec) is None else ("observation",)
        leaf, dtype = _tree.get(self.spec, path), np.dtype(self.env.dtype)
        slope = 0.0 if self.env._test_mode else -1 / self.env._max_steps
        time_left = Chain((Rescale(np.array(slope), np.array(1.0)), Cast(FLOAT64, dtype)))
        joining = Concatenate(_PAIR, (leaf._shape[0], 1), (dtype_of(leaf), dtype))
        return [Leafwise({path: Chain((AddClock(), Leafwise({(1,): time_left}), joining))})]

    @staticmethod
    def original_space(env: Any, space: Space) -> Space:
        if not isinstance(space, spaces.Dict):
            return _first_numbers(space, -1)
        parts = {**space.spaces, "observation": _first_numbers(space["observation"], -1)}
        return spaces.Dict(list(parts.items()))


@entry_of("rl_zoo3.HistoryWrapper")
class HistoryWrapper(Remembering):
    """Shows the last observations and the last actions, as one vector."""

    overwrites_space = shows_actions = True

    def read_observation_steps(self) -> Sequence[Step]:
        histories, horizon = (self.env.obs_history, self.env.action_history), self.env.horizon
        dtypes, widths = tuple(h.dtype for h in histories), tuple(h.size for h in histories)
        blanks = [np.zeros(history.size // horizon, history.dtype) for history in histories]
        adding = AddLastAction(blanks[1].shape, dtypes[1], type(self.env).__name__)
        stacking = Leafwise({(n,): StackFrames(horizon, -1, blanks[n]) for n in range(2)})
        joining = Concatenate(_PAIR, widths, dtypes)
        return whole(*casts(self.spec, dtypes[0]), adding, stacking, joining)

    def read_action_steps(self) -> Sequence[Step]:
        return whole(NoteAction(self.env.action_history.dtype))

    def act(self, action: Value, is_first: bool) -> Value:
        return self.replay.note(action)

    @staticmethod
    def original_space(env: Any, space: Space) -> Space:
        return _first_numbers(space, env.obs_history.size // env.horizon)


def _first_numbers(box: Any, count: int) -> Space:
    return spaces.Box(box.low[:count], box.high[:count], dtype=box.dtype)


@entry_of("rl_zoo3.ActionSmoothingWrapper")
class ActionSmoothingWrapper(Remembering):
    """Passes on a moving average of the actions."""

    def read_action_steps(self) -> Sequence[Step]:
        return whole(Smooth(float(self.env.smoothing_coef), type(self.env).__name__))

    def observe(self, observation: Value, is_first: bool) -> Value:
        return observation

    def act(self, action: Value, is_first: bool) -> Value:
        return self.replay.act(action, is_first)
