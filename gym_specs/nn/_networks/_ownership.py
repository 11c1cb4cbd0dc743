"""Gives each extractor its own weights, even if a user's factory returns one module every time."""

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


# For each weight and buffer that an extractor has taken: its version counter at that time, and the
# ids of the extractor's arguments. Those ids identify the model, whose networks all share them.
_TAKEN = WeakIdKeyDictionary()


def own_modules(modules: Modules, arguments: tuple[object, ...]) -> Modules:
    """The modules themselves, or copies if another extractor has them.

    SB3's Polyak update would zero any weights that a network shares with its target network.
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
