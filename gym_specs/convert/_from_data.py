"""Example data to specs."""

from __future__ import annotations

from collections.abc import Mapping
from reprlib import repr as brief
from typing import cast

import numpy as np
from torch import Tensor

from gym_specs import _tree
from gym_specs._tensors import TORCH_DTYPES
from gym_specs._tree import Key, Value
from gym_specs.specs import Composite, NonTensor, Spec, Unbounded
from gym_specs.specs._internal import nest


def from_data(example: Value) -> Spec:
    """Infer the loosest spec that holds an example of tensors, arrays, numbers and objects.

    A Python float counts as float64, an int as int64, and a list as an object.

    :param example: one value, in any nesting of dicts and tuples.
    :returns: an :class:`Unbounded` for each array or number, and a :class:`NonTensor` for the rest.
    :raises ValueError: if it is nested more than 32 levels deep.

    >>> from_data({"position": torch.zeros(3), "name": "arm"})
    Composite
    ├── 'position': Unbounded(shape=(3,), dtype=float32)
    └── 'name': NonTensor('arm')
    """
    return nest(_tree.build(_leaf, example))


def make_composite_from_td(data: Mapping[Key, Value]) -> Composite:
    """TorchRL's name for :func:`from_data`, for any mapping.

    :param data: one value, such as a ``TensorDict`` or a dict.
    :returns: the loosest spec that holds it.
    :raises TypeError: if ``data`` is no mapping.
    """
    if not isinstance(data, Mapping):
        raise TypeError(f"Expected a mapping, got {brief(data)}. Use from_data() for the rest.")
    return cast(Composite, from_data(data))


def _leaf(path: _tree.Path, example: object) -> Spec:
    if isinstance(example, Tensor):
        return Unbounded(example.shape, example.device, example.dtype)
    if isinstance(example, (np.ndarray, np.generic, int, float)):
        array = np.asarray(example)
        if array.dtype in TORCH_DTYPES:
            return Unbounded(array.shape, dtype=array.dtype)
    return NonTensor(example)
