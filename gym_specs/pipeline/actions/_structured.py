"""The steps that hold a flat action to its structure, and show what is legal in one Discrete."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gym_specs import _tree, specs
from gym_specs._arrays import (
    FLOAT32,
    Array,
    Constants,
    as_array,
    as_numbers,
    cast,
    is_readable,
    library,
    require,
)
from gym_specs._host._legal import Legal
from gym_specs._host._masks import MASK_KEY
from gym_specs._host._structure import Structure
from gym_specs._indices import Indices
from gym_specs._tree import Value
from gym_specs.pipeline import AddsKey, Context, Passing
from gym_specs.specs import Spec


def _legal(structure: Structure, context: Context, like: Array, is_one: bool) -> Legal:
    """What a context allows. One value without a batch axis gets one."""
    allowed, present = context.allowed, context.present_rows
    if is_one:
        allowed = None if allowed is None else allowed[None]
        present = {key: flags[None] for key, flags in present.items()}
    return Legal(structure, allowed, present, like)


class _WithStructure:
    """What follows from a step's fields ``structure`` and ``factors``."""

    structure: Mapping[str, Any]
    factors: tuple[int, ...]

    @cached_property
    def _structure(self) -> Structure:
        return Structure.from_config(self.structure)

    @cached_property
    def _actions(self) -> Constants:
        """The ``indices`` of the choices, for each member of the Discrete over the factors."""
        every = np.indices(self.factors).reshape(len(self.factors), -1).T
        return Constants(indices=every[:, np.flatnonzero(self._structure.sizes)])


@dataclass(frozen=True, eq=False)
class AddLegalActions(_WithStructure, AddsKey):
    """Adds the mask of one Discrete that counts through the ``factors`` of a structured action.

    The leaf at the path ``beside``, of ``ndim`` axes, tells whether there is a batch axis.
    """

    structure: Mapping[str, Any]
    factors: tuple[int, ...]
    beside: _tree.Path
    ndim: int

    def added(self) -> tuple[str, Spec]:
        return MASK_KEY, specs.Bounded(0, 1, (math.prod(self.factors),), metadata="mask")

    def encode(self, x: Value) -> Value:
        return self.encode_in(x, Context())

    def encode_in(self, x: Value, context: Context) -> Value:
        leaf = as_numbers(_tree.get(x, self.beside))
        is_one = leaf.ndim == self.ndim
        legal = _legal(self._structure, context, leaf[None] if is_one else leaf, is_one)
        flags = cast(legal.allows_each(self._actions.like(leaf).indices), FLOAT32)
        return {**x, MASK_KEY: flags[0] if is_one else flags}


@dataclass(frozen=True, eq=False)
class KeepToStructure(_WithStructure, Passing):
    """Refuses a flat action that is not legal. It takes one action, or one batch axis.

    ``decode_in`` also puts the values of ``fixed`` into each entry that does not count.

    :ivar fixed: an action, whose shape and dtype tell the form: an index, indices, or a Box.
    :ivar factors: what the index counts through, if it is one.
    """

    structure: Mapping[str, Any]
    fixed: np.ndarray
    factors: tuple[int, ...] = ()

    def encode_in(self, x: Array, context: Context) -> Array:
        self._checked(as_numbers(x), context)
        return x

    def decode_in(self, y: Array, context: Context) -> Array:
        y = as_numbers(y)
        legal = self._checked(y, context)
        if not self._structure.entries:
            return y
        fixed = self._constants.like(y)
        counted = legal.counted_segments()[:, fixed.owners].reshape(y.shape)
        return library(y).where(counted, y, fixed.action)

    def _checked(self, flat: Array, context: Context) -> Legal:
        is_one = flat.ndim == self.fixed.ndim
        indices = self._indices(flat[None] if is_one else flat)
        legal = _legal(self._structure, context, indices, is_one)
        is_legal = legal.allows(indices)
        if context.excused is not None:
            is_legal = is_legal | context.excused
        if context.illegal_flags is not None:
            context.illegal_flags.append(~is_legal)
        elif not is_readable(is_legal):
            require(is_legal, flat, "actions that the mask and the structure allow")
        elif not is_legal.all():
            row = int(as_array(is_legal).argmin())
            raise ValueError(("" if is_one else f"In row {row}: ") + legal.why_not(row, indices))
        return legal

    def _indices(self, flat: Array) -> Array:
        segments = self._structure.segments
        if self.factors:
            return self._actions.like(flat).indices[self._index.checked(flat)]
        if self.fixed.dtype.kind != "f":
            return segments.indices.checked(flat)
        return segments.best(segments.split(flat.clip(-1, 1))[0]) if segments.choices else flat

    @cached_property
    def _index(self) -> Indices:
        return Indices(np.array(math.prod(self.factors)), np.array(0))

    @cached_property
    def _constants(self) -> Constants:
        sizes = self._structure.segments.sizes
        widths = np.maximum(sizes, 1) if self.fixed.dtype.kind == "f" else 1
        return Constants(action=self.fixed, owners=np.repeat(np.arange(len(sizes)), widths))
