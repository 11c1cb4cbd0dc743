"""What lies at the bottom of a batch, and the questions that it can answer."""

from __future__ import annotations

import contextlib
import enum
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from reprlib import repr as brief
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import (
    AsyncVectorEnv,
    SyncVectorEnv,
    VectorActionWrapper,
    VectorEnv,
    VectorObservationWrapper,
    VectorRewardWrapper,
    VectorWrapper,
)
from gymnasium.wrappers import TransformObservation

from gym_specs import _tree
from gym_specs._arrays import device_of
from gym_specs._host._masks import method_without_arguments, needs_no_arguments
from gym_specs._tree import Value
from gym_specs.convert._internal import (
    class_name,
    single_action_space,
    single_observation_space,
)
from gym_specs.specs import Spec
from gym_specs.stack import Entry, entry_of, read, unwrap
from gym_specs.wrappers._batch._rows import Finals, Info
from gym_specs.wrappers._shell import ObservationShell, own_copy


class Autoreset(enum.Enum):
    """When a row whose episode has ended starts the next one. Gymnasium 1.0 has no such class."""

    NEXT_STEP = "next_step"
    SAME_STEP = "same_step"
    DISABLED = "disabled"

    @staticmethod
    def read(given: object) -> Autoreset:
        """The mode that one of our names, or of Gymnasium's members or their values, stands for."""
        text = str(getattr(given, "value", given)).lower().replace("_", "")
        for mode in Autoreset:
            if text == mode.value.replace("_", ""):
                return mode
        raise ValueError(f"autoreset= must be one of {MODE_NAMES}, got {brief(given)}.")


MODE_NAMES = [mode.value for mode in Autoreset]
_WITHOUT_MEMORY = (
    "gym_specs.AdaptedBatch",
    "gymnasium.DtypeObservation",
    "gymnasium.FilterObservation",
    "gymnasium.FlattenObservation",
    "gymnasium.GrayscaleObservation",
    "gymnasium.RescaleObservation",
    "gymnasium.ReshapeObservation",
    "gymnasium.ResizeObservation",
)
# At the reset of one row, these forget the episodes of all, or count the others twice.
_WITHOUT_PARTIAL_RESETS = (
    "gymnasium.NormalizeObservation",
    "gymnasium.NormalizeReward",
    "gymnasium.RecordEpisodeStatistics",
)


class AsVectorEnv(VectorWrapper):
    """A ``gymnasium.Env`` that steps a whole batch, as the ``VectorEnv`` that wrappers ask for."""

    closed = False

    def __init__(self, env: gym.Env) -> None:
        super().__init__(VectorEnv())
        self.env = env  # type: ignore[assignment]
        self.single_observation_space = single_observation_space(env)
        self.single_action_space = single_action_space(env)

    @property
    def num_envs(self) -> int:  # type: ignore[override]
        """The number of rows."""
        return self.env.get_wrapper_attr("num_envs")  # type: ignore[attr-defined]

    def step(self, actions: Value) -> tuple[Value, Any, Any, Any, Info]:
        """Also transform the last observations, which single wrappers leave as they are."""
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        finals = Finals.of(info, terminated) if isinstance(info, Mapping) else None
        if finals is not None and self._converters:
            info = {**info, finals.key: self._transformed(finals)}
        return observations, rewards, terminated, truncated, info

    @cached_property
    def _converters(self) -> list[gym.ObservationWrapper]:
        """From the inside out. A user's own ``step`` is trusted to see to last observations."""
        return [
            layer
            for layer in reversed(unwrap(self.env))
            if isinstance(layer, gym.ObservationWrapper)
            and type(layer).step.__module__.startswith(("gymnasium.", "gym_specs."))
        ]

    def _transformed(self, finals: Finals) -> Value:
        values = finals.values
        for wrapper in self._converters:
            has_no_state = isinstance(wrapper, (TransformObservation, ObservationShell))
            if finals.are_objects or not has_no_state:
                raise _leaves_finals(wrapper, finals)
            values = wrapper.observation(values)
        return values


