"""A scaler at work on the observations of an environment: what both wrappers share."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from gym_specs import _tree
from gym_specs._arrays import FLOAT32, as_array, as_tensor, check_shape, leading_axes
from gym_specs.convert import to_space
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._choosing import (
    scaled_leaves,
    scaler_from_option,
    take_bounds,
    warn_if_scaled,
)
from gym_specs.scalers._fitted import FittedScaler
from gym_specs.scalers._ranges import MinMaxObservationScaler
from gym_specs.scalers._standard import StandardObservationScaler
from gym_specs.scalers._stateless import PixelObservationScaler
from gym_specs.scalers._statistics import Moments
from gym_specs.specs import Bounded, NonTensor, Spec
from gym_specs.specs._containers import map_leaves
from gym_specs.specs._images import SCALED
from gym_specs.specs._numeric import Numeric


class Stream:
    def __init__(self, spec: Spec, option: Any, device: Any, normalized: bool) -> None:
        self.device: Any = None if device is None else torch.device(device)
        self.scaler = scaler_from_option(option, spec)
        self.option = option if isinstance(option, str) else self.scaler.to_config()
        leaves = scaled_leaves(self.scaler, spec)
        warn_if_scaled(leaves, normalized)
        take_bounds(leaves)
        self.space = to_space(
            map_leaves(lambda path, leaf: _result(*leaves[path]) if path in leaves else leaf, spec)
        )
        self._learners = [
            (path, scaler, leaf._shape)
            for path, (scaler, leaf) in leaves.items()
            if isinstance(scaler, StandardObservationScaler)
        ]
        self.standard_scalers = [scaler for _, scaler, _ in self._learners]
        # No leaf may learn from an observation that another leaf is about to refuse.
        checks = _tree.build(
            lambda p, leaf: partial(_check_leaf, leaf._shape if p in leaves else None), spec
        )
        self._check_all = _tree.plan(checks, extra=True) if () not in leaves else None
        self.transform: Any = _plan(self.scaler, "on_array")
        self._transform_as_it_learns: Any = _plan(self.scaler, "on_learned_array")
        if self.device is not None:
            self._move = _tree.plan(
                _tree.build(lambda _, leaf: partial(_move, self.device, leaf), spec)
            )
            self.transform = self._transform_as_it_learns = self._transform_on_device

    def _transform_on_device(self, observation: Any) -> Any:
        return self.scaler.transform(self._move(observation))

    def learn_and_transform(self, value: Any, batch: tuple[int, ...], force: bool) -> Any:
        """The leaves that are not frozen learn, or with ``force`` all that can."""
        steps = []
        for path, scaler, shape in self._learners:
            if force or not scaler._frozen:
                gaps = _measure(scaler._summary, value, path, batch + shape, shape)
                if gaps is None:  # The general path starts statistics, and names what is wrong.
                    self.learn([(value, slice(None) if batch else None)], force)
                    return self.transform(value)
                steps.append((scaler, gaps))
        if not steps:
            return self.transform(value)
        if self._check_all:
            self._check_all(value)
        for scaler, gaps in steps:
            scaler._learn_in_place(gaps)
        return self._transform_as_it_learns(value)

    def learn(self, parts: list[tuple[Any, Any]], force: bool) -> None:
        """Each part is ``(batch, index of its rows)``, or ``(one observation, None)``."""
        learners = [entry for entry in self._learners if force or not entry[1]._frozen]
        if not learners:
            return
        if self._check_all:
            for observations, _ in parts:
                self._check_all(observations)
        updates = []
        for path, scaler, shape in learners:
            with _tree.at(path):
                batches = [as_array(_tree.get(value, path))[rows] for value, rows in parts]
                for batch in batches:
                    check_shape(batch.shape[1:], shape)
                batch = batches[0] if len(batches) == 1 else np.concatenate(batches)
                updates.append((scaler, scaler._plus(Moments.of(batch))))
        for scaler, update in updates:
            scaler._update(*update)


def _plan(scaler: ObservationScaler, method: str) -> Any:
    def of_leaf(_: _tree.Path, leaf: Any) -> Any:
        is_stock = type(leaf).transform_numpy is FittedScaler.transform_numpy
        return getattr(leaf._formula, method) if is_stock else leaf.transform_numpy

    return _tree.plan(_tree.build(of_leaf, scaler), extra=True)


def _measure(summary: Any, value: Any, path: _tree.Path, expected: Any, features: Any) -> Any:
    """A leaf's distances from the mean, or None unless it is finite and fits."""
    if summary is None or not summary.count or summary.mean.shape != features:
        return None
    try:
        x = as_array(_tree.get(value, path) if path else value)
    except (LookupError, ValueError, TypeError):
        return None
    if x.shape != expected:
        return None
    gaps = x - summary.mean
    flat = gaps if gaps.ndim == 1 else gaps.ravel()
    return gaps if math.isfinite(flat.dot(flat)) else None


def _check_leaf(shape: tuple[int, ...] | None, value: Any) -> None:
    if shape is not None:
        leading_axes(as_array(value).shape, shape)


def _result(scaler: ObservationScaler, spec: Numeric) -> Spec:
    """The spec of a scaled leaf. It does not depend on statistics that are learned online."""
    reach = getattr(scaler, "clip", None) or math.inf
    low, high = np.array(-reach, FLOAT32), np.array(reach, FLOAT32)
    if isinstance(scaler, (PixelObservationScaler, MinMaxObservationScaler)):
        with np.errstate(over="ignore"):
            low, high = scaler.transform_numpy(np.stack(spec._full_bounds()))
    result = Bounded(low, high, spec._shape)._labelled_as(spec)
    result.meta[SCALED] = True
    return result


def _move(device: torch.device, spec: Spec, value: Any) -> Any:
    """All the numbers of one leaf as tensors on a device, in their own dtype."""
    if spec.dtype is not None:
        return as_tensor(value).to(device)
    if isinstance(spec, NonTensor) or value is None or isinstance(value, str):
        return value
    if hasattr(value, "_make"):  # A graph.
        return value._make(_move(device, spec, part) for part in value)
    children = _tree.members(value)
    if children is None:
        return as_tensor(value).to(device)
    return _tree.each(partial(_move, device, spec), children)
