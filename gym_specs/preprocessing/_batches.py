"""Telling one sequence from the tuple of sequences that a vector environment shows.

Both may be tuples, so the nesting and the number of axes decide. The values play no part.
"""

from __future__ import annotations

import numpy as np

from gym_specs import _tree, specs
from gym_specs._tree import Value
from gym_specs.specs import Spec
from gym_specs.specs._internal import ObjectSpec


def is_vector_batch(spec: specs.Sequence, value: object) -> bool:
    """Whether a value is a tuple of sequences, and cannot be read as one sequence."""
    return type(value) is tuple and _has_axes(spec, value, 1) and not _has_axes(spec, value, 0)


def _has_axes(spec: Spec, value: Value, count: int) -> bool:
    """Whether a value has the spec's nesting, and ``count`` leading axes in each leaf."""
    try:
        verdicts = _tree.zip_leaves(lambda leaf, part: _leaf_has(leaf, part, count), spec, value)
    except (ValueError, TypeError):
        return False
    return all(verdict for _, verdict in _tree.leaves(verdicts))


def _leaf_has(leaf: Spec, value: Value, count: int) -> bool:
    if isinstance(leaf, specs.Sequence):
        if count:
            return isinstance(value, (tuple, list)) and _all_have(leaf, value, count - 1)
        if leaf.stack:
            return _has_axes(leaf.feature_spec, value, 1)
        return isinstance(value, tuple) and _all_have(leaf.feature_spec, value, 0)
    if isinstance(leaf, ObjectSpec) and leaf.dtype is None:
        axes, _ = leaf._measure(value)
        return len(axes) == leaf.ndim + count
    return np.ndim(value) == leaf.ndim + count


def _all_have(spec: Spec, values: tuple[object, ...] | list[object], count: int) -> bool:
    return all(_has_axes(spec, value, count) for value in values)
