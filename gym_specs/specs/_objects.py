"""Specs whose members are Python objects. A batch of them is nested lists."""

from __future__ import annotations

import copy
import math
import string
from abc import abstractmethod
from collections.abc import Callable, Iterable
from reprlib import repr as brief

import numpy as np
import torch

from gym_specs import _tree
from gym_specs._arrays import Shape, leading_axes
from gym_specs._config import integer
from gym_specs._host._text import check_text
from gym_specs._tree import Function, Value
from gym_specs.specs import _counting
from gym_specs.specs._axes import AtLeast, ShapeLike, as_shape, ends_with
from gym_specs.specs._base import Device, Meta, Spec, draw_below, same
from gym_specs.specs._metadata import TagsLike


def _fill(shape: Shape, make: Callable[[], Value]) -> Value:
    """Nested lists of this shape, with a new ``make()`` for each element."""
    if not shape:
        return make()
    return [_fill(shape[1:], make) for _ in range(shape[0])]


def _map(fn: Function, value: Value, shape: Shape, tuples: int = 0) -> Value:
    """Apply ``fn`` to the elements of nested lists. The last ``tuples`` axes become tuples."""
    if not shape:
        return fn(value)
    if not isinstance(value, (list, tuple)) or len(value) != shape[0]:
        raise ValueError(f"Expected a list of {shape[0]} values, got {brief(value)}.")
    rows = _tree.each(lambda row: _map(fn, row, shape[1:], tuples), tuple(value))
    return rows if len(shape) <= tuples else list(rows)


class ObjectSpec(Spec):
    """A spec whose elements are Python objects. A value with axes is nested lists of them.

    A subclass supplies the ``_one`` methods, which handle one element, and this class maps them
    over the lists. An element may itself be a list or a tuple, so :meth:`_is_element` says where
    the axes end.
    """

    @abstractmethod
    def _rand_one(self, generator: torch.Generator | None) -> Value:
        """A random element."""

    @abstractmethod
    def _zero_one(self) -> Value:
        """The simplest element."""

    @abstractmethod
    def _check_one(self, value: Value) -> None:
        """Raise a ValueError or a TypeError unless this is one element."""

    def _project_one(self, value: Value) -> Value:
        return value if self._accepts(value) else self._zero_one()

    def _encode_one(self, value: Value) -> Value:
        return value

    def _to_numpy_one(self, encoded: Value) -> Value:
        return encoded

    def _count_one(self) -> int | float:
        return math.inf

    def _nth(self, position: int) -> Value:
        """The element at a position of the enumeration, if :meth:`_count_one` is finite."""
        return self._zero_one()

    def _is_element(self, value: list[Value] | tuple[Value, ...]) -> bool:
        """Whether a list or a tuple is one element, and no batch."""
        return self._accepts(value)

    def _accepts(self, value: Value) -> bool:
        try:
            self._check_one(value)
        except (ValueError, TypeError):
            return False
        return True

    def _measure(self, value: Value) -> tuple[Shape, bool]:
        """The shape of the lists around the elements, and whether there might be more axes."""
        shape: Shape = ()
        while isinstance(value, (list, tuple)):
            if ends_with(shape, self._shape) and self._is_element(value):
                break
            shape += (len(value),)
            _tree.check_depth(len(shape))
            if not value:
                return shape, True
            value = value[0]
        return shape, isinstance(value, list)

    def _each(self, fn: Function, value: Value, tuples: int = 0) -> Value:
        """``fn`` on each element of a value. The last ``tuples`` axes of the result are tuples."""
        shape, _ = self._measure(value)
        leading_axes(shape, self._shape)
        return _map(fn, value, shape, tuples)

    def _rand(self, batch: Shape, generator: torch.Generator | None) -> Value:
        return _fill(batch + self._shape, lambda: self._rand_one(generator))

    def _zero(self, batch: Shape) -> Value:
        return _fill(batch + self._shape, self._zero_one)

    def _check(self, value: Value) -> Shape:
        shape, unclear = self._measure(value)
        batch = leading_axes(shape, self._shape)
        _map(self._check_one, value, shape)
        return AtLeast(batch) if unclear else batch

    def _project(self, value: Value) -> Value:
        return self._each(self._project_one, value)

    def _encode(self, value: Value) -> Value:
        return self._each(self._encode_one, value)

    def _to_numpy(self, encoded: Value) -> Value:
        return self._each(self._to_numpy_one, encoded, tuples=self.ndim)

    def cardinality(self) -> int | float:
        return _counting.product([(self._count_one(), math.prod(self._batch))])

    def _take(self, positions: np.ndarray) -> Value:
        counts = [self._count_one()] * math.prod(self._shape)
        digits = iter(_counting.digits(positions, counts).ravel().tolist())
        return _fill(positions.shape + self._shape, lambda: self._nth(next(digits)))


