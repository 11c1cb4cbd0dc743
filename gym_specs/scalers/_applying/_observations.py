"""Scaling the observations of an environment, for the single and the vector wrapper."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeGuard

import numpy as np
import torch
from numpy import divide, subtract

from gym_specs import _tree
from gym_specs._arrays import (
    FLOAT32,
    FLOAT64,
    Shape,
    as_array,
    as_numbers,
    as_tensor,
    check_shape,
    map_numbers,
    refuse_masked,
)
from gym_specs._tree import Function, Value
from gym_specs.convert import from_space, to_space
from gym_specs.scalers._applying._learning import (
    FlaggedBatch,
    constrain_shapes,
    has_own_tensors,
    moments_on_device,
)
from gym_specs.scalers._applying._scaled_box import link_boxes
from gym_specs.scalers._base import ObservationScaler, as_recorded
from gym_specs.scalers._choosing import (
    refuse_scaled_masks,
    require_elements,
    scaler_from_option,
    spare_masks,
)
from gym_specs.scalers._kinds._elements import ElementScaler
from gym_specs.scalers._kinds._fitted import FittedScaler
from gym_specs.scalers._kinds._nested import NestedScaler
from gym_specs.scalers._kinds._standard import MomentScaler, StandardObservationScaler
from gym_specs.scalers._matching import (
    scaled_leaves,
    scaled_spec,
    take_bounds,
    warn_if_scaled,
)
from gym_specs.scalers._registry import ScalerLike
from gym_specs.scalers._statistics._formula import NOT_BUILT
from gym_specs.scalers._statistics._state import WITHOUT_COUNT, State
from gym_specs.scalers._statistics._store import LOCK, Statistics
from gym_specs.scalers._statistics._summaries import Summary
from gym_specs.specs import NonTensor, Spec

_SHORT_VECTOR = 32


class Stream:
    """Checks, learns from and scales observations, one at a time or in batches of ``batch``.

    Law: an observation counts once in each leaf that learns, or in none if any leaf refuses it.
    With ``force``, scalers of moments learn even if they are frozen.
    """

    def __init__(
        self,
        spec: Spec,
        option: ScalerLike,
        device: torch.device | str | None,
        normalized: bool,
        elements: bool | None,
        batch: Shape,
        masks: list[_tree.Path],
    ) -> None:
        self.device = None if device is None else torch.device(device)
        self.batch = batch
        self.scaler = scaler_from_option(option, spec, elements)
        if isinstance(option, str):
            self.scaler = spare_masks(self.scaler, masks)
        self.option = option if isinstance(option, str) else as_recorded(self.scaler)
        leaves = scaled_leaves(self.scaler, spec)
        warn_if_scaled(leaves, normalized)
        if isinstance(option, ObservationScaler):  # A config may come from a stored env.spec.
            refuse_scaled_masks(leaves, masks)
            if elements:
                require_elements(self.scaler, spec)
        take_bounds(leaves)
        self.space = to_space(scaled_spec(leaves, spec))
        if self.device is not None and has_own_tensors(self.scaler):
            self.scaler.to(self.device)
        self._plan(spec)

    def _plan(self, spec: Spec) -> None:
        """Prepare the checks and the transforms. Only the shapes of ``spec`` count."""
        leaves = scaled_leaves(self.scaler, spec)
        self._constraints = constrain_shapes(leaves)
        self.shapes = {path: leaf._shape for path, (_, leaf) in leaves.items()}
        self._learners = {
            path: scaler for path, (scaler, _) in leaves.items() if isinstance(scaler, MomentScaler)
        }
        # The fast paths take the moments of the values as they come, and of all of them.
        self._quick_paths = {
            path
            for path, scaler in _tree.leaves(self.scaler)
            if path in self._learners and isinstance(scaler, StandardObservationScaler)
        }
        link_boxes(self.space, {path: leaf._statistics for path, leaf in self._learners.items()})
        self._plan_online_leaves()
        # For a bare Box with a built-in scaler, the statistics, which a wrapper may use directly.
        self.direct: Statistics | None = None
        if _is_built_in(self.scaler) and self.device is None:
            self.direct = self.scaler._statistics
        # A float array of this shape needs no further check.
        self.box_shape = None if self.direct is None else self.batch + self.shapes[()]
        # If that scaler can learn, the shape of its statistics and of what it gets.
        self._features = self.shapes[()] if () in self._quick_paths else None
        self._direct_shape = None if self._features is None else self.batch + self._features
        shape = self._direct_shape or ()
        self._is_short_vector = not self.batch and len(shape) == 1 and shape[0] <= _SHORT_VECTOR
        self.check, self.check_one = self._checker(spec, self.batch), self._checker(spec, ())
        self.transform = self._transformer(spec, self.batch, _on_array)
        self.transform_one = self._transformer(spec, (), _on_array)
        self._transform_learned = self._transformer(spec, self.batch, _on_learned_array)

    def _plan_online_leaves(self) -> None:
        """While a leaf lacks statistics, all learning goes through :meth:`learn`, which checks."""
        self._unbuilt = {p: leaf for p, leaf in self.scaler._fitted().items() if not leaf.built}
        quick = () if self._unbuilt else self._quick_paths
        # Each leaf that can learn, with the shape of its values, or None if it has no fast path.
        self._online_leaves = [
            (path, scaler._statistics, self.batch + self.shapes[path] if path in quick else None)
            for path, scaler in self._learners.items()
        ]

    def _checker(self, spec: Spec, batch: Shape) -> Function:
        """A function that refuses anything but one observation, or a batch of exactly that size."""
        scalers = dict(_tree.leaves(self.scaler))

        def of_leaf(path: _tree.Path, _: Spec) -> Function:
            if isinstance(scalers.get(path), ElementScaler):
                return partial(_check_elements, scalers[path], self.shapes, path, batch)
            if path in self.shapes:
                return partial(_check_leaf, batch + self.shapes[path])
            return _tree.unchanged

        return _tree.plan(_tree.build(of_leaf, spec), extra=True)

    def _transformer(
        self, spec: Spec, batch: Shape, scale: Callable[[Statistics, Value], np.ndarray]
    ) -> Function:
        if (device := self.device) is not None:
            moves = _tree.plan(_tree.build(lambda _, leaf: partial(_move, device, leaf), spec))
            return partial(_on_device, moves, _bound(self.scaler, "transform", batch))

        def of_scaler(scaler: ObservationScaler) -> Value:
            if _is_built_in(scaler):
                return partial(scale, scaler._statistics)
            members = _tree.members(scaler)
            if members is None or type(scaler).transform_numpy is not NestedScaler.transform_numpy:
                return _bound(scaler, "transform_numpy", batch)
            return _tree.each(of_scaler, members)

        return _tree.plan(of_scaler(self.scaler), extra=True)

    def _uncounted(self) -> dict[_tree.Path, State]:
        """The states of the leaves whose moments were given without a count."""
        states = {path: leaf._state for path, leaf in self._learners.items()}
        return {p: s for p, s in states.items() if s.summary is not None and not s.summary.count}

    def require_counts(self) -> None:
        """Raise unless all moments can go on learning."""
        for path in self._uncounted():
            with _tree.at(path):
                raise ValueError(WITHOUT_COUNT)

    def forget_uncounted(self) -> None:
        """Drop the moments that came without a count. Up to 0.3.0, learning replaced those."""
        blanks = {p: State.of(s.settings, None, s.frozen) for p, s in self._uncounted().items()}
        if blanks:
            self.scaler._change(State.replaced, blanks)
            self._plan_online_leaves()

    def learns(self, force: bool) -> bool:
        """Whether an observation would change any statistics."""
        return any(
            force or not statistics.current().frozen for _, statistics, _ in self._online_leaves
        )

    def learn_and_transform(self, value: Value, force: bool) -> Value:
        """Learn from one observation, or one of each environment, and scale it."""
        with LOCK:
            steps = []
            for path, statistics, shape in self._online_leaves:
                state = statistics.current()
                if force or not state.frozen:
                    deviations = _deviations(state, value, path, shape, self.shapes[path])
                    if deviations is None:
                        # The general path starts statistics, and names what is wrong.
                        self.check(value)
                        self.learn([value if self.batch else self.batch_of([value])], force)
                        return self.transform(value)
                    steps.append((statistics, state.with_deviations(deviations)))
            if not steps:
                return self.transform(value)
            if self.direct is None:
                self.check(value)
            for statistics, state in steps:
                statistics.store_step(state)
            return self._transform_learned(value)

    def learn_directly(self, statistics: Statistics, x: Value, force: bool) -> Value:
        """The fast path for float arrays. The caller has found ``direct`` to be learning."""
        if type(x) is not np.ndarray or x.shape != self._direct_shape:
            return self.learn_and_transform(x, force)
        dtype = x.dtype
        if dtype is FLOAT64 or dtype is FLOAT32:
            wide = x if dtype is FLOAT64 else x.astype(FLOAT64)
            LOCK.acquire()  # In half the time of ``with``.
            try:
                state = statistics.current()
                summary = state.summary
                learns = summary is not None and (force or not state.frozen)
                if learns and summary.count and summary.mean.shape == self._features:
                    deviations = subtract(wide, summary.mean)
                    if self._is_short_vector:  # Python adds a few numbers faster than NumPy.
                        total = sum(deviations.tolist(), 0.0)
                    else:
                        flat = deviations.ravel()
                        total = flat.dot(flat)
                    if math.isfinite(total):
                        state = state.with_deviations(deviations)
                        statistics.store_step(state)
                        formula = state.formula
                        if self._is_short_vector and formula._clip is None:
                            scaled = divide(subtract(wide, formula._center), formula._scale)
                            return scaled.astype(FLOAT32)
                        return formula.on_learned_array(wide)
            finally:
                LOCK.release()
        return self.learn_and_transform(x, force)

    def batch_of(self, observations: list[Value]) -> Value:
        """Single observations as a batch for :meth:`learn`, or None if there are none."""
        return self.scaler._batch_of(observations) if observations else None

    def learn(self, batches: Iterable[Value], force: bool) -> None:
        """Learn from batches of any length, whose shapes were checked."""
        if learners := self._active_learners(force):
            batches = (batch for batch in batches if batch is not None)
            self._add(self.scaler._summarize(batches, learners))

    def _can_learn_on_device(self, batch: Value) -> bool:
        """Whether all that can learn in a checked batch are tensors that are not on the CPU."""
        if not self._learners or not self._learners.keys() <= self._quick_paths:
            return False
        tensors = (_tree.get(batch, path) for path in self._learners)
        return all(isinstance(x, torch.Tensor) and not x.is_cpu for x in tensors)

    def learn_on_device(self, parts: list[FlaggedBatch], force: bool) -> bool:
        """As :meth:`learn`, with one wait for the device. False if it must be used instead."""
        if not all(self._can_learn_on_device(batch) for batch, _ in parts):
            return False
        if not (learners := self._active_learners(force)):
            return True
        pooled = {p: s._state.settings.pooled_axes(self.shapes[p]) for p, s in learners.items()}
        summaries = moments_on_device(parts, pooled)
        if summaries is not None:
            self._add(summaries)
        return summaries is not None

    def _active_learners(self, force: bool) -> dict[_tree.Path, MomentScaler]:
        learners = {p: s for p, s in self._learners.items() if force or not s._state.frozen}
        for path, leaf in self._unbuilt.items() if learners else ():
            if path not in learners and not leaf.built:
                with _tree.at(path):
                    raise ValueError(NOT_BUILT)
        return learners

    def _add(self, summaries: Mapping[_tree.Path, Summary | None]) -> None:
        self.scaler._change(State.with_addition, summaries)
        if self._unbuilt and all(leaf.built for leaf in self._unbuilt.values()):
            self._plan_online_leaves()

    def __getstate__(self) -> dict[str, Any]:
        names = ("device", "batch", "scaler", "option", "space")
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.device, self.scaler = state["device"], state["scaler"]
        self.option, self.space = state["option"], state["space"]
        self.rebatch(state.get("batch", ()))  # In a pickle of 0.1.0, only the wrapper knows it.

    def rebatch(self, batch: Shape) -> None:
        """Plan anew, for batches of another size."""
        self.batch = batch
        self._plan(from_space(self.space))

    def _transform_on_device(self, observation: Value) -> Value:
        """Pickles of 0.1.0 name this method."""
        return self.transform(observation)


def _is_built_in(scaler: ObservationScaler) -> TypeGuard[FittedScaler]:
    return type(scaler).transform_numpy is FittedScaler.transform_numpy


def _bound(scaler: ObservationScaler, method: str, batch: Shape) -> Function:
    """A transform for a caller who knows whether it has one value or a batch."""
    if batch:
        return partial(scaler._on_rows, method)
    if isinstance(scaler, ElementScaler):
        return scaler._of_one_value(method)
    return getattr(scaler, method)


def _on_array(statistics: Statistics, x: Value) -> np.ndarray:
    return statistics.current().formula.on_array(x)


def _on_learned_array(statistics: Statistics, x: Value) -> np.ndarray:
    return statistics.current().formula.on_learned_array(x)


def _on_device(move: Function, transform: Function, value: Value) -> Value:
    return transform(move(value))


def _deviations(
    state: State, value: Value, path: _tree.Path, shape: Shape | None, features: Shape
) -> np.ndarray | None:
    """A leaf's deviations from the mean, or None if it needs the checks of the general path."""
    summary = state.summary
    if shape is None or summary is None or not summary.count or summary.mean.shape != features:
        return None
    try:
        x = _tree.get(value, path) if path else value
        if type(x) is not np.ndarray or x.dtype.kind not in "biuf":
            refuse_masked(x)
            x = as_array(x)
    except (LookupError, ValueError, TypeError):
        return None
    if x.shape != shape:
        return None
    deviations = x - summary.mean
    flat = deviations if deviations.ndim == 1 else deviations.ravel()
    return deviations if math.isfinite(flat.dot(flat)) else None


def _check_leaf(shape: Shape, value: Value) -> None:
    if type(value) is not np.ndarray or value.shape != shape or value.dtype.kind not in "biuf":
        check_shape(tuple(as_numbers(value).shape), shape)


def _check_elements(
    scaler: ElementScaler,
    shapes: dict[_tree.Path, Shape],
    path: _tree.Path,
    batch: Shape,
    value: Value,
) -> None:
    def check_rows(inner_path: _tree.Path, _: ObservationScaler, rows: Value) -> None:
        if inner_path in shapes and rows is not None and len(rows):
            check_shape(tuple(as_numbers(rows).shape[1:]), shapes[inner_path])

    scaler._visit_rows(check_rows, value if batch else [value], path)


def _move(device: torch.device, spec: Spec, value: Value) -> Value:
    """All the numbers of one leaf as tensors on a device, in their own dtype."""
    if spec.dtype is not None:
        return as_tensor(value).to(device)
    if isinstance(spec, NonTensor):
        return value
    numbers = (np.ndarray, np.generic, torch.Tensor, int, float, list)
    return map_numbers(lambda part: as_tensor(part).to(device), value, numbers)
