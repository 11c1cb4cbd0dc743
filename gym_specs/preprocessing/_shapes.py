"""The shapes and sizes of spaces. Functions that SB3 also has keep its signatures."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from gym_specs import _tree
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import is_stated
from gym_specs.preprocessing._leaves import Options, output_shape, plan
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Numeric, SpaceLike, channels_first, is_image

# A shape, or dicts and tuples of shapes.
Shapes = Value


def _fixed_shape(leaf: Spec) -> tuple[int, ...]:
    shape = output_shape(leaf)
    if shape is None:
        raise TypeError(f"A {type(leaf).__name__} has no fixed shape. Map it to a Box first.")
    return shape


def _stored_shape(leaf: Spec) -> tuple[int, ...]:
    """The shape in one of SB3's buffers, where indices are not yet one-hot."""
    if isinstance(leaf, CategoricalBase):
        return leaf._shape or (1,)
    return leaf._shape if isinstance(leaf, Numeric) else _fixed_shape(leaf)


def _total_size(space: SpaceLike, shape_of: Callable[[Spec], tuple[int, ...]]) -> int:
    sizes = _tree.build(lambda _, leaf: math.prod(shape_of(leaf)), from_space(space))
    return sum(size for _, size in _tree.leaves(sizes))


def get_obs_shape(observation_space: SpaceLike) -> Shapes:
    """Give the shape that each leaf has in a buffer. A single index takes ``(1,)``.

    :param observation_space: a space, a spec, or plain dicts and tuples of them.
    :returns: a shape, or shapes in the space's nesting.
    :raises TypeError: for a leaf without a fixed shape, such as a ``Sequence``.
    """
    return _tree.build(lambda _, leaf: _stored_shape(leaf), from_space(observation_space))


def get_flattened_obs_dim(observation_space: SpaceLike) -> int:
    """Count the numbers in one preprocessed observation. An index counts as its one-hot.

    :param observation_space: a space, a spec, or plain dicts and tuples of them.
    :returns: the total over all leaves.
    :raises TypeError: for a leaf without a fixed shape, such as a ``Sequence``.
    """
    return _total_size(observation_space, _fixed_shape)


def get_action_dim(action_space: SpaceLike) -> int:
    """Count the numbers in one action. An index counts as one.

    :param action_space: a space, a spec, or plain dicts and tuples of them.
    :returns: the total over all leaves.
    :raises TypeError: for a leaf without a fixed shape, such as a ``Sequence``.
    """
    return _total_size(action_space, _stored_shape)


def is_image_space(
    observation_space: SpaceLike, check_channels: bool = False, normalized_image: bool = False
) -> bool:
    """Ask whether a space is an image: by ``meta["is_pixel"]``, else its tag, else SB3's guess.

    :param observation_space: a space or a spec.
    :param check_channels: also ask for 1, 3 or 4 channels.
    :param normalized_image: let the guess take any Box of three axes, and not only bytes.
    :returns: the answer, which is False for anything but a Box.
    :raises TypeError: for something that is neither a space nor a spec.
    """
    spec = from_space(observation_space)
    if normalized_image and not is_stated(spec):
        found = isinstance(spec, Numeric) and spec.ndim == 3
    else:
        found = is_image(spec)
    if found and check_channels and spec.ndim >= 3:
        channel_axis = -3 if channels_first(spec) else -1
        return spec.shape[channel_axis] in (1, 3, 4)
    return found


def is_image_space_channels_first(observation_space: SpaceLike) -> bool:
    """Ask whether an image's channels come first: by ``meta["channels"]``, else by its shape.

    :param observation_space: the Box of an image, or its spec.
    :returns: True for ``(channels, height, width)``.
    :raises TypeError: for any other space.
    """
    spec = from_space(observation_space)
    if not isinstance(spec, Numeric) or not spec.ndim:
        raise TypeError(f"Expected the Box of an image, got {spec._summary()}.")
    return channels_first(spec)


def compute_output_shape(
    observation_space: SpaceLike, layers: nn.Module | Iterable[nn.Module]
) -> Shapes:
    """Try layers on a preprocessed observation. Their weights, statistics and mode are kept.

    :param observation_space: a space, a spec, or plain dicts and tuples of them.
    :param layers: a module, or a list of modules to apply in turn.
    :returns: the shape of their output without the batch axis, in that output's nesting.
    :raises ValueError: if the layers do not keep the batch axis.

    >>> compute_output_shape(Unbounded((3, 8, 8)), [torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten()])
    (144,)
    """
    spec = from_space(observation_space)
    network = layers if isinstance(layers, nn.Module) else nn.Sequential(*layers)

    def batch_of(size: int, device: torch.device | None) -> Value:
        return plan(spec, Options(normalize_images=True, device=device))(spec.zero((size,)))

    return probe(network, batch_of)


def probe(network: nn.Module, batch_of: Callable[[int, torch.device | None], Value]) -> Shapes:
    """The output shapes of a network, tried at two batch sizes so that neither fits by chance."""
    tensors = itertools.chain(network.parameters(), network.buffers())
    device = next((tensor.device for tensor in tensors), None)
    modes = [(module, module.training) for module in network.modules()]
    try:
        with torch.no_grad():
            network.eval()
            first = _shapes(network(batch_of(2, device)), 2)
            second = _shapes(network(batch_of(3, device)), 3)
    finally:
        for module, mode in modes:
            module.training = mode
    if first != second:
        raise ValueError(f"The output shape depends on the batch size: {first}, then {second}.")
    return first


def _shapes(output: Value, size: int) -> Shapes:
    def shape(_: _tree.Path, leaf: object) -> tuple[int, ...]:
        if not isinstance(leaf, Tensor) or leaf.shape[:1] != (size,):
            raise ValueError(
                f"The batch axis did not survive: a batch of {size} gave "
                f"{getattr(leaf, 'shape', type(leaf))}. Flatten from axis 1, not from 0."
            )
        return tuple(leaf.shape[1:])

    return _tree.build(shape, output)
