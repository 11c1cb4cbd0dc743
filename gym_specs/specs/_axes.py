"""Shape operations, each written once as a function of an array's leading axes.

An operation takes an array and ``rest``, the trailing shape that it must leave alone.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
import torch

from gym_specs._arrays import Shape, as_array

ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
Operation = Callable[[np.ndarray, Shape], np.ndarray]


class AtLeast(Shape):
    """The known batch axes of a value that may have more.

    An empty list hides the axes after its own, and a list may be either one object or a batch.
    """


def common_batch(batches: Collection[Shape]) -> Shape:
    """The batch axes that the parts of one value share. A value without parts fits any batch."""
    longest: Shape = AtLeast()
    for batch in batches:
        if len(batch) > len(longest):
            longest = batch
    shared = longest
    for batch in batches:
        if type(batch) is AtLeast:
            fits = batch == longest[: len(batch)]
        else:
            fits, shared = batch == longest, batch
        if not fits:
            raise ValueError(f"The parts of one value have different batch axes: {set(batches)}.")
    return shared


def ends_with(shape: Shape, last: Shape) -> bool:
    """Whether ``last`` is the trailing axes of ``shape``."""
    return len(shape) >= len(last) and shape[len(shape) - len(last) :] == last


def as_shape(shape: ShapeLike, least: int = 0) -> Shape:
    """An int or a sequence of ints as a tuple, with no size under ``least``."""
    try:
        given = shape if isinstance(shape, Iterable) else (shape,)
        sizes = tuple(map(operator.index, given))
    except TypeError:
        raise TypeError(f"A shape is an int or a sequence of ints, got {shape!r}.") from None
    if sizes and min(sizes) < least:
        raise ValueError(f"A shape has no negative sizes, got {sizes}.")
    return sizes


def result_shape(operation: Operation, batch: Shape) -> Shape:
    """The batch axes that an operation makes of ``batch``."""
    return operation(np.broadcast_to(False, batch), ()).shape


def compact(array: np.ndarray) -> np.ndarray:
    """A copy of ``array`` with repeated values collapsed, which broadcasts back to it."""
    if 0 in array.strides:  # Broadcast axes.
        array = array[tuple(slice(None if step else 1) for step in array.strides)]
    if array.size > 0 and np.count_nonzero(array != array.flat[0]) == 0:
        return np.array(array.flat[0])
    return array.copy()


def _batch_part(sizes: tuple[ShapeLike, ...], event: Shape) -> Shape:
    """The new batch axes, from the arguments of ``expand`` or ``reshape``."""
    given: Any = sizes[0] if len(sizes) == 1 else sizes  # One sequence, or one int for each axis.
    shape = as_shape(given, least=-1)
    cut = len(shape) - len(event)
    if cut < 0 or any(new not in (-1, old) for new, old in zip(shape[cut:], event, strict=True)):
        raise ValueError(f"The shape {shape} must end with the event axes {event}.")
    return shape[:cut]


def expand(sizes: tuple[ShapeLike, ...], batch: Shape, event: Shape) -> Operation:
    """``value.expand(*sizes)``."""
    wanted = _batch_part(sizes, event)
    try:
        target = tuple(torch.empty(()).expand(batch).expand(wanted).shape)
        np.broadcast_to(np.broadcast_to(False, batch), target)
    except (RuntimeError, ValueError):
        raise ValueError(
            f"Cannot expand the batch axes {batch} to {wanted}: only new leading axes and "
            "axes of size 1 can grow."
        ) from None
    return lambda array, rest: np.broadcast_to(array, target + rest)


def reshape(sizes: tuple[ShapeLike, ...], batch: Shape, event: Shape) -> Operation:
    """``value.reshape(*sizes)``."""
    target = np.broadcast_to(False, batch).reshape(_batch_part(sizes, event)).shape
    return lambda array, rest: array.reshape(target + rest)


def batch_axis(dim: int, batch_ndim: int, event_ndim: int) -> int:
    """``dim``, which counts all axes of a value, as the position of a batch axis."""
    axis = dim + batch_ndim + event_ndim if dim < 0 else dim
    if not 0 <= axis < batch_ndim:
        raise ValueError(
            f"dim={dim} is not one of the {batch_ndim} batch axes. The {event_ndim} event axes "
            "after them cannot change."
        )
    return axis


def index(key: object, event_ndim: int) -> Operation:
    """``value[key]`` as torch reads it: integers drop their axes before any list takes effect."""
    given = key if isinstance(key, tuple) else (key,)
    parts = [as_array(part) if isinstance(part, torch.Tensor) else part for part in given]
    if not any(part is Ellipsis for part in parts):
        parts.append(Ellipsis)
    elif event_ndim and parts[-1] is not Ellipsis:
        parts, on_events = parts[:-event_ndim], parts[-event_ndim:]
        if not all(isinstance(part, slice) and part == slice(None) for part in on_events):
            raise IndexError(f"The index {key!r} reaches the event axes, which cannot change.")
    if sum(part is Ellipsis for part in parts) > 1:
        raise IndexError(f"The index {key!r} has more than one '...'.")

    def apply(array: np.ndarray, rest: Shape) -> np.ndarray:
        ndim = array.ndim - len(rest)
        unnamed = ndim - sum(_axes_taken(part) for part in parts)
        if unnamed < 0:
            raise IndexError(f"The index {key!r} is too long for {ndim} batch axes.")
        integers: list[Any] = []
        others: list[Any] = []
        for part in parts:
            if part is Ellipsis:
                integers += [slice(None)] * unnamed
                others += [slice(None)] * unnamed
            elif np.ndim(part) == 0 and np.asarray(part).dtype.kind in "iu":
                integers.append(operator.index(part))
            else:
                integers += [slice(None)] * _axes_taken(part)
                others.append(part)
        return array[(*integers, ...)][(*others, ...)]

    return apply


def _axes_taken(part: Any) -> int:
    """How many axes one part of an index names."""
    if part is None or part is Ellipsis:
        return 0
    array = np.asarray(part)
    return array.ndim if array.dtype.kind == "b" else 1
