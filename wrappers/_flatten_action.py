"""Wrappers that put a whole action into one flat space."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree, specs
from gym_specs._arrays import INTEGER_TYPES, Array, as_array, check_shape, library, require
from gym_specs._host._masks import METHOD, as_rows, is_flat_mask, method_without_arguments
from gym_specs._tree import Value
from gym_specs.convert import action_spec
from gym_specs.convert._internal import in_the_order_of
from gym_specs.pipeline import Pipeline
from gym_specs.pipeline.actions import (
    MaskLayout,
    MaskTranslation,
    PackRounded,
    PackScores,
    is_continuous,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase
from gym_specs.wrappers._action_forms import (
    DEFAULT_LEVELS,
    ActionBounds,
    Form,
    LevelCounts,
    action_pipeline,
    can_be_rescaled,
    packed_space,
)
from gym_specs.wrappers._masks import ReadMask, warn_of_order
from gym_specs.wrappers._shell import ActionShell, own_copy

_MANY_SCORES = 4096
_MOST_LISTED_ACTIONS = 1024
_FINITE = (
    "finite numbers (SAC, TD3 and their kin divide by this Box's range, which is 0 or too wide: "
    "use sb3.adapt(env, algorithm=TD3), with action_bounds= for bounds that stand for none)"
)


class PackingShell(ActionShell):
    """Checks a flat action and unpacks it. It translates an inner ``action_masks()``, if any."""

    def _follow(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.action_space = in_the_order_of(self.env.action_space, packed_space(pipeline))
        method = method_without_arguments(self.env, METHOD)
        if method is None:
            return  # MaskablePPO asks whether the method exists.
        self._translation = MaskTranslation(pipeline)
        # A ReadMask gives that warning itself.
        self._doubts_order = not isinstance(getattr(method, "__self__", None), ReadMask)
        self.action_masks = self._action_masks

    def action(self, action: Value) -> Value:
        """The action in the environment's own form."""
        if type(action) in INTEGER_TYPES and 0 <= action < len(self._few_actions):
            return own_copy(self._few_actions[action])
        flat = as_array(action)
        check_shape(flat.shape, self._pipeline.target._shape)
        return self._pipeline.decode(self._checked(flat))

    def _checked(self, flat: Array) -> Array:
        """Actions of the right shape, with any leading axes, as the pipeline decodes them."""
        spec, pack = self._pipeline.target, self._pipeline.steps[-1]
        if isinstance(spec, CategoricalBase):
            return spec._indices.checked(flat)
        if isinstance(pack, PackScores):
            require(flat == flat, flat, "scores that are numbers")
        elif isinstance(pack, PackRounded):
            pack.check(flat)
        elif self._may_get_nan:
            require(library(flat).isfinite(flat), flat, _FINITE)
        return flat

    @cached_property
    def _may_get_nan(self) -> bool:
        box = self._pipeline.target
        return is_continuous(box) and not can_be_rescaled(box)

    @cached_property
    def _few_actions(self) -> list[Value]:
        """What each index of a small Discrete stands for, since to look it up is much quicker."""
        spec = self._pipeline.target
        if type(spec) is not specs.Categorical or spec.n > _MOST_LISTED_ACTIONS:
            return []
        return [self._pipeline.decode(np.array(index)) for index in range(spec.n)]

    def _action_masks(self, *args: Any, **kwargs: Any) -> np.ndarray:
        """One flag for each option of this wrapper's action space, as MaskablePPO takes it."""
        mask, layout = self.env.get_wrapper_attr(METHOD)(*args, **kwargs), self._translation.layout
        if is_flat_mask(mask) and layout.width != len(mask) == self._translation.width:
            self._warn_once_of_order(self._translation.packed_layout)
            return mask
        if (rows := as_rows(mask, 1, layout.width)) is not None:
            mask = rows[0]
            self._warn_once_of_order(layout)
        # MaskablePPO takes a choice without options, as of an idle unit. Only mask= refuses it.
        return self._translation(layout.read(mask, may_be_empty=True))

    def _warn_once_of_order(self, layout: MaskLayout) -> None:
        if self._doubts_order and layout.has_sorted_keys:
            self._doubts_order = False
            warn_of_order(layout)


