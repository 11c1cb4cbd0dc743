"""Specs to spaces."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gym_specs import _tree, specs
from gym_specs._host._own_spaces import OneHotSpace
from gym_specs._host._spaces import box_space, discrete_space
from gym_specs.convert import _tags
from gym_specs.convert._spaces import ForeignSpace, SpecSpace
from gym_specs.specs import Spec
from gym_specs.specs._internal import (
    CategoricalBase,
    Exactly,
    Numeric,
    ObjectSpec,
    OneHotBase,
    Ranged,
)

# For each registered space type, the user's function from a spec back to that space.
RESTORERS: dict[type, Callable[[Any], Space] | None] = {}


def to_space(spec: Spec) -> Space:
    """The Gymnasium space of a spec. It carries the tags and ``meta``, but no mask.

    :param spec: what to convert.
    :returns: a new space: one of Gymnasium's, a :class:`~gym_specs.convert.OneHotSpace` or a
        :class:`~gym_specs.convert.SpecSpace`.
    :raises TypeError: if ``spec`` is no spec.
    :raises ValueError: if there are more categories than the spec's dtype can count.

    >>> to_space(Categorical(3, start=-1))
    Discrete(3, start=-1)
    """
    if not isinstance(spec, Spec):
        raise TypeError(f"Expected a spec, got {spec!r}. Wrap a dict in Composite().")
    if isinstance(spec, ObjectSpec) and spec.dtype is None and spec.ndim:
        space: Space = spaces.Tuple(map(to_space, spec.unbind()))
    elif isinstance(spec, ForeignSpace):
        has_labels = _tags.is_stated(spec) or spec.meta or spec._record
        if not (has_labels or hasattr(spec.space, _tags.ATTRIBUTE)):
            # A copy would not equal the original, unless its class defines __eq__.
            return spec.space
        space = copy.deepcopy(spec.space)
    else:
        restore = RESTORERS.get(spec._origin.get("type", Spec))
        space = restore(spec) if restore else _space_of(spec)
    _tags.write(spec, space)
    return space


@functools.singledispatch
def _space_of(spec: Spec) -> Space:
    return SpecSpace(spec.clone())


@_space_of.register(Numeric)
def _box(spec: Numeric) -> Space:
    return box_space(*spec._full_bounds(), spec._origin.get("bounded"))


@_space_of.register(CategoricalBase)
def _discrete(spec: CategoricalBase) -> Space:
    is_one_index = not (spec.ndim or isinstance(spec, specs.MultiCategorical))
    return discrete_space(
        spec._sizes, spec._low, None if is_one_index else spec._shape, spec._numpy_dtype
    )


@_space_of.register(specs.Binary)
def _multi_binary(spec: specs.Binary) -> Space:
    as_shape = spec.ndim != 1 or spec._origin.get("n_is_shape")
    return spaces.MultiBinary(spec._shape if as_shape else spec._shape[0])


@_space_of.register(OneHotBase)
def _one_hot(spec: OneHotBase) -> Space:
    return OneHotSpace(spec._index._sizes.ravel().tolist(), spec._batch)


@_space_of.register(specs.Text)
def _text(spec: specs.Text) -> Space:
    charset = spec._origin.get("order", spec.charset)
    return spaces.Text(spec.max_length, min_length=spec.min_length, charset=charset)


@_space_of.register(specs.Composite)
def _dict(spec: specs.Composite) -> Space:
    # Only a list of pairs keeps its order on every version of Gymnasium.
    space = spaces.Dict(list(_tree.each(to_space, spec._members).items()))
    if "sort_keys" in spec._origin:
        space.sort_keys = spec._origin["sort_keys"]
    return space


@_space_of.register(specs.Tuple)
@_space_of.register(specs.Stacked)
def _tuple(spec: Spec) -> Space:
    return spaces.Tuple(_tree.each(to_space, tuple(spec._parts())))


@_space_of.register(specs.Sequence)
def _sequence(spec: specs.Sequence) -> Space:
    return spaces.Sequence(to_space(spec.feature_spec), stack=spec.stack)


@_space_of.register(specs.Graph)
def _graph(spec: specs.Graph) -> Space:
    edges = None if spec.edge_spec is None else to_space(spec.edge_spec)
    return spaces.Graph(to_space(spec.node_spec), edges)


@_space_of.register(specs.OneOf)
def _one_of(spec: specs.OneOf) -> Space:
    return spaces.OneOf([to_space(branch) for branch in spec.specs])


@_space_of.register(specs.Choice)
def _choice(spec: specs.Choice) -> Space:
    """The smallest Box, Discrete or Text that holds all the choices, or else a SpecSpace."""
    options: list[Any] = spec._parts()
    if spec.dtype is not None:
        if not all(isinstance(choice, Ranged) for choice in options):
            return _box(spec._any_tensor)
        low = functools.reduce(np.minimum, (choice._low for choice in options))
        high = functools.reduce(np.maximum, (choice._high for choice in options))
        if all(type(choice) is specs.Categorical for choice in options):
            return _discrete(
                specs.Categorical(high - low + 1, spec.shape, None, spec.dtype, start=low)
            )
        return _box(specs.Bounded(low, high, spec.shape, dtype=spec.dtype))
    words = [c.example_data for c in options if isinstance(c, Exactly) and not c.ndim]
    if len(words) == len(options) and all(isinstance(word, str) for word in words) and any(words):
        lengths, charset = [len(word) for word in words], set("".join(words))
        return _text(specs.Text(max(lengths), min_length=min(lengths), charset=charset))
    return SpecSpace(spec.clone())
