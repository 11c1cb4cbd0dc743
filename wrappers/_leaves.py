"""Wrappers that each put one kind of observation leaf into the form that SB3 reads right."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree, specs
from gym_specs._arrays import as_array, check_shape, convert, limits
from gym_specs._indices import Indices
from gym_specs.convert import observation_spec, to_space
from gym_specs.convert._tags import holds_strings
from gym_specs.preprocessing._text import ByteIds, CharacterIds
from gym_specs.specs import Spec
from gym_specs.specs._categorical import CategoricalBase
from gym_specs.specs._containers import map_leaves
from gym_specs.specs._images import channels_first, is_image, looks_like_image, smallest_side_first
from gym_specs.specs._numeric import Numeric
from gym_specs.wrappers._flatten_keys import remember

# A leaf's new spec, the function that gives its values, and its inverse for any leading axes.
Change = tuple[Spec, Callable[[Any], Any], Callable[[Any], Any]] | None
GOALS = (("achieved_goal",), ("desired_goal",))


class LeafWrapper(gym.ObservationWrapper[Any, Any, Any], RecordConstructorArgs):
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        RecordConstructorArgs.__init__(self)
        spec = observation_spec(env)
        self._changes = {
            path: change for path, leaf in _tree.leaves(spec) if (change := self._change(leaf))
        }

        def change_at(path: _tree.Path, leaf: Spec) -> Any:
            return self._changes.get(path, (leaf, _tree.unchanged))

        self.observation_space = to_space(map_leaves(lambda *leaf: change_at(*leaf)[0], spec))
        self._plan = _tree.plan(_tree.build(lambda *leaf: change_at(*leaf)[1], spec))
        if self._changes.keys() & GOALS:
            self.compute_reward = self._compute_reward

    def _compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        """HER passes the goals that it saw, and the environment expects its own."""
        goals = (
            self._changes[path][2](np.asarray(goal)) if path in self._changes else goal
            for path, goal in zip(GOALS, (achieved_goal, desired_goal), strict=True)
        )
        return self.env.get_wrapper_attr("compute_reward")(*goals, info)

    def _change(self, leaf: Spec) -> Change:
        """What becomes of a leaf, or None to leave it."""
        raise NotImplementedError

    def observation(self, observation: Any) -> Any:
        """The observation, with the leaves of this wrapper's kind converted."""
        return self._plan(observation)


def has_awkward_indices(leaf: Spec) -> bool:
    """Whether SB3 misreads these indices: it counts from 0, on one axis, in their own dtype."""
    if not isinstance(leaf, CategoricalBase) or isinstance(leaf, specs.Binary):
        return False
    overflows = leaf._indices.width > limits(leaf._numpy_dtype)[1]
    is_plain = leaf.ndim == isinstance(leaf, specs.MultiCategorical)
    return bool(leaf._low.any()) or overflows or not is_plain


class FlattenIndices(LeafWrapper):
    """Counts Discrete and MultiDiscrete leaves from 0, in int64, on at most one axis."""

    __module__ = "gym_specs.wrappers"

    def _change(self, leaf: Any) -> Change:
        if not has_awkward_indices(leaf):
            return None
        is_one = isinstance(leaf, specs.Categorical)
        new = specs.Categorical(leaf.n) if is_one else specs.MultiCategorical(leaf._sizes.ravel())
        forward = partial(_from_zero, leaf._indices, new._shape)
        return new._labelled_as(leaf), forward, partial(_from_start, leaf, new.ndim)


def _from_start(leaf: Any, ndim: int, value: np.ndarray) -> np.ndarray:
    value = value.reshape(value.shape[: value.ndim - ndim] + leaf._shape)
    return (value + leaf._low.astype(np.int64)).astype(leaf._numpy_dtype)


def _from_zero(indices: Indices, shape: tuple[int, ...], value: Any) -> Any:
    return indices.checked(as_array(value)).reshape(shape)[()]