entry_of(AsVectorEnv)(Entry)  # No policy acts on what its step changes.


def _leaves_finals(wrapper: object, finals: Finals) -> ValueError:
    return ValueError(
        f"{type(wrapper).__name__} changes the observations, but not the last ones in "
        f"info[{finals.key!r}]. Give it a step() that changes those too, or scale with "
        "gym_specs.wrappers.vector.ScaleObservation."
    )


def _bears_partial_resets(wrapper: Any) -> bool:
    """Whether a vector wrapper keeps nothing of one row that the reset of another could spoil."""
    kind = type(wrapper)
    if class_name(kind) in _WITHOUT_MEMORY:
        return True
    if class_name(kind) == "gym_specs.ScaleObservation":
        return not wrapper.learns
    sees_no_end = kind.step in (VectorActionWrapper.step, VectorRewardWrapper.step)
    return sees_no_end and kind.reset is VectorWrapper.reset


class Simulator:
    """Asks a batch for what Gymnasium's interface leaves open.

    Gymnasium's own two vector environments hold one environment for each row, and any other
    simulator is one object for all.
    """

    # For later checks: what workers last showed, and the frames at which ALE ended episodes.
    _before: Value = None
    _last_frames: np.ndarray | float = np.inf

    def __init__(self, env: VectorEnv) -> None:
        self.size, self._layers = env.num_envs, unwrap(env)
        self.base = self._layers[-1]

    @property
    def has_rows(self) -> bool:
        """Whether it holds one environment for each row."""
        return isinstance(self.base, (SyncVectorEnv, AsyncVectorEnv))

    @property
    def name(self) -> str:
        """For messages."""
        return type(self.base).__name__

    def stated_mode(self) -> Autoreset | None:
        """The mode that the simulator itself states, or that an inner ``adapt`` was given."""
        for layer in self._layers:
            if isinstance(vars(layer).get("simulator"), Simulator):
                return layer.mode
        stated = getattr(self.base, "autoreset_mode", None)
        # ALE writes its mode into the dict that every class without its own inherits.
        if stated is None and self.base.metadata is not VectorEnv.metadata:
            stated = self.base.metadata.get("autoreset_mode")
        if stated is not None:
            return Autoreset.read(stated)
        is_of_version_1_0 = not hasattr(gym.vector, "AutoresetMode")
        return (
            Autoreset.NEXT_STEP if is_of_version_1_0 and isinstance(self.base, VectorEnv) else None
        )

    def check_mode(self, given: Autoreset | None) -> None:
        """Gymnasium's own classes know their mode. Others may have inherited a wrong one."""
        is_gymnasiums = all(class_name(type(w)).startswith("gymnasium.") for w in self._layers)
        stated = self.stated_mode() if self.has_rows and is_gymnasiums else None
        if stated is not None and given is not stated:
            raise ValueError(
                f"This {self.name} has the mode {stated.value!r}. Leave autoreset= out."
            )

    def device_behind(self, observations: Value) -> torch.device | None:
        """Where it takes its actions, or None for arrays. Our scaler may show them elsewhere."""
        scalers = (layer for layer in self._layers if "_inner_device" in vars(layer))
        return next((scaler._inner_device for scaler in scalers), device_of(observations))

    @property
    def is_bare(self) -> bool:
        """Whether no vector wrapper lies around it."""
        return not any(
            isinstance(w, VectorWrapper) and type(w) is not AsVectorEnv for w in self._layers
        )

    def check_finals(
        self, spec: Spec, finals: Finals, observations: Value, truncated: Value
    ) -> None:
        """Refuse last observations that a wrapper has passed over, or a worker has overwritten."""
        for layer in self._layers:
            if type(layer).step is VectorObservationWrapper.step:
                raise _leaves_finals(layer, finals)
        if not isinstance(self.base, AsyncVectorEnv) or self._before is None:
            return
        paths = [path for path, leaf in _tree.leaves(spec) if leaf.dtype is not None]
        for row in np.flatnonzero(truncated & finals.flags):
            for path in paths:
                last = _tree.get(finals.values[row], path)
                first, before = (_tree.get(x, path)[row] for x in (observations, self._before))
                is_suspect = np.array_equal(last, first) and not np.array_equal(last, before)
                if is_suspect and path in self._reused_leaves:
                    raise ValueError(
                        f"Row {row} reuses its observation's array{_tree.where([path])}, so the "
                        "reset in the same step has overwritten the last observation in its "
                        "worker. Let the environment return a copy, or use another mode."
                    )

    def note(self, observations: Value) -> None:
        """Keep what :meth:`check_finals` needs of a step or a reset."""
        if isinstance(self.base, AsyncVectorEnv):
            self._before = own_copy(observations)

    @cached_property
    def _reused_leaves(self) -> list[_tree.Path]:
        """Those for which two resets give the same memory."""
        with self.one_environment() as env:
            first, second = (dict(_tree.leaves(env.reset()[0])) for _ in range(2))
        arrays = [path for path, leaf in first.items() if isinstance(leaf, np.ndarray)]
        return [path for path in arrays if np.may_share_memory(first[path], second.get(path))]

    def check_filler_steps(self, info: Info, terminated: Value) -> None:
        """In the next step, ALE must have reset each row that it has terminated."""
        if not self._is_ale:
            return
        frames = info["episode_frame_number"]
        if (frames > self._last_frames).any():
            raise ValueError(
                "With life_loss_info=True, ALE ends an episode and plays on, so that a real step "
                'would be lost. Give it autoreset_mode="SameStep", or episodic_life=True instead.'
            )
        self._last_frames = np.where(terminated, frames, np.inf)

    @cached_property
    def _is_ale(self) -> bool:
        return class_name(type(self.base)) == "ale_py.AtariVectorEnv"

    @property
    def can_reset_rows(self) -> bool:
        """Whether a ``reset_mask`` is known to take the place of a row's filler step."""
        if not hasattr(gym.vector, "AutoresetMode") or self.resets_twice:
            return False
        if not all(map(_bears_partial_resets, self._layers[:-1])):
            return False
        if not self._is_ale:
            return type(self.base) in (SyncVectorEnv, AsyncVectorEnv)
        # Only its spec tells whether each end is one of the game, and not just a lost life.
        if self.base.spec is None or self.base.spec.kwargs.get("life_loss_info"):
            return False
        version = re.findall(r"\d+", sys.modules["ale_py"].__version__)
        return tuple(map(int, version)) >= (0, 12, 1)

    def require_partial_resets(self) -> None:
        """For the mode "disabled": refuse the wrappers that are known to go wrong in it."""
        for layer in self._layers:
            if isinstance(layer, VectorEnv) and class_name(type(layer)) in _WITHOUT_PARTIAL_RESETS:
                raise ValueError(
                    f"The vector {type(layer).__name__} goes wrong when only some rows are reset, "
                    'as in the mode "disabled". Wrap each environment instead, or use another mode.'
                )

    def reports_episodes(self) -> bool:
        """Whether a ``Monitor`` or a ``RecordEpisodeStatistics`` inside writes ``"episode"``."""
        if self.has("get_episode_rewards"):
            return True
        return self.has("_stats_key") and self.get("_stats_key", [0]) == ["episode"]

    def are_wrapped(self, kind: type, rows: Sequence[int]) -> list[bool]:
        """For some rows, whether a wrapper of this class lies around their environment."""
        is_around_all = any(isinstance(layer, kind) for layer in self._layers)
        if is_around_all or not self.has_rows:
            return [is_around_all] * len(rows)
        answers = []
        for row in rows:
            with self.one_environment(row) as env:
                answers.append(read(env).find(kind) is not None)
        return answers

    @property
    def resets_twice(self) -> bool:
        """Whether a row that has ended still makes its filler step after a ``reset``."""
        return isinstance(self.base, AsyncVectorEnv) and not self.base.shared_memory

    @contextlib.contextmanager
    def one_environment(self, row: int = 0) -> Iterator[gym.Env]:
        """A row's environment, or for worker processes a new one that is built alike."""
        if isinstance(self.base, SyncVectorEnv):
            yield self.base.envs[row]
        else:
            with contextlib.closing(self.base.env_fns[row]()) as env:
                yield env

    def has(self, name: str) -> bool:
        """Whether it has an attribute. A worker would die of being asked for one that it lacks."""
        return self._owner_of(name) is not None or self._rows_have(name)

    def _rows_have(self, name: str) -> bool:
        return self.has_rows and all(self.base.call("has_wrapper_attr", name))

    def has_method(self, name: str) -> bool:
        """Whether it has a method of this name that needs no arguments."""
        if (owner := self._owner_of(name)) is not None:
            return needs_no_arguments(getattr(owner, name))
        if not self.has(name):
            return False
        with self.one_environment() as env:
            return method_without_arguments(env, name) is not None

    def call_for_batch(self, name: str) -> Any:
        """What such a method gives for all rows: a batch, or a list with one result for each."""
        owner = self._owner_of(name)
        return list(self.base.call(name)) if owner is None else getattr(owner, name)()

    def get(self, name: str, rows: Sequence[int]) -> list[Any]:
        """An attribute for some rows. One of the whole simulator is the same for all."""
        if (owner := self._holder_of(name)) is not None:
            return [getattr(owner, name)] * len(rows)
        self._require(name)
        values = self.base.call("get_wrapper_attr", name)
        return [values[row] for row in rows]

    def set(self, name: str, value: object, rows: Sequence[int]) -> None:
        """Set an attribute of some rows, or of the whole simulator."""
        owner = self._holder_of(name)
        if owner is None and not self.has_rows:
            owner = self.base.unwrapped
        if owner is None:
            self.call("set_wrapper_attr", rows, name, value)
            return
        self._require_all(name, rows)
        setattr(owner, name, value)

    def call(self, name: str, rows: Sequence[int], /, *args: Any, **kwargs: Any) -> list[Any]:
        """A method's results for some rows. One of the whole simulator is called once."""
        self._require(name)
        owner = self._holder_of(name)
        if owner is None and isinstance(self.base, SyncVectorEnv):
            return [self.base.envs[row].get_wrapper_attr(name)(*args, **kwargs) for row in rows]
        self._require_all(name, rows)
        if owner is None:
            return list(self.base.call(name, *args, **kwargs))
        return [getattr(owner, name)(*args, **kwargs)] * self.size

    def _owner_of(self, name: str) -> Any:
        """The outermost layer that has a method for the whole batch, such as that of its masks."""
        return next((layer for layer in self._whole_layers if hasattr(layer, name)), None)

    def _holder_of(self, name: str) -> Any:
        """The innermost layer that has an attribute, or None if the rows or nobody has it."""
        if self._rows_have(name):
            return None
        return next((layer for layer in reversed(self._whole_layers) if hasattr(layer, name)), None)

    @property
    def _whole_layers(self) -> list[Any]:
        """Those that stand for the whole batch. ManiSkill shows its task only as ``unwrapped``."""
        return self._layers[:-1] if self.has_rows else [*self._layers, self.base.unwrapped]

    def _require(self, name: str) -> None:
        if not self.has(name):
            raise AttributeError(f"The environments of {self.name} have no attribute {name!r}.")

    def _require_all(self, name: str, rows: Sequence[int]) -> None:
        if list(rows) != list(range(self.size)):
            raise ValueError(
                f"{self.name} can apply {name!r} only to all its rows, got indices={brief(rows)}. "
                "Leave indices= out."
            )
