"""One of some objects, tensors or specs."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import cached_property
from reprlib import repr as brief
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gym_specs._arrays import as_array, as_tensor, require, take
from gym_specs.specs import _counting
from gym_specs.specs._axes import Shape
from gym_specs.specs._base import Layout, Meta, Spec, draw_below
from gym_specs.specs._equality import same
from gym_specs.specs._numeric import Bounded, Unbounded
from gym_specs.specs._objects import NonTensor, ObjectSpec


class Exactly(NonTensor):
    """One object."""

    def _check_one(self, value: Any) -> None:
        if not same(value, self.example_data):
            raise ValueError(f"Expected {brief(self.example_data)}, got {brief(value)}.")

    def _count_one(self) -> int:
        return 1


def _as_spec(choice: Any) -> Spec:
    if type(choice) is NonTensor:
        return Exactly(choice.example_data, shape=choice.shape)._labelled_as(choice)
    if isinstance(choice, Spec):
        return choice.clone()
    if isinstance(choice, Tensor) or (
        isinstance(choice, np.ndarray) and choice.dtype.kind in "biuf"
    ):
        x = as_tensor(choice)
        return Bounded(x, x, device=x.device, dtype=x.dtype)
    return Exactly(copy.deepcopy(choice))


def _holds(spec: Spec, value: Any) -> bool:
    """Whether a value is one member, and no batch."""
    try:
        return not spec._check(value)
    except (ValueError, TypeError):
        return False


class Choice(ObjectSpec):
    """One of some objects, tensors or specs, given as a list or as a stack.

    Tensors and specs that agree in shape and dtype give tensors. Any other choices give objects,
    and nested lists for a batch. A :class:`NonTensor` stands for its example.

    >>> Choice([Bounded(0, 1), Bounded(5, 10)]).project(4.0)
    tensor(5.)
    >>> Choice(["left", "right"]).enumerate()
    ['left', 'right']
    """

    def __init__(self, choices: Any, *, metadata: Any = None, meta: Meta = None) -> None:
        if isinstance(choices, Spec):
            choices = choices.unbind(0)
        if isinstance(choices, (str, bytes, set, dict)) or len(choices) == 0:
            raise ValueError(
                f"Give a list or a stack of one or more choices, got {brief(choices)}."
            )
        self._choices = tuple(self._adopt(_as_spec(choice)) for choice in choices)
        layout, *others = (choice._layout() for choice in self._choices)
        dense = isinstance(layout, Layout) and all(other == layout for other in others)
        shape, dtype = layout if dense else ((), None)
        super().__init__(shape, self._choices[0].device, dtype, metadata, meta)
        self._event_ndim = len(shape)

    @cached_property
    def _frame(self) -> Unbounded:
        return Unbounded(self._shape, self._device, self._dtype)

    @cached_property
    def _distinct(self) -> list[Any]:
        """The members, each once, though choices may overlap."""
        if sum(choice.cardinality() for choice in self._choices) > _counting.MAX_MEMBERS:
            raise ValueError(
                "A Choice counts its members by listing them, and this one has more than "
                f"{_counting.MAX_MEMBERS}. Ask each choice for its own cardinality()."
            )
        members = []
        for position, choice in enumerate(self._choices):
            own = (choice._take(np.array(n)) for n in range(int(choice.cardinality())))
            earlier = self._choices[:position]
            members += [value for value in own if not any(_holds(spec, value) for spec in earlier)]
        return members

    # Choices of objects, one element at a time.

    def _holder(self, value: Any) -> Spec | None:
        return next((choice for choice in self._choices if _holds(choice, value)), None)

    def _rand_one(self, generator: torch.Generator | None) -> Any:
        return self._choices[draw_below(len(self._choices), generator)]._rand((), generator)

    def _zero_one(self) -> Any:
        return self._choices[0]._zero(())

    def _check_one(self, value: Any) -> None:
        if self._holder(value) is None:
            raise ValueError(f"Expected {self._expected}, got {brief(value)}.")

    @cached_property
    def _expected(self) -> str:
        return "a member of " + " or ".join(choice._summary() for choice in self._choices[:8])

    def _project_one(self, value: Any) -> Any:
        if self._accepts(value):
            return value
        for choice in self._choices:  # Objects have no distance, so the first that fits is taken.
            try:
                nearest = choice._project(value)
            except (ValueError, TypeError):
                continue
            if _holds(choice, nearest):
                return nearest
        raise ValueError(f"{brief(value)} is near none of the choices: expected {self._expected}.")

    def _encode_one(self, value: Any) -> Any:
        holder = self._holder(value)
        return value if holder is None else holder._encode(value)

    def _to_numpy_one(self, encoded: Any) -> Any:
        return next(c._to_numpy(encoded) for c in self._choices if _holds(c, encoded))

    def _count_one(self) -> int | float:
        if any(choice.cardinality() == math.inf for choice in self._choices):
            return math.inf
        return len(self._distinct)

    def _nth(self, position: int) -> Any:
        return copy.deepcopy(self._distinct[position])

    # Choices of tensors, a batch at a time.

    def _pick(self, options: list[Tensor], picks: Tensor) -> Tensor:
        rows = torch.stack(options).reshape(len(options), picks.numel(), *self._event)
        chosen = take(rows, (picks.flatten().to(rows.device), torch.arange(picks.numel())))
        return chosen.reshape(options[0].shape)

    def _rand(self, batch: Shape, generator: torch.Generator | None) -> Any:
        if self._dtype is None:
            return super()._rand(batch, generator)
        batch += self._batch
        device = self._device if generator is None else generator.device
        picks = torch.randint(len(self._choices), batch, generator=generator, device=device)
        return self._pick([choice._rand(batch, generator) for choice in self._choices], picks)

    def _zero(self, batch: Shape) -> Any:
        if self._dtype is None:
            return super()._zero(batch)
        return self._project(self._frame._zero(batch))

    def _project(self, value: Any) -> Any:
        if self._dtype is None:
            return super()._project(value)
        x = self._frame._project(value)
        options = [choice._project(x) for choice in self._choices]
        if x.is_meta:
            return options[0]
        target, rows = as_array(x), np.stack([as_array(option) for option in options])
        event = tuple(range(-self._event_ndim, 0))
        with np.errstate(over="ignore", invalid="ignore"):
            gaps = np.where(rows == target, 0, (rows.astype(float) - target) ** 2).sum(event)
        gaps = np.where((rows == target).all(event), -1, gaps)  # Huge integers round alike.
        return self._pick(options, as_tensor(gaps.argmin(0)))

    def _check(self, value: Any) -> Shape | None:
        if self._dtype is None:
            return super()._check(value)
        batch = self._frame._check(value)
        if self._device.type != "meta":
            x = self._frame._encode(value)
            require(as_array(self._project(x)) == as_array(x), x, self._expected)
        return batch

    def _encode(self, value: Any) -> Any:
        return super()._encode(value) if self._dtype is None else self._frame._encode(value)

    def _to_numpy(self, encoded: Any) -> Any:
        return super()._to_numpy(encoded) if self._dtype is None else self._frame._to_numpy(encoded)

    def _take(self, positions: np.ndarray) -> Any:
        if self._dtype is None:
            return super()._take(positions)
        digits = _counting.digits(positions, [self._count_one()] * math.prod(self._batch))
        rows = take(torch.stack(self._distinct), torch.from_numpy(digits))
        return rows.reshape(positions.shape + self._shape)

    def _named_parts(self) -> list[tuple[Any, Spec]]:
        return list(enumerate(self._choices))

    def _map_parts(self, fn: Callable[[Spec], Spec]) -> None:
        self._choices = tuple(map(fn, self._choices))