class NonTensor(ObjectSpec):
    """Any object, or any instance of ``data_type``.

    :param example_data: what ``zero`` and ``rand`` give copies of. For a built-in ``data_type`` it
        defaults to the empty value.
    :param shape: the batch axes. A value then is nested lists of that shape.
    :param data_type: the class of the members. By default anything is a member.
    :param device: kept for the containers around it. Objects are not moved.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises TypeError: if the example is no instance of ``data_type``.

    >>> NonTensor(data_type=str).zero((2,))
    ['', '']
    """

    def __init__(
        self,
        example_data: Value = None,
        *,
        shape: ShapeLike = (),
        data_type: type | None = None,
        device: Device = None,
        metadata: TagsLike = None,
        meta: Meta = None,
    ) -> None:
        super().__init__(as_shape(shape), device, None, metadata, meta)
        if example_data is None and data_type in (str, bytes, int, float, bool, list, dict, tuple):
            example_data = data_type()
        if data_type is not None and not isinstance(example_data, data_type):
            raise TypeError(f"Give an example that is a {data_type}, got {brief(example_data)}.")
        self.example_data, self.data_type = example_data, data_type

    def _zero_one(self) -> Value:
        return copy.deepcopy(self.example_data)

    def _rand_one(self, generator: torch.Generator | None) -> Value:
        return self._zero_one()

    def _check_one(self, value: object) -> None:
        if self.data_type is not None and not isinstance(value, self.data_type):
            raise TypeError(f"Expected a {self.data_type}, got {brief(value)}.")

    def _equals(self, other: NonTensor) -> bool:
        return self.data_type is other.data_type and same(self.example_data, other.example_data)

    def _details(self) -> list[str]:
        details = [brief(self.example_data)]
        if self.data_type is not None:
            details.append(f"data_type={self.data_type}")
        return details


class Text(ObjectSpec):
    """Strings of ``min_length`` to ``max_length`` characters from ``charset``.

    :param max_length: the most characters.
    :param min_length: the fewest characters.
    :param charset: the characters. They are kept sorted. By default ASCII letters and digits.
    :param shape: the batch axes. A value then is nested lists of that shape.
    :param device: kept for the containers around it. Strings are not moved.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises ValueError: if the lengths are out of order, or ``charset`` is not single characters.

    >>> Text(2, charset="ba").enumerate()
    ['a', 'b', 'aa', 'ab', 'ba', 'bb']
    """

    def __init__(
        self,
        max_length: int,
        *,
        min_length: int = 1,
        charset: Iterable[str] = string.ascii_letters + string.digits,
        shape: ShapeLike = (),
        device: Device = None,
        metadata: TagsLike = None,
        meta: Meta = None,
    ) -> None:
        super().__init__(as_shape(shape), device, None, metadata, meta)
        self.min_length = integer("min_length", min_length, 0)
        self.max_length = integer("max_length", max_length, self.min_length)
        characters = sorted(set(charset))  # A set's order differs between processes.
        if not characters or any(len(character) != 1 for character in characters):
            raise ValueError(f"charset must hold single characters, got {brief(characters)}.")
        self.charset = "".join(characters)

    def _zero_one(self) -> str:
        return self.charset[0] * self.min_length

    def _rand_one(self, generator: torch.Generator | None) -> str:
        length = self.min_length + draw_below(self.max_length - self.min_length + 1, generator)
        device = None if generator is None else generator.device
        picks = torch.randint(len(self.charset), (length,), generator=generator, device=device)
        return "".join(self.charset[pick] for pick in picks.tolist())

    def _check_one(self, value: object) -> None:
        check_text(value, self.charset, self.min_length, self.max_length)

    def _project_one(self, value: object) -> str:
        if not isinstance(value, str):
            raise TypeError(f"Expected a string, got {brief(value)}.")
        known = "".join(character for character in value if character in self.charset)
        return known[: self.max_length].ljust(self.min_length, self.charset[0])

    def _count_one(self) -> int | float:
        base = len(self.charset)
        if base == 1:
            return self.max_length - self.min_length + 1
        # A geometric series, over the lengths.
        longer = _counting.product([(base, self.max_length + 1)])
        return (longer - base**self.min_length) // (base - 1)

    def _nth(self, position: int) -> str:
        base, length = len(self.charset), self.min_length
        if base == 1:
            return self.charset * (length + position)
        while position >= base**length:
            position, length = position - base**length, length + 1
        digits = [position // base**place % base for place in reversed(range(length))]
        return "".join(self.charset[digit] for digit in digits)

    def _equals(self, other: Text) -> bool:
        same_lengths = (self.min_length, self.max_length) == (other.min_length, other.max_length)
        return same_lengths and self.charset == other.charset

    def _details(self) -> list[str]:
        lengths = [f"max_length={self.max_length}", f"min_length={self.min_length}"]
        return [*lengths, f"charset={brief(self.charset)}"]
