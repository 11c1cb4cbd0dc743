"""Action masks, from the forms in which users write them to one row of flags."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from numbers import Real
from reprlib import repr as brief
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gym_specs import _tree
from gym_specs._arrays import (
    BOOL,
    Array,
    ArrayOrTensor,
    ArrayT,
    as_array,
    check_shape,
    device_of,
    is_bool,
    is_readable,
    is_tensor,
    library,
    placed,
    require,
)
from gym_specs._host._own_spaces import OneHotSpace
from gym_specs._host._segments import Segments
from gym_specs._host._spaces import members_of
from gym_specs._tree import Key, Value


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def is_flat_mask(mask: Value) -> bool:
    """Whether it is one row of numbers."""
    if _is_array(mask):
        return mask.ndim == 1 and mask.dtype != object
    is_list = isinstance(mask, (list, tuple)) and len(mask) > 0
    return is_list and all(isinstance(flag, (Real, np.bool_)) for flag in mask)


def as_rows(masks: object, size: int, width: int) -> np.ndarray | None:
    """The flags of an array of that many numbers in any shape, as MaskablePPO reads them."""
    try:
        values = as_array(masks)
    except (TypeError, ValueError):
        return None
    return values.reshape(size, width) != 0 if values.size == size * width else None


class FlatMask:
    """The flat mask of an action space: one flag for each option, in the order of the space.

    A MultiBinary has two flags for each of its own, for "off" and "on". A OneOf has one for each
    branch, and then the flags of every branch. A Box has none.
    """

    def __init__(self, space: Space) -> None:
        self._space, self._sizes = space, _sizes_of(space)
        self._is_one_of = isinstance(space, spaces.OneOf)
        members = tuple(space.spaces) if isinstance(space, spaces.OneOf) else members_of(space)
        #: Those of the members of a container or of the branches of a OneOf, in their nesting.
        self._nested = None if members is None else _tree.each(FlatMask, members)
        self._parts: dict[Key, FlatMask] = dict(_tree.entries(self._nested or ()))
        own = [] if self._sizes is None else self._sizes.ravel().tolist()
        self._own = Segments([len(self._parts)] if self._is_one_of else own)
        self.width: int = self._own.slots + sum(part.width for part in self._parts.values())
        self._has_branches: bool = self._is_one_of or any(
            part._has_branches for part in self._parts.values()
        )

    def read(self, mask: Value, *, may_be_empty: bool = False) -> np.ndarray:
        """A new flat mask from one that is nested or flat.

        :param may_be_empty: accept a mask that leaves no action, as a last observation's may.
        :raises ValueError: for a wrong length, nesting or value, or if no action is left.
        """
        if self._is_plain_row(mask):
            return mask.astype(BOOL)
        flat = self._from_flat(mask) if self.is_flat(mask) else self._from_nested(mask)
        if not may_be_empty:
            self._require_an_action(flat)
        return flat

    def read_batch(self, masks: Value, size: int) -> Array:
        """Flat masks, from a list or an array of ``size`` masks, or a dict or a tuple of batches.

        They may allow nothing. Flat tensors stay on their device, and are checked there.
        """
        if masks is None:
            return np.ones((size, self.width), BOOL)
        if self._nested and _tree.members(masks) is not None:
            read = _tree.pair(lambda part, given: part.read_batch(given, size), self._nested, masks)
            blocks = [np.ones((size, self._own.slots), BOOL), *_values(read)]
            device = device_of(tuple(blocks))
            blocks = [placed(block, device) for block in blocks if block.shape[1]]
            return (
                library(blocks[0]).concatenate(blocks, -1) if blocks else np.ones((size, 0), BOOL)
            )
        if _tree.members(masks) is not None:
            masks = _rows_of(masks)
        is_array = _is_array(masks)
        if is_array and masks.shape == (size, self.width) and self.is_flat(masks[0]):
            are_flags = None if is_bool(masks) else (masks == 0) | (masks == 1)
            if are_flags is not None and not is_readable(masks):
                require(are_flags, masks, "a mask of 0 and 1")
            if are_flags is None or not is_readable(masks) or are_flags.all():
                return masks != 0
        rows = _tree.each_row(partial(self.read, may_be_empty=True), masks)
        if len(rows) != size:
            raise ValueError(f"Expected one mask for each of {size} rows, got {len(rows)}.")
        return np.stack(rows)

    def require_actions(self, flat: ArrayT, excused: ArrayOrTensor | None = None) -> None:
        """Refuse a batch of flat masks in which one leaves no action, unless its row is excused."""
        is_fine = self._settle(flat)[1][:, 0]
        if excused is not None:
            is_fine = is_fine | placed(excused, device_of(flat))
        if not is_readable(is_fine):
            require(is_fine, flat, "a mask that allows some action")
        elif not is_fine.all():
            rows = np.where(as_array(is_fine)[:, None], True, as_array(flat))
            _tree.each_row(self._require_an_action, rows)

    def is_flat(self, mask: Value) -> bool:
        """Whether :meth:`read` takes a mask for the flat form."""
        if not is_flat_mask(mask):
            return False
        return not (self._is_binary and (len(mask),) == self._space.shape)

    @property
    def _is_binary(self) -> bool:
        return self._sizes is not None and isinstance(self._space, spaces.MultiBinary)

    def segments(self) -> Segments:
        """The choices whose options the flags stand for."""
        inner = (part.segments().sizes for part in self._parts.values())
        return Segments(np.concatenate([self._own.sizes, *inner]))

    def order(self) -> str:
        """The leaves with their numbers of flags, as a flat mask has them."""
        return ", ".join(f"{_tree.text(path)!r} ({width})" for path, width in self._widths(()))

    @cached_property
    def has_sorted_keys(self) -> bool:
        """Whether the order may be Gymnasium's doing, which sorts the keys of a dict."""
        keys = [key for key, part in self._parts.items() if part.width]
        if isinstance(self._nested, dict) and len(keys) > 1:
            can_be_sorted = {type(key) for key in keys} in ({str}, {int})
            if can_be_sorted and keys == sorted(keys):
                return True
        return any(part.has_sorted_keys for part in self._parts.values())

    def settle(self, flat: ArrayT) -> ArrayT:
        """Forbid each branch in which a choice has no option, and free that branch's own flags.

        The same actions stay allowed, and every choice can then be made by itself. It takes
        arrays or tensors of flags with any leading axes, and branches on no value.
        """
        return self._settle(flat)[0] if self._has_branches else flat

    def allows(self, flat: np.ndarray, action: Value) -> bool:
        """Whether a flat mask allows a member of the space."""
        if self._sizes is not None:
            indices = np.ravel(as_array(action) - getattr(self._space, "start", 0)).astype(int)
            return bool(self._own.pick(flat, indices).all())
        if self._is_one_of and not flat[action[0]]:
            return False
        taken = {action[0]: action[1]} if self._is_one_of else {k: action[k] for k in self._parts}
        return all(p.allows(flat[place], taken[k]) for k, p, place in self._slices() if k in taken)

    def sample(self, flat: np.ndarray, rng: np.random.Generator) -> Value:
        """A random action that a flat mask allows. The space itself draws what has no options."""
        space: Any = self._space
        if isinstance(space, spaces.Discrete):
            allowed = np.flatnonzero(flat)
            return space.start + space.dtype.type(allowed[rng.integers(len(allowed))])
        if self._sizes is not None:
            indices = self._own.best(rng.random(self.width), flat).reshape(space.shape)
            return (indices + getattr(space, "start", 0)).astype(space.dtype)
        if self._nested is None:
            space.seed(int(rng.integers(2**31)))
            return space.sample()
        flat = self.settle(flat)
        drawn = {key: part.sample(flat[place], rng) for key, part, place in self._slices()}
        if self._is_one_of:
            branch = rng.choice(np.flatnonzero(flat[: self._own.slots]))
            return branch, drawn[int(branch)]
        return drawn if isinstance(self._nested, dict) else tuple(drawn.values())

    def _is_plain_row(self, mask: object) -> bool:
        """A quick yes for the usual mask of one choice: bytes of 0 and 1, with some 1."""
        if type(mask) is not np.ndarray or mask.shape != self._shape_of_one_choice:
            return False
        return mask.dtype.char in "?bB" and max(mask.tobytes()) == 1

    @cached_property
    def _shape_of_one_choice(self) -> tuple[int] | None:
        return (self.width,) if self._own.choices == 1 and not self._parts else None

    def _slices(self) -> Iterator[tuple[Key, FlatMask, slice]]:
        start = self._own.slots
        for key, part in self._parts.items():
            yield key, part, slice(start, start + part.width)
            start += part.width

    def _widths(self, path: _tree.Path) -> Iterator[tuple[_tree.Path, int]]:
        if self._own.slots:
            yield path, self._own.slots
        for key, part in self._parts.items():
            yield from part._widths((*path, key))

    def _settle(self, flat: ArrayT) -> tuple[ArrayT, ArrayT]:
        """The settled flags, and in a last axis of size 1, whether they leave an action."""
        if not self._parts:
            return flat, self._own.has_option(flat).all(-1)[..., None]
        xp = library(flat)
        flags: dict[Key, ArrayT] = {}
        is_possible: dict[Key, ArrayT] = {}
        for key, part, columns in self._slices():
            if part.width:
                flags[key], is_possible[key] = part._settle(flat[..., columns])
        if not self._is_one_of:
            all_are = xp.concatenate(list(is_possible.values()), -1).all(-1)
            return xp.concatenate(list(flags.values()), -1), all_are[..., None]
        branches = [flat[..., index : index + 1] for index in self._parts]
        for index in flags:
            branches[index] = branches[index] & is_possible[index]
            flags[index] = flags[index] | ~is_possible[index]
        is_open = xp.concatenate(branches, -1)
        return xp.concatenate([is_open, *flags.values()], -1), is_open.any(-1)[..., None]

    def _require_an_action(self, flat: np.ndarray) -> None:
        if self._own.choices:
            has_option = self._own.has_option(self.settle(flat)[: self._own.slots])
            if not has_option.all():
                where = f" for choice {has_option.argmin()}" if self._own.choices > 1 else ""
                raise ValueError(
                    f"The mask allows nothing{where}, got {brief(flat.astype(int).tolist())}. "
                    "Allow at least one option, or end the episode."
                )
            return
        for key, part, place in self._slices():
            with _tree.at((key,)):
                part._require_an_action(flat[place])

    def _from_flat(self, mask: Value) -> np.ndarray:
        values = as_array(mask)
        if len(values) != self.width:
            order = f", in the order {self.order()}" if self._parts else ""
            raise ValueError(
                f"Expected a mask of {self.width} flags, one for each option{order}, got "
                f"{len(values)}: {brief(values.tolist())}."
            )
        return _as_flags(values)

    def _from_nested(self, mask: Value) -> np.ndarray:
        if mask is None:
            return np.ones(self.width, BOOL)
        if self._sizes is not None:
            if self.is_flat(mask):
                return self._from_flat(mask)
            if self._is_binary:
                return _from_multi_binary(self._sizes.shape, as_array(mask))
            return _from_multi_discrete(self._sizes, mask)
        if self._nested is None:
            raise ValueError(f"A Box has no options, so its mask must be None, got {brief(mask)}.")
        read = _tree.pair(FlatMask._from_nested, self._nested, mask)
        return np.concatenate([np.ones(self._own.slots, BOOL), *_values(read)])


