"""One of some objects, tensors or specs."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable
from functools import cached_property
from reprlib import repr as brief
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import Shape, as_array, as_tensor, require, take
from gym_specs._tree import Key, Value
from gym_specs.specs import _counting
from gym_specs.specs._base import Layout, Meta, Spec, draw_below, same
from gym_specs.specs._metadata import TagsLike
from gym_specs.specs._numeric import Bounded, Unbounded
from gym_specs.specs._objects import NonTensor, ObjectSpec
from gym_specs.specs._ranged import refuse_nan

# Hashable types, whose duplicates a set can find.
_PLAIN = (str, bytes, int, float, bool, type(None))
_SHOWN = 8


class Exactly(NonTensor):
    """The spec whose only member is its example: a choice that is an object."""

    def _check_one(self, value: Value) -> None:
        if not same(value, self.example_data):
            raise ValueError(f"Expected {brief(self.example_data)}, got {brief(value)}.")

    def _count_one(self) -> int:
        return 1


def _is_number_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _as_spec(choice: Value) -> Spec:
    """The spec whose members are what one choice stands for."""
    if type(choice) is NonTensor:
        return Exactly(choice.example_data, shape=choice.shape)._labelled_as(choice)
    if isinstance(choice, Spec):
        return choice.clone()
    if isinstance(choice, Tensor) or _is_number_array(choice):
        x = as_tensor(choice)
        return Bounded(x, x, device=x.device, dtype=x.dtype)
    return Exactly(copy.deepcopy(choice))


def _holds(spec: Spec, value: object) -> bool:
    """Whether a value is one member, and no batch."""
    try:
        return spec._check(value) == ()
    except (ValueError, TypeError):
        return False


def _distance(member: Value, value: Value) -> float:
    """The squared distance between nested values. For non-numbers it is 0 or infinite."""
    if getattr(member, "is_meta", False):
        return 0
    children = _tree.members(member)
    if children is None:
        return _leaf_distance(member, value)
    try:
        pairs = _tree.pair(lambda ours, theirs: (ours, theirs), children, value)
    except (ValueError, TypeError):
        return 0 if same(member, value) else math.inf
    return sum(_distance(ours, theirs) for _, (ours, theirs) in _tree.entries(pairs))


def _leaf_distance(member: object, value: object) -> float:
    try:
        ours, theirs = as_array(member).astype(float), as_array(value).astype(float)
    except (ValueError, TypeError):
        return 0 if same(member, value) else math.inf
    if ours.shape != theirs.shape:
        return math.inf
    refuse_nan(as_tensor(theirs))
    with np.errstate(over="ignore", invalid="ignore"):
        return float(np.where(ours == theirs, 0, (ours - theirs) ** 2).sum())


def _distance_from_zero(member: Value) -> float:
    """The squared distance from zero."""
    return _distance(member, _tree.build(lambda _, leaf: _zero_like(leaf), member))


def _zero_like(leaf: Value) -> Value:
    is_numeric = isinstance(leaf, (int, float, np.number, np.ndarray, Tensor))
    return np.zeros(np.shape(leaf)) if is_numeric else leaf


class Choice(ObjectSpec):
    """One of some objects, tensors or specs. A value is a member if any choice holds it.

    Tensors and specs that agree in shape and dtype give tensors. Any other choices give objects,
    and nested lists for a batch. A :class:`NonTensor` stands for its example. Where no choice is
    nearest, as among strings, ``project`` takes the first.

    :param choices: a list of them, or a tensor, an array or a stack of specs with one in each row.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises ValueError: for no choices, or for a string, a set or a dict in place of the list.

    >>> Choice([Bounded(0, 1), Bounded(5, 10)]).project(4.0)
    tensor(5.)
    >>> Choice(["left", "right"]).enumerate()
    ['left', 'right']
    """

    def __init__(self, choices: Any, *, metadata: TagsLike = None, meta: Meta = None) -> None:
        if isinstance(choices, Spec):
            choices = choices.unbind(0)
        elif _is_number_array(choices):
            choices = as_tensor(choices)
        if isinstance(choices, (str, bytes, set, dict)) or len(choices) == 0:
            raise ValueError(
                f"Give a list or a stack of one or more choices, got {brief(choices)}."
            )
        self._choices = tuple(self._checked_part(_as_spec(choice)) for choice in choices)
        layout, *others = (choice._layout() for choice in self._choices)
        shape: Shape = ()
        dtype = None
        if isinstance(layout, Layout) and all(other == layout for other in others):
            shape, dtype = layout
        super().__init__(shape, self._choices[0].device, dtype, metadata, meta)
        self._event_ndim = len(shape)

    @cached_property
    def _any_tensor(self) -> Unbounded:
        """The unbounded spec with the shape and dtype that all the choices share."""
        return Unbounded(self._shape, self._device, self._dtype)

    @cached_property
    def _distinct_rows(self) -> Tensor:
        """The members of a choice of tensors, without the repeats of overlapping choices."""
        self._check_enumerable()
        rows = np.concatenate([as_array(choice.to("cpu").enumerate()) for choice in self._choices])
        _, firsts = np.unique(rows.reshape(len(rows), -1), axis=0, return_index=True)
        return self._any_tensor._encode(rows[np.sort(firsts)])

    def _check_enumerable(self) -> None:
        if sum(choice.cardinality() for choice in self._choices) > _counting.MAX_MEMBERS:
            raise ValueError(
                "A Choice counts its members by listing them, and this one has more than "
                f"{_counting.MAX_MEMBERS}. Ask each choice for its own cardinality()."
            )

    @cached_property
    def _distinct_objects(self) -> list[Value]:
        """The members of a choice of objects, without the repeats of overlapping choices."""
        self._check_enumerable()
        members: list[Value] = []
        plain: set[object] = set()
        others: list[Spec] = []  # The earlier choices whose members are not in ``plain``.
        for position, choice in enumerate(self._choices):
            for n in range(int(choice.cardinality())):
                value = choice._take(np.array(n))
                is_plain = type(value) in _PLAIN
                if is_plain and value in plain:
                    continue
                earlier = others if is_plain else self._choices[:position]
                if not any(_holds(spec, value) for spec in earlier):
                    members.append(value)
            if isinstance(choice, Exactly) and is_plain:
                plain.add(value)
            else:
                others.append(choice)
        return members

    # Choices of objects, one element at a time.

    def _choice_for(self, value: Value) -> Spec | None:
        """The first choice that has this member."""
        return next((choice for choice in self._choices if _holds(choice, value)), None)

    def _rand_one(self, generator: torch.Generator | None) -> Value:
        return self._choices[draw_below(len(self._choices), generator)]._rand((), generator)

    def _zero_one(self) -> Value:
        return min((choice._zero(()) for choice in self._choices), key=_distance_from_zero)

    def _check_one(self, value: Value) -> None:
        if self._choice_for(value) is None:
            raise ValueError(f"Expected {self._expected}, got {brief(value)}.")

    @cached_property
    def _expected(self) -> str:
        names = [
            brief(choice.example_data) if isinstance(choice, Exactly) else choice._summary()
            for choice in self._choices[:_SHOWN]
        ]
        more = len(self._choices) - _SHOWN
        return f"one of {', '.join(names)}" + (f" and {more} more" if more > 0 else "")

    def _is_element(self, value: Value) -> bool:
        if self._accepts(value):
            return True
        if not value or self._accepts(value[0]):
            return False
        # It is neither a member nor a batch of members. Treat it as one element to project, if some
        # choice has the same structure.
        return any(_distance(choice._zero(()), value) < math.inf for choice in self._choices)

    def _project_one(self, value: Value) -> Value:
        if self._accepts(value):
            return value
        options = []
        for choice in self._choices:
            with contextlib.suppress(ValueError, TypeError):
                options.append(choice.zero() if type(choice) is Exactly else choice._project(value))
        options = [option for option in options if self._accepts(option)]
        if not options:
            raise ValueError(f"{brief(value)} is near no choice: expected {self._expected}.")
        return min(options, key=lambda option: _distance(option, value))

    def _encode_one(self, value: Value) -> Value:
        choice = self._choice_for(value)
        return value if choice is None else choice._encode(value)

    def _to_numpy_one(self, encoded: Value) -> Value:
        choice = self._choice_for(encoded)
        return encoded if choice is None else choice._to_numpy(encoded)

    def _count_one(self) -> int | float:
        if any(choice.cardinality() == math.inf for choice in self._choices):
            return math.inf
        return len(self._distinct_objects if self._dtype is None else self._distinct_rows)

    def _nth(self, position: int) -> Value:
        return copy.deepcopy(self._distinct_objects[position])

    # Choices of tensors, a batch at a time.

    def _pick(self, options: list[Tensor], picks: Tensor) -> Tensor:
        """For each position of the batch, take the value of the option that ``picks`` names."""
        rows = torch.stack(options).reshape(len(options), picks.numel(), *self._event)
        chosen = take(rows, (picks.flatten().to(rows.device), torch.arange(picks.numel())))
        return chosen.reshape(options[0].shape)

    def _rand(self, batch: Shape, generator: torch.Generator | None) -> Value:
        if self._dtype is None:
            return super()._rand(batch, generator)
        batch += self._batch
        device = self._device if generator is None else generator.device
        picks = torch.randint(len(self._choices), batch, generator=generator, device=device)
        return self._pick([choice._rand(batch, generator) for choice in self._choices], picks)

    def _zero(self, batch: Shape) -> Value:
        if self._dtype is None:
            return super()._zero(batch)
        return self._project(self._any_tensor._zero(batch))

    def _project(self, value: Value) -> Value:
        if self._dtype is None:
            return super()._project(value)
        x = self._any_tensor._project(value)
        options = [choice._project(x) for choice in self._choices]
        if x.is_meta:
            return options[0]
        target = as_array(x)
        rows = np.stack([as_array(option) for option in options])
        event = tuple(range(-self._event_ndim, 0))
        with np.errstate(over="ignore", invalid="ignore"):
            distances = np.where(rows == target, 0, (rows.astype(float) - target) ** 2).sum(event)
        # Prefer an exact match, since different huge integers can have the float distance 0.
        distances = np.where((rows == target).all(event), -1, distances)
        return self._pick(options, as_tensor(distances.argmin(0)))

    def _check(self, value: Value) -> Shape:
        if self._dtype is None:
            return super()._check(value)
        batch = self._any_tensor._check(value)
        if self._device.type != "meta":
            x = self._any_tensor._encode(value)
            require(as_array(self._project(x)) == as_array(x), x, self._expected)
        return batch

    def _encode(self, value: Value) -> Value:
        return super()._encode(value) if self._dtype is None else self._any_tensor._encode(value)

    def _to_numpy(self, encoded: Value) -> Value:
        return (
            super()._to_numpy(encoded)
            if self._dtype is None
            else self._any_tensor._to_numpy(encoded)
        )

    def _take(self, positions: np.ndarray) -> Value:
        if self._dtype is None:
            return super()._take(positions)
        digits = _counting.digits(positions, [self._count_one()] * math.prod(self._batch))
        rows = take(self._distinct_rows, torch.from_numpy(digits))
        return rows.reshape(positions.shape + self._shape)

    def _named_parts(self) -> list[tuple[Key, Spec]]:
        return list(enumerate(self._choices))

    def _map_parts(self, fn: Callable[[Spec], Spec]) -> None:
        self._choices = tuple(map(fn, self._choices))
