"""SB3's vector wrappers, as steps. They are known by name, since nothing here imports SB3."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import numpy as np

from gym_specs import _tree
from gym_specs._arrays import FLOAT32, row_at, stack_rows
from gym_specs._tree import Function, Value
from gym_specs.convert import from_space
from gym_specs.export._readers._reading import (
    Reader,
    Reading,
    casts,
    has_seen_nothing,
    normalizing,
    stateless,
)
from gym_specs.export._steps._arithmetic import Clip
from gym_specs.export._steps._frames import StackFrames
from gym_specs.export._steps._unseen import AddUnseen
from gym_specs.pipeline import CHANNELS_TO_FRONT, Chain, Leafwise, Regroup, Step
from gym_specs.specs import Spec


def _on_batch_of_one(convert: Function, observation: Value) -> Value:
    return row_at(convert(stack_rows([observation])), 0)


def _vec_normalize(wrapper: Any, spec: Spec) -> Reading:
    if not wrapper.norm_obs:
        return Reading()
    if isinstance(wrapper.obs_rms, dict):
        moments = {(key,): wrapper.obs_rms[key] for key in wrapper.norm_obs_keys or ()}
    else:
        moments = {(): wrapper.obs_rms}
    clip = Clip(np.array(-wrapper.clip_obs, FLOAT32), np.array(wrapper.clip_obs, FLOAT32))
    steps: dict[_tree.Path, Step] = {
        path: Chain((normalizing(part, wrapper.epsilon, _tree.get(spec, path)), clip))
        for path, part in moments.items()
    }
    return Reading(
        [Leafwise(steps)],
        stateless(partial(_on_batch_of_one, wrapper.normalize_obs)),
        learns=wrapper.training,
        is_blank=any(map(has_seen_nothing, moments.values())),
        has_only_reset=any(part.count < wrapper.num_envs + 1 for part in moments.values()),
    )


def stackers_of(wrapper: Any) -> dict[_tree.Path, Any]:
    """The object that stacks each leaf."""
    by_key = getattr(wrapper.stacked_obs, "sub_stacked_observations", None)
    if by_key is None:
        return {(): wrapper.stacked_obs}
    return {(key,): stacker for key, stacker in by_key.items()}


def _vec_frame_stack(wrapper: Any, spec: Spec) -> Reading:
    stackers, steps = stackers_of(wrapper), {}
    for path, stacker in stackers.items():
        leaf, dtype = _tree.get(spec, path), stacker.stacked_obs.dtype
        axis = -leaf.ndim if stacker.channels_first else -1
        stack = StackFrames(stacker.n_stack, axis, np.zeros(leaf.shape, dtype))
        steps[path] = Chain((*casts(leaf, dtype), stack))
        stackers[path] = copy.copy(stacker)
        stackers[path].stacked_obs = stacker.stacked_obs[:1].copy()

    def observe(observation: Value, is_first: bool) -> Value:
        def stacked(path: _tree.Path, frame: Value) -> np.ndarray:
            batch = np.asarray(frame)[None]
            if is_first:
                return stackers[path].reset(batch)[0].copy()
            return stackers[path].update(batch, np.array([False]), [{}])[0][0].copy()

        return _tree.build(stacked, observation)

    return Reading([Leafwise(steps)], observe)


def _vec_transpose_image(wrapper: Any, spec: Spec) -> Reading:
    if wrapper.skip:
        return Reading()
    keys = getattr(wrapper, "image_space_keys", None)
    paths: list[_tree.Path] = [()] if keys is None else [(key,) for key in keys]
    step = Leafwise(dict.fromkeys(paths, CHANNELS_TO_FRONT))
    return Reading([step], stateless(wrapper.transpose_observations))


def _vec_extract_dict_obs(wrapper: Any, spec: Spec) -> Reading:
    step = Regroup(_tree.nesting_of(spec), None, {(): (wrapper.key,)})
    return Reading([step], stateless(lambda observation: observation[wrapper.key]))


def _with_state(wrapper: Any, spec: Spec) -> Reading:
    leaf = from_space(wrapper.observation_space[wrapper.key])
    member = leaf.to_numpy(leaf.zero())
    return Reading([AddUnseen(wrapper.key, leaf)], stateless(lambda x: {**x, wrapper.key: member}))


SB3_READERS: dict[str, Reader] = {
    "gym_specs.WithState": _with_state,
    "stable_baselines3.VecExtractDictObs": _vec_extract_dict_obs,
    "stable_baselines3.VecFrameStack": _vec_frame_stack,
    "stable_baselines3.VecNormalize": _vec_normalize,
    "stable_baselines3.VecTransposeImage": _vec_transpose_image,
}
