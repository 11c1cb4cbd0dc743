"""Whether a scaler suits a spec, and the spec of its results."""

from __future__ import annotations

import math

import numpy as np

from gym_specs import _config, _tree, specs
from gym_specs._arrays import FLOAT32
from gym_specs._tree import where
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._kinds._elements import ElementScaler, SequenceObservationScaler
from gym_specs.scalers._kinds._fitted import FittedScaler
from gym_specs.scalers._kinds._nested import NestedScaler
from gym_specs.scalers._kinds._nullable import NullableObservationScaler
from gym_specs.scalers._kinds._ranges import MinMaxObservationScaler
from gym_specs.scalers._kinds._stateless import PixelObservationScaler, changes_nothing
from gym_specs.scalers._statistics._formula import symexp
from gym_specs.scalers._statistics._state import State
from gym_specs.scalers._statistics._store import change
from gym_specs.scalers._statistics._summaries import Extremes, Moments, Summary, combine
from gym_specs.specs import Bounded, Spec
from gym_specs.specs._internal import (
    NEVER_SCALED,
    SCALED,
    Numeric,
    brightest,
    is_image,
    map_specs,
    meaning_of,
)

# For each path, a leaf scaler and the spec of one of its values.
Leaves = dict[_tree.Path, tuple[ObservationScaler, Numeric]]

_VARIANCE_NOISE = 1e-6
# A relative spread that is only the rounding of a float64 constant.
_CONSTANT_NOISE = 1e-13
# Fewer observations say too little about how far a feature will move.
_TELLING_COUNT = 32


def scaled_leaves(scaler: ObservationScaler, spec: Spec) -> Leaves:
    """Each leaf that a scaler changes, with its spec. It raises if they do not fit."""
    leaves: Leaves = {}
    _match(scaler, spec, (), leaves)
    return leaves


def _match(scaler: ObservationScaler, spec: Spec, path: _tree.Path, leaves: Leaves) -> None:
    if isinstance(scaler, NestedScaler):
        parts = _tree.members(spec)
        scaler._by_key(
            lambda key, part: _match(scaler._members[key], part, (*path, key), leaves),
            spec if parts is None else parts,
        )
    elif isinstance(scaler, ElementScaler):
        _check_elements(scaler, spec)
        parts = dict(spec._named_parts())
        for name, member in scaler._named_scalers().items():
            with _tree.at((name,)):
                _match(member, parts[name], (*path, name), leaves)
    elif not changes_nothing(scaler):
        leaves[path] = scaler, _checked_box(scaler, spec)


def _check_elements(scaler: ElementScaler, spec: Spec) -> None:
    ours, theirs = scaler._named_scalers().keys(), {name for name, _ in spec._named_parts()}
    fits = isinstance(spec, scaler._spec_type) and ours <= theirs
    if fits and isinstance(spec, specs.OneOf):
        fits = ours == theirs
    if isinstance(scaler, SequenceObservationScaler) and isinstance(spec, specs.Sequence):
        fits = scaler.stack == spec.stack
    if not fits:
        raise TypeError(
            f"{scaler!r} does not suit {spec._summary()}: the kind, the parts and stack= must "
            "agree. Use scaler_for(space, elements=True)."
        )


def _checked_box(scaler: ObservationScaler, spec: Spec) -> Numeric:
    if not isinstance(spec, Numeric):
        raise TypeError(
            f"A {type(scaler).__name__} scales one Box, got {type(spec).__name__}. Use "
            "scaler_for(), or a DictObservationScaler or TupleObservationScaler over the Boxes."
        )
    _check_meaning(scaler, spec)
    if isinstance(scaler, FittedScaler):
        state = scaler._state
        state.settings.pooled_axes(spec._shape)
        if state.summary is not None:
            state.formula.features.check_observation(spec._shape)
    return spec


def _check_meaning(scaler: ObservationScaler, spec: Numeric) -> None:
    meaning, name = meaning_of(spec), type(scaler).__name__
    if meaning is not None and meaning in NEVER_SCALED:
        raise ValueError(
            f"This is tagged {meaning.name}, which is never scaled, and has a {name}. Make the "
            "scaler with scaler_for(observation_spec(env)), which knows the tags."
        )
    if meaning is None or scaler.built or isinstance(scaler, NullableObservationScaler):
        return
    if not isinstance(scaler, MinMaxObservationScaler) or spec._unbounded_dimensions():
        raise ValueError(
            f"This is tagged NULLABLE, and a {name} cannot learn from NaN. Name the type "
            '"standard" or "symlog", or give a NullableObservationScaler.'
        )