def _sizes_of(space: Space) -> np.ndarray | None:
    """The number of options of each element of a discrete space."""
    if isinstance(space, spaces.Discrete):
        return np.array(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec
    is_binary = isinstance(space, spaces.MultiBinary) and not isinstance(space, OneHotSpace)
    return np.full(space.shape or (), 2) if is_binary else None


def _values(members: _tree.Members) -> list[Value]:
    return [member for _, member in _tree.entries(members)]


def _rows_of(batches: Value) -> list[Value]:
    """One nested mask for each row. A leaf that is None stays so."""
    given = {path: leaf for path, leaf in _tree.leaves(batches) if leaf is not None}
    sizes = {_tree.text(path): len(leaf) for path, leaf in given.items()}
    if len(set(sizes.values())) != 1:
        raise ValueError(f"Expected as many rows in each part of the masks, got {brief(sizes)}.")

    def row(index: int) -> Value:
        return _tree.build(lambda _, leaf: None if leaf is None else leaf[index], batches)

    return [row(index) for index in range(max(sizes.values()))]


def _as_flags(values: np.ndarray) -> np.ndarray:
    if values.dtype != BOOL:
        require((values == 0) | (values == 1), values, "a mask of 0 and 1")
    return values.astype(BOOL)


def _from_multi_binary(shape: tuple[int, ...], values: np.ndarray) -> np.ndarray:
    """Gymnasium's mask of a MultiBinary."""
    expected = 'a mask of 0 for "off", 1 for "on" and 2 for "free"'
    check_shape(values.shape, shape)
    if values.dtype == BOOL:
        raise TypeError(f"Expected {expected}, got bools. Use int8, or two flags for each.")
    require((values == 0) | (values == 1) | (values == 2), values, expected)
    return np.stack([values != 1, values != 0], -1).ravel()


def _from_multi_discrete(sizes: np.ndarray, mask: Value) -> np.ndarray:
    """Gymnasium's mask of a MultiDiscrete: tuples, nested as ``sizes`` is, of one row each."""
    if not sizes.ndim:
        values = as_array(mask)
        if values.shape != (sizes,):
            raise ValueError(
                f"Expected a mask of {sizes} flags, one for each option, got "
                f"{brief(values.tolist())}."
            )
        return _as_flags(values)
    rows = tuple(mask) if _is_array(mask) and mask.ndim else mask
    return np.concatenate(_tree.pair(_from_multi_discrete, tuple(sizes), rows))
