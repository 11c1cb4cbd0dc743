"""Specs of dicts and tuples."""

from __future__ import annotations

from collections.abc import (
    Callable,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    ValuesView,
)
from typing import Any, TypeVar

import numpy as np
import torch

from gym_specs import _tree
from gym_specs._arrays import Shape
from gym_specs._tree import Key, Value
from gym_specs.specs import _counting
from gym_specs.specs._axes import Operation, ShapeLike, as_shape, common_batch
from gym_specs.specs._base import Device, DType, Layouts, Meta, Spec
from gym_specs.specs._metadata import TagsLike

# A spec, or plain dicts and tuples of specs.
Member = Spec | Mapping[Key, "Member"] | tuple["Member", ...]


S = TypeVar("S", bound="Container")


class Container(Spec, _tree.Branch):
    """Specs under keys or positions. A value is a member if each part is a member of its spec.

    ``shape`` is the batch axes that all members start with, and shape operations reach into the
    members. All parts of one value have the same further batch axes in front.
    """

    def __init__(
        self, shape: ShapeLike | None, device: Device, metadata: TagsLike, meta: Meta
    ) -> None:
        super().__init__(() if shape is None else as_shape(shape), device, None, metadata, meta)
        self._moves_members = device is not None

    def _checked_member(self, key: Key, member: Member) -> Spec:
        """Check a new member, and return it as a spec on this container's device."""
        with _tree.at((key,)):
            if not isinstance(member, Spec) and _tree.members(member) is not None:
                member = nest(
                    _tree.build(lambda _, leaf: self._checked_part(leaf), member), self._shape
                )
            spec = self._checked_part(member)
            if spec._batch[: self.ndim] != self._shape:
                raise ValueError(
                    f"The batch axes {spec._batch} must start with the container's shape "
                    f"{self._shape}. Use expand()."
                )
        return spec.to(self._device) if self._moves_members else spec

    def to(
        self: S, dest: Device | DType = None, dtype: DType = None, *, device: Device = None
    ) -> S:
        new = super().to(dest, dtype, device=device)
        new._moves_members = self._moves_members or new._device != self._device
        return new

    def __getitem__(self, key: Key) -> Spec:
        return _tree.get(self, _tree.resolve(self, key))

    def _drop_batch_axes(self) -> None:
        """Set the container's own shape to ``()``. The members keep theirs."""
        self._shape = ()

    def __len__(self) -> int:
        return len(self._members)

    def cardinality(self) -> int | float:
        return _counting.product((part.cardinality(), 1) for part in self._parts())

    def _rand(self, batch: Shape, generator: torch.Generator | None) -> Value:
        return _tree.each(lambda member: member._rand(batch, generator), self._members)

    def _zero(self, batch: Shape) -> Value:
        return _tree.each(lambda member: member._zero(batch), self._members)

    def _check(self, value: Value) -> Shape:
        batches = _tree.pair(lambda member, part: member._check(part), self._members, value)
        return common_batch(batches if isinstance(batches, tuple) else batches.values())

    def _project(self, value: Value) -> Value:
        return _tree.pair(lambda member, part: member._project(part), self._members, value)

    def _encode(self, value: Value) -> Value:
        return _tree.pair(lambda member, part: member._encode(part), self._members, value)

    def _to_numpy(self, encoded: Value) -> Value:
        return _tree.pair(lambda member, part: member._to_numpy(part), self._members, encoded)

    def _take(self, positions: np.ndarray) -> Value:
        columns = _counting.split(positions, [part.cardinality() for part in self._parts()])
        return _tree.each(lambda member: member._take(next(columns)), self._members)

    def _named_parts(self) -> list[tuple[Key, Spec]]:
        return list(_tree.entries(self._members))

    def _map_parts(self, fn: Callable[[Spec], Spec]) -> None:
        self._members = _tree.each(fn, self._members)

    def _rearranged_part(self, part: Spec, operation: Operation, ndim: int) -> Spec:
        return part._rearranged(operation, ndim)


class Tuple(Container):
    """A tuple with one spec for each position.

    :param specs: the members: specs, or plain dicts and tuples of them.
    :param shape: the batch axes that every member starts with.
    :param device: moves the members there. By default they stay where they are.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises TypeError: if a member is no spec.
    :raises ValueError: if a member's batch axes do not start with ``shape``.
    """

    def __init__(
        self,
        specs: Iterable[Member],
        *,
        shape: ShapeLike | None = None,
        device: Device = None,
        metadata: TagsLike = None,
        meta: Meta = None,
    ) -> None:
        super().__init__(shape, device, metadata, meta)
        self._members = tuple(
            self._checked_member(position, spec) for position, spec in enumerate(specs)
        )

    def __getitem__(self, key: Key) -> Spec:
        return self._members[key] if isinstance(key, int) else super().__getitem__(key)

    def __iter__(self) -> Iterator[Spec]:
        return iter(self._members)


