"""The layout of a flat action: a row of segments, each a continuous number or a discrete choice."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from gym_specs._arrays import (
    FLOAT32,
    INT64,
    Array,
    ArrayT,
    Constants,
    cast,
    is_tensor,
    library,
)
from gym_specs._indices import Indices

# The size of a segment that is a continuous number.
NUMBER = 0
# The limit on the table of all choices, which is as wide as the largest choice.
MAX_CELLS = 2**24


class Segments:
    """Where each segment lies in the three flat forms of an action.

    ``sizes`` has the number of options of each choice, and ``NUMBER`` for each continuous number.
    The *slots* are the options of all choices, end to end: a mask has one flag for each. A *row*
    has the slots and the numbers, in the order of the segments: a score Box is one. A *table*
    has the shape ``(choices, most options)``, so that one call serves all choices.

    The methods take arrays or tensors with any leading axes, and have no data-dependent control
    flow, so they can be traced.
    """

    def __init__(self, sizes: Sequence[int] | np.ndarray) -> None:
        self.sizes = np.array(sizes, dtype=INT64)
        is_choice = self.sizes != NUMBER
        self.options = self.sizes[is_choice]
        self.choices, self.numbers = len(self.options), int(np.sum(~is_choice))
        self.slots = int(self.options.sum())
        self.width = self.slots + self.numbers
        self._most = int(self.options.max(initial=1))
        self.is_even = self.slots == self.choices * self._most
        if self.choices * self._most > MAX_CELLS:
            raise ValueError(
                f"{self.choices} choices of up to {self._most} options need a table of more than "
                f"{MAX_CELLS} cells. Split the largest choice into smaller ones."
            )
        offsets = np.cumsum(self.options) - self.options
        exists = np.arange(self._most) < self.options[:, None]
        owners = np.repeat(np.arange(self.choices), self.options)
        is_slot = np.repeat(is_choice, np.maximum(self.sizes, 1))
        slot_columns, number_columns = np.flatnonzero(is_slot), np.flatnonzero(~is_slot)
        self.constants = Constants(
            offsets=offsets,
            exists=exists,
            table=offsets[:, None] + np.arange(self._most) * exists,
            owners=owners,
            ranks=np.arange(self.slots) - offsets[owners],
        )
        # Kept separate, because one of these may be empty, and torch.export cannot save an empty
        # constant.
        self._columns = Constants(
            slot_columns=slot_columns,
            number_columns=number_columns,
            row_order=np.argsort(np.concatenate([slot_columns, number_columns])),
        )

    @cached_property
    def indices(self) -> Indices:
        """The validator for an action that has one index for each choice."""
        return Indices(self.options, np.zeros_like(self.options))

    def split(self, row: ArrayT) -> tuple[ArrayT, ArrayT]:
        """The slots and the numbers of a row."""
        if not self.numbers or not self.choices:
            return row[..., : self.slots], row[..., self.slots :]
        constants = self._columns.like(row)
        return row[..., constants.slot_columns], row[..., constants.number_columns]

    def join(self, slots: ArrayT, numbers: ArrayT) -> ArrayT:
        """The inverse of :meth:`split`."""
        if not self.numbers or not self.choices:
            return slots if self.choices else numbers
        joined = library(slots).concatenate([slots, numbers], -1)
        return joined[..., self._columns.like(slots).row_order]

    def slots_of(self, segment: int) -> slice:
        """Where the options of one segment lie among the slots."""
        return slice(self._first_slots[segment], self._first_slots[segment + 1])

    def slots_in(self, neighbours: range) -> slice:
        """Where those of several do."""
        return slice(self._first_slots[neighbours.start], self._first_slots[neighbours.stop])

    def choice_of(self, segment: int) -> int:
        """How many choices come before a segment, which for a choice is its position among them."""
        return self._choices_before[segment]

    @cached_property
    def _first_slots(self) -> list[int]:
        return [0, *accumulate(self.sizes.tolist())]

    @cached_property
    def _choices_before(self) -> list[int]:
        return [0, *accumulate(int(size != NUMBER) for size in self.sizes.tolist())]

    def table(self, slots: ArrayT) -> ArrayT:
        """The slots as one line per choice. Short lines are padded with their first slot.

        ``argmax`` takes the first of equal values, so it never picks the padding.
        """
        if self.is_even:
            return slots.reshape((*slots.shape[:-1], self.choices, self._most))
        return slots[..., self.constants.like(slots).table]

    def best(self, scores: ArrayT, allowed: ArrayT | None = None) -> ArrayT:
        """The index of each choice's highest allowed score. A tie goes to the lowest."""
        if allowed is not None:
            scores = library(scores).where(self.allow_all_if_empty(allowed), scores, -np.inf)
        return self.table(scores).argmax(-1)

    def one_hot(self, indices: ArrayT) -> ArrayT:
        """Flags that are true in the chosen slots."""
        constants = self.constants.like(indices)
        return indices[..., constants.owners] == constants.ranks

    def mask_scores(self, row: ArrayT, allowed: ArrayT) -> ArrayT:
        """Mask a row of scores: each choice becomes the one-hot of its best allowed slot."""
        slots, numbers = self.split(row.clip(-1, 1))
        chosen = self.one_hot(self.best(slots, allowed))
        ones = chosen.to(slots.dtype) if is_tensor(chosen) else chosen.astype(slots.dtype)
        return self.join(ones, numbers)

    def pick(self, slots: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """The entries of ``slots`` at the chosen indices of one action."""
        return slots[self.constants.numpy.offsets + indices]

    def allows(self, indices: ArrayT, allowed: ArrayT) -> ArrayT:
        """For each choice, whether a mask allows its index."""
        return self.has_option(self.one_hot(indices) & allowed)

    def mask_indices(self, indices: ArrayT, allowed: ArrayT) -> ArrayT:
        """Keep the indices that a mask allows, and replace any other by the first allowed one."""
        return self.best(cast(self.one_hot(indices), FLOAT32), allowed)

    def has_option(self, allowed: Array) -> Array:
        """For each choice, whether a mask allows anything."""
        return self.table(allowed).any(-1)

    def allow_all_if_empty(self, allowed: ArrayT) -> ArrayT:
        """Allow every option of each choice that has none, as in an episode's last mask."""
        return allowed | ~self.has_option(allowed)[..., self.constants.like(allowed).owners]
