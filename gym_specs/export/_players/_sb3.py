"""A policy's deterministic action as a module that ``torch.export`` can trace."""

from __future__ import annotations

import copy
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.distributions.utils import lazy_property
from torch.overrides import TorchFunctionMode

from gym_specs._arrays import Constants, is_tracing
from gym_specs._tree import Value

Memory = tuple[Tensor, ...]

# How far up the stack the caller of torch.enable_grad is, seen from a TorchFunctionMode.
_FRAMES_TO_A_SWITCH = 4


def policy_of(model: BaseAlgorithm) -> BasePolicy:
    """The model's policy, also from inside ``torch.compile``."""
    if not isinstance(model, BaseAlgorithm):
        raise TypeError(f"Expected a model of SB3, such as PPO(...), got {type(model).__name__}.")
    return _uncompiled(model.policy)


def is_recurrent(policy: BasePolicy) -> bool:
    return "lstm_states" in inspect.signature(policy._predict).parameters


def is_maskable(policy: BasePolicy) -> bool:
    """Whether ``predict`` takes the mask as an argument, as MaskablePPO's does."""
    return "action_masks" in inspect.signature(policy.predict).parameters


def frozen_copy(policy: BasePolicy) -> BasePolicy:
    """A copy for inference on the CPU, without optimizers and without ``torch.compile``."""
    memo: dict[int, object] = {
        id(value): None
        for module in policy.modules()
        for value in vars(module).values()
        if isinstance(value, torch.optim.Optimizer)
    }
    for module in policy.modules():
        # These only built the networks, and a factory among them may own what cannot be copied.
        if (arguments := vars(module).get("features_extractor_kwargs")) is not None:
            memo[id(arguments)] = arguments
    with _DetachedCopies():
        copied = copy.deepcopy(policy, memo)
    for module in list(copied.modules()):
        for name, child in list(module._modules.items()):
            module._modules[name] = _uncompiled(child)
    copied.set_training_mode(False)
    return copied.cpu().eval().requires_grad_(False)


@contextmanager
def traceable() -> Iterator[None]:
    """Switch off what branches on values or starts a compiler inside ``predict``."""
    validates = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        Distribution.set_default_validate_args(validates)


class Actor(nn.Module):
    """Gives what ``policy.predict(deterministic=True)`` gives, for batches of tensors.

    It calls the ``_predict`` of a copy of the policy, so whatever a subclass overrides is kept.
    """

    def __init__(self, policy: BasePolicy) -> None:
        super().__init__()
        copied: Any = frozen_copy(policy)
        self._is_maskable = is_maskable(policy)
        #: The shape of each tensor of recurrent state, for one environment.
        self.memory_shapes: list[tuple[int, int]] = []
        if is_recurrent(policy):
            layers, _, width = copied.lstm_hidden_state_shape
            self.memory_shapes = [(layers, width)] * 2
            copied._process_sequence = _process_one_step
        self.policy = copied
        space = policy.action_space
        self._shape = space.shape or ()
        self._bounds = None
        if isinstance(space, spaces.Box):
            with np.errstate(over="ignore"):  # Rounded as predict does it, which ONNX would not.
                width = space.high - space.low
            self._bounds = Constants(low=space.low, high=space.high, width=width)

    def forward(
        self, observation: Value, memory: Memory = (), mask: Tensor | None = None
    ) -> tuple[Tensor, Memory]:
        """The actions and the next memory. Memory has the batch first, and starts as zeros."""
        with _NoLazyGradients() if is_tracing() else nullcontext():
            action, memory = self._predict(observation, memory, mask)
        # torch 2.9 loads weights that require gradients, whatever was saved.
        return self._into_bounds(action.detach().reshape(-1, *self._shape)), memory

    def with_scores(
        self, observation: Value, memory: Memory, mask: Tensor | None
    ) -> tuple[Tensor, Memory, list[Tensor]]:
        """Also the numbers behind the action: what it chooses from, and last the action itself."""
        with _Choices() as choices:
            action, memory = self(observation, memory, mask)
        return action, memory, [*choices.scores, action]

    def _predict(
        self, observation: Value, memory: Memory, mask: Tensor | None
    ) -> tuple[Tensor, Memory]:
        if self.memory_shapes:
            states = tuple(part.transpose(0, 1).contiguous() for part in memory)
            no_starts = memory[0].new_zeros(memory[0].shape[0])
            action, states = self.policy._predict(
                observation, lstm_states=states, episode_starts=no_starts, deterministic=True
            )
            return action, tuple(part.transpose(0, 1).detach() for part in states)
        if self._is_maskable:
            return self.policy._predict(observation, deterministic=True, action_masks=mask), memory
        return self.policy._predict(observation, deterministic=True), memory

    def _into_bounds(self, action: Tensor) -> Tensor:
        if self._bounds is None:
            return action
        bounds = self._bounds.like(action)
        if self.policy.squash_output:
            return bounds.low + 0.5 * (action + 1.0) * bounds.width
        action = action.to(torch.promote_types(action.dtype, bounds.low.dtype))
        return torch.minimum(torch.maximum(action, bounds.low), bounds.high)


def shake_weights(policy: BasePolicy, amount: float, rng: np.random.Generator) -> None:
    """Move each weight at random, by about ``amount`` of its size."""
    for parameter in policy.parameters():
        if parameter.is_floating_point():
            noise = torch.as_tensor(rng.standard_normal(parameter.shape), dtype=parameter.dtype)
            parameter.data += amount * noise * parameter.data.abs().clamp(min=0.1)


def _uncompiled(module: Any) -> Any:
    return getattr(module, "_orig_mod", module)


def _process_one_step(
    features: Tensor, lstm_states: Memory, episode_starts: Tensor, lstm: nn.Module
) -> tuple[Tensor, Memory]:
    """RecurrentPPO's ``_process_sequence`` without its branch on ``episode_starts``.

    The cells are written out, since torch 2.9 exports the state of ``nn.LSTM`` in a wrong shape.
    """
    if not isinstance(lstm, nn.LSTM):
        output, lstm_states = lstm(features.unsqueeze(0), lstm_states)
        return output[0], lstm_states
    hiddens, cells = [], []
    for layer in range(lstm.num_layers):
        hidden, cell = (part[layer] for part in lstm_states)
        gates = _linear(lstm, f"ih_l{layer}", features) + _linear(lstm, f"hh_l{layer}", hidden)
        admit, forget, new, show = gates.chunk(4, dim=1)
        cells.append(forget.sigmoid() * cell + admit.sigmoid() * new.tanh())
        features = show.sigmoid() * cells[-1].tanh()
        hiddens.append(features)
    return features, (torch.stack(hiddens), torch.stack(cells))


def _linear(lstm: nn.LSTM, name: str, x: Tensor) -> Tensor:
    weight, bias = getattr(lstm, f"weight_{name}"), getattr(lstm, f"bias_{name}", None)
    return nn.functional.linear(x, weight, bias)


class _DetachedCopies(TorchFunctionMode):
    """Lets ``deepcopy`` pass the results that a policy keeps from its last update."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


class _NoLazyGradients(TorchFunctionMode):
    """Keeps a distribution's lazy properties from switching gradients on, and off again.

    torch.export compiles the whole graph anew for each such switch.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._C._set_grad_enabled:
            frames = islice(traceback.walk_stack(sys._getframe()), _FRAMES_TO_A_SWITCH)
            if any(frame.f_code is lazy_property.__get__.__code__ for frame, _ in frames):
                return None
        return func(*args, **(kwargs or {}))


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
