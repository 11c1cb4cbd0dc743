"""An action mask, from the environment's actions to the packed ones."""

from __future__ import annotations

import math

import numpy as np

from gym_specs import _tree, specs
from gym_specs._arrays import Array, Constants, library
from gym_specs.pipeline import Pipeline
from gym_specs.pipeline.actions._branches import opened
from gym_specs.pipeline.actions._masks import MaskLayout
from gym_specs.pipeline.actions._packing import Pack, PackChoices, sizes_of
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Ranged, map_leaves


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
