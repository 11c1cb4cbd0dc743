"""What export needs of a policy: an answer to check against, and a module to trace."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import nullcontext
from reprlib import repr as brief
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode

from gym_specs import _tree
from gym_specs._arrays import Array, Constants, as_array, as_tensor, cast, is_tracing
from gym_specs._tensors import NUMPY_DTYPES
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.export._noise import Noise, sampled
from gym_specs.export._tracing import (
    EXAMPLE_BATCH,
    NoLazyGradients,
    frozen_copy,
    traceable,
    uncompiled,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Numeric

Memory = tuple[Tensor, ...]


class Predictor(ABC):
    """A policy as its user runs it. An export must give the same actions."""

    #: The name of the algorithm, or of the module's class.
    name: str
    #: The weights behind :meth:`predict`.
    network: nn.Module
    #: Whether :meth:`predict` takes the action mask as an argument, as MaskablePPO's does.
    takes_mask = False
    #: The keys of the observation that it never reads.
    unread_keys: tuple[str, ...] = ()

    @abstractmethod
    def predict(
        self, seen: Value, state: object, is_first: bool, mask: np.ndarray | None
    ) -> tuple[np.ndarray, object]:
        """The deterministic actions for a batch of arrays, and the state for the next call."""

    def check_answer(self, seen: Spec) -> None:  # noqa: B027 (a policy of SB3 needs no check)
        """Refuse a predictor whose answer to such observations has not the form of its actions."""

    @abstractmethod
    def twin(self) -> Predictor:
        """The same predictor on the CPU, with weights of its own."""

    @abstractmethod
    def actor(self) -> Actor:
        """A module with a copy of the weights, which gives the actions of :meth:`predict`."""


class Actor(nn.Module, ABC):
    """A policy's action for batches of tensors, which ``torch.export`` can trace."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        #: The shape of each tensor of recurrent state, for one environment.
        self.memory_shapes: list[tuple[int, int]] = []
        self._shape = space.shape or ()
        self._bounds = None
        if isinstance(space, spaces.Box):
            with np.errstate(over="ignore"):  # Rounded as predict does it, which ONNX would not.
                width = space.high - space.low
            self._bounds = Constants(low=space.low, high=space.high, width=width)

    @abstractmethod
    def as_tensors(self, seen: Value) -> Value:
        """A batch of arrays, as :meth:`forward` takes it."""

    @abstractmethod
    def _choose(
        self, observation: Value, memory: Memory, mask: Tensor | None, noise: Noise | None
    ) -> tuple[Tensor, Memory]:
        """As :meth:`forward`, before the actions get the shape and the bounds of their space."""

    def forward(
        self,
        observation: Value,
        memory: Memory = (),
        mask: Tensor | None = None,
        noise: Noise | None = None,
    ) -> tuple[Tensor, Memory]:
        """The actions and the next memory. Memory has the batch first, and starts as zeros.

        With ``noise``, the actions are sampled.
        """
        with NoLazyGradients() if is_tracing() else nullcontext():
            action, memory = self._choose(observation, memory, mask, noise)
        # torch 2.9 loads weights that require gradients, whatever was saved.
        action = action.detach().reshape(-1, *self._shape)
        if self._bounds is not None:
            action = self._into_bounds(action, self._bounds)
        return action, memory

    def with_scores(
        self, observation: Value, memory: Memory, mask: Tensor | None, noise: Noise | None = None
    ) -> tuple[Tensor, Memory, list[Tensor]]:
        """Also the numbers behind the action: what it chooses from, and last the action itself."""
        with _Choices() as choices:
            action, memory = self(observation, memory, mask, noise)
        return action, memory, [*choices.scores, action]

    def _into_bounds(self, action: Tensor, bounds: Constants) -> Tensor:
        fixed = bounds.like(action)
        action = action.to(torch.promote_types(action.dtype, fixed.low.dtype))
        return torch.minimum(torch.maximum(action, fixed.low), fixed.high)


