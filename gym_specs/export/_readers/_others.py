"""The wrappers of sb3-contrib, rl-zoo and MiniGrid, as steps. They are known by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gym_specs import _tree
from gym_specs._arrays import FLOAT64
from gym_specs.convert._internal import class_name
from gym_specs.export._readers._reading import Reader, Reading, casts, dtype_of, stateless, whole
from gym_specs.export._readers._replay import Replay
from gym_specs.export._steps._arithmetic import Multiply, Rescale
from gym_specs.export._steps._flatten import Concatenate
from gym_specs.export._steps._frames import StackFrames
from gym_specs.export._steps._memory import AddClock, AddLastAction, NoteAction, Smooth
from gym_specs.pipeline import Cast, Chain, Leafwise, Regroup, Step
from gym_specs.specs import Spec

_PAIR = (None, None)
# The leaf of a Dict to which TimeFeatureWrapper adds.
_TIMED = "observation"


def _time_feature(wrapper: Any, spec: Spec) -> Reading:
    path = () if _tree.members(spec) is None else (_TIMED,)
    leaf, dtype = _tree.get(spec, path), np.dtype(wrapper.dtype)
    slope = 0.0 if wrapper._test_mode else -1 / wrapper._max_steps
    time_left = Chain((Rescale(np.array(slope), np.array(1.0)), Cast(FLOAT64, dtype)))
    joining = Concatenate(_PAIR, (leaf._shape[0], 1), (dtype_of(leaf), dtype))
    steps = Chain((AddClock(), Leafwise({(1,): time_left}), joining))
    return Reading([Leafwise({path: steps})], Replay(wrapper).observe)


def _history(wrapper: Any, spec: Spec) -> Reading:
    dtypes = wrapper.obs_history.dtype, wrapper.action_history.dtype
    widths = wrapper.obs_history.size, wrapper.action_history.size
    zeros = [np.zeros(n // wrapper.horizon, dtype) for n, dtype in zip(widths, dtypes, strict=True)]
    stacks: dict[_tree.Path, Step] = {
        (n,): StackFrames(wrapper.horizon, -1, blank) for n, blank in enumerate(zeros)
    }
    adding = AddLastAction(zeros[1].shape, dtypes[1], type(wrapper).__name__)
    joining, replay = Concatenate(_PAIR, widths, dtypes), Replay(wrapper)
    return Reading(
        whole(*casts(spec, dtypes[0]), adding, Leafwise(stacks), joining),
        replay.observe,
        whole(NoteAction(dtypes[1])),
        replay.note,
        shows_actions=True,
    )


def _action_smoothing(wrapper: Any, spec: Spec) -> Reading:
    step, replay = Smooth(float(wrapper.smoothing_coef), type(wrapper).__name__), Replay(wrapper)
    return Reading(action_steps=whole(step), act=replay.act, restart=replay.restart)


def _mask_velocity(wrapper: Any, spec: Spec) -> Reading:
    return Reading(whole(Multiply(np.array(wrapper.mask))), stateless(wrapper.observation))


def _image_only(wrapper: Any, spec: Spec) -> Reading:
    step = Regroup(_tree.nesting_of(spec), None, {(): ("image",)})
    return Reading([step], stateless(wrapper.observation))


OTHER_READERS: dict[str, Reader] = {
    "minigrid.ImgObsWrapper": _image_only,
    "rl_zoo3.ActionSmoothingWrapper": _action_smoothing,
    "rl_zoo3.HistoryWrapper": _history,
    "rl_zoo3.MaskVelocityWrapper": _mask_velocity,
    "sb3_contrib.TimeFeatureWrapper": _time_feature,
}


def _first_numbers(box: Any, count: int) -> Space:
    return spaces.Box(box.low[:count], box.high[:count], dtype=box.dtype)


def _before_time_feature(wrapper: Any, space: Any) -> Space:
    if not isinstance(space, spaces.Dict):
        return _first_numbers(space, -1)
    parts = {**space.spaces, _TIMED: _first_numbers(space[_TIMED], -1)}
    return spaces.Dict(list(parts.items()))


def _before_history(wrapper: Any, space: Space) -> Space:
    return _first_numbers(space, wrapper.obs_history.size // wrapper.horizon)


# These write their own observation space over that of the environment inside them.
_OVERWRITERS: dict[str, Callable[[Any, Space], Space]] = {
    "rl_zoo3.HistoryWrapper": _before_history,
    "sb3_contrib.TimeFeatureWrapper": _before_time_feature,
}


def overwritten_space(layer: Any, outer: Sequence[Any]) -> Space | None:
    """What a layer really shows, if one of the ``outer`` wrappers has overwritten its space."""
    space = None
    for wrapper in outer:
        names = map(class_name, type(wrapper).__mro__)
        undo = next((_OVERWRITERS[name] for name in names if name in _OVERWRITERS), None)
        if undo is not None and wrapper.env.observation_space is layer.observation_space:
            space = undo(wrapper, layer.observation_space if space is None else space)
    return space
