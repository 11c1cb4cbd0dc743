"""Which scaler a spec gets, and whether a given scaler suits it."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from gym_specs import _config, _tree
from gym_specs.convert import from_space
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._nested import DictObservationScaler, TupleObservationScaler
from gym_specs.scalers._ranges import MinMaxObservationScaler
from gym_specs.scalers._registry import as_scaler
from gym_specs.scalers._stateless import IdentityObservationScaler, PixelObservationScaler
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._images import SCALED, brightest, is_image
from gym_specs.specs._numeric import Numeric

Leaves = dict[_tree.Path, tuple[Any, Numeric]]


def scaler_for(
    space_or_spec: Any, state: str | None = None, *, clip: float | None = None
) -> ObservationScaler:
    """A scaler for each leaf, by its meaning.

    PIXELS get a pixel scaler. Numbers with finite bounds get min-max from those bounds, other
    numbers a standard scaler that is not yet built, and the rest is left untouched. ``state``
    names one type for all numbers that are not pixels, and ``clip`` bounds their results.

    >>> scaler_for(gym.make("CartPole-v1").observation_space)
    StandardObservationScaler(not built, eps=0.001)
    """
    if state is not None:
        as_scaler({"type": state})  # An unknown name is an error even if no leaf would use it.
    params = {} if clip is None else {"clip": clip}

    def choose(_: _tree.Path, leaf: Spec) -> ObservationScaler:
        if not isinstance(leaf, Numeric) or SpecMetadata.TEXT in leaf.metadata:
            return IdentityObservationScaler()
        if is_image(leaf):
            dtype = None if brightest(leaf) == 1 else leaf._low.dtype.name
            return PixelObservationScaler(brightest(leaf), dtype=dtype)
        if leaf.dtype is torch.bool and state is None:
            return IdentityObservationScaler()
        is_bounded = not leaf._unbounded_dimensions()
        kind = state or ("min_max" if is_bounded else "standard")
        scaler = as_scaler({"type": kind, "params": params})
        if isinstance(scaler, MinMaxObservationScaler) and is_bounded:
            scaler._restart(scaler._summary_of_bounds(leaf))
        return scaler

    return nest_scalers(_tree.build(choose, from_space(space_or_spec)))


def nest_scalers(tree: Any) -> ObservationScaler:
    """The scaler of plain dicts and tuples of scalers."""
    if isinstance(tree, ObservationScaler):
        return tree
    members = _tree.each(nest_scalers, tree)
    return (TupleObservationScaler if isinstance(tree, tuple) else DictObservationScaler)(members)


def scaler_from_option(option: Any, spec: Spec) -> ObservationScaler:
    """What ``scaler=`` means: "auto", the name of a type, plain data or a scaler."""
    if isinstance(option, str):
        return scaler_for(spec, None if option == "auto" else option)
    return as_scaler(option)


def scaled_leaves(scaler: ObservationScaler, spec: Spec) -> Leaves:
    """Each leaf that a scaler changes, with its spec, once it is certain that they fit."""
    pairs = {}

    def match(path: _tree.Path, leaf: Any, part: Any) -> None:
        if isinstance(leaf, IdentityObservationScaler):
            return
        if not isinstance(part, Numeric):
            raise TypeError(
                f"A {type(leaf).__name__} scales one Box, got {type(part).__name__}. Use "
                "scaler_for(), or a DictObservationScaler or TupleObservationScaler over the Boxes."
            )
        if leaf._is_fitted and leaf.built:
            if leaf._summary.count and leaf._summary.shape != part._shape:
                raise ValueError(
                    f"The scaler was fitted on observations of shape {leaf._summary.shape}, and "
                    f"these have {part._shape}. Fit it on batches of them, with one leading axis."
                )
            leaf._formula.check(part._shape)
        pairs[path] = leaf, part

    matchers = _tree.build(lambda path, leaf: partial(match, path, leaf), scaler)
    _tree.plan(matchers, extra=True)(_tree.build(lambda _, leaf: leaf, spec))
    return pairs


def take_bounds(leaves: Leaves, only_finite: bool = False) -> None:
    """Build each min-max leaf that has no statistics from the bounds of its spec."""
    bounds = []
    for path, (scaler, spec) in leaves.items():
        is_waiting = isinstance(scaler, MinMaxObservationScaler) and not scaler.built
        if is_waiting and not (only_finite and spec._unbounded_dimensions()):
            with _tree.at(path):
                bounds.append((scaler, scaler._summary_of_bounds(spec)))
    for scaler, summary in bounds:
        scaler._restart(summary)


def warn_if_scaled(leaves: Leaves, normalized: bool) -> None:
    again = [path for path, (_, spec) in leaves.items() if normalized or spec.meta.get(SCALED)]
    if again:
        names = f" at {[_tree.text(path) for path in again]}" if again != [()] else ""
        _config.warn(f"The observations{names} are already scaled. Keep only one of the scalers.")
