"""What export needs of a policy: an answer to check against, and a module to trace."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gym_specs._arrays import Constants, is_tracing
from gym_specs._tree import Value
from gym_specs.export._players._noise import Noise
from gym_specs.export._players._tracing import NoLazyGradients
from gym_specs.specs import Spec

Memory = tuple[Tensor, ...]


class Player(ABC):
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
        """Refuse a player whose answer to such observations has not the form of its actions."""

    @abstractmethod
    def twin(self) -> Player:
        """The same player on the CPU, with weights of its own."""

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
