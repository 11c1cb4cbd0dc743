"""Converts action masks from the forms in which users write them to one flat row of flags."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from numbers import Real
from reprlib import repr as brief
from typing import Any

import gymnasium as gym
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
    require,
    to_device,
)
from gym_specs._host._own_spaces import OneHotSpace
from gym_specs._host._segments import Segments
from gym_specs._host._spaces import members_of
from gym_specs._tree import Key, Value

# The method that MaskablePPO calls.
METHOD = "action_masks"
# The usual key of a mask in an observation or in ``info``. An adapted observation has it there.
MASK_KEY = "action_mask"


def method_without_arguments(env: gym.Env, name: str) -> Callable[[], Any] | None:
    """The method of this name in a stack of wrappers, if it can be called without arguments.

    Do not keep it in a wrapper: a decorated method may not pickle.
    """
    try:
        method = env.get_wrapper_attr(name)
    except AttributeError:
        return None
    return method if needs_no_arguments(method) else None


def needs_no_arguments(method: Callable[..., object]) -> bool:
    """Whether a method can be called without arguments."""
    try:
        with suppress(ValueError):  # A method written in C may have no signature.
            inspect.signature(method).bind()
    except TypeError:
        return False
    return True


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def is_flat_mask(mask: Value) -> bool:
    """Whether a mask is a single row of numbers."""
    if _is_array(mask):
        return mask.ndim == 1 and mask.dtype != object
    is_list = isinstance(mask, (list, tuple)) and len(mask) > 0
    return is_list and all(isinstance(flag, (Real, np.bool_)) for flag in mask)


def as_rows(masks: object, size: int, width: int) -> np.ndarray | None:
    """Read masks as MaskablePPO does, as ``size * width`` numbers of any shape, or give None."""
    try:
        values = as_array(masks)
    except (TypeError, ValueError):
        return None
    return values.reshape(size, width) != 0 if values.size == size * width else None


class FlatMask:
    """The flat mask of an action space: one flag for each option, in the order of the space.

    A MultiBinary has two flags for each element, for "off" and "on". A OneOf has one for each
    branch, and then the flags of every branch. A Box has none.
    """

    #: What a user can do who doubts the order of the keys.
    way_around_order = "give a dict with a mask for each key"
    #: The path of a Box whose numbers must sum to 1, if the action has one.
    weights: _tree.Path | None = None

    def __init__(self, space: Space) -> None:
        self._space, self._sizes = space, _sizes_of(space)
        self._is_one_of = isinstance(space, spaces.OneOf)
        members = tuple(space.spaces) if isinstance(space, spaces.OneOf) else members_of(space)
        #: The FlatMasks of a container's members or a OneOf's branches, in the same nesting.
        self._nested = None if members is None else _tree.each(FlatMask, members)
        self._parts: dict[Key, FlatMask] = dict(_tree.entries(self._nested or ()))
        own = [] if self._sizes is None else self._sizes.ravel().tolist()
        self._own = Segments([len(self._parts)] if self._is_one_of else own)
        self.width: int = self._own.slots + sum(part.width for part in self._parts.values())
        self._has_branches: bool = self._is_one_of or any(
            part._has_branches for part in self._parts.values()
        )

    def read(self, mask: Value, *, may_be_empty: bool = False) -> np.ndarray:
        """Check one nested or flat mask, and return it as a new flat array of bools.

        :param may_be_empty: accept a mask that leaves no action, as a last observation's may.
        :raises ValueError: for a wrong length, nesting or value, or if no action is left.
        """
        if self._is_plain_row(mask):
            return mask.astype(BOOL)
        flat = self._from_flat(mask) if self.is_flat(mask) else self._from_nested(mask)
        if not may_be_empty:
            self._require_an_action(flat)
        return flat

    def read_batch(self, masks: Value, size: int, *, is_laid_out: bool = False) -> Array:
        """Convert ``size`` masks, one for each row, or a dict or tuple of batches, to flat masks.

        A mask may allow no action. Flat tensors stay on their device, and are checked there.

        :param is_laid_out: a tuple of arrays is known to hold batches, as in Gymnasium's layout.
        """
        if masks is None:
            return np.ones((size, self.width), BOOL)
        if type(masks) is tuple and self._are_rows(masks, size, is_laid_out):
            masks = list(masks)
        if self._nested and _tree.members(masks) is not None:
            return self._read_nested_batch(self._nested, masks, size)
        if _tree.members(masks) is not None:
            masks = rows_of(masks)
        if _is_array(masks) and masks.shape == (size, self.width) and self.is_flat(masks[0]):
            if is_bool(masks):
                return masks != 0
            are_flags = (masks == 0) | (masks == 1)
            if not is_readable(masks):
                require(are_flags, masks, "a mask of 0 and 1")
                return masks != 0
            if are_flags.all():  # Otherwise the loop below finds the bad row.
                return masks != 0
        return self._read_rows(masks, size)

    def _read_rows(self, masks: Value, size: int) -> np.ndarray:
        rows = _tree.each_row(partial(self.read, may_be_empty=True), masks)
        if len(rows) != size:
            raise ValueError(f"Expected one mask for each of {size} rows, got {len(rows)}.")
        return np.stack(rows)

    def _are_rows(self, masks: tuple[Value, ...], size: int, is_laid_out: bool) -> bool:
        """Whether a tuple has a mask for each row, and not a batch for each part of the action."""
        if isinstance(self._space, spaces.MultiDiscrete):
            parts = len(self._space.nvec)
        elif isinstance(self._nested, tuple):
            parts = len(self._nested)
        else:
            return True
        leaves = [leaf for _, leaf in _tree.leaves(masks) if leaf is not None]
        if any(is_flat_mask(leaf) or np.isscalar(leaf) for leaf in leaves):
            return True  # A batch has another axis.
        if len(masks) != parts or len(masks) != size or is_laid_out:
            return len(masks) != parts
        if self._nested is None and all(_is_array(mask) and len(mask) == size for mask in masks):
            table = np.array([as_array(mask) for mask in masks if mask.shape == masks[0].shape])
            if len(table) == size and not np.array_equal(table, table.swapaxes(0, 1)):
                raise ValueError(
                    f"A tuple of {size} masks of shape {tuple(masks[0].shape)} may have one for "
                    "each row or for each choice. Give a list with one for each row."
                )
        return False

    def _read_nested_batch(self, parts: _tree.Members, masks: Value, size: int) -> ArrayOrTensor:
        """Concatenate the batches of the members, on the device of any that is a tensor."""
        read = _tree.pair(partial(FlatMask.read_batch, size=size, is_laid_out=True), parts, masks)
        blocks = [np.ones((size, self._own.slots), BOOL), *_values(read)]
        device = device_of(tuple(blocks))
        blocks = [to_device(block, device) for block in blocks if block.shape[1]]
        if not blocks:
            return np.ones((size, 0), BOOL)
        return library(blocks[0]).concatenate(blocks, -1)

    def require_actions(self, flat: ArrayT, excused: ArrayOrTensor | None = None) -> None:
        """Raise if a row of a batch of flat masks allows no action and is not ``excused``."""
        is_valid = self._settle(flat)[1][:, 0]
        if excused is not None:
            is_valid = is_valid | to_device(excused, device_of(flat))
        if not is_readable(is_valid):
            require(is_valid, flat, "a mask that allows some action")
        elif not is_valid.all():
            rows = np.where(as_array(is_valid)[:, None], True, as_array(flat))
            _tree.each_row(self._require_an_action, rows)

    def allows_nothing(self, mask: Value) -> bool:
        """Whether one nested or flat mask leaves no action."""
        if mask is None or not self.width or self._is_plain_row(mask):
            return False
        return not self._settle(self.read(mask, may_be_empty=True))[1][0]

    def flags_of(self, flat: np.ndarray, path: _tree.Path, position: int) -> np.ndarray | None:
        """A view of the flags of one choice of a leaf, or None if that leaf is a Box."""
        for key, part, columns in self._slices():
            if path and str(key) == str(path[0]):
                return part.flags_of(flat[columns], path[1:], position)
        return flat[self._own.slots_of(position)] if self._own.choices else None

    def is_flat(self, mask: Value) -> bool:
        """Whether :meth:`read` treats a mask as flat, and not as Gymnasium's nested form."""
        if not is_flat_mask(mask):
            return False
        return not (self._is_binary and (len(mask),) == self._space.shape)

    @property
    def _is_binary(self) -> bool:
        return self._sizes is not None and isinstance(self._space, spaces.MultiBinary)

    def segments(self) -> Segments:
        """The layout of the flags: one segment for each discrete choice."""
        inner = (part.segments().sizes for part in self._parts.values())
        return Segments(np.concatenate([self._own.sizes, *inner]))

    def order(self) -> str:
        """The leaves and their numbers of flags, in order, as text for an error message."""
        return ", ".join(f"{_tree.text(path)!r} ({width})" for path, width in self._widths(()))

    @cached_property
    def has_sorted_keys(self) -> bool:
        """Whether some Dict's keys are sorted, so that Gymnasium may have reordered them."""
        keys = [key for key, part in self._parts.items() if part.width]
        if isinstance(self._nested, dict) and len(keys) > 1:
            can_be_sorted = {type(key) for key in keys} in ({str}, {int})
            if can_be_sorted and keys == sorted(keys):
                return True
        return any(part.has_sorted_keys for part in self._parts.values())

    def settle(self, flat: ArrayT) -> ArrayT:
        """Forbid each OneOf branch that has no valid action, and set the flags inside it to true.

        The same actions stay allowed, and each choice can then be sampled independently. It takes
        arrays or tensors with any leading axes, and has no data-dependent control flow.
        """
        return self._settle(flat)[0] if self._has_branches else flat

    def allows(self, flat: np.ndarray, action: Value, observation: Value = None) -> bool:
        """Whether a flat mask allows a member of the space. Only a structure needs to observe."""
        if self._sizes is not None:
            indices = np.ravel(as_array(action) - getattr(self._space, "start", 0)).astype(int)
            return bool(self._own.pick(flat, indices).all())
        if self._is_one_of and not flat[action[0]]:
            return False
        if self._is_one_of:
            taken = {action[0]: action[1]}
        else:
            taken = {key: action[key] for key in self._parts}
        for key, part, columns in self._slices():
            if key in taken and not part.allows(flat[columns], taken[key]):
                return False
        return True

    def random_action(
        self, flat: np.ndarray, rng: np.random.Generator, observation: Value = None
    ) -> Value:
        """As :meth:`sample`, with any weights drawn evenly from those that sum to 1."""

        def drawn(box: np.ndarray) -> np.ndarray:
            return rng.dirichlet(np.ones(box.shape[-1]), box.shape[:-1]).astype(box.dtype)

        action = self.sample(flat, rng, observation)
        return action if self.weights is None else _tree.replace(action, self.weights, drawn)

    def sample_mask(self, rng: np.random.Generator) -> np.ndarray:
        """A random flat mask that allows some action."""
        segments = self.segments()
        kept = segments.one_hot(rng.integers(segments.options))
        return kept | (rng.random(self.width) < 0.5)

    def sample(
        self, flat: np.ndarray, rng: np.random.Generator, observation: Value = None
    ) -> Value:
        """A random action that a flat mask allows. A Box is sampled by the space itself."""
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
        drawn = {key: part.sample(flat[columns], rng) for key, part, columns in self._slices()}
        if self._is_one_of:
            branch = rng.choice(np.flatnonzero(flat[: self._own.slots]))
            return branch, drawn[int(branch)]
        return drawn if isinstance(self._nested, dict) else tuple(drawn.values())

    def _is_plain_row(self, mask: object) -> bool:
        """Fast check for the usual mask: one choice, bytes of 0 and 1, and at least one 1."""
        if type(mask) is not np.ndarray or mask.shape != self._shape_of_one_choice:
            return False
        return mask.dtype.char in "?bB" and max(mask.tobytes()) == 1

    @cached_property
    def _shape_of_one_choice(self) -> tuple[int] | None:
        return (self.width,) if self._own.choices == 1 and not self._parts else None

    def _slices(self) -> Iterator[tuple[Key, FlatMask, slice]]:
        """Each member's key and FlatMask, and its columns in the flat mask."""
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
        """The result of :meth:`settle`, and whether any action is left, with shape ``(..., 1)``."""
        if not self._parts:
            return flat, self._own.has_option(flat).all(-1)[..., None]
        xp = library(flat)
        flags: dict[Key, ArrayT] = {}
        is_possible: dict[Key, ArrayT] = {}
        for key, part, columns in self._slices():
            if part.width:
                flags[key], is_possible[key] = part._settle(flat[..., columns])
        if not self._is_one_of:
            all_possible = xp.concatenate(list(is_possible.values()), -1).all(-1)
            return xp.concatenate(list(flags.values()), -1), all_possible[..., None]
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
        for key, part, columns in self._slices():
            with _tree.at((key,)):
                part._require_an_action(flat[columns])

    def _from_flat(self, mask: Value) -> np.ndarray:
        values = as_array(mask)
        if len(values) != self.width:
            order = f", in the order {self.order()}" if self._parts else ""
            raise ValueError(
                f"Expected a mask of {self.width} flags, one for each option{order}, got "
                f"{len(values)}: {brief(values.tolist())}."
            )
        return as_flags(values)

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


