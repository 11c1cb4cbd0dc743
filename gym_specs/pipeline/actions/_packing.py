"""Steps that put all the leaves of an action into one flat space."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeGuard

import numpy as np

from gym_specs import _tree, specs
from gym_specs._arrays import (
    FLOAT32,
    FLOAT64,
    INT8,
    INT64,
    Array,
    Constants,
    as_array,
    as_numbers,
    cast,
    clip,
    is_readable,
    leading_axes,
    library,
    require,
    take,
)
from gym_specs._host._segments import NUMBER, Segments
from gym_specs._tensors import NUMPY_DTYPES
from gym_specs._tree import Value
from gym_specs.pipeline import Context, Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Numeric, Ranged


def is_continuous(leaf: Spec) -> TypeGuard[Numeric]:
    """Whether the elements of a leaf are numbers. Those of any other are choices."""
    return isinstance(leaf, Numeric) and leaf.domain == "continuous"


def sizes_of(leaf: Ranged) -> np.ndarray:
    """The segments of a leaf, one for each element."""
    sizes = np.array(NUMBER) if is_continuous(leaf) else leaf._spans().astype(INT64) + 1
    return _row(leaf, sizes)


def _row(leaf: Spec, per_element: np.ndarray) -> np.ndarray:
    return np.broadcast_to(per_element, leaf._shape).ravel()


@dataclass(frozen=True, eq=False)
class Levels(Step):
    """A Box to one choice for each element, among ``counts`` of the ``values``, end to end.

    ``encode`` takes the nearest level, so the distance to it is lost.
    """

    shape: tuple[int, ...]
    counts: np.ndarray
    values: np.ndarray

    def output_spec(self, spec: Spec) -> Spec:
        return specs.MultiCategorical(self.counts, metadata="action")

    def encode(self, x: Array) -> Array:
        x = cast(as_numbers(x), FLOAT64)
        flat = x.reshape((*leading_axes(x.shape, self.shape), len(self.counts)))
        segments = Segments(self.counts)
        levels = cast(self._constants.like(x).values, FLOAT64)
        return segments.best(-abs(flat[..., segments.constants.like(x).owners] - levels))

    def decode(self, y: Array) -> Array:
        y = as_numbers(y)
        fixed = self._constants.like(y)
        return take(fixed.values, y + fixed.offsets).reshape((*y.shape[:-1], *self.shape))

    @cached_property
    def _constants(self) -> Constants:
        return Constants(values=self.values, offsets=np.cumsum(self.counts) - self.counts)


class _Place(NamedTuple):
    """Where a leaf lies among the choices, or among the numbers."""

    columns: slice
    shape: tuple[int, ...]
    dtype: np.dtype
    is_continuous: bool
    is_box: bool


@dataclass(frozen=True, eq=False)
class Pack(Step):
    """The leaves of ``spec``, in its order and each in row-major order, as one flat value.

    ``spec`` has the bounds to use, and no OneOf. A subclass says how the choices, counted from 0,
    and the numbers make that value. ``decode`` does not check it.
    """

    spec: Spec

    @cached_property
    def sizes(self) -> np.ndarray:
        """The segments of the whole action."""
        return np.concatenate([sizes_of(leaf) for _, leaf in _tree.leaves(self.spec)])

    @cached_property
    def _places(self) -> dict[_tree.Path, _Place]:
        places = {}
        choices = numbers = 0
        for path, leaf in _tree.leaves(self.spec):
            count = math.prod(leaf._shape)
            if is_continuous(leaf):
                columns = slice(numbers, numbers + count)
                numbers += count
            else:
                columns = slice(choices, choices + count)
                choices += count
            is_box = not isinstance(leaf, CategoricalBase)
            dtype = NUMPY_DTYPES[leaf.dtype]  # Without a tensor, since a trace may get here first.
            if not is_box and dtype.kind not in "iu":
                dtype = INT64
            places[path] = _Place(columns, leaf._shape, dtype, is_continuous(leaf), is_box)
        return places

    # These two are apart, since either may be empty, and torch.export cannot save such a constant.

    @cached_property
    def _first(self) -> Constants:
        """The first option of each choice."""
        leaves = [leaf for _, leaf in _tree.leaves(self.spec) if not is_continuous(leaf)]
        rows = [_row(leaf, leaf._low).astype(INT64) for leaf in leaves]
        return Constants(start=np.concatenate(rows or [np.empty(0, INT64)]))

    @cached_property
    def _bounds(self) -> Constants:
        """The bounds of each number."""
        boxes = [leaf for _, leaf in _tree.leaves(self.spec) if is_continuous(leaf)]
        return Constants(
            low=np.concatenate([_row(box, box._low) for box in boxes] or [np.empty(0)]),
            high=np.concatenate([_row(box, box._high) for box in boxes] or [np.empty(0)]),
        )

    def _flatten(self, x: Value) -> tuple[Array, Array]:
        """The choices of an action, and its numbers in float64, within the bounds."""
        leaves = _tree.zip_leaves(lambda _, part: as_numbers(part), self.spec, x)
        choice_rows, number_rows = [], []
        for path, place in self._places.items():
            leaf = _tree.get(leaves, path)
            with _tree.at(path):
                row = leaf.reshape((*leading_axes(leaf.shape, place.shape), math.prod(place.shape)))
            if place.is_continuous:
                number_rows.append(cast(row, FLOAT64))
            else:
                choice_rows.append(cast(row, INT64))
        xp, bounds, empty = library(row), self._bounds.like(row), row[..., :0]
        choices = xp.concatenate([*choice_rows, cast(empty, INT64)], -1)
        numbers = xp.concatenate([*number_rows, cast(empty, FLOAT64)], -1)
        return choices - self._first.like(row).start, clip(numbers, bounds.low, bounds.high)

    def _nest(self, choices: Array | None, numbers: Array | None) -> Value:
        """The action of choices that count from 0, and of numbers that it may keep."""
        if choices is not None:
            choices = choices + self._first.like(choices).start
        if numbers is None:  # A Box without elements takes them from whichever row there is.
            numbers = choices
        return _tree.map_plain(partial(_leaf_at, choices, numbers), self._nested_places)

    @cached_property
    def _nested_places(self) -> Any:
        return _tree.build(lambda path, _: self._places[path], self.spec)


def _leaf_at(choices: Array, numbers: Array, place: _Place) -> Array:
    row = numbers if place.is_continuous else choices
    value = cast(row[..., place.columns].reshape((*row.shape[:-1], *place.shape)), place.dtype)
    return value if place.is_box else value[()]


@dataclass(frozen=True, eq=False)
class PackNumbers(Pack):
    """Numbers only, in one Box with their own bounds. What lies outside those is lost.

    ``decode`` puts back on its bound what only the rounding of SB3's rescaling has put past it.
    """

    def output_spec(self, spec: Spec) -> Spec:
        fixed = self._bounds.numpy
        return specs.Bounded(fixed.low, fixed.high, dtype=fixed.low.dtype, metadata="action")

    def encode(self, x: Value) -> Array:
        return cast(self._flatten(x)[1], self._bounds.numpy.low.dtype)

    def decode(self, y: Array) -> Value:
        y = as_numbers(y)
        if not self.overshoots:
            return self._nest(None, y.copy() if isinstance(y, np.ndarray) else y.clone())
        y = cast(y, self._bounds.numpy.low.dtype)
        high, top = self._bounds.like(y).high, self._rounded.like(y).top
        return self._nest(None, library(y).where((y > high) & (y <= top), high, y))

    @cached_property
    def overshoots(self) -> bool:
        """Whether the highest action of a policy that squashes lies past a bound, by rounding."""
        return bool(np.any(self._rounded.numpy.top > self._bounds.numpy.high))

    @cached_property
    def _rounded(self) -> Constants:
        low, high = self._bounds.numpy.low, self._bounds.numpy.high
        with np.errstate(over="ignore"):
            top = low + (high - low)
        return Constants(top=np.where(np.isfinite(top), top, high))


@dataclass(frozen=True, eq=False)
class PackRounded(PackNumbers):
    """As :class:`PackNumbers`, for algorithms that rescale to the bounds and may round past them.

    ``decode`` clips. What :meth:`check` accepts is moved by no more than that rounding.
    """

    def decode(self, y: Array) -> Value:
        y = cast(as_numbers(y), self._bounds.numpy.low.dtype)
        fixed = self._bounds.like(y)
        return self._nest(None, clip(y, fixed.low, fixed.high))

    def decode_in(self, y: Array, context: Context) -> Value:
        if is_readable(y):
            self.check(as_array(y))
        return self.decode(y)

    def check(self, y: Array) -> None:
        """Refuse NaN, and numbers that lie further outside than rounding explains."""
        fixed = self._widened.like(y)
        is_within = (y >= fixed.low) & (y <= fixed.high)
        require(is_within, y, "numbers within the bounds of the action space")

    @cached_property
    def _widened(self) -> Constants:
        low, high = self._bounds.numpy.low, self._bounds.numpy.high
        slack = 2 * np.finfo(low.dtype).eps * np.maximum(abs(low), abs(high)).astype(FLOAT64)
        return Constants(low=low - slack, high=high + slack)


@dataclass(frozen=True, eq=False)
class PackChoices(Pack):
    """Choices only: an index for each, a flag for each, or one row-major index for all."""

    form: Literal["multi_discrete", "multi_binary", "discrete"]

    def output_spec(self, spec: Spec) -> Spec:
        if self.form == "discrete":
            return specs.Categorical(math.prod(self.sizes.tolist()), metadata="action")
        if self.form == "multi_binary":
            return specs.Binary(len(self.sizes), metadata="action")
        return specs.MultiCategorical(self.sizes, metadata="action")

    def encode(self, x: Value) -> Array:
        choices = self._flatten(x)[0]
        if self.form == "discrete":
            return (choices * self._radix.like(choices).strides).sum(-1)
        return cast(choices, INT8) if self.form == "multi_binary" else choices

    def decode(self, y: Array) -> Value:
        return self._nest(self.choices_of(cast(as_numbers(y), INT64)), None)

    def choices_of(self, y: Array) -> Array:
        """One index for each choice, from a packed action."""
        if self.form != "discrete":
            return y
        if len(self.sizes) == 1:
            return y[..., None]
        fixed = self._radix.like(y)
        return y[..., None] // fixed.strides % fixed.sizes

    @cached_property
    def _radix(self) -> Constants:
        strides = math.prod(self.sizes.tolist()) // np.cumprod(self.sizes)
        return Constants(sizes=self.sizes, strides=strides)


@dataclass(frozen=True, eq=False)
class PackScores(Pack):
    """Any segments, in one float32 Box from -1 to 1. The last digits of a number are lost.

    A choice has a score for each option, and the highest wins. A number is rescaled to its
    bounds. Scores are clipped first, and a tie goes to the lowest index.
    """

    def output_spec(self, spec: Spec) -> Spec:
        return specs.Bounded(-1, 1, (self.segments.width,), metadata="action")

    def encode(self, x: Value) -> Array:
        choices, numbers = self._flatten(x)
        fixed = self._scale.like(numbers)
        scores = ((numbers - fixed.middle) / fixed.divisor).clip(-1, 1)
        return self.segments.join(
            cast(self.segments.one_hot(choices), FLOAT32), cast(scores, FLOAT32)
        )

    def decode(self, y: Array) -> Value:
        slots, scores = self.segments.split(as_numbers(y).clip(-1, 1))
        choices = self.segments.best(slots) if self.segments.choices else None
        if not self.segments.numbers:
            return self._nest(choices, None)
        fixed = self._scale.like(scores)
        numbers = fixed.middle + fixed.radius * cast(scores, FLOAT64)
        return self._nest(choices, clip(numbers, fixed.low, fixed.high))

    @cached_property
    def segments(self) -> Segments:
        """Where each segment lies in the Box."""
        return Segments(self.sizes)

    @cached_property
    def _scale(self) -> Constants:
        low, high = self._bounds.numpy.low.astype(FLOAT64), self._bounds.numpy.high.astype(FLOAT64)
        radius = (high - low) / 2
        divisor = np.where(radius > 0, radius, 1)
        return Constants(low=low, high=high, middle=low + radius, radius=radius, divisor=divisor)
