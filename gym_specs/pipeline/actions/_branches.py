"""A OneOf action as a choice of branch, beside a value for every branch."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import Space
from torch import Tensor

from gym_specs import _tree, specs
from gym_specs._arrays import row_at, stack_rows
from gym_specs._host._branches import BRANCH, select_branches
from gym_specs._tree import Value
from gym_specs.convert._internal import plain_space
from gym_specs.pipeline import Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import map_leaves, nest


def opened(spec: Spec) -> Spec:
    """A spec with ``{"branch": index, "0": ..., "1": ...}`` in the place of each OneOf."""

    def open_leaf(_: _tree.Path, leaf: Spec) -> Spec:
        if not isinstance(leaf, specs.OneOf):
            return leaf
        branches = {str(index): opened(branch) for index, branch in enumerate(leaf.specs)}
        return nest({BRANCH: specs.Categorical(len(branches), metadata="action"), **branches})

    return map_leaves(open_leaf, spec)


@dataclass(frozen=True, eq=False)
class OpenBranches(Step):
    """The pairs ``(index, value)`` of a OneOf to the form that :func:`opened` describes.

    ``encode`` gives the other branches their ``zero()``. A batch of pairs is a list, nested for
    several axes. Tensors are in the open form already, and pass.
    """

    runs_on_host = True

    spec: specs.OneOf

    def output_spec(self, spec: Spec) -> Spec:
        return opened(spec)

    def encode(self, x: Value) -> Value:
        if isinstance(x, dict):
            return x
        if not isinstance(x, list):
            return _open(self.spec, x)
        return stack_rows([self.encode(pair) for pair in x])

    def decode(self, y: Value) -> Value:
        if isinstance(y[BRANCH], Tensor):
            return y
        if np.ndim(y[BRANCH]) == 0:
            return select_branches(self._space, y)
        return [self.decode(row_at(y, position)) for position in range(len(y[BRANCH]))]

    @cached_property
    def _space(self) -> Space:
        return plain_space(self.spec)


def _open(spec: Spec, value: Value) -> Value:
    def open_leaf(leaf: Spec, part: Value) -> Value:
        if not isinstance(leaf, specs.OneOf):
            return part
        chosen = leaf._branch(part)
        result = {BRANCH: np.int64(chosen)}
        for index, branch in enumerate(leaf.specs):
            member = part[1] if index == chosen else branch.to_numpy(branch.zero())
            result[str(index)] = _open(branch, member)
        return result

    return _tree.zip_leaves(open_leaf, spec, value)
