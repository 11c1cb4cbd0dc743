"""What lies at the bottom of a batch, and the questions that it can answer."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Sequence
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
    VectorRewardWrapper,
    VectorWrapper,
)

from gym_specs import _tree
from gym_specs._arrays import device_of
from gym_specs._host._masks import method_without_arguments, needs_no_arguments
from gym_specs._tree import Value
from gym_specs.convert._internal import (
    class_name,
    single_action_space,
    single_observation_space,
)
from gym_specs.stack import unwrap
from gym_specs.wrappers._batch._rows import Finals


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

    def __init__(self, env: VectorEnv) -> None:
        self.size, self._layers = env.num_envs, unwrap(env)
        self.base = self._layers[-1]
        self._has_rows = isinstance(self.base, (SyncVectorEnv, AsyncVectorEnv))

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

    def has_overwritten(self, finals: Finals, rows: np.ndarray) -> bool:
        """Whether an environment has reset into the array of a row's last observation.

        Gymnasium does not copy that. Only in this process can it be seen.
        """
        firsts = getattr(self.base, "_env_obs", None)
        if firsts is None or not finals.are_objects:
            return False
        for row in rows:
            arrays = {id(x) for _, x in _tree.leaves(firsts[row]) if isinstance(x, np.ndarray)}
            if any(id(x) in arrays for _, x in _tree.leaves(finals.values[row])):
                return True
        return False

    @property
    def can_reset_rows(self) -> bool:
        """Whether a ``reset_mask`` is known to take the place of a row's filler step."""
        if not hasattr(gym.vector, "AutoresetMode") or self.resets_twice:
            return False
        return type(self.base) in (SyncVectorEnv, AsyncVectorEnv) and all(
            map(_bears_partial_resets, self._layers[:-1])
        )

    @property
    def resets_twice(self) -> bool:
        """Whether a row that has ended still makes its filler step after a ``reset``."""
        return isinstance(self.base, AsyncVectorEnv) and not self.base.shared_memory

    @contextlib.contextmanager
    def one_environment(self) -> Iterator[gym.Env]:
        """The first row's environment, or for worker processes a new one that is built alike."""
        if isinstance(self.base, SyncVectorEnv):
            yield self.base.envs[0]
        else:
            with contextlib.closing(self.base.env_fns[0]()) as env:
                yield env

    def has(self, name: str) -> bool:
        """Whether it has an attribute. A worker would die of being asked for one that it lacks."""
        if self._owner_of(name) is not None:
            return True
        return self._has_rows and all(self.base.call("has_wrapper_attr", name))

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
        if (owner := self._owner_of(name)) is not None:
            return [getattr(owner, name)] * len(rows)
        self._require(name)
        values = self.base.call("get_wrapper_attr", name)
        return [values[row] for row in rows]

    def set(self, name: str, value: object, rows: Sequence[int]) -> None:
        """Set an attribute of some rows, or of the whole simulator."""
        owner = self._owner_of(name) or (None if self._has_rows else self.base)
        if owner is None:
            self.call("set_wrapper_attr", rows, name, value)
            return
        self._require_all(name, rows)
        setattr(owner, name, value)

    def call(self, name: str, rows: Sequence[int], /, *args: Any, **kwargs: Any) -> list[Any]:
        """A method's results for some rows. One of the whole simulator is called once."""
        self._require(name)
        owner = self._owner_of(name)
        if owner is None and isinstance(self.base, SyncVectorEnv):
            return [self.base.envs[row].get_wrapper_attr(name)(*args, **kwargs) for row in rows]
        self._require_all(name, rows)
        if owner is None:
            return list(self.base.call(name, *args, **kwargs))
        return [getattr(owner, name)(*args, **kwargs)] * self.size

    def _owner_of(self, name: str) -> Any:
        """The layer that has an attribute for the whole batch. The rows' own come first."""
        if self._has_rows and hasattr(gym.Env, name):
            return None
        whole = self._layers[:-1] if self._has_rows else self._layers
        return next((layer for layer in whole if hasattr(layer, name)), None)

    def _require(self, name: str) -> None:
        if not self.has(name):
            raise AttributeError(f"The environments of {self.name} have no attribute {name!r}.")

    def _require_all(self, name: str, rows: Sequence[int]) -> None:
        if list(rows) != list(range(self.size)):
            raise ValueError(
                f"{self.name} can apply {name!r} only to all its rows, got indices={brief(rows)}. "
                "Leave indices= out."
            )
