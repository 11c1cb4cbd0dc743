"""Wrappers that each put one kind of observation leaf into the form that SB3 reads right."""

from __future__ import annotations

from functools import partial
from reprlib import repr as brief
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree
from gym_specs._arrays import as_array, check_shape, convert
from gym_specs._tree import Value
from gym_specs.convert._internal import declared_spec
from gym_specs.pipeline import (
    GRIDS,
    IDS,
    IMAGES,
    INDICES,
    SCALARS,
    STRINGS,
    Leafwise,
    Pipeline,
    Rule,
    Step,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric
from gym_specs.wrappers._shell import ObservationShell

GOALS = (("achieved_goal",), ("desired_goal",))


class LeafWrapper(ObservationShell):
    """Gives each leaf that one of its ``_rules`` applies to the step of that rule."""

    _rules: ClassVar[tuple[Rule, ...]]

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        RecordConstructorArgs.__init__(self)
        self._build()

    @classmethod
    def _is_needed_by(cls, spec: Spec) -> bool:
        return any(rule.applies(leaf) for _, leaf in _tree.leaves(spec) for rule in cls._rules)

    def _build(self, **options: Any) -> None:
        spec = declared_spec(self.env)
        self._steps: dict[_tree.Path, Step] = {}
        encoders = {}
        for path, leaf in _tree.leaves(spec):
            for rule in self._rules:
                if rule.applies(leaf):
                    self._steps[path] = rule.step(leaf, **options)
                    encoders[path] = partial(_encode_one, leaf, self._steps[path])
        self._follow(Pipeline(spec, [Leafwise(self._steps)]))
        self._encode = _tree.plan(
            _tree.build(lambda path, _: encoders.get(path, _tree.unchanged), spec)
        )
        if self._steps.keys() & GOALS:
            self.compute_reward = self._compute_reward

    def observation(self, observation: Value) -> Value:
        """The observation, with the leaves of this wrapper's kind converted."""
        return self._encode(observation)

    def _compute_reward(self, achieved_goal: Value, desired_goal: Value, info: Any) -> Any:
        """HER passes the goals that it saw, and the environment expects its own."""
        goals = map(self._own_goal, GOALS, (achieved_goal, desired_goal))
        return self.env.get_wrapper_attr("compute_reward")(*goals, info)

    def _own_goal(self, path: _tree.Path, goal: Value) -> Value:
        if path not in self._steps:
            return goal
        own = self._steps[path].decode(goal)
        is_discrete = isinstance(_tree.get(self.env.observation_space, path), gym.spaces.Discrete)
        # HER passes a batch of a Discrete as a column, whether it holds ids or not.
        return own.reshape(-1, 1) if is_discrete and np.ndim(goal) == 2 else own


def _encode_one(leaf: Spec, step: Step, value: Value) -> Value:
    """A step takes batches too, but an environment must show one member of its space."""
    if leaf.dtype is None:
        if not isinstance(value, str):
            raise TypeError(f"Expected a string, got {brief(value)}.")
        return step.encode(value)
    array = as_array(value)
    if array.shape != leaf._shape:
        if leaf.ndim or array.size != 1:
            check_shape(array.shape, leaf._shape)
        array = array.reshape(())
    if isinstance(leaf, Numeric):
        array = convert(array, leaf._low.dtype)
    return step.encode(array)


class FlattenIndices(LeafWrapper):
    """Counts Discrete and MultiDiscrete leaves from 0, in int64, on at most one axis.

    Those that are tagged ID become a Box, of which SB3 makes no one-hot. An index that is out of
    range is a ``ValueError`` from ``reset`` or ``step``.

    :param env: the environment to wrap.
    """

    __module__ = "gym_specs.wrappers"
    _rules = (INDICES, IDS)


class UnsqueezeScalars(LeafWrapper):
    """Gives each Box of shape ``()`` the shape ``(1,)``.

    :param env: the environment to wrap.
    """

    __module__ = "gym_specs.wrappers"
    _rules = (SCALARS,)


class EncodeText(LeafWrapper):
    """Turns strings into ids of a fixed length, padded with 0, and tags them TEXT.

    A Text gives one id per character. A foreign space of strings states no charset and no length,
    so it gives one id per UTF-8 byte.

    :param env: the environment to wrap.
    :param text_length: the most bytes in a string of a foreign space. A longer one is a
        ``ValueError`` from ``reset`` or ``step``.
    :raises ValueError: if ``text_length`` is no positive integer.
    """

    __module__ = "gym_specs.wrappers"
    _rules = (STRINGS,)

    def __init__(self, env: gym.Env, text_length: int = 256) -> None:
        text_length = _config.integer("text_length", text_length, 1)
        ObservationShell.__init__(self, env)
        RecordConstructorArgs.__init__(self, text_length=text_length)
        self._build(text_length=text_length)


class ArrangeImages(LeafWrapper):
    """Rearranges the leaves that SB3 takes for images, so that it leaves them alone.

    PIXELS get their channels first, and a leading axis of size 1 if SB3 would still transpose
    them. Any other uint8 leaf of three axes keeps its shape and values, and becomes int16.

    :param env: the environment to wrap.
    """

    __module__ = "gym_specs.wrappers"
    _rules = (GRIDS, IMAGES)
