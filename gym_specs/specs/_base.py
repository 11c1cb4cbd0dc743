"""The operations that every spec has."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar, Union

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import Shape, as_array
from gym_specs._tensors import NUMPY_DTYPES, TORCH_DTYPES
from gym_specs._tree import Key, Value
from gym_specs.specs import _axes
from gym_specs.specs._axes import Operation, ShapeLike, as_shape
from gym_specs.specs._counting import MAX_MEMBERS, MAX_NUMBERS
from gym_specs.specs._metadata import SpecMetadata, Tags, TagsLike, as_tag

S = TypeVar("S", bound="Spec")
Device = torch.device | str | int | None
DType: TypeAlias = torch.dtype | np.dtype | type | str | None
Numbers: TypeAlias = float | np.generic | np.ndarray | Tensor | Sequence[Any]
SpaceLike: TypeAlias = Union[Space, "Spec", Mapping[Key, "SpaceLike"], tuple["SpaceLike", ...]]
Meta = Mapping[str, Any] | None
CPU = torch.device("cpu")
_NO_BATCH = ()  # Compared by identity, which is faster than validating a shape.


class Layout(NamedTuple):
    """The shape and the dtype of one tensor."""

    shape: Shape
    dtype: torch.dtype


Layouts = Layout | dict[Key, "Layouts"]


def as_dtype(dtype: DType, default: torch.dtype) -> torch.dtype:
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

    A spec stands for a set of *members*. ``rand``, ``zero`` and ``project`` give members,
    ``project`` leaves a member as it is, and ``encode`` and ``to_numpy`` undo each other.

    Values may have any batch axes in front of ``shape``. Shape operations return new specs, count
    axes as a value does, and refuse to change the event axes at the end. ``spec[index]`` is the
    spec of ``value[index]``.

    This class is abstract. A subclass supplies ``cardinality`` and the abstract methods with an
    underscore, and gets the public methods from them.
    """

    _event_ndim = 0
    # The pipelines that produced this leaf, as plain data. Copies share it, so it is never mutated.
    _record: tuple[Mapping[str, Any], ...] = ()

    def __init__(
        self,
        shape: Shape,
        device: Device,
        dtype: torch.dtype | None,
        metadata: TagsLike,
        meta: Meta,
    ) -> None:
        self._shape = shape
        self._device = CPU if device is None else torch.device(device)
        self._dtype: Any = dtype
        self._metadata = Tags(metadata)
        self.meta: dict[str, Any] = dict(meta or {})
        # Details of the space that this spec came from. Only to_space needs them.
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
        domains = [part.domain for part in self._parts()]
        return "continuous" if "continuous" in domains else "discrete"

    @property
    def metadata(self) -> Tags:
        """The mutable set of :class:`SpecMetadata` tags."""
        return self._metadata

    @metadata.setter
    def metadata(self, tags: TagsLike) -> None:
        self._metadata = Tags(tags)

    def check_metadata(self, tag: SpecMetadata | str) -> bool:
        """Ask for a tag.

        :param tag: a :class:`SpecMetadata` member, or its name.
        :returns: whether the spec has it.
        :raises ValueError: for an unknown name.
        """
        return as_tag(tag) in self._metadata

    def paths(self, tag: SpecMetadata | str | None = None) -> list[_tree.Path]:
        """List the leaves.

        :param tag: list only those with this tag.
        :returns: their paths, in order. A spec that is a leaf has the path ``()``.
        :raises ValueError: for an unknown tag.
        """
        leaves = _tree.leaves(self)
        return [path for path, leaf in leaves if tag is None or leaf.check_metadata(tag)]

    # Values.

    def rand(
        self, shape: ShapeLike = _NO_BATCH, *, generator: torch.Generator | None = None
    ) -> Value:
        """Draw a random member. Infinite bounds give finite values.

        :param shape: the batch axes to put in front.
        :param generator: the source of randomness. By default torch's global one.
        :returns: a member, or a batch of them, on the spec's device.
        :raises ValueError: for a negative size.
        """
        return self._rand(shape if shape is _NO_BATCH else as_shape(shape), generator)

    def zero(self, shape: ShapeLike = _NO_BATCH) -> Value:
        """Make the member that is nearest to zero.

        :param shape: the batch axes to put in front.
        :returns: that member, or a batch of it, on the spec's device.
        :raises ValueError: for a negative size.
        """
        return self._zero(shape if shape is _NO_BATCH else as_shape(shape))

    def is_in(self, value: Value) -> bool:
        """Ask whether a value is a member. Its dtype need not match.

        :param value: anything.
        :returns: True for a member, or for a batch of members.
        """
        try:
            self._check(value)
        except (ValueError, TypeError):
            return False
        return True

    def assert_is_in(self, value: Value) -> None:
        """As :meth:`is_in`, with an error that says what is wrong.

        :param value: anything.
        :raises ValueError: if it is no member. The message has the path, the value and what was
            expected.
        :raises TypeError: if a part is the wrong kind of object.
        """
        self._check(value)

    def project(self, value: Value) -> Value:
        """Move a value to the nearest member.

        :param value: a value of the spec's nesting and shape, or a batch of them.
        :returns: the nearest member of each, in the spec's dtype and on its device.
        :raises ValueError: for NaN or a wrong shape, which have no nearest member.
        """
        return self._project(value)

    def encode(self, value: Value) -> Value:
        """Convert a member from Gymnasium's form.

        :param value: a member, or a batch of them, as arrays, numbers or tensors.
        :returns: it as tensors of the spec's dtype, on its device.
        :raises ValueError: if it is no member. The message has the path, the value and what was
            expected.
        :raises TypeError: if a part is the wrong kind of object.
        """
        encoded = self._encode(value)
        self._check(encoded)
        return encoded

    def to_numpy(self, value: Value) -> Value:
        """Convert a member to Gymnasium's form: the inverse of :meth:`encode`.

        :param value: a member, or a batch of them.
        :returns: it as new arrays of the space's dtype.
        :raises ValueError: if it is no member. The message has the path, the value and what was
            expected.
        :raises TypeError: if a part is the wrong kind of object.
        """
        self._check(value)
        return self._to_numpy(self._encode(value))

    @abstractmethod
    def cardinality(self) -> int | float:
        """Count the members.

        :returns: their exact number, or ``math.inf``.
        :raises ValueError: if the number has more than 2**21 bits.
        """

    def enumerate(self) -> Value:
        """List the members.

        :returns: all of them, as one batch.
        :raises ValueError: past 2**20 members, or 2**26 numbers in all.
        """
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

    def expand(self, *shape: ShapeLike) -> Spec:
        """Repeat along new leading axes, or along axes of size 1.

        :param shape: the new shape, where -1 keeps a size.
        :returns: the spec of ``value.expand(*shape)``.
        :raises ValueError: if another axis would change.
        """
        return self._on_batch(_axes.expand(shape, self._batch, self._event))

    def reshape(self, *shape: ShapeLike) -> Spec:
        """Rearrange the batch axes.

        :param shape: the new shape, where one size may be -1.
        :returns: the spec of ``value.reshape(*shape)``.
        :raises ValueError: if the number of elements or the event axes would change.
        """
        return self._on_batch(_axes.reshape(shape, self._batch, self._event))

    def squeeze(self, dim: int | None = None) -> Spec:
        """Drop batch axes of size 1.

        :param dim: the one axis to drop if its size is 1. By default all such axes go.
        :returns: the new spec.
        :raises ValueError: if ``dim`` is no batch axis.
        """
        batch = self._batch
        axes: Iterable[int] = range(len(batch))
        if dim is not None:
            axes = [_axes.batch_axis(dim, len(batch), self._event_ndim)]
        ones = tuple(axis for axis in axes if batch[axis] == 1)
        return self._on_batch(lambda array, _: array.squeeze(ones))

    def unsqueeze(self, dim: int) -> Spec:
        """Add a batch axis of size 1.

        :param dim: its position in the new shape.
        :returns: the new spec.
        :raises ValueError: if that is among the event axes, or past them.
        """
        axis = _axes.batch_axis(dim, len(self._batch) + 1, self._event_ndim)
        return self._on_batch(lambda array, _: np.expand_dims(array, axis))

    def unbind(self, dim: int = 0) -> tuple[Spec, ...]:
        """Split along a batch axis.

        :param dim: that axis.
        :returns: the spec of each position along it.
        :raises ValueError: if ``dim`` is no batch axis.
        """
        axis = _axes.batch_axis(dim, len(self._batch), self._event_ndim)
        earlier_axes = (slice(None),) * axis
        keys = ((*earlier_axes, position) for position in range(self._shape[axis]))
        return tuple(self._rearranged(_axes.index(key, 0), axis + 1) for key in keys)

    def __getitem__(self, key: Key) -> Spec:
        return self._on_batch(_axes.index(key, self._event_ndim))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from gym_specs.specs._stacked import stack  # Avoids a circular import.

        if func is not torch.stack:
            return NotImplemented
        return stack(*args, **(kwargs or {}))

    # Copies.

    def clone(self: S) -> S:
        """Copy the spec.

        :returns: an equal spec whose tags and ``meta`` are its own.
        """
        return self._derive(Spec.clone)

    def to(
        self: S, dest: Device | DType = None, dtype: DType = None, *, device: Device = None
    ) -> S:
        """Copy the spec to another device or dtype.

        :param dest: a device or a dtype.
        :param dtype: the dtype, after a device.
        :param device: the device, by name.
        :returns: the copy.
        :raises ValueError: if the bounds or the categories do not fit the dtype.
        """
        if isinstance(dest, (torch.dtype, np.dtype, type)):
            dtype = dest
        elif dest is not None:
            device = dest
        new = self._derive(lambda part: part.to(device=device, dtype=dtype))
        if device is not None:
            new._device = torch.device(device)
        if dtype is not None and self._dtype is not None:
            new._dtype = as_dtype(dtype, self._dtype)
            new._fit_to_dtype()
        return new

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Spec)
            and type(self) is type(other)
            and (self._shape, self._dtype) == (other._shape, other._dtype)
            and self._device.type == other._device.type
            and (self._device.index or 0) == (other._device.index or 0)
            and self._equals(other)
        )

    def __contains__(self, value: Value) -> bool:
        return self.is_in(value)

    def __getstate__(self) -> dict[str, Any]:
        return uncached_attributes(self)  # A modified copy must not keep stale caches.

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    # What each family of specs provides.

    @abstractmethod
    def _rand(self, batch: Shape, generator: torch.Generator | None) -> Value:
        """A random member with these batch axes in front."""

    @abstractmethod
    def _zero(self, batch: Shape) -> Value:
        """The member nearest to zero, with these batch axes in front."""

    @abstractmethod
    def _check(self, value: Value) -> Shape:
        """Raise for a non-member. Return the batch axes, as ``AtLeast`` if there may be more."""

    @abstractmethod
    def _project(self, value: Value) -> Value:
        """The nearest member of each value of a batch."""

    @abstractmethod
    def _encode(self, value: Value) -> Value:
        """A value as tensors. It need not check that the value is a member."""

    @abstractmethod
    def _to_numpy(self, encoded: Value) -> Value:
        """A checked result of :meth:`_encode` in Gymnasium's form."""

    @abstractmethod
    def _take(self, positions: np.ndarray) -> Value:
        """The batch of the members with these positions in the enumeration."""

    def _equals(self, other: Any) -> bool:
        """Whether a spec of the same class, shape, dtype and device has the same members."""
        return same(self._named_parts(), other._named_parts())

    def _named_parts(self) -> list[tuple[Key, Spec]]:
        """The specs inside this one."""
        return []

    def _map_parts(self, fn: Callable[[Spec], Spec]) -> None:  # noqa: B027
        """Replace each inner spec by ``fn(part)``, in place. Called only on a fresh copy."""

    def _per_element(self) -> dict[str, np.ndarray]:
        """The array attributes that shape operations apply to, broadcast over the batch axes."""
        return {}

    def _fit_to_dtype(self) -> None:  # noqa: B027
        """Convert and check the attributes of a fresh copy whose dtype has changed."""

    def _details(self) -> list[str]:
        """What ``repr`` shows before the shape."""
        return []

    def _layout(self) -> Layouts | None:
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
        """This spec and all those inside it, parents first."""
        _tree.check_depth(depth)
        yield self
        for part in self._parts():
            yield from part._descendants(depth + 1)

    def _checked_part(self, part: object) -> Spec:
        """Check a spec that is about to become a part of this one."""
        if not isinstance(part, Spec):
            raise TypeError(f"Expected a spec, got {part!r}. Convert a space with from_space().")
        if any(inner is self for inner in part._descendants(1)):
            raise ValueError("A spec cannot hold itself. Give it a clone().")
        return part

    def _derive(self: S, fn: Callable[[Spec], Spec]) -> S:
        """A copy with its own tags and ``meta``, and with ``fn(part)`` for each spec inside."""
        new = copy.copy(self)._labelled_as(self)
        new._map_parts(fn)
        return new

    def _labelled_as(self: S, other: Spec) -> S:
        """Copy another spec's tags, ``meta`` and record to this new one, and return it."""
        self._metadata, self.meta = Tags(other._metadata), copy.deepcopy(other.meta)
        self._record = other._record
        return self

    def _with_origin(self: S, **details: object) -> S:
        """Note details of the space that this new spec came from, and return it."""
        self._origin = {**self._origin, **details}
        return self

    def _set_record(self, record: tuple[Mapping[str, Any], ...]) -> None:
        self._record = record

    def _on_batch(self, operation: Operation) -> Spec:
        return self._rearranged(operation, len(self._batch))

    def _rearranged(self, operation: Operation, ndim: int) -> Spec:
        """The result of an operation on the first ``ndim`` axes."""
        new = self._derive(lambda part: self._rearranged_part(part, operation, ndim))
        new._shape = _axes.result_shape(operation, self._shape[:ndim]) + self._shape[ndim:]
        for name, array in self._per_element().items():
            setattr(new, name, _axes.compact(operation(array, array.shape[ndim:])))
        return new

    def _rearranged_part(self, part: Spec, operation: Operation, ndim: int) -> Spec:
        """Apply a shape operation to an inner spec. Only a container's members are affected."""
        return part.clone()

    def _summary(self) -> str:
        """The first line of ``repr``."""
        details = self._details()
        if self._shape or self._dtype is not None:
            details.append(f"shape={self._shape}")
        if self._dtype is not None:
            details.append(f"dtype={str(self._dtype).removeprefix('torch.')}")
        if self._device != CPU:
            details.append(f"device={self._device}")
        summary = type(self).__name__
        if details:
            summary += f"({', '.join(details)})"
        if self._metadata:
            summary += f" {self._metadata}"
        return summary

    def _lines(self) -> Iterator[str]:
        yield self._summary()
        parts = self._named_parts()
        for position, (name, part) in enumerate(parts, 1):
            first, *rest = part._lines()
            fork, stem = ("└── ", "    ") if position == len(parts) else ("├── ", "│   ")
            yield f"{fork}{name!r}: {first}"
            yield from (stem + line for line in rest)