class _Choices(TorchFunctionMode):
    """Keeps the floats of which the highest is chosen, or which are rounded to flags."""

    def __init__(self) -> None:
        super().__init__()
        self.scores: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        chooses = func in (torch.argmax, Tensor.argmax, torch.round, Tensor.round)
        if chooses and args and args[0].is_floating_point():
            self.scores.append(args[0])
        return func(*args, **(kwargs or {}))


class ModulePredictor(Predictor):
    """Calls a copy of a module in evaluation mode, and clips a Box action to its bounds."""

    def __init__(self, module: nn.Module, action_space: Space) -> None:
        spec = from_space(action_space)
        if not isinstance(spec, (Numeric, CategoricalBase)):
            raise TypeError(
                f"An actor gives one tensor, and the environment takes {action_space}. Use "
                "gym_specs.adapt(env)."
            )
        self.network, self._space, self._spec = frozen_copy(uncompiled(module)), action_space, spec
        self.name = type(self.network).__name__

    def predict(
        self, seen: Value, state: object, is_first: bool, mask: np.ndarray | None
    ) -> tuple[np.ndarray, object]:
        actions = as_array(_action_in(self.network(_as_tensors(seen))))
        _check_shape(actions, len(next(_tree.leaves(seen))[1]), self._space)
        if isinstance(self._spec, CategoricalBase):
            with _tree.at(("action",)):
                self._spec._indices.checked(actions)
        else:
            actions = actions.clip(self._spec._low, self._spec._high)
        return actions.astype(self._space.dtype), state

    def twin(self) -> ModulePredictor:
        return ModulePredictor(self.network, self._space)

    def actor(self) -> Actor:
        return _ModuleActor(frozen_copy(self.network), self._space)

    def check_answer(self, seen: Spec) -> None:
        with traceable():
            try:
                answer = self.network(seen.zero((EXAMPLE_BATCH,)))
            except Exception:  # The self-check looks for observations on which it is defined.
                return
            _check_shape(_action_in(answer), EXAMPLE_BATCH, self._space)


class _ModuleActor(Actor):
    """Gives indices in the dtype of their space, whatever the module's own is."""

    def __init__(self, module: nn.Module, space: Space) -> None:
        super().__init__(space)
        self.module, self._spec = module, from_space(space)

    def as_tensors(self, seen: Value) -> Value:
        return _as_tensors(seen)

    def _choose(
        self, observation: Value, memory: Memory, mask: Tensor | None, noise: Noise | None
    ) -> tuple[Tensor, Memory]:
        answer = self.module(observation)
        if noise is not None and not isinstance(answer, Distribution):
            raise TypeError(
                "stochastic=True needs a distribution, and the actor returns actions. Let it "
                "return a Distribution, or leave that option out."
            )
        action = _action_in(answer) if noise is None else sampled(answer, noise)
        if not isinstance(self._spec, CategoricalBase):
            return action, memory
        if action.is_floating_point():  # The mode of a Bernoulli is NaN at a tie.
            action = action.nan_to_num(0)
        return cast(action, NUMPY_DTYPES[self._spec._dtype]), memory


def _as_tensors(seen: Value) -> Value:
    # Copies, since a module may write to its input.
    return _tree.build(lambda _, leaf: as_tensor(leaf).clone(), seen)


def _action_in(answer: object) -> Tensor:
    if isinstance(answer, Distribution):
        try:
            return answer.mode
        except NotImplementedError:
            raise TypeError(
                f"The actor returns a {type(answer).__name__}, which has no mode. Let it return "
                "the deterministic action, such as tanh(mean)."
            ) from None
    if not isinstance(answer, Tensor):
        raise TypeError(
            f"An actor returns a tensor of actions or a Distribution, got {brief(answer)}. Export "
            "a module whose forward returns only that."
        )
    return answer


def _check_shape(action: Array, size: int, space: Space) -> None:
    expected = (size, *(space.shape or ()))
    if action.shape != expected:
        raise ValueError(
            f"For {size} observations, actions of {space} have the shape {expected}, and the actor "
            f"gives {tuple(action.shape)}. Return the action itself, such as the argmax of logits, "
            "or a Distribution."
        )
