"""The wrapper that scales observations, and what it shares with its vector twin."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, SupportsFloat, cast

import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _config, _tree, stack
from gym_specs._arrays import FLOAT32, FLOAT64, as_array
from gym_specs._tree import Value
from gym_specs.convert._internal import AnyEnv, declared_spec
from gym_specs.scalers import ObservationScaler
from gym_specs.scalers._internal import MomentScaler, ScalerLike, Stream, is_learning
from gym_specs.wrappers._leaves import GOALS
from gym_specs.wrappers._shell import with_own_last


class Scaling:
    """What the single and the vector wrapper share."""

    def __init__(
        self,
        env: AnyEnv,
        scaler: ScalerLike,
        device: torch.device | str | None,
        update: bool | None,
        elements: bool | None,
        batch: tuple[int, ...] = (),
    ) -> None:
        elements = None if elements is None else _config.flag("elements", elements)
        inside, spec = stack.read(env), declared_spec(env)
        normalized, masks = inside.is_standardized, inside.masks
        self._stream = Stream(spec, scaler, device, normalized, elements, batch, masks)
        if update and isinstance(scaler, Mapping):  # It may come from a stored env.spec.
            self._stream.forget_uncounted()
        self.update = update

    @property
    def scaler(self) -> ObservationScaler:
        """The scaler at work: the given object itself, if one was given."""
        return self._stream.scaler

    @property
    def update(self) -> bool | None:
        """Whether standard scalers learn. None leaves it to each of them."""
        return self._update

    @update.setter
    def update(self, update: bool | None) -> None:
        checked = None if update is None else _config.flag("update", update)
        if checked:
            self._stream.require_counts()
        self._update = checked

    @property
    def learns(self) -> bool:
        """Whether the next observation will change any statistics."""
        return self._update is not False and self._stream.learns(self._update is True)


class ScaleObservation(gym.ObservationWrapper, Scaling, RecordConstructorArgs):
    """Scales each leaf of the observation.

    SB3's ``save`` does not keep its statistics, and HER needs them fixed. A scaler inside the
    policy has neither limit.

    :param env: the environment.
    :param scaler: "auto" for :func:`~gym_specs.scaler_for` the space, the name of one type for
        all numbers that are not pixels, plain data, or a scaler, which is used and not copied.
    :param device: give tensors on this device, and not arrays. Such a wrapper belongs outermost.
    :param update: whether standard scalers learn from each observation. By default they do,
        unless a constructor, ``fit``, a file or ``freeze()`` fixed their statistics.
    :param elements: for "auto" or a name, whether to scale inside a Sequence, a Graph or a OneOf.
        By default those are left alone, with a warning.
    :raises ValueError: if the scaler's keys or shapes do not fit the space, or it would garble an
        action mask. From ``reset`` and ``step``, if an observation does not fit, or a scaler that
        does not learn has no statistics.
    :raises TypeError: if a scaler of one Box stands at anything else.

    >>> ScaleObservation(gym.make("Pendulum-v1")).observation_space
    Box(-1.0, 1.0, (3,), float32)
    """

    __module__ = "gym_specs.wrappers"

    def __init__(
        self,
        env: gym.Env,
        scaler: ScalerLike = "auto",
        *,
        device: torch.device | str | None = None,
        update: bool | None = None,
        elements: bool | None = None,
    ) -> None:
        gym.ObservationWrapper.__init__(self, env)
        Scaling.__init__(self, env, scaler, device, update, elements)
        # Gymnasium compares these with stored records, and older ones have no "elements".
        options = {} if elements is None else {"elements": _config.flag("elements", elements)}
        RecordConstructorArgs.__init__(
            self,
            scaler=self._stream.option,
            device=None if device is None else str(self._stream.device),
            update=self._update,
            **options,
        )
        self.observation_space = self._stream.space
        self._offer_rewards()

    def _offer_rewards(self) -> None:
        if any(path[:1] in GOALS for path in self._stream.shapes):
            self.compute_reward = _RewardOfScaledGoals(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "compute_reward" in state:  # Up to 0.3.0 it did not know its wrapper.
            self._offer_rewards()
        if self.update:
            self._stream.forget_uncounted()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Value, dict[str, Any]]:
        """Reset the environment, and scale the one observation that it shows."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._stream.check(observation)
        return self.observation(observation), info

    def step(self, action: Value) -> tuple[Value, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the environment, and scale the one observation that it shows."""
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        # The usual case is inlined, since each call would cost 5% of the step.
        if terminated is not False or truncated is not False:
            observation = with_own_last(result)[0]
        if (
            type(observation) is not np.ndarray
            or observation.shape != self._stream.box_shape
            or (observation.dtype is not FLOAT32 and observation.dtype is not FLOAT64)
        ):
            self._stream.check(observation)
        return self.observation(observation), reward, terminated, truncated, info

    def observation(self, observation: Value) -> Value:
        """Learn from one observation where that is on, and scale it.

        While nothing learns, it may also be a batch.
        """
        statistics, update = self._stream.direct, self._update
        if statistics is not None:
            if update or (not statistics.state.frozen and update is None):
                return self._stream.learn_directly(statistics, observation, update is True)
            # Statistics.current(), inlined, and without the count, which changes no result.
            held = statistics.buffers
            if held is not None and held.usual_addresses and held.memory == held.cache_key:
                a, a_at, b, b_at, _, _, settings, settings_at = held.usual_addresses
                if a() == a_at and b() == b_at and settings() == settings_at:
                    return statistics.state.formula.on_array(observation)
            if statistics.current().frozen:
                return statistics.state.formula.on_array(observation)
        if update is False:
            return self._stream.transform(observation)
        return self._stream.learn_and_transform(observation, update is True)


class _RewardOfScaledGoals:
    """Passes HER's calls of ``compute_reward`` on, with the goals in the environment's units."""

    def __init__(self, wrapper: ScaleObservation) -> None:
        self._wrapper = wrapper

    def __call__(self, achieved_goal: Value, desired_goal: Value, info: Any) -> Any:
        compute_reward = self._wrapper.env.get_wrapper_attr("compute_reward")
        achieved, desired = GOALS
        goals = self._unscaled(achieved, achieved_goal), self._unscaled(desired, desired_goal)
        # HER shows an achieved goal as a desired one, so it must mean the same there.
        if not np.array_equal(goals[0], self._unscaled(desired, achieved_goal)):
            raise _no_rewards(
                "scales achieved_goal and desired_goal differently",
                "Give each a copy of one fitted scaler",
            )
        return compute_reward(*goals, info)

    def _unscaled(self, path: _tree.Path, goal: Value) -> Value:
        wrapper = self._wrapper
        if not any(scaled[:1] == path for scaled in wrapper._stream.shapes):
            return goal
        if path not in wrapper._stream.shapes:
            raise _no_rewards("scales the parts of a goal", "Make each goal one Box")
        scaler = dict(_tree.leaves(wrapper.scaler))[path]
        can_learn = isinstance(scaler, MomentScaler) and wrapper.update is not False
        if can_learn and (wrapper.update or is_learning(scaler)):
            raise _no_rewards("still learns the statistics of the goals", "Give it a fitted scaler")
        clip = getattr(scaler, "clip", None)
        if clip is not None and (abs(as_array(goal)) >= np.float32(clip)).any():
            raise _no_rewards(f"has clipped a goal to {clip}", "Leave out clip=")
        dtype = _tree.get(cast(gym.spaces.Dict, wrapper.env.observation_space).spaces, path).dtype
        unscaled = scaler.reverse_transform_numpy(goal)
        return (unscaled if dtype.kind == "f" else unscaled.round()).astype(dtype)


def _no_rewards(cause: str, fix: str) -> ValueError:
    return ValueError(
        f"ScaleObservation {cause}, so HER's rewards would be wrong. {fix}, or remove the wrapper "
        "and scale in the policy, as sb3.make does."
    )
