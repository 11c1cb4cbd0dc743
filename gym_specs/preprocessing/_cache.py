"""The cache of :func:`preprocess_obs`. A *plan* is the function that preprocesses one space.

Spaces and their tags are mutable, and tell nobody when they change. So each call takes a
*fingerprint*: a copy of just those facts about the space that a plan depends on. A plan is used
again only while the fingerprint is equal. A fingerprint holds no space.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gym_specs import specs
from gym_specs._arrays import is_tracing
from gym_specs._host._spaces import ATTRIBUTE
from gym_specs._tree import Function, Key
from gym_specs.convert import OneHotSpace, SpecSpace, from_space
from gym_specs.convert._internal import RESTORERS, ForeignSpace
from gym_specs.preprocessing._leaves import Options, plan, warn_of_untagged_images
from gym_specs.specs import Spec
from gym_specs.specs._internal import (
    IMAGE_KEYS,
    CategoricalBase,
    Container,
    Device,
    Numeric,
    SpaceLike,
)

MAX_PLANS = 256

Fingerprint = tuple[object, ...]
_PlanKey = tuple[int, bool, Device]


class _Entry(NamedTuple):
    """A plan, and the fingerprint that it was made for."""

    fingerprint: Fingerprint
    plan: Function
    # Removes this entry when the space is collected. None for dicts and tuples, which have no weak
    # references.
    finalizer: weakref.ref[object] | None


class _NoFingerprint(Exception):
    """The space has a part whose changes cannot be detected, so its plan is not cached."""


# Keyed by the space's id. If a new space reuses an id, the fingerprint tells them apart.
_entries: dict[_PlanKey, _Entry] = {}
_lock = threading.Lock()


def plan_for(space: SpaceLike, normalize_images: bool, device: Device) -> Function:
    """The plan for a space: the cached one if the space is unchanged, or else a new one."""
    try:
        current = fingerprint(space)
    except (_NoFingerprint, RecursionError):  # from_space raises the error for endless nesting.
        current = None
    key = (id(space), normalize_images, device)
    entry = _entries.get(key)
    if entry is not None and entry.fingerprint == current:
        return entry.plan

    spec, options = from_space(space), Options.of(normalize_images, device)
    warn_of_untagged_images(spec, options)
    new_plan = plan(spec, options)
    if current is not None and not _plan_holds_a_space(spec) and not is_tracing():
        _store(key, space, current, new_plan)
    return new_plan


def _store(key: _PlanKey, space: object, current: Fingerprint, new_plan: Function) -> None:
    forget = _entries.pop  # The space may outlive this module's globals.
    try:
        finalizer = weakref.ref(space, lambda _: forget(key, None))
    except TypeError:
        finalizer = None
    with _lock:
        if len(_entries) >= MAX_PLANS:
            _entries.clear()
        _entries[key] = _Entry(current, new_plan, finalizer)


def _plan_holds_a_space(spec: Spec) -> bool:
    """Whether caching the plan would keep a custom space alive.

    The plan of a Sequence, a Graph or a OneOf refers to its spec, and so to any space in that.
    """
    if isinstance(spec, Container):
        return any(_plan_holds_a_space(member) for member in spec._parts())
    inner = (part for part in spec._descendants() if part is not spec)
    return any(isinstance(part, ForeignSpace) for part in inner)


# The handlers of _read by type, since singledispatch takes longer than preprocessing a Box.
_readers: dict[type, Callable[[Any], Fingerprint]] = {}


def fingerprint(space: object) -> Fingerprint:
    """What the plan of a space, of a spec, or of dicts and tuples of them depends on."""
    if RESTORERS and isinstance(space, tuple(RESTORERS)):  # A user's converter may read anything.
        raise _NoFingerprint
    kind = type(space)
    try:
        read = _readers[kind]
    except KeyError:
        read = _readers[kind] = _read.dispatch(kind)
    return read(space)


@singledispatch
def _read(space: object) -> Fingerprint:
    raise _NoFingerprint


def _snapshot(array: np.ndarray) -> Fingerprint:
    return array.shape, array.dtype, array.tobytes()


def _image_meta(meta: Mapping[str, Any]) -> list[object]:
    return [meta.get(key) for key in IMAGE_KEYS] if meta else []


@_read.register(spaces.Space)
def _foreign(space: spaces.Space) -> Fingerprint:
    return ("foreign",)  # Its values pass through, whatever it holds.


@_read.register(spaces.Box)
def _box(space: spaces.Box) -> Fingerprint:
    labels = getattr(space, ATTRIBUTE, None)
    is_no_image = labels is None or (labels["tags"] == ["STATE"] and not labels["meta"])
    if is_no_image and space.dtype.char != "B":  # Only uint8 can be an image without a tag.
        return "Box", space._shape, space.low.shape
    box = ("Box", space._shape, space.dtype, _snapshot(space.low), _snapshot(space.high))
    if labels is None:
        return box
    return box, list(labels["tags"]), labels["guessed"], _image_meta(labels["meta"])


@_read.register(spaces.Discrete)
def _discrete(space: spaces.Discrete) -> Fingerprint:
    return "Discrete", int(space.n), int(space.start), _holds_ids(space)


@_read.register(spaces.MultiDiscrete)
def _multi_discrete(space: spaces.MultiDiscrete) -> Fingerprint:
    return "MultiDiscrete", _snapshot(space.nvec), _snapshot(space.start), _holds_ids(space)


def _holds_ids(space: spaces.Space) -> bool:
    labels = getattr(space, ATTRIBUTE, None)
    return labels is not None and "ID" in labels["tags"]


@_read.register(spaces.MultiBinary)
def _multi_binary(space: spaces.MultiBinary) -> Fingerprint:
    return "MultiBinary", space.shape


@_read.register(OneHotSpace)
def _one_hot(space: OneHotSpace) -> Fingerprint:
    return "OneHotSpace", space.shape, _snapshot(space.nvec)


@_read.register(spaces.Text)
def _text(space: spaces.Text) -> Fingerprint:
    return "Text", space.min_length, space.max_length, frozenset(space.character_set)


@_read.register(Mapping)
def _mapping(members: Mapping[Key, object]) -> Fingerprint:
    return "Dict", list(members), [fingerprint(member) for member in members.values()]


@_read.register(tuple)
def _tuple(members: tuple[object, ...]) -> Fingerprint:
    return "Tuple", [fingerprint(member) for member in members]


@_read.register(spaces.Dict)
def _dict_space(space: spaces.Dict) -> Fingerprint:
    return _mapping(space.spaces)


@_read.register(spaces.Tuple)
def _tuple_space(space: spaces.Tuple) -> Fingerprint:
    return _tuple(space.spaces)


@_read.register(spaces.Sequence)
def _sequence(space: spaces.Sequence) -> Fingerprint:
    return "Sequence", space.stack, fingerprint(space.feature_space)


@_read.register(spaces.Graph)
def _graph(space: spaces.Graph) -> Fingerprint:
    edges = None if space.edge_space is None else fingerprint(space.edge_space)
    return "Graph", fingerprint(space.node_space), edges


@_read.register(spaces.OneOf)
def _one_of(space: spaces.OneOf) -> Fingerprint:
    return "OneOf", _tuple(space.spaces)


@_read.register(SpecSpace)
def _spec_space(space: SpecSpace) -> Fingerprint:
    raise _NoFingerprint


@_read.register(specs.Composite)
@_read.register(specs.Tuple)
def _container(spec: Container) -> Fingerprint:
    return fingerprint(spec._members)


@_read.register(Numeric)
def _numeric(spec: Numeric) -> Fingerprint:
    numbers = ("Numeric", spec._shape, spec.dtype, _snapshot(spec._low), _snapshot(spec._high))
    return numbers, spec.metadata._tags, spec.metadata._guessed, _image_meta(spec.meta)


@_read.register(CategoricalBase)
def _categorical(spec: CategoricalBase) -> Fingerprint:
    return (
        type(spec),
        spec._shape,
        _snapshot(spec._sizes),
        _snapshot(spec._low),
        spec.metadata._tags,
    )
