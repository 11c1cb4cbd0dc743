"""Action masks, from the forms in which users write them to one row of flags."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from numbers import Real
from reprlib import repr as brief
from typing import Any

import numpy as np
from torch import Tensor

from gym_specs import _tree, specs
from gym_specs._arrays import BOOL, Array, Constants, as_array, check_shape, library, require
from gym_specs.pipeline._branches import opened
from gym_specs.pipeline._packing import Pack, PackChoices, sizes_of
from gym_specs.pipeline._pipeline import Pipeline
from gym_specs.pipeline._segments import Segments
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, map_leaves

# The key of the mask in an adapted observation, and of a bare observation beside it.
MASK_KEY, BARE_KEY = "action_mask", "observation"


def is_flat_mask(mask: Any) -> bool:
    """Whether it is one row of numbers."""
    if isinstance(mask, (np.ndarray, Tensor)):
        return mask.ndim == 1 and mask.dtype != object
    is_list = isinstance(mask, (list, tuple)) and len(mask) > 0
    return is_list and all(isinstance(flag, (Real, np.bool_)) for flag in mask)


class MaskLayout:
    """The flat mask of an action spec: one flag for each option, in the order of the spec.

    A MultiBinary has two flags for each of its own, for "off" and "on". A OneOf has one for each
    branch, and then the flags of every branch. A Box has none.
    """

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        #: The layouts of the members of a container, or of the branches of a OneOf.
        self._parts: dict[Any, MaskLayout] = {}
        own: list[int] = []
        if isinstance(spec, CategoricalBase):
            own = np.broadcast_to(spec._sizes, spec._shape).ravel().tolist()
        elif isinstance(spec, specs.OneOf) or _tree.members(spec) is not None:
            self._parts = {key: MaskLayout(part) for key, part in spec._named_parts()}
            own = [len(self._parts)] if isinstance(spec, specs.OneOf) else []
        self._own = Segments(own)
        self.width: int = self._own.slots + sum(part.width for part in self._parts.values())
        self._has_branches: bool = isinstance(spec, specs.OneOf) or any(
            part._has_branches for part in self._parts.values()
        )

    def read(self, mask: Any, *, may_be_empty: bool = False) -> np.ndarray:
        """A new flat mask from one that is nested or flat.

        :param may_be_empty: accept a mask that leaves no action, as a last observation's may.
        :raises ValueError: for a wrong length, nesting or value, or if no action is left.
        """
        flat = self._from_flat(mask) if self.is_flat(mask) else self._from_nested(mask)
        if not may_be_empty:
            self._require_an_action(flat)
        return flat

    def is_flat(self, mask: Any) -> bool:
        """Whether :meth:`read` takes a mask for the flat form."""
        if not is_flat_mask(mask):
            return False
        return not (isinstance(self.spec, specs.Binary) and (len(mask),) == self.spec._shape)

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
        if isinstance(self.spec, specs.Composite) and len(keys) > 1:
            is_comparable = len({type(key) for key in keys}) == 1 and isinstance(
                keys[0], (str, int)
            )
            if is_comparable and keys == sorted(keys):
                return True
        return any(part.has_sorted_keys for part in self._parts.values())

    def settle(self, flat: Array) -> Array:
        """Forbid each branch in which a choice has no option, and free that branch's own flags.

        The same actions stay allowed, and every choice can then be made by itself. It takes
        arrays or tensors of flags with any leading axes, and branches on no value.
        """
        return self._settle(flat)[0] if self._has_branches else flat

    def _slices(self) -> Iterator[tuple[Any, MaskLayout, slice]]:
        start = self._own.slots
        for key, part in self._parts.items():
            yield key, part, slice(start, start + part.width)
            start += part.width

    def _widths(self, path: _tree.Path) -> Iterator[tuple[_tree.Path, int]]:
        if self._own.slots:
            yield path, self._own.slots
        for key, part in self._parts.items():
            yield from part._widths((*path, key))

    def _settle(self, flat: Array) -> tuple[Array, Array]:
        """The settled flags, and in a last axis of size 1, whether they leave an action."""
        xp = library(flat)
        if not self._parts:
            return flat, self._own.has_option(flat).all(-1)[..., None]
        settled = {
            key: part._settle(flat[..., place]) for key, part, place in self._slices() if part.width
        }
        if not isinstance(self.spec, specs.OneOf):
            flags, are_possible = (
                xp.concatenate(x, -1) for x in zip(*settled.values(), strict=True)
            )
            return flags, are_possible.all(-1)[..., None]
        branches = [flat[..., index : index + 1] for index in self._parts]
        for index, (_, is_possible) in settled.items():
            branches[index] = branches[index] & is_possible
        is_open = xp.concatenate(branches, -1)
        inner = [flags | ~is_possible for flags, is_possible in settled.values()]
        return xp.concatenate([is_open, *inner], -1), is_open.any(-1)[..., None]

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

    def _from_flat(self, mask: Any) -> np.ndarray:
        values = as_array(mask)
        if len(values) != self.width:
            order = f", in the order {self.order()}" if self._parts else ""
            raise ValueError(
                f"Expected a mask of {self.width} flags, one for each option{order}, got "
                f"{len(values)}: {brief(values.tolist())}."
            )
        if values.dtype != BOOL:
            require((values == 0) | (values == 1), values, "a mask of 0 and 1")
        return values.astype(BOOL)

    def _from_nested(self, mask: Any) -> np.ndarray:
        if mask is None:
            return np.ones(self.width, BOOL)
        if isinstance(self.spec, CategoricalBase):
            if self.is_flat(mask):
                return self._from_flat(mask)
            if isinstance(self.spec, specs.Binary):
                return _from_flags(self.spec._shape, as_array(mask))
            return _from_rows(np.broadcast_to(self.spec._sizes, self.spec._shape), mask)
        if not self._parts and _tree.members(self.spec) is None:
            raise ValueError(f"A Box has no options, so its mask must be None, got {brief(mask)}.")
        is_dict = isinstance(self.spec, specs.Composite)
        parts = self._parts if is_dict else tuple(self._parts.values())
        read = _tree.pair(MaskLayout._from_nested, parts, mask)
        return np.concatenate(
            [np.ones(self._own.slots, BOOL), *(read.values() if is_dict else read)]
        )


def _from_flags(shape: tuple[int, ...], values: np.ndarray) -> np.ndarray:
    """Gymnasium's mask of a MultiBinary."""
    expected = 'a mask of 0 for "off", 1 for "on" and 2 for "free"'
    check_shape(values.shape, shape)
    if values.dtype == BOOL:
        raise TypeError(f"Expected {expected}, got bools. Use int8, or two flags for each.")
    require((values == 0) | (values == 1) | (values == 2), values, expected)
    return np.stack([values != 1, values != 0], -1).ravel()