class Composite(Container, MutableMapping[Key, Spec]):
    """A dict of specs, indexed by key or by path. Its values are plain dicts.

    :param mapping: members by key or by path: specs, or plain dicts and tuples of them.
    :param shape: the batch axes that every member starts with.
    :param device: moves the members there. By default they stay where they are.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :param specs: more members. A key such as "shape" must go in ``mapping``.
    :raises TypeError: if a member is no spec.
    :raises ValueError: if a member's batch axes do not start with ``shape``.

    >>> spec = Composite(arm={"joints": Bounded(-1, 1, (2,))}, grip=Categorical(2))
    >>> spec["arm", "joints"] is spec["arm/joints"]
    True
    >>> spec
    Composite
    ├── 'arm': Composite
    │   └── 'joints': Bounded(low=-1, high=1, shape=(2,), dtype=float32)
    └── 'grip': Categorical(n=2, shape=(), dtype=int64)
    """

    def __init__(
        self,
        mapping: Mapping[Key, Member] | None = None,
        /,
        *,
        shape: ShapeLike | None = None,
        device: Device = None,
        metadata: TagsLike = None,
        meta: Meta = None,
        **specs: Member,
    ) -> None:
        options = {"shape": shape, "device": device, "metadata": metadata, "meta": meta}
        for name, option in options.items():
            if isinstance(option, Spec):
                raise TypeError(f"{name}= is an option. Write Composite({{{name!r}: spec}}).")
        super().__init__(shape, device, metadata, meta)
        self._members = {}
        for key, spec in {**dict(mapping or {}), **specs}.items():
            self._put(_as_path(key), spec)

    def _put(self, path: _tree.Path, spec: Member) -> None:
        """Set the member at a path, and make the dicts on the way that are missing."""
        if not path:
            raise KeyError("An empty path names no member. Give a key.")
        key, rest = path[0], path[1:]
        if not rest:
            self._members[key] = self._checked_member(key, spec)
            return
        for _, node in _tree.nodes(spec):
            if isinstance(node, Spec):
                self._checked_part(node)  # A child cannot detect a cycle through this spec.
        child = self._members.get(key)
        with _tree.at((key,)):
            if child is None:
                child = Composite({rest: spec}, shape=self._shape)
            elif isinstance(child, Composite):
                child._put(rest, spec)
                return
            else:
                raise TypeError(f"A {type(child).__name__} has no keys to set. Replace it whole.")
        self._members[key] = self._checked_member(key, child)

    def _path_to_set(self, key: Key) -> _tree.Path:
        """The path of the member that a key names, or else of a new one."""
        is_plain_name = isinstance(key, str) and "/" not in key
        found = None if is_plain_name else _tree.find(self, key)
        return found or _as_path(key)

    def _rename(self, old: Key, new: Key) -> None:
        """Give a member a new key, at the same position."""
        self._members = {new if key == old else key: spec for key, spec in self._members.items()}

    def __setitem__(self, key: Key, spec: Member) -> None:
        self._put(self._path_to_set(key), spec)

    def __delitem__(self, key: Key) -> None:
        path = _tree.resolve(self, key)
        parent = _tree.get(self, path[:-1])
        if not path or not isinstance(parent, Composite):
            raise TypeError(f"{key!r} is no key of a Composite. Replace its parent whole.")
        del parent._members[path[-1]]

    def __contains__(self, key: Key) -> bool:
        return bool(_tree.find(self, key))

    def __iter__(self) -> Iterator[Key]:
        return iter(self._members)

    def items(self, include_nested: bool = False, leaves_only: bool = False) -> Any:
        """List the members.

        :param include_nested: also list deeper members, under their paths.
        :param leaves_only: leave containers out.
        :returns: pairs of a key or a path, and the spec there.
        """
        if not include_nested and not leaves_only:
            return self._members.items()
        found: list[tuple[Key, Spec]] = []
        for path, spec in _tree.nodes(self):
            if leaves_only and isinstance(spec, Container):
                continue
            if len(path) == 1:
                found.append((path[0], spec))
            elif path and include_nested:
                found.append((path, spec))
        return found

    def keys(self, include_nested: bool = False, leaves_only: bool = False) -> KeysView[Key]:
        """List the keys of :meth:`items`.

        :param include_nested: also list deeper members, under their paths.
        :param leaves_only: leave containers out.
        :returns: the keys and paths.
        """
        return dict(self.items(include_nested, leaves_only)).keys()

    def values(self, include_nested: bool = False, leaves_only: bool = False) -> ValuesView[Spec]:
        """List the specs of :meth:`items`.

        :param include_nested: also list deeper members, under their paths.
        :param leaves_only: leave containers out.
        :returns: the specs themselves, and no copies.
        """
        return dict(self.items(include_nested, leaves_only)).values()

    def select(self, *keys: Key) -> Composite:
        """Keep only some members.

        :param keys: their keys or paths.
        :returns: a copy with those members, in their present order.
        :raises KeyError: for an unknown key.
        :raises TypeError: for a path into a :class:`Tuple`.
        """
        kept = set(_tree.resolve_all(self, keys))
        parents = {path[:depth] for path in kept for depth in range(len(path))}

        for parent in parents:
            if isinstance(_tree.get(self, parent), Tuple):
                raise TypeError(f"{_tree.text(parent)!r} is a Tuple. Select it whole.")

        def is_needed(path: _tree.Path) -> bool:
            return path in parents or any(path[:depth] in kept for depth in range(len(path) + 1))

        unwanted = [path for path, _ in _tree.nodes(self) if path and not is_needed(path)]
        outermost = [path for path in unwanted if len(path) == 1 or is_needed(path[:-1])]
        return self.exclude(*outermost)

    def exclude(self, *keys: Key) -> Composite:
        """Leave some members out.

        :param keys: their keys or paths.
        :returns: a copy without those members.
        :raises KeyError: for an unknown key.
        :raises TypeError: for a position of a :class:`Tuple`.
        """
        new = self.clone()
        for path in sorted(set(_tree.resolve_all(self, keys)), key=len, reverse=True):
            del new[path]
        return new

    def update(self, other: Any = (), /, **specs: Member) -> Composite:  # type: ignore[override]
        """Add or replace members in place. Nested dicts are merged key by key.

        :param other: a mapping, or pairs, of keys or paths and specs.
        :param specs: more members.
        :returns: this spec. After an error it is unchanged.
        :raises TypeError: if a member is no spec.
        :raises ValueError: if a member's batch axes do not start with ``shape``.
        """
        given = {**dict(other), **specs}.items()
        incoming = Composite(
            {self._path_to_set(key): spec for key, spec in given}, shape=self._shape
        )
        self._checked_part(incoming)
        self.clone()._merge(incoming)  # A dry run, so that a failure leaves this spec unchanged.
        self._merge(incoming)
        return self

    def _merge(self, other: Composite) -> None:
        for key, spec in other._members.items():
            current = self._members.get(key)
            if isinstance(current, Composite) and isinstance(spec, Composite):
                current._merge(spec)
            else:
                self._put((key,), spec)

    def _layout(self) -> Layouts | None:
        layouts = _tree.each(lambda member: member._layout(), self._members)
        return None if None in layouts.values() else layouts


