"""Stacks of specs that differ from each other, and ``torch.stack`` for specs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch

from gym_specs import _tree
from gym_specs._arrays import Shape, as_tensor, leading_axes
from gym_specs._tree import Key, Value
from gym_specs.specs import _axes, _counting
from gym_specs.specs._axes import Operation, common_batch
from gym_specs.specs._base import Layout, Layouts, Meta, Spec, same
from gym_specs.specs._containers import Composite
from gym_specs.specs._metadata import SpecMetadata, TagsLike


def stack(specs: Sequence[Spec], dim: int = 0) -> Spec:
    """``torch.stack`` for specs: a :class:`Stacked`, unless all specs and their tags are equal."""
    first = specs[0]
    if all(spec == first and same(_labels(spec), _labels(first)) for spec in specs[1:]):
        axis = _axes.batch_axis(dim, len(first._batch) + 1, first._event_ndim)
        return _repeated(first, axis, len(specs))
    keyed = all(isinstance(spec, (Composite, StackedComposite)) for spec in specs)
    return (StackedComposite if keyed else Stacked)(*specs, dim=dim)


def _labels(spec: Spec) -> list[tuple[set[SpecMetadata], Meta]]:
    return [(set(part.metadata), part.meta) for part in spec._descendants()]


def _repeated(spec: Spec, axis: int, count: int) -> Spec:
    """A spec with a new batch axis, along which it is the same ``count`` times."""

    def repeat(array: np.ndarray, rest: Shape) -> np.ndarray:
        return np.broadcast_to(np.expand_dims(array, axis), (*array.shape[:axis], count, *rest))

    return spec._rearranged(repeat, axis)


class Stacked(Spec):
    """Different specs along an axis. ``torch.stack`` makes one of specs that are not all equal.

    A value is a member if its n-th part along ``dim`` is a member of the n-th spec. It is one
    tensor if the specs agree in shape and dtype, and otherwise a tuple with a value for each. Sizes
    that differ between the specs read -1.

    :param specs: the specs, each with the same number of axes. They are copied.
    :param dim: the position of the new axis, among the batch axes.
    :param metadata: one tag or several. By default those that all the specs share.
    :param meta: a dict of your own notes. By default that of the specs, if they agree.
    :raises ValueError: for no specs, unlike numbers of axes, or a ``dim`` among the event axes.

    >>> torch.stack([Unbounded((2,)), Unbounded((3,))]).shape
    torch.Size([2, -1])
    """

    def __init__(
        self, *specs: Spec, dim: int = 0, metadata: TagsLike = None, meta: Meta = None
    ) -> None:
        self.specs = tuple(self._checked_part(spec).clone() for spec in specs)
        if len({spec.ndim for spec in specs}) != 1:
            shapes = [spec._shape for spec in specs]
            raise ValueError(f"Stack one or more specs with as many axes each, got {shapes}.")
        sizes = zip(*(spec._shape for spec in specs), strict=True)
        shape = [size[0] if len(set(size)) == 1 else -1 for size in sizes]
        batch_ndim = min(len(spec._batch) for spec in specs)
        if -1 in shape:  # An axis whose sizes differ cannot be rearranged, nor can those after it.
            batch_ndim = min(batch_ndim, shape.index(-1))
        self._event_ndim = len(shape) - batch_ndim
        self.dim = _axes.batch_axis(dim, batch_ndim + 1, self._event_ndim)
        shape.insert(self.dim, len(specs))
        first = specs[0]
        if metadata is None:
            metadata = [tag for tag in first.metadata if all(tag in s.metadata for s in specs)]
        if meta is None and all(same(spec.meta, first.meta) for spec in specs):
            meta = first.meta
        dtype = first.dtype if isinstance(self._dense, Layout) else None
        super().__init__(tuple(shape), first.device, dtype, metadata, meta)

    @cached_property
    def _dense(self) -> Layouts | None:
        """The layout of the stacked tensors, or None if the values do not stack."""
        first, *others = (spec._layout() for spec in self.specs)
        if first is None or any(other != first for other in others):
            return None

        def with_axis(_: _tree.Path, part: Layout) -> Layout:
            shape = (*part.shape[: self.dim], len(self.specs), *part.shape[self.dim :])
            return Layout(shape, part.dtype)

        return _tree.build(with_axis, first)

    def _layout(self) -> Layouts | None:
        return self._dense

    def _split(self, value: Value) -> Value:
        """One value for each spec."""
        if self._dense is None or isinstance(value, tuple):
            return value

        def select(position: int) -> Value:
            def row(layout: Layout, part: Value) -> torch.Tensor:
                x = as_tensor(part)
                return x.select(len(leading_axes(x.shape, layout.shape)) + self.dim, position)

            return _tree.zip_leaves(row, self._dense, value)

        return tuple(map(select, range(len(self.specs))))

    def _join(self, values: Sequence[Value]) -> Value:
        """One value from a value for each spec: the inverse of :meth:`_split`."""
        if self._dense is None:
            return tuple(values)

        def join(path: _tree.Path, layout: Layout) -> torch.Tensor:
            parts = [_tree.get(value, path) for value in values]
            if len({part.shape for part in parts}) > 1:
                raise ValueError(f"Expected one shape, got {[tuple(p.shape) for p in parts]}.")
            return torch.stack(parts, self.dim - len(layout.shape))

        return _tree.build(join, self._dense)

    def _each(self, operation: str, value: Value) -> Value:
        """Call the method ``operation`` of each spec on its part of a value."""
        parts = self._split(value)
        return _tree.pair(lambda spec, part: getattr(spec, operation)(part), self.specs, parts)

    def _rand(self, batch: Shape, generator: torch.Generator | None) -> Value:
        return self._join([spec._rand(batch, generator) for spec in self.specs])

    def _zero(self, batch: Shape) -> Value:
        return self._join([spec._zero(batch) for spec in self.specs])

    def _check(self, value: Value) -> Shape:
        return common_batch(self._each("_check", value))

    def _project(self, value: Value) -> Value:
        return self._join(self._each("_project", value))

    def _encode(self, value: Value) -> Value:
        return self._join(self._each("_encode", value))

    def _to_numpy(self, encoded: Value) -> Value:
        return self._each("_to_numpy", encoded)

    def cardinality(self) -> int | float:
        return _counting.product((spec.cardinality(), 1) for spec in self.specs)

    def _take(self, positions: np.ndarray) -> Value:
        columns = _counting.split(positions, [spec.cardinality() for spec in self.specs])
        return self._join([spec._take(next(columns)) for spec in self.specs])

    def _named_parts(self) -> list[tuple[Key, Spec]]:
        return list(enumerate(self.specs))

    def _map_parts(self, fn: Callable[[Spec], Spec]) -> None:
        self.specs = tuple(map(fn, self.specs))

    def _equals(self, other: Stacked) -> bool:
        return self.dim == other.dim and super()._equals(other)

    def _details(self) -> list[str]:
        return [f"dim={self.dim}"]

    def _rearranged(self, operation: Operation, ndim: int) -> Spec:
        """Apply a shape operation to the indices of the stack's entries, and restack those."""
        new_ndim = len(_axes.result_shape(operation, self._shape[:ndim]))
        if ndim <= self.dim:
            specs = [spec._rearranged(operation, ndim) for spec in self.specs]
            return type(self)(*specs, dim=self.dim + new_ndim - ndim)._labelled_as(self)
        axes = self._shape[:ndim]
        cells = np.arange(np.prod(axes)).reshape(axes)
        result = self._gather(operation(cells, ()), axes)
        result.metadata.update(self.metadata)
        result.meta.update(self.clone().meta)
        return result

    def _gather(self, cells: np.ndarray, axes: Shape) -> Spec:
        """The spec of an array of cells, each a flat position in this stack's first ``axes``."""
        if cells.size == 0:
            raise ValueError("This selects none of the stacked specs. Select at least one.")
        if cells.ndim and cells.strides[0] == 0:
            return _repeated(self._gather(cells[0, ...], axes), 0, len(cells))
        index = list(np.unravel_index(cells, axes))
        owner, *others = np.unique(index.pop(self.dim))
        # All cells are from one spec, so keep its class.
        if not others and (index or not cells.ndim):
            return self.specs[owner]._rearranged(_axes.index(tuple(index), 0), len(index))
        return stack([self._gather(cells[row, ...], axes) for row in range(len(cells))])