def take_bounds(leaves: Leaves, only_finite: bool = False) -> None:
    """Build each min-max leaf that has no statistics from the bounds of its spec."""
    change(
        (path, scaler._statistics_in_use(), _from_bounds, spec)
        for path, (scaler, spec) in leaves.items()
        if isinstance(scaler, MinMaxObservationScaler)
        and not scaler.built
        and not (only_finite and spec._unbounded_dimensions())
    )


def _from_bounds(state: State, spec: Spec) -> State:
    return state.refitted(state.settings.summary_of_bounds(spec))


def warn_if_scaled(leaves: Leaves, normalized: bool) -> None:
    """Warn of values that are scaled twice, and of statistics in other units than an image's."""
    again = [path for path, (_, spec) in leaves.items() if normalized or spec.meta.get(SCALED)]
    if again:
        _config.warn(
            f"The observations{where(again)} are already scaled. Keep only one of the scalers."
        )
    misread = [path for path, pair in leaves.items() if _expects_unit_pixels(*pair)]
    if misread:
        _config.warn(
            f"The statistics{where(misread)} look like those of pixels from 0 to 1, but the "
            "image is not in those units. Multiply them by its upper bound, as "
            "scaler_from_lerobot() does."
        )


def refuse_if_too_fine(scaler: ObservationScaler, spec: Spec, more: Summary | None = None) -> None:
    """Refuse a policy's scaler whose statistics, with ``more``, show values that float32 merges."""
    if not isinstance(scaler, FittedScaler) or not isinstance(spec, Numeric):
        return
    if np.can_cast(spec._low.dtype, FLOAT32):
        return
    settings, summary = scaler._settings, combine(scaler._state.summary, more)
    if summary is None or (more is not None and summary.count < _TELLING_COUNT):
        return
    center, scale = settings.center_and_scale(summary)
    spread = summary.std if isinstance(summary, Moments) else np.ptp(settings.range(summary), 0)
    with np.errstate(over="ignore", invalid="ignore"):
        if settings.is_logarithmic:  # Back to the units of the values, by the slope at the centre.
            scale = spread = spread * np.exp(abs(center))
            center = symexp(center)
        gap = np.spacing(abs(center).astype(FLOAT32))
    # Where even whole numbers merge, a smaller share of the scale is too much.
    is_merged = gap > np.where(gap > 1, 0.01, 0.1) * scale
    is_merged &= spread > _CONSTANT_NOISE * abs(center)
    if is_merged.any():
        raise ValueError(
            f"A policy gets float32, whose steps near {center[is_merged][0]:.6g} are "
            f"{gap[is_merged][0]:.3g} apart, and these {spec._low.dtype} values vary by only "
            f"{spread[is_merged][0]:.3g}. Subtract an offset in the environment, or scale them "
            "before the policy, with ScaleObservation."
        )


def _expects_unit_pixels(scaler: ObservationScaler, spec: Numeric) -> bool:
    if (
        not (isinstance(scaler, FittedScaler) and scaler.built and is_image(spec))
        or brightest(spec) < 255
    ):
        return False
    summary = scaler._state.summary
    if isinstance(summary, Moments):
        mean, std = summary.mean, summary.std
        if not np.all((mean >= 0) & (mean <= 1) & (std < 1)):
            return False
        if not summary.count:
            return bool(np.all((mean > 0) & (mean < 1)))
        # However dark an image is, whole numbers have a variance of at least mean * (1 - mean).
        return bool(np.any(std**2 < mean * (1 - mean) - _VARIANCE_NOISE))
    is_range = isinstance(summary, Extremes)
    values = np.stack([summary.minimum, summary.maximum]) if is_range else summary.rows()
    if values.min() < 0 or not 0 < values.max() <= 1:
        return False
    was_fitted_on_floats = summary.resolution > 0 and spec._low.dtype.kind != "f"
    return not summary.count or was_fitted_on_floats or bool(np.any(values % 1))


def scaled_spec(leaves: Leaves, spec: Spec) -> Spec:
    """The spec of a scaler's results. It does not depend on statistics that are learned online."""
    return map_specs(lambda path, leaf: _result(*leaves[path]) if path in leaves else leaf, spec)


def _result(scaler: ObservationScaler, spec: Numeric) -> Spec:
    reach = getattr(scaler, "clip", None) or math.inf
    low, high = np.array(-reach, FLOAT32), np.array(reach, FLOAT32)
    if isinstance(scaler, (PixelObservationScaler, MinMaxObservationScaler)):
        low, high = scaled_bounds(scaler, spec)
    result = Bounded(low, high, spec._shape)._labelled_as(spec)
    result.meta[SCALED] = True
    return result


def scaled_bounds(scaler: ObservationScaler, spec: Numeric) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of a Box, transformed."""
    with np.errstate(over="ignore"):
        ends = scaler.transform_numpy(np.stack(spec._full_bounds()))
    return ends.min(0), ends.max(0)  # A subclass may turn them round.
