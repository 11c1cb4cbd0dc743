"""A discretizer as steps of a pipeline."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gym_specs import _tree
from gym_specs._arrays import ArrayT
from gym_specs.discretize._coder import Coder
from gym_specs.discretize._discretizer import ActionDiscretizer
from gym_specs.discretize._levels import Codebook, FlatBox, Grid, RandomGrid
from gym_specs.pipeline import Leafwise, Regroup, Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric


@dataclass(frozen=True, eq=False)
class Discretize(Step):
    """Encodes the values of a Box as the indices of their nearest levels, which is lossy.

    ``levels`` has one array for each dimension. In a codebook, the n-th entries of all of them
    make up the n-th action.
    """

    box: Numeric
    levels: tuple[np.ndarray, ...]
    is_codebook: bool
    multidiscrete: bool
    categorical: bool

    @staticmethod
    def of(coder: Coder) -> Discretize:
        """The step for a coder. For the "random" sampler, it gives the middles of the intervals."""
        return Discretize(
            coder.box.spec,
            tuple(coder.levels.levels),
            is_codebook=isinstance(coder.levels, Codebook),
            multidiscrete=not coder._is_flat,
            categorical=not coder._is_one_hot,
        )

    def output_spec(self, spec: Spec) -> Spec:
        return self._coder.spec.clone()

    def encode(self, x: ArrayT) -> ArrayT:
        return self._coder.encode(x)

    def decode(self, y: ArrayT) -> ArrayT:
        return self._coder.decode(y)

    @cached_property
    def _coder(self) -> Coder:
        box = FlatBox(self.box, ())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The discretizer has already given these warnings.
            levels: Grid | Codebook
            if self.is_codebook:
                levels = Codebook(box, np.stack(self.levels, axis=1))
            else:
                levels = Grid(box, list(self.levels))
            return Coder(box, levels, self.multidiscrete, self.categorical)


def steps_of(discretizer: ActionDiscretizer) -> list[Step]:
    """The steps from the environment's actions to the members of ``discretizer.spec``."""
    coders = discretizer._coders.items()
    steps: list[Step] = [Leafwise({path: Discretize.of(coder) for path, coder in coders})]
    if discretizer._renaming is not None:
        parent, old, new = discretizer._renaming
        sources = {path: path for path, _ in _tree.leaves(discretizer.spec)}
        sources[(*parent, new)] = (*parent, old)
        steps.append(
            Regroup(
                _tree.nesting_of(discretizer._inner), _tree.nesting_of(discretizer.spec), sources
            )
        )
    return steps


def draws_at_random(discretizer: ActionDiscretizer) -> bool:
    """Whether a discretizer uses the "random" sampler, which its steps do not reproduce."""
    return any(isinstance(coder.levels, RandomGrid) for coder in discretizer._coders.values())
