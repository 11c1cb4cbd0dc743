"""Flat action spaces that remember what was packed into them.

Saved models name these classes and hold their ``packing``, so both are a stored format.
"""

from __future__ import annotations

import copy
from typing import Any, TypedDict

from gymnasium import Space, spaces

from gym_specs._host._own_spaces import OneHotSpace


class PackingRecord(TypedDict, total=False):
    """What a flat space does not show by itself, as builtins."""

    #: The paths of the action's leaves, in the order in which they were packed.
    order: list[str]
    #: The segments of a score Box, or the choices that one Discrete counts through.
    sizes: list[int]
    #: Whether the observation has a leaf with the mask of this space.
    masked: bool
    #: For each segment that lies in a OneOf: itself, the segment of that choice, and its branch.
    forks: list[list[int]]
    #: The config of the ``Structure`` by which a policy draws the action.
    structure: dict[str, Any]


class Packed:
    """Equals the plain space, and another packed one unless the same numbers mean other things.

    SB3 compares the spaces when it loads a model, which so refuses a Dict in another order.
    """

    packing: PackingRecord

    def __eq__(self, other: object) -> bool:
        ours, theirs = self.packing, packing_of(other)
        order, other_order = ours.get("order", []), theirs.get("order", [])
        if order != other_order and sorted(order) == sorted(other_order):
            return False
        shared = {"sizes", "structure"} & ours.keys() & theirs.keys()
        if any(ours.get(name) != theirs.get(name) for name in shared):
            return False
        return super().__eq__(other)

    def __repr__(self) -> str:
        order = self.packing.get("order")
        return super().__repr__() + (f" in the order {order}" if order else "")


class PackedBox(Packed, spaces.Box):
    """A Box with a :class:`PackingRecord`."""


class PackedDiscrete(Packed, spaces.Discrete):
    """A Discrete with a :class:`PackingRecord`."""


class PackedMultiDiscrete(Packed, spaces.MultiDiscrete):
    """A MultiDiscrete with a :class:`PackingRecord`."""


class PackedMultiBinary(Packed, spaces.MultiBinary):
    """A MultiBinary with a :class:`PackingRecord`."""


_PACKED: dict[type, Any] = {
    spaces.Box: PackedBox,
    spaces.Discrete: PackedDiscrete,
    spaces.MultiDiscrete: PackedMultiDiscrete,
    spaces.MultiBinary: PackedMultiBinary,
}


def packing_of(space: object) -> PackingRecord:
    """The record of a space, which is empty for a plain one."""
    return space.packing if isinstance(space, Packed) else {}


def with_packing(space: Space, record: PackingRecord) -> Space:
    """A copy of a flat space that also remembers ``record``, or the space if that is empty."""
    if not record:
        return space
    kind = next(packed for plain, packed in _PACKED.items() if isinstance(space, plain))
    packed = kind.__new__(kind)
    vars(packed).update(copy.deepcopy(vars(space)))
    packed.packing = {**packing_of(space), **record}
    return packed


def in_the_order_of(inner: Space, outer: Space) -> Space:
    """A wrapper's action space, with the order of keys that the space inside it has on record."""
    order = packing_of(inner).get("order")
    is_flat = isinstance(outer, tuple(_PACKED)) and not isinstance(outer, OneHotSpace)
    return with_packing(outer, {"order": order}) if order and is_flat else outer
