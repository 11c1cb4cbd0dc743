"""The spec of a function's results, with the meaning that its input had."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from gym_specs import _config, _tree
from gym_specs._arrays import as_array
from gym_specs._tree import Function, Value
from gym_specs.convert._from_data import from_data
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import (
    SCALED,
    WHITE,
    CategoricalBase,
    Numeric,
    brightest,
    holds_bytes,
    is_image,
    map_leaves,
)

_ROUNDING = 1e-3
# Pixels that were divided by their standard deviation stay far below this.
_STANDARDIZED_REACH = 16


def from_function(fn: Function, before: Spec) -> Spec:
    """The spec of ``fn(member)``, found by trying ``fn`` on the spec's zero."""
    given = before.to_numpy(before.zero())
    sources = dict(_tree.leaves(before))
    inputs = {path: _tree.get(given, path) for path, s in sources.items() if s.dtype is not None}
    by_memory = {id(_owner(value)): path for path, value in inputs.items()}
    result = fn(given)

    def with_meaning(path: _tree.Path, leaf: Spec) -> Spec:
        value = _tree.get(result, path)
        origin = by_memory.get(id(_owner(value)), path)
        source = sources.get(origin)
        if isinstance(source, CategoricalBase) and value is inputs[origin]:
            return source.clone()
        if isinstance(leaf, Numeric) and isinstance(source, Numeric) and leaf.ndim == source.ndim:
            _carry_labels(source, leaf)
        return leaf

    after = map_leaves(with_meaning, from_data(result))
    images = {p: s for p, s in _tree.leaves(after) if is_image(s) and not holds_bytes(s)}
    if images:
        results = [result] + [
            fn(_tree.zip_leaves(partial(_lit, share), before, before.to_numpy(before.zero())))
            for share in (0.5, 1)
        ]
        for path, image in images.items():
            values = np.concatenate([as_array(_tree.get(r, path)).ravel() for r in results])
            low, top = float(values.min(initial=0)), float(values.max(initial=0))
            # Negative values mean that fn has standardized the image.
            if 1 + _ROUNDING < top < math.inf and low > -_ROUNDING * top:
                image.meta[WHITE] = top
                image.meta.pop(SCALED, None)
            elif _STANDARDIZED_REACH < max(-low, top) < math.inf:
                _warn_of_unscaled(path, low, top)
    return after


def _warn_of_unscaled(path: _tree.Path, low: float, top: float) -> None:
    where = f" at {_tree.text(path)!r}" if path else ""
    _config.warn(
        f"fn gives an image{where} from {low:g} to {top:g}, which no default scales. Divide it in "
        "fn, or give it a scaler, as with scaler_for(..., overrides={'pixels': 'standard'})."
    )


def _owner(value: object) -> object:
    """The array that a view looks into."""
    return value.base if isinstance(value, np.ndarray) and value.base is not None else value


def _carry_labels(source: Numeric, leaf: Numeric) -> None:
    leaf._labelled_as(source)
    leaf.meta.pop(WHITE, None)
    if leaf.domain == "discrete":
        leaf.meta.pop(SCALED, None)
    if leaf.shape != source.shape:
        leaf.meta.pop("channels", None)  # The function may have moved them.
    if leaf.metadata._guessed and SpecMetadata.PIXELS not in leaf.metadata:
        leaf.metadata.clear()  # So that it is guessed anew.


def _lit(share: float, spec: Spec, zero: Value) -> Value:
    """An image with that share of its values white, scattered. Other leaves stay zero."""
    if not is_image(spec):
        return zero
    is_white = np.random.default_rng(0).random(spec._shape) < share
    return np.where(is_white, np.full_like(zero, brightest(spec)), zero)