def _from_rows(sizes: np.ndarray, mask: Any) -> np.ndarray:
    """Gymnasium's mask of a MultiDiscrete: tuples, nested as ``sizes`` is, of one row each."""
    if not sizes.ndim:
        values = as_array(mask)
        if values.shape != (sizes,):
            raise ValueError(
                f"Expected a mask of {sizes} flags, one for each option, got "
                f"{brief(values.tolist())}."
            )
        require((values == 0) | (values == 1), values, "a mask of 0 and 1")
        return values.astype(BOOL)
    rows = tuple(mask) if isinstance(mask, (np.ndarray, Tensor)) and mask.ndim else mask
    return np.concatenate(_tree.pair(_from_rows, tuple(sizes), rows))


class MaskTranslation:
    """From the flat mask of an action pipeline's source to the flat mask of its target.

    The options that a Box gains are all allowed. In one Discrete for all choices, an action is
    allowed if each of its choices is. A score Box has a flag for each slot of a choice.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.layout = MaskLayout(pipeline.source)
        pack = pipeline.steps[-1]
        assert isinstance(pack, Pack)
        #: The choices of the target, with those that Boxes have become, in their nesting.
        self.packed_layout = MaskLayout(map_leaves(_as_choices, pack.spec))
        columns, start = [], 0
        for path, leaf in _tree.leaves(opened(pipeline.source)):
            slots = int(sizes_of(_tree.get(pack.spec, path)).sum())
            if isinstance(leaf, CategoricalBase):
                columns.append(np.arange(start, start + slots))
                start += slots
            else:
                columns.append(np.full(slots, -1))
        # For each flag of the target, the flags of the source that it needs. -1 stands for none.
        needs = np.concatenate(columns)[:, None]
        if isinstance(pack, PackChoices) and pack.form == "discrete":
            choices = pack.choices_of(np.arange(math.prod(pack.sizes.tolist())))
            needs = needs[choices + (np.cumsum(pack.sizes) - pack.sizes), 0]
        self.width = len(needs)
        self._keeps_columns = np.array_equal(needs, np.arange(self.layout.width)[:, None])
        self._constants = Constants(columns=needs.clip(0), is_free=needs < 0)

    def __call__(self, flat: Array) -> Array:
        """For arrays or tensors of flags with any leading axes. It branches on no value."""
        flat = self.layout.settle(flat)
        if self._keeps_columns:
            return flat
        fixed = self._constants.like(flat)
        if not self.layout.width:
            return library(flat).broadcast_to(fixed.is_free[:, 0], (*flat.shape[:-1], self.width))
        return (flat[..., fixed.columns] | fixed.is_free).all(-1)


def _as_choices(_: _tree.Path, leaf: Any) -> Spec:
    sizes = sizes_of(leaf)
    return specs.MultiCategorical(sizes) if sizes.any() else leaf


def best_allowed_scores(segments: Segments, scores: Array, allowed: Array) -> Array:
    """The scores of a score Box, with each choice's highest allowed slot as a one-hot."""
    slots, numbers = segments.split(scores.clip(-1, 1))
    chosen = segments.one_hot(segments.best(slots, allowed))
    ones = chosen.to(slots.dtype) if isinstance(chosen, Tensor) else chosen.astype(slots.dtype)
    return segments.join(ones, numbers)
