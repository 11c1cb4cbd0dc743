"""The conversions of a stack of our single wrappers, for whole batches."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import gymnasium as gym
import numpy as np
import torch

from gym_specs import _tree
from gym_specs._arrays import (
    FLOAT32,
    Array,
    Constants,
    all_placed,
    as_array,
    as_numbers,
    cast,
    check_shape,
    device_of,
    library,
    placed,
    spread,
    stack_rows,
)
from gym_specs._tree import Function, Value
from gym_specs.convert import action_spec, observation_spec
from gym_specs.convert._internal import layers
from gym_specs.pipeline import Leafwise, Step
from gym_specs.pipeline.actions import MASK_KEY
from gym_specs.pipeline.padding import Pad
from gym_specs.specs import Spec
from gym_specs.wrappers._batch._rows import row_of
from gym_specs.wrappers._flatten_action import PackingShell
from gym_specs.wrappers._masks import ObserveMask
from gym_specs.wrappers._select_elements import SelectElements
from gym_specs.wrappers._shell import ObservationShell


class BatchObservations:
    """Shows what ``template`` would show for each row. Tensors stay on their device."""

    def __init__(self, template: gym.Env) -> None:
        shells = [w for w in reversed(layers(template)) if isinstance(w, ObservationShell)]
        self._steps = [_for_batches(step) for shell in shells for step in shell._pipeline.steps]
        self.spec = observation_spec(template)
        self.changes_nothing = not shells

    def __call__(self, batch: Value, size: int, allowed: Array | None) -> Value:
        device = device_of(batch)
        for step in self._steps:
            batch = step(batch)
        if allowed is not None:
            batch = {**batch, MASK_KEY: cast(allowed, FLOAT32)}
        return _tree.zip_leaves(partial(_checked_leaf, size, device), self.spec, batch)


def _for_batches(step: Step) -> Function:
    if not isinstance(step, Leafwise):
        return step.encode
    return _tree.at_paths(
        {
            path: partial(_pad_each, own) if isinstance(own, Pad) else own.encode
            for path, own in step.steps.items()
        }
    )


def _pad_each(pad: Pad, batch: Sequence[Value]) -> Value:
    return stack_rows(_tree.each_row(lambda value: pad.encode(all_placed(value, None)), batch))


def _checked_leaf(size: int, device: torch.device | None, leaf: Spec, value: Value) -> Array:
    x = as_numbers(value)
    check_shape(x.shape, (size, *leaf._shape))
    # What was made on the host, such as the ids of text, joins the simulator's tensors.
    return x if device is not None and isinstance(x, torch.Tensor) else placed(x, device)


class BatchActions:
    """Checks and unpacks what ``template`` would for each row."""

    def __init__(self, template: gym.Env) -> None:
        found = layers(template)
        self.packing = next((w for w in found if isinstance(w, PackingShell)), None)
        self._observer = next((w for w in found if isinstance(w, ObserveMask)), None)
        self._selector = next((w for w in found if isinstance(w, SelectElements)), None)
        self._spec, self.bare_spec = action_spec(template), action_spec(found[-1])
        self._filler = Constants(action=as_array(self._spec.zero()))
        # The pairs of a OneOf are Python objects, which only arrays turn into.
        self._has_pairs = any(leaf.dtype is None for _, leaf in _tree.leaves(self.bare_spec))

    def __call__(
        self,
        actions: Value,
        size: int,
        shown: Value,
        allowed: Array | None,
        ignored: Array | None,
        device: torch.device | None,
    ) -> Value:
        """The simulator's actions, as tensors if it has a ``device``.

        :param shown: the observations that they answer.
        :param ignored: the rows whose action the simulator will not use, and that are not checked.
        """
        x = as_numbers(actions)
        if isinstance(x, torch.Tensor):  # Arrays are checked here, where an error can name a row.
            x = placed(x.detach(), None if self._has_pairs or self._selector else device)
        check_shape(x.shape, (size, *self._spec._shape))
        if ignored is not None:
            ignored = placed(ignored, device_of(x))
            filler = self._filler.like(x).action
            filler = filler.to(x.dtype) if isinstance(x, torch.Tensor) else filler.astype(x.dtype)
            x = library(x).where(spread(ignored, x), filler, x)
        if self._observer is not None:
            allowed = placed(allowed, device_of(x))
            allowed = allowed if ignored is None else allowed | ignored[:, None]
            x = self._observer._obeying(x, allowed)
        bare = x if self.packing is None else self.packing._unpack(x)
        if self._has_pairs:
            bare = _tree.zip_leaves(_as_gymnasiums, self.bare_spec, bare)
        if self._selector is not None:
            self._refuse_padding(self._selector, bare, shown, ignored)
        return bare if device is None else all_placed(bare, device)

    def _refuse_padding(
        self, selector: SelectElements, bare: Value, shown: Value, ignored: np.ndarray | None
    ) -> None:
        masks = {key: as_array(shown[key]) for key in selector._choices}

        def check(row: int) -> None:
            if ignored is None or not ignored[row]:
                selector.observation({key: mask[row] for key, mask in masks.items()})
                selector._refuse_padding(row_of(self.bare_spec, bare, row))

        _tree.each_row(check, list(range(len(next(iter(masks.values()))))))


def _as_gymnasiums(leaf: Spec, batch: Value) -> Value:
    return tuple(batch) if leaf.dtype is None else batch
