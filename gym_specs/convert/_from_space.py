"""Spaces to specs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import singledispatch
from reprlib import repr as brief
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_specs import _tree, specs
from gym_specs._host._own_spaces import OneHotSpace
from gym_specs.convert import _tags
from gym_specs.convert._envs import AnyEnv, single_action_space, single_observation_space
from gym_specs.convert._spaces import ForeignSpace, SpecSpace
from gym_specs.convert._to_space import RESTORERS
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import Numeric, SpaceLike, TagsOption, compact, nest


def from_space(space: SpaceLike, tags: TagsOption = None) -> Spec:
    """The spec of a space, of a spec (a copy), or of plain dicts and tuples of them.

    :param space: what to convert. A space of an unknown type becomes a :class:`NonTensor`.
    :param tags: one tag for every leaf, or ``{path: tag}``. Beside the :class:`SpecMetadata`
        members and their names, it takes ``"pixels_first"`` and ``"pixels_last"``, which also say
        where the channels are. Each leaf left untagged is guessed to be PIXELS, TEXT or STATE.
    :returns: a new spec, with the tags and ``meta`` that the space carried.
    :raises TypeError: if ``space`` is none of these.
    :raises KeyError: if ``tags`` names a path that the space lacks.
    :raises ValueError: for an unknown tag, or PIXELS on what holds no Box.

    >>> from_space(gym.spaces.Box(0, 255, (7, 7, 3), np.uint8), tags="state")
    Unbounded(shape=(7, 7, 3), dtype=uint8) {STATE}
    """
    spec = _convert(space, 0)
    if tags is not None:
        _tags.apply_tags(spec, tags)
    _tags.guess(spec)
    return spec


def declared_spec(env: AnyEnv, tags: TagsOption = None) -> Spec:
    """The spec of one observation, as the outermost space alone states it."""
    return from_space(single_observation_space(env), tags)


def action_spec(env: AnyEnv) -> Spec:
    """The spec of one action of an environment.

    :param env: a Gymnasium environment or vector environment, or one of SB3's ``VecEnv``.
    :returns: a new spec, with every leaf tagged ACTION.
    """
    return as_actions(single_action_space(env))


def as_actions(space: SpaceLike) -> Spec:
    """As :func:`from_space`, but every leaf is tagged ACTION, and no tag is guessed."""
    spec = _convert(space, 0)
    for leaf in _tags.taggable(spec):
        if leaf.metadata._guessed:
            leaf.metadata.clear()
        leaf.metadata.add(SpecMetadata.ACTION)
    return spec


def register_converter(
    space_type: type,
    to_spec: Callable[[Any], Spec],
    to_space: Callable[[Any], spaces.Space] | None = None,
) -> None:
    """Teach :func:`from_space` a space type, and :func:`to_space` the way back to it.

    :param space_type: the class of the space.
    :param to_spec: gives the spec of such a space. Any other result is a ``TypeError`` at use.
    :param to_space: gives such a space for that spec. Without it, the spec's usual space is made.
    """

    def convert(space: spaces.Space, depth: int) -> Spec:
        spec = to_spec(space)
        if not isinstance(spec, Spec):
            raise TypeError(f"The converter of {space_type} must return a spec, got {brief(spec)}.")
        return spec.clone()._with_origin(type=space_type)

    _spec_of.register(space_type, convert)
    RESTORERS[space_type] = to_space


def _convert(space: SpaceLike, depth: int) -> Spec:
    _tree.check_depth(depth)
    if isinstance(space, Spec):
        return space.clone()
    spec = _spec_of(space, depth + 1)
    _tags.read(space, spec)
    return spec


def _convert_each(children: _tree.Members, depth: int) -> Any:
    return _tree.each(lambda child: _convert(child, depth), children)


@singledispatch
def _spec_of(space: object, depth: int) -> Spec:
    if isinstance(space, spaces.Space):
        return ForeignSpace(space)
    if isinstance(space, (Mapping, tuple)):
        return nest(_convert_each(space, depth))
    raise TypeError(
        f"Expected a Gymnasium space, a spec, or dicts and tuples of them, got {brief(space)}."
    )


@_spec_of.register(spaces.Box)
def _box(space: spaces.Box, depth: int) -> Spec:
    spec: Numeric = specs.Bounded(space.low, space.high, dtype=space.dtype)
    if spec._spans_dtype():
        spec = specs.Unbounded(space.shape, dtype=space.dtype)
    if space.low.dtype.kind == "i":  # Only these flags remember that a bound was infinite.
        flags = space.bounded_below, space.bounded_above
        spec._with_origin(bounded=[compact(np.asarray(flag)) for flag in flags])
    return spec


@_spec_of.register(spaces.Discrete)
def _discrete(space: spaces.Discrete, depth: int) -> Spec:
    return specs.Categorical(space.n, dtype=space.dtype, start=space.start)


@_spec_of.register(spaces.MultiDiscrete)
def _multi_discrete(space: spaces.MultiDiscrete, depth: int) -> Spec:
    return specs.MultiCategorical(space.nvec, dtype=space.dtype, start=space.start)


@_spec_of.register(spaces.MultiBinary)
def _multi_binary(space: spaces.MultiBinary, depth: int) -> Spec:
    return specs.Binary(shape=space.shape)._with_origin(n_is_shape=not isinstance(space.n, int))


@_spec_of.register(OneHotSpace)
def _one_hot(space: OneHotSpace, depth: int) -> Spec:
    if len(space.nvec) == 1:
        return specs.OneHot(space.nvec[0], space.shape)
    return specs.MultiOneHot(space.nvec, space.shape)


@_spec_of.register(spaces.Text)
def _text(space: spaces.Text, depth: int) -> Spec:
    spec = specs.Text(space.max_length, min_length=space.min_length, charset=space.character_set)
    return spec._with_origin(order="".join(space.character_list))


@_spec_of.register(spaces.Dict)
def _dict(space: spaces.Dict, depth: int) -> Spec:
    spec = nest(_convert_each(space.spaces, depth))
    return spec._with_origin(sort_keys=space.sort_keys) if hasattr(space, "sort_keys") else spec


@_spec_of.register(spaces.Tuple)
def _tuple(space: spaces.Tuple, depth: int) -> Spec:
    return nest(_convert_each(space.spaces, depth))


@_spec_of.register(spaces.Sequence)
def _sequence(space: spaces.Sequence, depth: int) -> Spec:
    return specs.Sequence(_convert(space.feature_space, depth), space.stack)


@_spec_of.register(spaces.Graph)
def _graph(space: spaces.Graph, depth: int) -> Spec:
    edges = None if space.edge_space is None else _convert(space.edge_space, depth)
    return specs.Graph(_convert(space.node_space, depth), edges)


@_spec_of.register(spaces.OneOf)
def _one_of(space: spaces.OneOf, depth: int) -> Spec:
    return specs.OneOf(_convert_each(space.spaces, depth))


@_spec_of.register(SpecSpace)
def _spec_space(space: SpecSpace, depth: int) -> Spec:
    return space.spec.clone()
