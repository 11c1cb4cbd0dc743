"""The operations that every spec has."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from gym_specs import _tree
from gym_specs._arrays import NUMPY_DTYPES, TORCH_DTYPES
from gym_specs.specs import _axes
from gym_specs.specs._axes import Operation, Shape, as_shape
from gym_specs.specs._counting import MAX_MEMBERS, MAX_NUMBERS
from gym_specs.specs._equality import same
from gym_specs.specs._metadata import SpecMetadata, Tags, as_tag

S = TypeVar("S", bound="Spec")
Device = torch.device | str | int | None
Meta = Mapping[str, Any] | None
CPU = torch.device("cpu")
_NO_BATCH = ()


class Layout(NamedTuple):
    shape: Shape
    dtype: torch.dtype


def as_dtype(dtype: Any, default: torch.dtype) -> torch.dtype:
    """A torch dtype, from one of torch's or NumPy's."""
    if dtype is None:
        return default
    found = dtype if isinstance(dtype, torch.dtype) else TORCH_DTYPES.get(np.dtype(dtype))
    if found not in NUMPY_DTYPES:
        raise TypeError(
            f"A spec holds bools, integers or floats of up to 64 bits, got the dtype {dtype}."
        )
    return found


class Spec(ABC):
    """What a value is (shape, dtype, members) and what it means (``metadata`` and ``meta``).

    Values may have any batch axes in front of ``shape``. Shape operations return new specs,
    count axes as a value does, and refuse to change the event axes at the end.
    """

    _event_ndim = 0
    # The pipelines that made this leaf, as plain data that copies share and never change.
    _record: tuple[Mapping[str, Any], ...] = ()

    def __init__(
        self, shape: Shape, device: Device, dtype: torch.dtype | None, metadata: Any, meta: Meta
    ) -> None:
        self._shape = shape
        self._device = CPU if device is None else torch.device(device)
        self._dtype: Any = dtype
        self._metadata = Tags(metadata)
        self.meta: dict[str, Any] = dict(meta or {})
        # Details of the space that this spec came from, which only the way back needs.
        self._origin: Mapping[str, Any] = {}

    @property
    def shape(self) -> torch.Size:
        """The shape of one value."""
        return torch.Size(self._shape)

    @property
    def ndim(self) -> int:
        """The length of ``shape``."""
        return len(self._shape)

    @property
    def device(self) -> torch.device:
        """Where new values are made."""
        return self._device

    @property
    def dtype(self) -> torch.dtype | None:
        """The dtype of the values, or None if they are not tensors."""
        return self._dtype

    @property
    def domain(self) -> str:
        """Either "continuous" or "discrete"."""
        parts = [part.domain for part in self._parts()]
        return "continuous" if "continuous" in parts else "discrete"

    @property
    def metadata(self) -> Tags:
        """The mutable set of :class:`SpecMetadata` tags."""
        return self._metadata

    @metadata.setter
    def metadata(self, tags: Any) -> None:
        self._metadata = Tags(tags)

    def check_metadata(self, tag: SpecMetadata | str) -> bool:
        """Whether the spec has this tag."""
        return as_tag(tag) in self._metadata

    def paths(self, tag: SpecMetadata | str | None = None) -> list[_tree.Path]:
        """The paths of the leaves that have a tag, or of all leaves."""
        leaves = _tree.leaves(self)
        return [path for path, leaf in leaves if tag is None or leaf.check_metadata(tag)]

    # Values.

    def rand(self, shape: Any = _NO_BATCH, *, generator: torch.Generator | None = None) -> Any:
        """A random member, or a batch of them. Infinite bounds give finite values."""
        return self._rand(shape if shape is _NO_BATCH else as_shape(shape), generator)

    def zero(self, shape: Any = _NO_BATCH) -> Any:
        """The member nearest to zero, or a batch of it."""
        return self._zero(shape if shape is _NO_BATCH else as_shape(shape))

    def is_in(self, value: Any) -> bool:
        """Whether a value, or every value of a batch, is a member. The dtype need not match."""
        try:
            self._check(value)
        except (ValueError, TypeError):
            return False
        return True

    def assert_is_in(self, value: Any) -> None:
        """Raise an error that names the path, the value and what was expected of a non-member."""
        self._check(value)

    def project(self, value: Any) -> Any:
        """The nearest member. NaN and a wrong shape have none, and are errors."""
        return self._project(value)

    def encode(self, value: Any) -> Any:
        """A member in Gymnasium's form as tensors of the spec's dtype, on its device."""
        encoded = self._encode(value)
        self._check(encoded)
        return encoded

    def to_numpy(self, value: Any) -> Any:
        """A member in Gymnasium's form: the inverse of :meth:`encode`."""
        self._check(value)
        return self._to_numpy(self._encode(value))

    @abstractmethod
    def cardinality(self) -> int | float:
        """The exact number of members, or ``math.inf``."""

    def enumerate(self) -> Any:
        """All members as one batch: at most 2**20 of them, with 2**26 numbers in all."""
        count = self.cardinality()
        numbers = sum(abs(math.prod(leaf._shape)) for _, leaf in _tree.leaves(self))
        if count > MAX_MEMBERS or count * numbers > MAX_NUMBERS:
            many = "infinitely many" if count == math.inf else f"10**{math.log10(count):.1f}"
            raise ValueError(
                f"Cannot enumerate {many} members of {numbers} numbers each: the limits are "
                f"{MAX_MEMBERS} members and {MAX_NUMBERS} numbers. Use rand() to draw some."
            )
        return self._take(np.arange(count))

    # Shapes.

    def expand(self, *shape: Any) -> Any:
        """The spec of ``value.expand(*shape)``."""
        return self._on_batch(_axes.expand(shape, self._batch, self._event))

    def reshape(self, *shape: Any) -> Any:
        """The spec of ``value.reshape(*shape)``."""
        return self._on_batch(_axes.reshape(shape, self._batch, self._event))

    def squeeze(self, dim: int | None = None) -> Any:
        """Without the batch axis ``dim`` if its size is 1, or without all such batch axes."""
        batch = self._batch
        axes: Iterable[int] = range(len(batch))
        if dim is not None:
            axes = [_axes.batch_axis(dim, len(batch), self._event_ndim)]
        ones = tuple(axis for axis in axes if batch[axis] == 1)
        return self._on_batch(lambda array, _: array.squeeze(ones))

    def unsqueeze(self, dim: int) -> Any:
        """With a new batch axis of size 1."""
        axis = _axes.batch_axis(dim, len(self._batch) + 1, self._event_ndim)
        return self._on_batch(lambda array, _: np.expand_dims(array, axis))

    def unbind(self, dim: int = 0) -> tuple[Any, ...]:
        """The specs along a batch axis."""
        axis = _axes.batch_axis(dim, len(self._batch), self._event_ndim)
        keys = ((*[slice(None)] * axis, position) for position in range(self._shape[axis]))
        return tuple(self._rearranged(_axes.index(key, 0), axis + 1) for key in keys)

    def __getitem__(self, key: Any) -> Any:
        return self._on_batch(_axes.index(key, self._event_ndim))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from gym_specs.specs._stacked import stack  # It is built on this module.

        return stack(*args, **(kwargs or {})) if func is torch.stack else NotImplemented

    # Copies.

    def clone(self: S) -> S:
        """A copy whose tags and ``meta`` are its own."""
        return self._derive(Spec.clone)

    def to(self: S, dest: Any = None, dtype: Any = None, *, device: Device = None) -> S:
        """A copy on another device or of another dtype. Bounds that do not fit are an error."""
        if isinstance(dest, (torch.dtype, np.dtype, type)):
            dtype = dest
        elif dest is not None:
            device = dest
        new = self._derive(lambda part: part.to(device=device, dtype=dtype))
        if device is not None:
            new._device = torch.device(device)
        if dtype is not None and self._dtype is not None:
            new._dtype = as_dtype(dtype, self._dtype)
            new._retype()
        return new

    def __eq__(self, other: Any) -> bool:
        return (
            type(self) is type(other)
            and (self._shape, self._dtype) == (other._shape, other._dtype)
            and self._device == other._device
            and self._equals(other)
        )

    def __contains__(self, value: Any) -> bool:
        return self.is_in(value)

    def __getstate__(self) -> dict[str, Any]:
        kind = type(self)
        state = vars(self).items()
        return {k: v for k, v in state if not isinstance(getattr(kind, k, None), cached_property)}

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    # What each family of specs provides.

    @abstractmethod
    def _rand(self, batch: Shape, generator: torch.Generator | None) -> Any: ...

    @abstractmethod
    def _zero(self, batch: Shape) -> Any: ...

    @abstractmethod
    def _check(self, value: Any) -> Shape | None:
        """Raise on a non-member. Return its batch axes, or None if they cannot be told."""

    @abstractmethod
    def _project(self, value: Any) -> Any: ...

    @abstractmethod
    def _encode(self, value: Any) -> Any: ...

    @abstractmethod
    def _to_numpy(self, encoded: Any) -> Any: ...

    @abstractmethod
    def _take(self, positions: np.ndarray) -> Any:
        """The batch of the members with these positions in the enumeration."""

    def _equals(self, other: Any) -> bool:
        return same(self._named_parts(), other._named_parts())

    def _named_parts(self) -> list[tuple[Any, Spec]]:
        """The specs inside this one."""
        return []

    def _map_parts(self, fn: Callable[[Spec], Spec]) -> None:  # noqa: B027
        """Replace the specs inside this one, which is a fresh copy."""

    def _per_element(self) -> dict[str, np.ndarray]:
        """The attributes that follow shape operations, broadcast over the batch axes."""
        return {}

    def _retype(self) -> None:  # noqa: B027
        """Bring a fresh copy in line with its new dtype."""

    def _details(self) -> list[str]:
        """What ``repr`` shows before the shape."""
        return []

    def _layout(self) -> Any:
        """The shapes and dtypes of a value made of tensors and dicts, or None for any other."""
        return None if self._dtype is None else Layout(self._shape, self._dtype)

    # Shared machinery.

    @property
    def _batch(self) -> Shape:
        return self._shape[: self.ndim - self._event_ndim]

    @property
    def _event(self) -> Shape:
        return self._shape[self.ndim - self._event_ndim :]

    def _parts(self) -> list[Spec]:
        return [part for _, part in self._named_parts()]

    def _descendants(self, depth: int = 0) -> Iterator[Spec]:
        _tree.check_depth(depth)
        yield self
        for part in self._parts():
            yield from part._descendants(depth + 1)

    def _adopt(self, part: Any) -> Spec:
        """Check a spec that is about to become a part of this one."""
        if not isinstance(part, Spec):
            raise TypeError(f"Expected a spec, got {part!r}. Convert a space with from_space().")
        if any(inner is self for inner in part._descendants(1)):
            raise ValueError("A spec cannot hold itself. Give it a clone().")
        return part

    def _derive(self: S, fn: Callable[[Spec], Spec]) -> S:
        new = copy.copy(self)._labelled_as(self)
        new._map_parts(fn)
        return new

    def _labelled_as(self: S, other: Spec) -> S:
        self._metadata, self.meta = Tags(other._metadata), copy.deepcopy(other.meta)
        self._record = other._record
        return self

    def _on_batch(self, operation: Operation) -> Any:
        return self._rearranged(operation, len(self._batch))

    def _rearranged(self, operation: Operation, ndim: int) -> Any:
        """The result of an operation on the first ``ndim`` axes."""
        new = self._derive(lambda part: self._rearranged_part(part, operation, ndim))
        new._shape = _axes.result_shape(operation, self._shape[:ndim]) + self._shape[ndim:]
        for name, array in self._per_element().items():
            setattr(new, name, _axes.compact(operation(array, array.shape[ndim:])))
        return new

    def _rearranged_part(self, part: Spec, operation: Operation, ndim: int) -> Spec:
        return part.clone()

    def _summary(self) -> str:
        details = self._details()
        if self._shape or self._dtype is not None:
            details.append(f"shape={self._shape}")
        if self._dtype is not None:
            details.append(f"dtype={str(self._dtype).removeprefix('torch.')}")
        if self._device != CPU:
            details.append(f"device={self._device}")
        tags = f" {self._metadata}" if self._metadata else ""
        return type(self).__name__ + (f"({', '.join(details)})" if details else "") + tags

    def _lines(self) -> Iterator[str]:
        yield self._summary()
        parts = self._named_parts()
        for position, (name, part) in enumerate(parts, 1):
            first, *rest = part._lines()
            fork, stem = ("└── ", "    ") if position == len(parts) else ("├── ", "│   ")
            yield f"{fork}{name!r}: {first}"
            yield from (stem + line for line in rest)


def common_batch(batches: Iterable[Shape | None]) -> Shape | None:
    """The batch axes that the parts of one value share."""
    known = set(batches) - {None}
    if len(known) > 1:
        raise ValueError(f"The parts of one value have different batch axes: {known}.")
    return known.pop() if known else None


def draw_below(count: int, generator: torch.Generator | None) -> int:
    device = CPU if generator is None else generator.device
    return int(torch.randint(count, (), generator=generator, device=device))
