"""Specs of dicts and tuples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch

from gym_specs import _tree
from gym_specs.specs import _counting
from gym_specs.specs._axes import Operation, Shape, as_shape, common_batch
from gym_specs.specs._base import Device, Meta, Spec


class Container(Spec, _tree.Branch):
    """Its ``shape`` is the batch axes that all members start with."""

    def __init__(self, shape: Any, device: Device, metadata: Any, meta: Meta) -> None:
        super().__init__(() if shape is None else as_shape(shape), device, None, metadata, meta)
        self._moves_members = device is not None

    def _admit(self, key: Any, member: Any) -> Spec:
        with _tree.at((key,)):
            if not isinstance(member, Spec) and _tree.members(member) is not None:
                member = nest(_tree.build(lambda _, leaf: self._adopt(leaf), member), self._shape)
            spec = self._adopt(member)
            if spec._batch[: self.ndim] != self._shape:
                raise ValueError(
                    f"The batch axes {spec._batch} must start with the container's shape "
                    f"{self._shape}. Use expand()."
                )
        return spec.to(self._device) if self._moves_members else spec

    def to(self, dest: Any = None, dtype: Any = None, *, device: Device = None) -> Any:
        new = super().to(dest, dtype, device=device)
        new._moves_members = self._moves_members or new._device != self._device
        return new

    def __getitem__(self, key: Any) -> Any:
        return _tree.get(self, _tree.resolve(self, key))

    def __len__(self) -> int:
        return len(self._members)

    def cardinality(self) -> int | float:
        return _counting.product((part.cardinality(), 1) for part in self._parts())

    def _rand(self, batch: Shape, generator: torch.Generator | None) -> Any:
        return _tree.each(lambda member: member._rand(batch, generator), self._members)

    def _zero(self, batch: Shape) -> Any:
        return _tree.each(lambda member: member._zero(batch), self._members)

    def _check(self, value: Any) -> Shape:
        batches = _tree.pair(lambda member, part: member._check(part), self._members, value)
        return common_batch(batches if isinstance(batches, tuple) else batches.values())

    def _project(self, value: Any) -> Any:
        return _tree.pair(lambda member, part: member._project(part), self._members, value)

    def _encode(self, value: Any) -> Any:
        return _tree.pair(lambda member, part: member._encode(part), self._members, value)

    def _to_numpy(self, encoded: Any) -> Any:
        return _tree.pair(lambda member, part: member._to_numpy(part), self._members, encoded)

    def _take(self, positions: np.ndarray) -> Any:
        columns = _counting.split(positions, [part.cardinality() for part in self._parts()])
        return _tree.each(lambda member: member._take(next(columns)), self._members)

    def _named_parts(self) -> list[tuple[Any, Spec]]:
        return list(_tree.entries(self._members))

    def _map_parts(self, fn: Callable[[Spec], Spec]) -> None:
        self._members = _tree.each(fn, self._members)

    def _rearranged_part(self, part: Spec, operation: Operation, ndim: int) -> Spec:
        return part._rearranged(operation, ndim)


class Tuple(Container):
    """A tuple with one spec for each position."""

    def __init__(
        self,
        specs: Iterable[Any],
        *,
        shape: Any = None,
        device: Device = None,
        metadata: Any = None,
        meta: Meta = None,
    ) -> None:
        super().__init__(shape, device, metadata, meta)
        self._members = tuple(self._admit(position, spec) for position, spec in enumerate(specs))

    def __getitem__(self, key: Any) -> Any:
        return self._members[key] if isinstance(key, int) else super().__getitem__(key)

    def __iter__(self) -> Iterator[Spec]:
        return iter(self._members)


class Composite(Container, MutableMapping[Any, Any]):
    """A dict of specs, indexed by key or by path. Its values are plain dicts.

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
        mapping: Mapping[Any, Any] | None = None,
        /,
        *,
        shape: Any = None,
        device: Device = None,
        metadata: Any = None,
        meta: Meta = None,
        **specs: Any,
    ) -> None:
        options = {"shape": shape, "device": device, "metadata": metadata, "meta": meta}
        for name, option in options.items():
            if isinstance(option, Spec):
                raise TypeError(f"{name}= is an option. Write Composite({{{name!r}: spec}}).")
        super().__init__(shape, device, metadata, meta)
        self._members = {}
        for key, spec in {**dict(mapping or {}), **specs}.items():
            self._put(key if isinstance(key, tuple) else (key,), spec)

    def _put(self, path: _tree.Path, spec: Any) -> None:
        if not path:
            raise KeyError("An empty path names no member. Give a key.")
        key, rest = path[0], path[1:]
        if not rest:
            self._members[key] = self._admit(key, spec)
            return
        for _, leaf in _tree.nodes(spec):
            if isinstance(leaf, Spec):
                self._adopt(leaf)
        child = self._members.get(key)
        with _tree.at((key,)):
            if child is None:
                child = Composite({rest: spec}, shape=self._shape)
            elif isinstance(child, Composite):
                child._put(rest, spec)
                return
            else:
                raise TypeError(f"A {type(child).__name__} has no keys to set. Replace it whole.")
        self._members[key] = self._admit(key, child)

    def _path_to_set(self, key: Any) -> _tree.Path:
        path = _tree.find(self, key) if not isinstance(key, str) or "/" in key else None
        return path or (key if isinstance(key, tuple) else (key,))

    def __setitem__(self, key: Any, spec: Any) -> None:
        self._put(self._path_to_set(key), spec)

    def __delitem__(self, key: Any) -> None:
        path = _tree.resolve(self, key)
        parent = _tree.get(self, path[:-1])
        if not path or not isinstance(parent, Composite):
            raise TypeError(f"{key!r} is no key of a Composite. Replace its parent whole.")
        del parent._members[path[-1]]

    def __contains__(self, key: Any) -> bool:
        return bool(_tree.find(self, key))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members)

    def items(self, include_nested: bool = False, leaves_only: bool = False) -> Any:
        """Keys and specs. With ``include_nested``, deeper members come under their paths."""
        if not include_nested and not leaves_only:
            return self._members.items()
        return [
            (path if len(path) > 1 else path[0], spec)
            for path, spec in _tree.nodes(self)
            if path
            and (include_nested or len(path) == 1)
            and not (leaves_only and isinstance(spec, Container))
        ]

    def keys(self, include_nested: bool = False, leaves_only: bool = False) -> Any:
        """The keys of :meth:`items`."""
        return dict(self.items(include_nested, leaves_only)).keys()

    def values(self, include_nested: bool = False, leaves_only: bool = False) -> Any:
        """The specs of :meth:`items`."""
        return dict(self.items(include_nested, leaves_only)).values()

    def select(self, *keys: Any) -> Composite:
        """A copy with only these keys or paths."""
        kept = {_tree.resolve(self, key) for key in keys}
        parents = {path[:depth] for path in kept for depth in range(len(path))}

        for parent in parents:
            if isinstance(_tree.get(self, parent), Tuple):
                raise TypeError(f"{_tree.text(parent)!r} is a Tuple. Select it whole.")

        def is_needed(path: _tree.Path) -> bool:
            return path in parents or any(path[:depth] in kept for depth in range(len(path) + 1))

        unwanted = (path for path, _ in _tree.nodes(self) if path and not is_needed(path))
        return self.exclude(*(path for path in unwanted if len(path) == 1 or is_needed(path[:-1])))

    def exclude(self, *keys: Any) -> Composite:
        """A copy without these keys or paths."""
        new = self.clone()
        for path in sorted({_tree.resolve(self, key) for key in keys}, key=len, reverse=True):
            del new[path]
        return new

    def update(self, other: Any = (), /, **specs: Any) -> Composite:  # type: ignore[override]
        """Add or replace members in place. Nested dicts are merged key by key."""
        given = {**dict(other), **specs}.items()
        incoming = Composite(
            {self._path_to_set(key): spec for key, spec in given}, shape=self._shape
        )
        self._adopt(incoming)
        self.clone()._merge(incoming)  # A failure leaves this spec as it was.
        self._merge(incoming)
        return self

    def _merge(self, other: Composite) -> None:
        for key, spec in other._members.items():
            current = self._members.get(key)
            if isinstance(current, Composite) and isinstance(spec, Composite):
                current._merge(spec)
            else:
                self._put((key,), spec)

    def _layout(self) -> Any:
        layouts = _tree.each(lambda member: member._layout(), self._members)
        return None if None in layouts.values() else layouts


def nest(tree: Any, shape: Shape = ()) -> Any:
    """The spec of plain dicts and tuples of specs. Every key is taken as it is."""
    if isinstance(tree, Spec):
        return tree
    if isinstance(tree, tuple):
        return Tuple([nest(member, shape) for member in tree], shape=shape)
    composite = Composite(shape=shape)
    for key, member in tree.items():
        composite._put((key,), nest(member, shape))
    return composite


def map_leaves(fn: Callable[[_tree.Path, Any], Spec], spec: Spec, path: _tree.Path = ()) -> Any:
    """A copy of the containers, with their tags, around ``fn(path, leaf)``."""
    if not isinstance(spec, Container):
        return fn(path, spec)
    keys = iter(spec._named_parts())
    return spec._derive(lambda member: map_leaves(fn, member, (*path, next(keys)[0])))
