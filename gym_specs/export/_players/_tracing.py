"""Any network, made fit for ``torch.export``."""

from __future__ import annotations

import copy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.distributions.utils import lazy_property
from torch.overrides import TorchFunctionMode

# How far up the stack the caller of torch.enable_grad is, seen from a TorchFunctionMode.
_FRAMES_TO_A_SWITCH = 4


def uncompiled(module: nn.Module) -> nn.Module:
    """The module inside ``torch.compile``, or the module itself."""
    return getattr(module, "_orig_mod", module)


def frozen_copy(network: nn.Module) -> nn.Module:
    """A copy for inference on the CPU, without optimizers and without ``torch.compile``."""
    memo: dict[int, object] = {
        id(value): None
        for module in network.modules()
        for value in vars(module).values()
        if isinstance(value, torch.optim.Optimizer)
    }
    for module in network.modules():
        # SB3 only built its networks from these, and a factory may own what cannot be copied.
        if (arguments := vars(module).get("features_extractor_kwargs")) is not None:
            memo[id(arguments)] = arguments
    with _DetachedCopies():
        copied = copy.deepcopy(network, memo)
    for module in list(copied.modules()):
        for name, child in list(module._modules.items()):
            module._modules[name] = None if child is None else uncompiled(child)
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


class _DetachedCopies(TorchFunctionMode):
    """Lets ``deepcopy`` pass the results that a policy keeps from its last update."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


class NoLazyGradients(TorchFunctionMode):
    """Keeps a distribution's lazy properties from switching gradients on, and off again.

    torch.export compiles the whole graph anew for each such switch.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._C._set_grad_enabled:
            frames = islice(traceback.walk_stack(sys._getframe()), _FRAMES_TO_A_SWITCH)
            if any(frame.f_code is lazy_property.__get__.__code__ for frame, _ in frames):
                return None
        return func(*args, **(kwargs or {}))