def is_uniform(spec: Spec) -> bool:
    """Whether the leaves of an action are all discrete spaces, or all Boxes of floats."""
    leaves = [leaf for _, leaf in _tree.leaves(spec)]
    are_discrete = all(isinstance(leaf, CategoricalBase) for leaf in leaves)
    return are_discrete or all(is_continuous(leaf) for leaf in leaves)


class FlattenAction(PackingShell):
    """Joins actions that are all discrete in one MultiDiscrete from 0, or all Boxes in one Box.

    :param env: the environment to wrap.
    :raises TypeError: for any other action, which :class:`PackAction` may take.
    :raises ValueError: for an infinite bound.
    """

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        RecordConstructorArgs.__init__(self)
        pipeline = action_pipeline(action_spec(env))
        if not is_uniform(pipeline.source):
            raise TypeError(
                "FlattenAction joins actions that are all discrete or all Boxes of floats, got "
                f"{env.action_space}. Use PackAction, or wrap the environment in DiscretizeAction."
            )
        self._follow(pipeline)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_packing" in state:  # A pickle of 0.1.0.
            self._follow(action_pipeline(vars(self).pop("_packing")._spec))


class PackAction(PackingShell):
    """Gives any nesting of Box, Discrete, MultiDiscrete, MultiBinary and OneOf one flat form.

    An action is a row of continuous numbers and of choices. Each element of an integer Box is a
    choice, and a OneOf is a choice of branch, plus every branch. A *score Box* lies in [-1, 1]:
    the highest of a choice's scores wins, and a number is rescaled to its bounds. Where the
    form "box" keeps the bounds, it clips what rounding has put past them, and ``step`` refuses NaN
    and any other number outside.

    :param env: the environment to wrap.
    :param form: "any" gives a MultiDiscrete for choices, a Box for numbers, and a score Box for
        both. "box" gives a Box, with scores for any choices. "multi_discrete" and "discrete" give
        that space, with levels for any numbers. A Discrete stays one, unless the form is "box".
    :param num_intervals: how many evenly spaced levels a number gets, both bounds among them:
        an int, or one for each continuous dimension. The forms "any" and "box" have no levels,
        and warn of another value than the default.
    :param action_bounds: ``(low, high)``, for the bounds that are infinite or stand for none.
    :raises TypeError: for a Text, a Sequence, a Graph or a one-hot, with its path.
    :raises ValueError: for a Box without bounds, or an action past the form's size limit.

    >>> env = wrappers.PackAction(gym.make("Pendulum-v1"), "discrete", num_intervals=5)
    >>> env.action_space, env.action(1)
    (Discrete(5), array([-1.], dtype=float32))
    """

    __module__ = "gym_specs.wrappers"

    def __init__(
        self,
        env: gym.Env,
        form: Form = "any",
        *,
        num_intervals: LevelCounts = DEFAULT_LEVELS,
        action_bounds: ActionBounds = None,
    ) -> None:
        super().__init__(env)
        self._follow(action_pipeline(action_spec(env), form, num_intervals, action_bounds))
        if form in ("any", "box") and _config.plain(num_intervals) != DEFAULT_LEVELS:
            _config.warn(
                f"num_intervals has no effect, since numbers stay continuous in the form {form!r}. "
                "For levels, use sb3.adapt(env, algorithm=sb3.FactorizedDQN), whose form PPO takes "
                "too, or DiscretizeAction."
            )
        pack = self._pipeline.steps[-1]
        if form == "box" and isinstance(pack, PackScores) and pack.segments.slots >= _MANY_SCORES:
            _config.warn(
                f"Each option of this action is a score of its own, and {pack.segments.slots:,} "
                "scores are too many for SAC and its kin to explore. Make integers that are "
                "quantities a Box of floats, or use algorithm=sb3.FactorizedDQN."
            )
        options = {"form": form, "num_intervals": num_intervals, "action_bounds": action_bounds}
        RecordConstructorArgs.__init__(self, **_config.plain(options))
