"""An action mask: its flat form, its translation to a packed action, and the steps that use it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from reprlib import repr as brief

import numpy as np

from gym_specs import _tree, specs
from gym_specs._arrays import (
    FLOAT32,
    INT64,
    Array,
    Constants,
    as_array,
    as_numbers,
    cast,
    is_readable,
    is_tracing,
    library,
    require,
)
from gym_specs._host._masks import MASK_KEY, FlatMask
from gym_specs._host._segments import Segments
from gym_specs._tree import Value
from gym_specs.convert._internal import plain_space
from gym_specs.pipeline import AddsKey, Context, Passing, Pipeline, Shift
from gym_specs.pipeline.actions._branches import opened
from gym_specs.pipeline.actions._packing import Pack, PackChoices, sizes_of
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Ranged, map_leaves

# The key of a bare observation beside its mask.
BARE_KEY = "observation"

_WHO_OBEYS = (
    "SB3's own policies do not read masks: use PPO(sb3.SpecPolicy, ...), sb3.FactorizedDQN or "
    "MaskablePPO, and in a loop of your own, nn.ActionHead. MaskablePPO needs sb3-contrib's "
    "MaskableEvalCallback and evaluate_policy, since SB3's own give it no mask."
)


class MaskLayout(FlatMask):
    """A :class:`FlatMask` that is made from a spec, and is pickled as that."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(plain_space(spec))
        self.spec = spec

    def __getstate__(self) -> dict[str, Spec]:
        return {"spec": self.spec}

    def __setstate__(self, state: dict[str, Spec]) -> None:
        MaskLayout.__init__(self, state["spec"])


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


def _as_choices(_: _tree.Path, leaf: Ranged) -> Spec:
    sizes = sizes_of(leaf)
    return specs.MultiCategorical(sizes) if sizes.any() else leaf


@dataclass(frozen=True, eq=False)
class AddMask(AddsKey):
    """Adds the leaf of an action mask, of ``width`` flags, to a dict.

    Without a mask it allows everything. It then counts the leading axes on the leaf at the path
    ``beside``, which has ``ndim`` axes of its own.
    """

    width: int
    beside: _tree.Path
    ndim: int

    def added(self) -> tuple[str, Spec]:
        return MASK_KEY, specs.Bounded(0, 1, (self.width,), metadata="mask")

    def encode(self, x: Value) -> Value:
        leaf = as_numbers(_tree.get(x, self.beside))
        shape = (*leaf.shape[: leaf.ndim - self.ndim], self.width)
        return self.encode_in(x, Context(library(leaf).ones(shape, device=leaf.device)))

    def encode_in(self, x: Value, context: Context) -> Value:
        if context.allowed is None:
            return self.encode(x)
        return {**x, MASK_KEY: cast(context.allowed, FLOAT32)}


@dataclass(frozen=True, eq=False)
class ObeyMask(Passing):
    """Holds a flat action of these segments to the mask. Without a mask, values pass.

    Of scores, the highest allowed one wins. A forbidden index is an error.
    In a traced graph, where only an overflow leads to one, it becomes the first allowed index.
    The other way round, a forbidden choice becomes the first allowed one, and is lost.
    """

    sizes: np.ndarray
    # How the indices count from 0, or None for scores.
    shift: Shift | None
    # The choices that one index counts through, if it stands for several.
    factors: tuple[int, ...] = ()

    def encode_in(self, x: Array, context: Context) -> Array:
        if context.allowed is None:
            return x
        if self.shift is None:
            return self._segments.mask_scores(x, context.allowed)
        indices = self.shift.encode(x).reshape(*context.allowed.shape[:-1], -1)
        scores = self._likeness(indices) if self.factors else self._segments.one_hot(indices)
        nearest = self._segments.best(cast(scores, FLOAT32), context.allowed)
        return self.shift.decode(nearest.reshape(x.shape))

    def _likeness(self, index: Array) -> Array:
        """For every index, in how many choices it agrees with this one."""
        choices = self._choices.like(index).of_index
        return (choices == choices[index]).sum(-1)

    def decode_in(self, y: Array, context: Context) -> Array:
        allowed = context.allowed
        if allowed is None:
            return y
        if self.shift is None:
            if not is_tracing():
                require(y == y, y, "scores that are numbers")
            return self._segments.mask_scores(y, allowed)
        indices = self.shift.encode(y).reshape((*y.shape[: allowed.ndim - 1], -1))
        if is_tracing():
            return self.shift.decode(self._segments.mask_indices(indices, allowed).reshape(y.shape))
        _refuse_forbidden(self._segments.allows(indices, allowed).all(-1), y, allowed)
        return y

    @cached_property
    def _segments(self) -> Segments:
        return Segments(self.sizes)

    @cached_property
    def _choices(self) -> Constants:
        return Constants(of_index=np.indices(self.factors).reshape(len(self.factors), -1).T)


def _refuse_forbidden(is_allowed: Array, actions: Array, allowed: Array) -> None:
    if not is_readable(is_allowed):
        require(is_allowed, actions, "actions that the mask allows")
    elif not is_allowed.all():
        row = tuple(np.argwhere(~as_array(is_allowed))[0].tolist())  # () for one action.
        where = f"In row {row[0]}: " if row else ""
        raise ValueError(
            f"{where}The mask {brief(cast(allowed[row], INT64).tolist())} forbids the action "
            f"{brief(actions[row].tolist())}. {_WHO_OBEYS}"
        )
