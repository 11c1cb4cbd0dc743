"""The spec of example data, and of what a function returns."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from reprlib import repr as brief
from typing import cast

import numpy as np
from torch import Tensor

from gym_specs import _config, _tree
from gym_specs._arrays import as_array
from gym_specs._tensors import TORCH_DTYPES
from gym_specs._tree import Function, Key, Value
from gym_specs.specs import Composite, NonTensor, Spec, SpecMetadata, Unbounded
from gym_specs.specs._internal import (
    SCALED,
    WHITE,
    CategoricalBase,
    Numeric,
    brightest,
    holds_bytes,
    is_image,
    map_leaves,
    nest,
)

_ROUNDING = 1e-3
# Pixels that were divided by their standard deviation stay far below this.
_MAX_STANDARDIZED = 16
_SOME_ANGLE = 0.5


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


def from_function(fn: Function, before: Spec) -> Spec:
    """The spec of ``fn(member)``, found by trying ``fn`` on the spec's zero."""
    given = before.to_numpy(before.zero())
    sources = dict(_tree.leaves(before))
    inputs = {path: _tree.get(given, path) for path, s in sources.items() if s.dtype is not None}
    # A result that shares memory with an input comes from that leaf, even under another key.
    by_memory = {id(_base_array(value)): path for path, value in inputs.items()}
    result = fn(given)

    def with_labels(path: _tree.Path, leaf: Spec) -> Spec:
        value = _tree.get(result, path)
        origin = by_memory.get(id(_base_array(value)), path)
        source = sources.get(origin)
        if isinstance(source, CategoricalBase) and value is inputs[origin]:
            return source.clone()
        if isinstance(leaf, Numeric) and isinstance(source, Numeric) and leaf.ndim == source.ndim:
            _carry_labels(source, leaf)
        return leaf

    after = map_leaves(with_labels, from_data(result))
    _measure_white(fn, before, after, result)
    _untag_changed_angles(fn, before, after)
    return after


def _untag_changed_angles(fn: Function, before: Spec, after: Spec) -> None:
    """Zero is the same in any unit, so try ``fn`` on other angles."""
    angles = {path: leaf for path, leaf in _tree.leaves(after) if "angle" in leaf.metadata}
    if not angles:
        return

    def with_angle(spec: Spec, zero: Value) -> Value:
        return np.full_like(zero, _SOME_ANGLE) if "angle" in spec.metadata else zero

    result = fn(_tree.zip_leaves(with_angle, before, before.to_numpy(before.zero())))
    for path, leaf in angles.items():
        if not np.allclose(as_array(_tree.get(result, path)), _SOME_ANGLE):
            leaf.metadata.add("state")


def _measure_white(fn: Function, before: Spec, after: Spec, black_result: Value) -> None:
    """Record the value of white in each image of ``after``, by trying ``fn`` on bright inputs."""
    images = {
        path: leaf for path, leaf in _tree.leaves(after) if is_image(leaf) and not holds_bytes(leaf)
    }
    if not images:
        return
    results = [black_result]
    for share in (0.5, 1):
        black = before.to_numpy(before.zero())
        results.append(fn(_tree.zip_leaves(partial(_with_white_pixels, share), before, black)))
    for path, image in images.items():
        values = np.concatenate([as_array(_tree.get(result, path)).ravel() for result in results])
        low, top = float(values.min(initial=0)), float(values.max(initial=0))
        # Negative values mean that fn has standardized the image.
        if 1 + _ROUNDING < top < math.inf and low > -_ROUNDING * top:
            image.meta[WHITE] = top
            image.meta.pop(SCALED, None)
        elif _MAX_STANDARDIZED < max(-low, top) < math.inf:
            _warn_of_unscaled(path, low, top)


def _warn_of_unscaled(path: _tree.Path, low: float, top: float) -> None:
    where = f" at {_tree.text(path)!r}" if path else ""
    _config.warn(
        f"fn gives an image{where} from {low:g} to {top:g}, which no default scales. Divide it in "
        "fn, or give it a scaler, as with scaler_for(..., overrides={'pixels': 'standard'})."
    )


def _base_array(value: object) -> object:
    """The array that owns a view's memory, or else the value itself."""
    return value.base if isinstance(value, np.ndarray) and value.base is not None else value


def _carry_labels(source: Numeric, leaf: Numeric) -> None:
    """Copy an input's tags and ``meta`` to a result, except what ``fn`` may invalidate."""
    leaf._labelled_as(source)
    leaf.meta.pop(WHITE, None)
    if leaf.domain == "discrete":
        leaf.meta.pop(SCALED, None)
    if leaf.shape != source.shape:
        leaf.meta.pop("channels", None)  # The function may have moved them.
    if leaf.metadata._guessed and SpecMetadata.PIXELS not in leaf.metadata:
        leaf.metadata.clear()  # So that it is guessed anew.


def _with_white_pixels(share: float, spec: Spec, zero: Value) -> Value:
    """An image in which a random ``share`` of the values is white. Other leaves stay zero."""
    if not is_image(spec):
        return zero
    is_white = np.random.default_rng(0).random(spec._shape) < share
    return np.where(is_white, np.full_like(zero, brightest(spec)), zero)
