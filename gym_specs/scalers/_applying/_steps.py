"""Scalers as steps of a pipeline."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import FLOAT64, ArrayT, Constants, as_numbers, cast, clip
from gym_specs._tree import Value, where
from gym_specs.pipeline import Leafwise, Origins, Step
from gym_specs.scalers._base import ObservationScaler, config_problem, leaf_scalers
from gym_specs.scalers._kinds._fitted import FittedScaler
from gym_specs.scalers._kinds._nested import NestedScaler
from gym_specs.scalers._kinds._ranges import MinMaxObservationScaler, QuantileObservationScaler
from gym_specs.scalers._kinds._stateless import changes_nothing
from gym_specs.scalers._matching import scaled_bounds, scaled_leaves, scaled_spec
from gym_specs.scalers._registry import scaler_from_config
from gym_specs.scalers._statistics._store import LOCK
from gym_specs.specs import Bounded, Spec
from gym_specs.specs._internal import Numbers, Numeric


@dataclass(frozen=True, eq=False)
class Scale(Step):
    """A scaler as it was when the step was made: ``encode`` transforms, and ``decode`` reverses.

    Clipping and rounding to float32 are lost, and so is the dtype, except that of pixels.
    """

    # A private copy, of any nesting. A config holds it as the JSON text of its own config.
    scaler: ObservationScaler

    def __post_init__(self) -> None:
        given: ObservationScaler | str = self.scaler
        with LOCK:
            own = _from_text(given) if isinstance(given, str) else copy.deepcopy(given)
        require_built(own)
        own._mark_constant()
        object.__setattr__(self, "scaler", own.cpu().eval().requires_grad_(False))

    @staticmethod
    def by_leaf(scaler: ObservationScaler) -> Step:
        """One step for each leaf that the scaler changes, where its nesting allows that."""
        require_built(scaler)
        if not is_plainly_nested(scaler):
            return Scale(scaler)
        with LOCK:
            leaves = _tree.leaves(scaler)
            return Leafwise({path: Scale(s) for path, s in leaves if not changes_nothing(s)})

    def output_spec(self, spec: Spec) -> Spec:
        return scaled_spec(scaled_leaves(self.scaler, spec), spec)

    def encode(self, x: Value) -> Value:
        return self.scaler.transform(x) if _has_tensors(x) else self.scaler.transform_numpy(x)

    def decode(self, y: Value) -> Value:
        if _has_tensors(y):
            return self.scaler.reverse_transform(y)
        return self.scaler.reverse_transform_numpy(y)

    def origins(self, spec: Spec) -> Origins:
        return {path: (path,) for path in spec.paths()}

    def to_config(self) -> dict[str, Any]:
        if problem := config_problem(self.scaler):
            raise TypeError(problem)
        config = super().to_config()
        config["params"]["scaler"] = json.dumps(self.scaler.to_config())
        return config


@dataclass(frozen=True, eq=False)
class ScaleActions(Scale):
    """:class:`Scale` for one Box of actions: ``decode`` gives a member of ``box``.

    What lies outside the box is lost, and so are fractions if it holds integers.
    """

    box: Numeric

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["_decoder"] = ActionDecoder(self.scaler, self.box)  # A trace could not build it.

    def output_spec(self, spec: Numeric) -> Spec:  # type: ignore[override]
        return Bounded(*self._bounds(spec), spec._shape)._labelled_as(spec)

    def _bounds(self, spec: Numeric) -> tuple[Numbers, Numbers]:
        scaler = self.scaler
        if not isinstance(scaler, (MinMaxObservationScaler, QuantileObservationScaler)):
            return scaled_bounds(scaler, spec)
        if type(scaler).transform is FittedScaler.transform:
            return -1, 1
        # What the subclass makes of the values that its parent takes to -1 and 1.
        ones = np.ones(spec._shape)
        ends = scaler.transform_numpy(scaler._state.formula.reverse(np.stack([-ones, ones])))
        return ends.min(0), ends.max(0)

    def decode(self, y: ArrayT) -> ArrayT:
        return vars(self)["_decoder"](as_numbers(y))


class ActionDecoder:
    """Reverses a scaler, by its present statistics, and gives the nearest member of a Box."""

    def __init__(self, scaler: ObservationScaler, box: Numeric) -> None:
        self._scaler, self._dtype = scaler, box._low.dtype
        self._bounds = Constants(low=box._low.astype(FLOAT64), high=box._high.astype(FLOAT64))

    def __call__(self, y: ArrayT) -> ArrayT:
        x = self._reverse(y)
        bounds = self._bounds.like(x)
        x = clip(x, bounds.low, bounds.high)
        x = cast(x if self._dtype.kind == "f" else x.round(), self._dtype)
        return x if isinstance(x, Tensor) else np.asarray(x)

    def _reverse(self, y: ArrayT) -> ArrayT:
        scaler = self._scaler
        is_built_in = type(scaler).reverse_transform is FittedScaler.reverse_transform
        if is_built_in and isinstance(scaler, FittedScaler):
            return scaler._state.formula.to_action(y, FLOAT64)  # A Box may be wider than float32.
        if isinstance(y, Tensor):
            return cast(scaler.reverse_transform(y), FLOAT64)
        return cast(scaler.reverse_transform_numpy(y), FLOAT64)


def require_built(scaler: ObservationScaler, but: tuple[type, ...] = ()) -> None:
    """Refuse a scaler that lacks statistics, and name the leaves. The kinds in ``but`` may."""
    leaves = leaf_scalers(scaler).items()
    if unbuilt := [path for path, leaf in leaves if not (leaf.built or isinstance(leaf, but))]:
        raise ValueError(
            f"The scaler{where(unbuilt)} has no statistics yet. Fit it first; for actions, with "
            'fit(dataset, field="actions").'
        )


def is_plainly_nested(scaler: ObservationScaler) -> bool:
    """Whether every dict or tuple scaler in it does nothing but call its members."""
    return all(
        type(node).transform is NestedScaler.transform
        and type(node).reverse_transform is NestedScaler.reverse_transform
        for _, node in _tree.nodes(scaler)
        if isinstance(node, NestedScaler)
    )


def _from_text(text: str) -> ObservationScaler:
    return scaler_from_config(json.loads(text))


def _has_tensors(value: Value) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_tensors, value.values()))
    if isinstance(value, (tuple, list)):
        return any(map(_has_tensors, value))
    return isinstance(value, Tensor)