class UnsqueezeScalars(LeafWrapper):
    """Gives each Box of shape ``()`` the shape ``(1,)``."""

    __module__ = "gym_specs.wrappers"

    def _change(self, leaf: Spec) -> Change:
        if not isinstance(leaf, Numeric) or leaf.ndim:
            return None
        new = leaf.unsqueeze(0)
        remember(new, scalar=True)
        return new, partial(_as_vector, leaf), partial(np.squeeze, axis=-1)


def _as_vector(leaf: Numeric, value: Any) -> np.ndarray:
    return leaf._numbers(value).reshape(1)


class EncodeText(LeafWrapper):
    """Turns strings into ids of a fixed length, padded with 0, and tags them TEXT.

    A Text gives one id per character. A foreign space of strings states no charset and no length,
    so it gives one id per UTF-8 byte, and a string of more than ``text_length`` bytes is an error.
    """

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env[Any, Any], text_length: int = 256) -> None:
        self._text_length = _config.integer("text_length", text_length, 1)
        RecordConstructorArgs.__init__(self, text_length=self._text_length)
        super().__init__(env)

    def _change(self, leaf: Spec) -> Change:
        if not holds_strings(leaf):
            return None
        ids = CharacterIds(leaf) if isinstance(leaf, specs.Text) else ByteIds(self._text_length)
        dtype = np.uint8 if ids.highest < 255 else np.int32
        new = specs.Bounded(
            0, ids.highest, ids.length, dtype=dtype, metadata="text", meta=leaf.meta
        )
        return new, partial(_as_ids, ids, dtype), _refuse_text_goal


def _refuse_text_goal(_: Any) -> Any:
    raise TypeError(
        "compute_reward would get ids in the place of a text goal. For HER, let the environment "
        "give its goals as numbers."
    )


def _as_ids(ids: Callable[[Any], list[int]], dtype: Any, text: Any) -> np.ndarray:
    return np.array(ids(text), dtype)


class ArrangeImages(LeafWrapper):
    """Rearranges the leaves that SB3 takes for images, so that it leaves them alone.

    PIXELS get their channels first, and a leading axis of size 1 if SB3 would still transpose
    them. Any other uint8 leaf of three axes keeps its shape and values, and becomes int16.
    """

    __module__ = "gym_specs.wrappers"

    def _change(self, leaf: Spec) -> Change:
        if not looks_like_image(leaf):
            return None
        if not is_image(leaf):
            widened = specs.Bounded(0, 255, leaf.shape, dtype=torch.int16)._labelled_as(leaf)
            forward = partial(_arrange, leaf._shape, (0, 1, 2), widened._shape, np.int16)
            return widened, forward, partial(np.asarray, dtype=np.uint8)
        axes = (0, 1, 2) if channels_first(leaf) else (2, 0, 1)
        shape = tuple(leaf._shape[axis] for axis in axes)
        shape = shape if smallest_side_first(shape) else (1, *shape)
        if shape == leaf._shape and channels_first(leaf):
            return None
        new = specs.Unbounded(shape, dtype=torch.uint8)._labelled_as(leaf)
        new.meta["channels"] = "first"
        remember(new, channels_last=not channels_first(leaf), extra_axis=len(shape) == 4)
        forward = partial(_arrange, leaf._shape, axes, shape, np.uint8)
        return new, forward, partial(_put_back, len(shape) == 4, not channels_first(leaf))


def _put_back(extra_axis: bool, channels_last: bool, images: np.ndarray) -> np.ndarray:
    images = images.squeeze(-4) if extra_axis else images
    return np.moveaxis(images, -3, -1) if channels_last else images


def _arrange(old: Any, axes: Any, new: Any, dtype: Any, value: Any) -> np.ndarray:
    grid = convert(as_array(value), np.dtype(np.uint8))
    check_shape(grid.shape, old)
    return grid.transpose(axes).astype(dtype, order="C").reshape(new)
