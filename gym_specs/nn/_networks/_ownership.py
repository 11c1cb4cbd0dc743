"""A factory may return one module again and again, but each network needs weights of its own."""

from __future__ import annotations

import copy
from typing import NamedTuple

from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from gym_specs import _config


class Modules(NamedTuple):
    """The modules of one extractor. ``given`` lists those of them that a user's factory made."""

    adapters: nn.ModuleList
    encoders: nn.ModuleList
    given: list[nn.Module]


# For each weight and buffer of a living extractor: how often it had been written to when the
# extractor took it, and the ids of that extractor's arguments, which a model's networks share.
_TAKEN = WeakIdKeyDictionary()


def own_modules(modules: Modules, arguments: tuple[object, ...]) -> Modules:
    """The modules themselves, or copies if another extractor has them.

    SB3 zeroes weights that a network shares with its target.
    """
    model = tuple(map(id, arguments))
    taken = [tensor for tensor in _tensors(modules) if tensor in _TAKEN]
    if any(_TAKEN[tensor] != (tensor._version, model) for tensor in taken):
        _config.warn(
            "A factory gave a module that an earlier model has taken and trains in place, so this "
            "model starts from that model's weights. Give each its own, as in "
            "lambda spec: copy.deepcopy(module)."
        )
    if taken:
        modules = copy.deepcopy(modules)
    for tensor in _tensors(modules):
        _TAKEN[tensor] = (tensor._version, model)
    return modules


def _tensors(modules: Modules) -> list[Tensor]:
    return [
        tensor for module in modules.given for tensor in (*module.parameters(), *module.buffers())
    ]
