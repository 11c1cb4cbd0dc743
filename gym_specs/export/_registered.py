"""The wrappers that users have taught an agent."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from reprlib import repr as brief
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch

from gym_specs import _tree
from gym_specs._arrays import (
    FLOAT32,
    FLOAT64,
    all_to_device,
    as_array,
    as_tensor,
    device_of,
    row_at,
    stack_rows,
)
from gym_specs._tree import Value
from gym_specs.convert import action_spec
from gym_specs.convert._internal import declared_spec
from gym_specs.export._sampling import sample
from gym_specs.pipeline import Step, no_inverse
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric
from gym_specs.stack import Entry, entry_of, unwrap

# Takes the wrapper and a batch of tensors, in dicts and tuples as its space has them.
OnTensors = Callable[[Any, Value], Value]

_BASES = (gym.Env, gym.Wrapper, gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper)
_SAMPLES, _TOLERANCE = 32, 1e-4
_TIMESTAMP = 1.7e9


def register_wrapper(
    cls: type[gym.Wrapper], observation: OnTensors | None = None, action: OnTensors | None = None
) -> None:
    """Teach :func:`export_agent` and :func:`conversion_of` a wrapper without state.

    Each function takes the wrapper and a batch of tensors, and maps it as the wrapper's method of
    that name maps one value. Every export holds it against that method.

    :param cls: an ``ObservationWrapper`` or an ``ActionWrapper``. It covers its subclasses, unless
        they override that method.
    :param observation: from the inner environment's observations to the wrapper's.
    :param action: from the wrapper's actions to the inner environment's.
    :raises TypeError: for a class with a ``step`` or a ``reset`` of its own, or if the functions
        are not those of its methods.

    >>> class Doubled(gym.ObservationWrapper):
    ...     def observation(self, observation):
    ...         return 2 * observation
    >>> register_wrapper(Doubled, observation=lambda wrapper, batch: 2 * batch)
    >>> conversion_of(Doubled(gym.make("MountainCar-v0"))).encode_observations([[0.25, 0]]).tolist()
    [[0.5, 0.0]]
    """
    if not (isinstance(cls, type) and issubclass(cls, (gym.ObservationWrapper, gym.ActionWrapper))):
        raise TypeError(
            f"Expected a subclass of ObservationWrapper or ActionWrapper, got {brief(cls)}. For "
            "any other wrapper, export with outside= or ignore=."
        )
    own = {name for kind in cls.__mro__ if kind not in _BASES for name in vars(kind)}
    if stateful := sorted(own & {"step", "reset"}):
        raise TypeError(
            f"{cls.__name__} has its own {' and '.join(stateful)}, so it may keep a state that an "
            f"agent would lack. Export with outside={cls.__name__}."
        )
    for name, function in (("observation", observation), ("action", action)):
        if (name in own) != callable(function):
            advice = f"Give {name}= a function" if name in own else f"Leave {name}= out"
            has = "has the" if name in own else "has no"
            raise TypeError(f"{cls.__name__} {has} method {name!r}. {advice}.")
    given = {"observation": observation, "action": action}

    @entry_of(cls)
    class Taught(_Registered):
        """The entry of this one class."""

        functions: ClassVar = {name: one for name, one in given.items() if one is not None}


class _Registered(Entry):
    """The entry of a wrapper whose methods a user has written again, for tensors."""

    converts = is_opaque = is_users = True
    # By the name of the method that each stands for.
    functions: ClassVar[dict[str, OnTensors]]

    def read_observation_steps(self) -> Sequence[Step]:
        if (function := self.functions.get("observation")) is None:
            return []
        return [MapObservations(self.env, function, self.spec, declared_spec(self.env))]

    def read_action_steps(self) -> Sequence[Step]:
        if (function := self.functions.get("action")) is None:
            return []
        return [MapActions(self.env, function, action_spec(self.env), action_spec(self.env.env))]

    def observe(self, observation: Value, is_first: bool) -> Value:
        return self._copy.observation(observation) if self.observation_steps else observation

    def act(self, action: Value, is_first: bool) -> Value:
        return self._copy.action(action) if self.action_steps else action

    @cached_property
    def _copy(self) -> Any:
        return _copy_of(self.env)

    def check(self) -> None:
        for step in (*self.observation_steps, *self.action_steps):
            assert isinstance(step, _UsersStep)
            step.check()


@dataclass(frozen=True, eq=False)
class _UsersStep(Step):
    """A user's function, from ``source`` to ``target``. No file holds one.

    Two are equal if they agree on some samples.
    """

    # The wrapper's method that the function stands for.
    method: ClassVar[str]

    wrapper: gym.Wrapper
    function: OnTensors
    source: Spec
    target: Spec

    def check(self) -> None:
        """Raise unless the function gives what the method does, on the samples."""
        name, specs = type(self.wrapper).__name__, (self.source, self.target)
        if any(leaf.dtype is None for spec in specs for _, leaf in _tree.leaves(spec)):
            raise TypeError(
                f"register_wrapper takes arrays, and the {self.method} of {name} holds other "
                f"objects. Export with outside={name}."
            )
        for position, row in enumerate(self._samples):
            theirs = self._by_method(row)
            for path, column in _tree.leaves(self._results):
                expected = as_array(_tree.get(theirs, path))
                if not _agree(column[position : position + 1], expected):
                    raise ValueError(
                        f"The registered {self.method}= of {name} gives "
                        f"{brief(column[position].tolist())}{_tree.where([path])} for "
                        f"{brief(row)}, and the wrapper's own method gives "
                        f"{brief(expected.tolist())}. Make the two agree."
                    )

    def to_config(self) -> dict[str, Any]:
        results = [column.tobytes() for _, column in _tree.leaves(self._results)]
        return {"type": type(self).__name__, "params": [type(self.wrapper).__name__, results]}

    def _by_method(self, row: Value) -> Value:
        return getattr(self._for_method, self.method)(copy.deepcopy(row))

    # Each may count its calls, which must reach neither the other nor the user's wrapper.

    @cached_property
    def _for_method(self) -> gym.Wrapper:
        return _copy_of(self.wrapper)

    @cached_property
    def _for_function(self) -> gym.Wrapper:
        return _copy_of(self.wrapper)

    def _apply(self, batch: Value) -> Value:
        # Copies, since the function may write to its argument.
        tensors = _tree.build(lambda _, x: x if x is None else as_tensor(x).clone(), batch)
        result = self.function(self._for_function, tensors)
        typed = _tree.zip_leaves(lambda leaf, x: x.to(leaf.dtype), self.target, result)
        return all_to_device(typed, device_of(batch))

    @cached_property
    def _samples(self) -> list[Value]:
        rng = np.random.default_rng(0)
        return [sample(self.source, rng) for _ in range(_SAMPLES)]

    @cached_property
    def _results(self) -> Value:
        with torch.no_grad():
            return self._apply(stack_rows(self._samples))


class MapObservations(_UsersStep):
    """Encodes with the function."""

    method = "observation"

    def output_spec(self, spec: Spec) -> Spec:
        return self.target

    def encode(self, x: Value) -> Value:
        return self._apply(x)

    def decode(self, y: Value) -> Value:
        raise no_inverse(type(self.wrapper).__name__)

    def agrees_on(self, batch: Value) -> bool:
        """Whether the function gives what the method does, for a batch of one."""
        theirs, ours = self._by_method(row_at(batch, 0)), _tree.leaves(self.encode(batch))
        return all(_agree(column, as_array(_tree.get(theirs, path))) for path, column in ours)

    def check_in_float32(self) -> None:
        """Raise if the result hangs on digits that float32 lacks, in values as large as a time."""
        rng = np.random.default_rng(0)

        def late(path: _tree.Path, leaf: Spec) -> Value:
            column = _tree.get(samples, path)
            if not isinstance(leaf, Numeric) or leaf.dtype is not torch.float64:
                return column
            top = np.clip(_TIMESTAMP, leaf._low, leaf._high)
            return (top - rng.random(column.shape)).clip(leaf._low, leaf._high)

        def rounded(_: _tree.Path, x: np.ndarray) -> np.ndarray:
            return x.astype(FLOAT32).astype(FLOAT64) if x.dtype == FLOAT64 else x

        samples = stack_rows(self._samples)
        exact = _tree.build(late, self.source)
        with torch.no_grad():
            ours, theirs = self.encode(_tree.build(rounded, exact)), self.encode(exact)
        for path, x in _tree.leaves(ours):
            if not np.allclose(x, _tree.get(theirs, path), 0.01, 0.01, equal_nan=True):
                name = type(self.wrapper).__name__
                raise ValueError(
                    f"portable=True has no float64, which {name} needs for numbers as large as its "
                    "space allows, such as timestamps. If they are smaller, declare their bounds. "
                    f"Otherwise pass outside={name}, or leave that option out."
                )


class MapActions(_UsersStep):
    """Decodes with the function."""

    method = "action"

    def output_spec(self, spec: Spec) -> Spec:
        return self.source

    def encode(self, x: Value) -> Value:
        raise no_inverse(type(self.wrapper).__name__)

    def decode(self, y: Value) -> Value:
        return self._apply(y)


def _copy_of(wrapper: gym.Wrapper) -> gym.Wrapper:
    """A wrapper with attributes of its own, around the same environment."""
    copied = copy.copy(wrapper)
    shared: dict[int, object] = {id(inner): inner for inner in unwrap(wrapper.env)}
    for name, value in vars(wrapper).items():
        with contextlib.suppress(Exception):  # Such as a lock or an open file, which stays shared.
            vars(copied)[name] = copy.deepcopy(value, {**shared, id(wrapper): copied})
    return copied


def _agree(row: np.ndarray, expected: np.ndarray) -> bool:
    if row.shape != (1, *expected.shape):
        return False
    share = _TOLERANCE if row.dtype.kind == "f" else 0
    return np.allclose(row, expected, share, share, equal_nan=True)
