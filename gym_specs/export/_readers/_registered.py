"""The wrappers that users have taught an agent."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from reprlib import repr as brief
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from gym_specs import _tree
from gym_specs._arrays import all_placed, as_array, as_tensor, device_of, stack_rows
from gym_specs._tree import Function, Value
from gym_specs.convert import action_spec, observation_spec
from gym_specs.export._checks._sampling import sample
from gym_specs.export._readers._reading import Reader, Reading, stateless
from gym_specs.export._steps._memory import no_inverse
from gym_specs.pipeline import Step
from gym_specs.specs import Spec

# Takes the wrapper and a batch of tensors, in dicts and tuples as its space has them.
OnTensors = Callable[[Any, Value], Value]

REGISTERED_READERS: dict[type, Reader] = {}
_BASES = (gym.Env, gym.Wrapper, gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper)
_SAMPLES, _TOLERANCE = 32, 1e-4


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
    REGISTERED_READERS[cls] = partial(_read, observation, action)


def _read(
    observation: OnTensors | None, action: OnTensors | None, wrapper: Any, spec: Spec
) -> Reading:
    seen, taken, observe, act = [], [], _tree.unchanged, _tree.unchanged
    if observation is not None:
        observe, target = wrapper.observation, observation_spec(wrapper)
        mapping = _checked(wrapper, "observation", observation, spec, target)
        seen.append(MapObservations(*mapping, target))
    if action is not None:
        act, source = wrapper.action, action_spec(wrapper)
        mapping = _checked(wrapper, "action", action, source, action_spec(wrapper.env))
        taken.append(MapActions(*mapping, source))
    return Reading(seen, stateless(observe), taken, act)


def _checked(
    wrapper: Any, method: str, given: OnTensors, source: Spec, target: Spec
) -> tuple[str, Function, list[Value]]:
    """The wrapper's name, the function, and its results on samples, which are the method's."""

    def function(batch: Value) -> Value:
        # Copies, since the function may write to its argument.
        tensors = _tree.build(lambda _, x: x if x is None else as_tensor(x).clone(), batch)
        result = _tree.zip_leaves(lambda leaf, x: x.to(leaf.dtype), target, given(wrapper, tensors))
        return all_placed(result, device_of(batch))

    name, rng = type(wrapper).__name__, np.random.default_rng(0)
    if any(leaf.dtype is None for spec in (source, target) for _, leaf in _tree.leaves(spec)):
        raise TypeError(
            f"register_wrapper takes arrays, and the {method} of {name} holds other objects. "
            f"Export with outside={name}."
        )
    rows = [sample(source, rng) for _ in range(_SAMPLES)]
    with torch.no_grad():
        ours = function(stack_rows(rows))
    for position, row in enumerate(rows):
        theirs = getattr(wrapper, method)(copy.deepcopy(row))
        for path, column in _tree.leaves(ours):
            expected = as_array(_tree.get(theirs, path))
            if not _agree(column[position : position + 1], expected):
                raise ValueError(
                    f"The registered {method}= of {name} gives {brief(column[position].tolist())}"
                    f"{_tree.where([path])} for {brief(row)}, and the wrapper's own method gives "
                    f"{brief(expected.tolist())}. Make the two agree."
                )
    return name, function, [column.tobytes() for _, column in _tree.leaves(ours)]


def _agree(row: np.ndarray, expected: np.ndarray) -> bool:
    if row.shape != (1, *expected.shape):
        return False
    share = _TOLERANCE if row.dtype.kind == "f" else 0
    return np.allclose(row, expected, share, share, equal_nan=True)


@dataclass(frozen=True, eq=False)
class _Registered(Step):
    """A user's function. Two are equal if they agree on the samples. No file holds one."""

    wrapper: str
    function: Function
    samples: list[Value]
    target: Spec

    def output_spec(self, spec: Spec) -> Spec:
        return self.target

    def to_config(self) -> dict[str, Any]:
        return {"type": type(self).__name__, "params": [self.wrapper, self.samples]}


class MapObservations(_Registered):
    """Encodes with the function."""

    def encode(self, x: Value) -> Value:
        return self.function(x)

    def decode(self, y: Value) -> Value:
        raise no_inverse(self.wrapper)


class MapActions(_Registered):
    """Decodes with the function."""

    def encode(self, x: Value) -> Value:
        raise no_inverse(self.wrapper)

    def decode(self, y: Value) -> Value:
        return self.function(y)