class StackedComposite(Stacked):
    """Different :class:`Composite` specs along an axis.

    It has the arguments and errors of :class:`Stacked`. A key gives a new stack of its specs, so
    tag them before you stack them, or in ``specs``.
    """

    def paths(self, tag: SpecMetadata | str | None = None) -> list[_tree.Path]:
        """List the leaves that all the stacked specs have.

        :param tag: list only those with this tag in every spec.
        :returns: their paths, in the order of the first spec.
        :raises ValueError: for an unknown tag.
        """
        shared = set.intersection(*(set(spec.paths(tag)) for spec in self.specs))
        return [path for path in self.specs[0].paths(tag) if path in shared]

    def items(self) -> list[tuple[Key, Spec]]:
        """List the shared members.

        :returns: each of :meth:`keys`, with a new stack of its specs.
        """
        return [(key, stack([s[key] for s in self.specs], self.dim)) for key in self.keys()]

    def values(self) -> list[Spec]:
        """List the shared members without their keys.

        :returns: the stacks of :meth:`items`.
        """
        return [spec for _, spec in self.items()]

    def keys(self) -> list[Key]:
        """List the shared keys.

        :returns: the keys that all the stacked specs have, in the order of the first.
        """
        first, *others = (spec.keys() for spec in self.specs)  # type: ignore[attr-defined]
        return [key for key in first if all(key in other for other in others)]

    def __contains__(self, key: Key) -> bool:
        return all(key in spec for spec in self.specs)

    def __getitem__(self, key: Key) -> Spec:
        first = key[0] if isinstance(key, tuple) and key else key
        if isinstance(first, str):
            return stack([spec[key] for spec in self.specs], self.dim)
        return super().__getitem__(key)