def _as_path(key: Key) -> _tree.Path:
    return key if isinstance(key, tuple) else (key,)


def nest(tree: Member, shape: Shape = ()) -> Spec:
    """Convert plain dicts and tuples of specs to a spec. Tuple keys are not read as paths."""
    if isinstance(tree, Spec):
        return tree
    if isinstance(tree, tuple):
        return Tuple([nest(member, shape) for member in tree], shape=shape)
    composite = Composite(shape=shape)
    for key, member in tree.items():
        composite._put((key,), nest(member, shape))
    return composite


def map_leaves(fn: Callable[[_tree.Path, Any], Spec], spec: Spec, path: _tree.Path = ()) -> Spec:
    """A copy of a spec's containers and their tags, with ``fn(path, leaf)`` for each leaf."""
    if not isinstance(spec, Container):
        return fn(path, spec)
    paths = ((*path, key) for key, _ in spec._named_parts())  # In the order that _derive keeps.
    return spec._derive(lambda member: map_leaves(fn, member, next(paths)))


def with_part(spec: Spec, path: _tree.Path, part: Spec) -> Spec:
    """A spec with ``part`` at ``path``. Only the containers above it are copied."""
    if not path:
        return part
    keys = (key for key, _ in spec._named_parts())  # In the order that _derive keeps.
    return spec._derive(
        lambda old: with_part(old, path[1:], part) if next(keys) == path[0] else old
    )


def leaf_shapes(spec: Spec) -> dict[_tree.Path, Shape]:
    return {path: leaf._shape for path, leaf in _tree.leaves(spec)}
