"""Scaling the actions of an environment, for the single and the vector wrapper."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import ArrayT, Shape, as_array, check_shape, library, require
from gym_specs._tree import Function, Value
from gym_specs.convert import to_space
from gym_specs.pipeline import Leafwise, Pipeline
from gym_specs.scalers._applying._learning import constrain_shapes
from gym_specs.scalers._applying._steps import (
    ActionDecoder,
    ScaleActions,
    is_plainly_nested,
    require_built,
)
from gym_specs.scalers._base import as_recorded
from gym_specs.scalers._choosing import scaler_from_option
from gym_specs.scalers._kinds._elements import ElementScaler
from gym_specs.scalers._kinds._ranges import MinMaxObservationScaler
from gym_specs.scalers._matching import scaled_leaves, take_bounds
from gym_specs.scalers._registry import ScalerLike
from gym_specs.scalers._statistics._store import LOCK
from gym_specs.specs import Spec


class ActionScaling:
    """Turns actions in scaled units, one or a batch of ``batch``, into members of ``spec``.

    Law: for a valid action, ``decode`` gives what ``pipeline().decode`` gives at that moment.
    """

    def __init__(self, spec: Spec, option: ScalerLike, batch: Shape = ()) -> None:
        self._spec = spec
        self.scaler = scaler_from_option(option, spec, elements=False, trusts_bounds=True)
        self.option = option if isinstance(option, str) else as_recorded(self.scaler)
        has_elements = any(isinstance(s, ElementScaler) for _, s in _tree.leaves(self.scaler))
        if has_elements or not is_plainly_nested(self.scaler):
            raise TypeError(
                f"Actions are scaled Box by Box, in dicts and tuples, got {self.scaler!r}. "
                "Use scaler_for(env.action_space, elements=False)."
            )
        self._leaves = scaled_leaves(self.scaler, spec)
        require_built(self.scaler, but=(MinMaxObservationScaler,))
        take_bounds(self._leaves)
        self._constraints = constrain_shapes(self._leaves)
        self.space = to_space(self.pipeline().target)

        self._batch, self.decode = batch, self._decoder(batch, _decode)

    def _decoder(self, batch: Shape, decode_leaf: Callable[..., np.ndarray | Tensor]) -> Function:
        def of_leaf(path: _tree.Path, leaf: Spec) -> Function:
            if path not in self._leaves:
                return _tree.unchanged
            return partial(decode_leaf, ActionDecoder(*self._leaves[path]), batch + leaf._shape)

        return _tree.plan(_tree.build(of_leaf, self._spec))

    @cached_property
    def decode_where_it_lies(self) -> Function:
        """As ``decode``, but tensors give tensors on their device."""
        return self._decoder(self._batch, _decode_numbers)

    def pipeline(self) -> Pipeline:
        """From the environment's actions to the agent's, with the present statistics."""
        with LOCK:
            steps = {path: ScaleActions(*leaf) for path, leaf in self._leaves.items()}
        return Pipeline(self._spec, [Leafwise(steps)])


def _decode(decoder: ActionDecoder, shape: Shape, action: Value) -> np.ndarray:
    return _decode_checked(decoder, shape, as_array(action))


def _decode_numbers(decoder: ActionDecoder, shape: Shape, action: Value) -> np.ndarray | Tensor:
    if isinstance(action, Tensor):
        return _decode_checked(decoder, shape, action)
    return _decode(decoder, shape, action)


def _decode_checked(decoder: ActionDecoder, shape: Shape, action: ArrayT) -> ArrayT:
    check_shape(action.shape, shape)
    require(library(action).isfinite(action), action, "a finite action")
    return decoder(action)