def has_options(space: Space) -> bool:
    """Whether a mask would have anything to forbid in an action space."""
    if isinstance(space, spaces.Sequence):
        return has_options(space.feature_space)
    members = members_of(space)
    return FlatMask(space).width > 0 if members is None else any(map(has_options, _values(members)))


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


def rows_of(batches: Value) -> list[Value]:
    """Split nested batches into one nested mask per row. A leaf that is None stays None."""
    given = {path: leaf for path, leaf in _tree.leaves(batches) if leaf is not None}
    sizes = {_tree.text(path): len(leaf) for path, leaf in given.items()}
    if len(set(sizes.values())) != 1:
        raise ValueError(f"Expected as many rows in each part of the masks, got {brief(sizes)}.")

    def row(index: int) -> Value:
        return _tree.build(lambda _, leaf: None if leaf is None else leaf[index], batches)

    return [row(index) for index in range(max(sizes.values()))]


def as_flags(values: np.ndarray) -> np.ndarray:
    if values.dtype != BOOL:
        require((values == 0) | (values == 1), values, "a mask of 0 and 1")
    return values.astype(BOOL)


def _from_multi_binary(shape: tuple[int, ...], values: np.ndarray) -> np.ndarray:
    """Flatten Gymnasium's mask of a MultiBinary."""
    expected = 'a mask of 0 for "off", 1 for "on" and 2 for "free"'
    check_shape(values.shape, shape)
    if values.dtype == BOOL:
        raise TypeError(f"Expected {expected}, got bools. Use int8, or two flags for each.")
    require((values == 0) | (values == 1) | (values == 2), values, expected)
    return np.stack([values != 1, values != 0], -1).ravel()


def _from_multi_discrete(sizes: np.ndarray, mask: Value) -> np.ndarray:
    """Flatten Gymnasium's mask of a MultiDiscrete: tuples of rows, nested like ``sizes``."""
    if not sizes.ndim:
        values = as_array(mask)
        if values.shape != (sizes,):
            raise ValueError(
                f"Expected a mask of {sizes} flags, one for each option, got "
                f"{brief(values.tolist())}."
            )
        return as_flags(values)
    rows = tuple(mask) if _is_array(mask) and mask.ndim else mask
    return np.concatenate(_tree.pair(_from_multi_discrete, tuple(sizes), rows))
