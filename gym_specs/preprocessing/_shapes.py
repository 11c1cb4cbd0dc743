"""Questions about shapes. Those that SB3 also asks have its signatures."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gym_specs import _tree
from gym_specs.convert import from_space
from gym_specs.convert._tags import is_stated
from gym_specs.preprocessing._leaves import Options, output_shape, plan
from gym_specs.specs import Spec
from gym_specs.specs._categorical import CategoricalBase
from gym_specs.specs._images import channels_first, is_image
from gym_specs.specs._numeric import Numeric


def _fixed_shape(leaf: Spec) -> tuple[int, ...]:
    shape = output_shape(leaf)
    if shape is None:
        raise TypeError(f"A {type(leaf).__name__} has no fixed shape. Map it to a Box first.")
    return shape


def _stored_shape(leaf: Spec) -> tuple[int, ...]:
    return (leaf._shape or (1,)) if isinstance(leaf, CategoricalBase) else _fixed_shape(leaf)


def _total_size(space: Any, shape_of: Callable[[Spec], tuple[int, ...]]) -> int:
    sizes = _tree.build(lambda _, leaf: math.prod(shape_of(leaf)), from_space(space))
    return sum(size for _, size in _tree.leaves(sizes))


def get_obs_shape(observation_space: Any) -> Any:
    """The shape of each leaf in a buffer, in the space's nesting. An index takes ``(1,)``."""
    return _tree.build(lambda _, leaf: _stored_shape(leaf), from_space(observation_space))


def get_flattened_obs_dim(observation_space: Any) -> int:
    """How many numbers one preprocessed observation has."""
    return _total_size(observation_space, _fixed_shape)


def get_action_dim(action_space: Any) -> int:
    """How many numbers one action has."""
    return _total_size(action_space, _stored_shape)


def is_image_space(
    observation_space: Any, check_channels: bool = False, normalized_image: bool = False
) -> bool:
    """Whether a space is an image: by ``meta["is_pixel"]``, else its tag, else SB3's guess.

    ``check_channels`` also asks for 1, 3 or 4 channels. With ``normalized_image``, the guess
    takes any Box of three axes.
    """
    spec = from_space(observation_space)
    if normalized_image and not is_stated(spec):
        found = isinstance(spec, Numeric) and spec.ndim == 3
    else:
        found = is_image(spec)
    if not (found and check_channels) or spec.ndim < 3:
        return found
    return spec.shape[-3 if channels_first(spec) else -1] in (1, 3, 4)


def is_image_space_channels_first(observation_space: Any) -> bool:
    """Whether the channels come first: by ``meta["channels"]``, else guessed from the shape."""
    spec = from_space(observation_space)
    if not isinstance(spec, Numeric) or not spec.ndim:
        raise TypeError(f"Expected the Box of an image, got {spec._summary()}.")
    return channels_first(spec)


def compute_output_shape(observation_space: Any, layers: Any) -> Any:
    """The shape, without the batch axis, that layers give for one preprocessed observation.

    ``layers`` is a module or a list of them. Their weights, statistics and mode stay as they are.

    >>> compute_output_shape(Unbounded((3, 8, 8)), [torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten()])
    (144,)
    """
    spec = from_space(observation_space)
    network = layers if isinstance(layers, nn.Module) else nn.Sequential(*layers)
    return probe(network, lambda size, on: plan(spec, Options(True, on))(spec.zero((size,))))


def probe(network: nn.Module, batch_of: Callable[[int, torch.device | None], Any]) -> Any:
    """The output shapes of a network, tried at two batch sizes so that neither fits by chance."""
    tensors = itertools.chain(network.parameters(), network.buffers())
    device = next((tensor.device for tensor in tensors), None)
    modes = [(module, module.training) for module in network.modules()]
    try:
        with torch.no_grad():
            first, second = (_shapes(network.eval()(batch_of(n, device)), n) for n in (2, 3))
    finally:
        for module, mode in modes:
            module.training = mode
    if first != second:
        raise ValueError(f"The output shape depends on the batch size: {first}, then {second}.")
    return first


def _shapes(output: Any, size: int) -> Any:
    def shape(_: _tree.Path, leaf: Any) -> tuple[int, ...]:
        if not isinstance(leaf, Tensor) or leaf.shape[:1] != (size,):
            raise ValueError(
                f"The batch axis did not survive: a batch of {size} gave "
                f"{getattr(leaf, 'shape', type(leaf))}. Flatten from axis 1, not from 0."
            )
        return tuple(leaf.shape[1:])

    return _tree.build(shape, output)