def draw_below(count: int, generator: torch.Generator | None) -> int:
    """A random int from 0 to ``count - 1``."""
    device = CPU if generator is None else generator.device
    return int(torch.randint(count, (), generator=generator, device=device))


def uncached_attributes(owner: object) -> dict[str, Any]:
    """The attributes of an object, without its cached properties."""
    kind = type(owner)
    return {
        name: value
        for name, value in vars(owner).items()
        if not isinstance(getattr(kind, name, None), cached_property)
    }


def same(a: object, b: object, depth: int = 0) -> bool:
    """``a == b`` as one bool, even where arrays or tensors are inside."""
    _tree.check_depth(depth)
    if a is b:
        return True
    if isinstance(a, (np.ndarray, Tensor)) or isinstance(b, (np.ndarray, Tensor)):
        return np.array_equal(_without_torch(a), _without_torch(b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key], depth + 1) for key in a)
    if isinstance(a, (list, tuple)) and type(a) is type(b):
        return len(a) == len(b) and all(same(x, y, depth + 1) for x, y in zip(a, b, strict=True))
    if isinstance(a, np.generic) or isinstance(b, np.generic):
        return np.isscalar(a) and np.isscalar(b) and bool(a == b)
    return bool(a == b)


def _without_torch(value: Value) -> Value:
    return as_array(value) if isinstance(value, Tensor) else value
