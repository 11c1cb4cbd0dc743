"""Scalers from the statistics that LeRobot keeps with a dataset."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import numpy as np
import torch

from gym_specs import _config, _tree
from gym_specs._arrays import FLOAT32, FLOAT64, Shape, convert
from gym_specs._tree import where
from gym_specs.convert import from_space
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._choosing import nest_scalers
from gym_specs.scalers._formats._lerobot_files import (
    Features,
    count_of,
    find_file,
    is_depth_map,
    read_features,
)
from gym_specs.scalers._kinds._ranges import (
    MinMaxObservationScaler,
    MinMaxSettings,
    is_within_rounding,
)
from gym_specs.scalers._kinds._standard import StandardObservationScaler
from gym_specs.scalers._kinds._stateless import IdentityObservationScaler
from gym_specs.scalers._registry import register_observation_scaler
from gym_specs.scalers._sources._datasets import Outline
from gym_specs.scalers._statistics._formula import FormulaWithConstants
from gym_specs.scalers._statistics._settings import statistic
from gym_specs.scalers._statistics._summaries import (
    Extremes,
    pooled_shape,
    pooled_size,
    resolution_of,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import WHITE, Numeric, SpaceLike, brightest, channels_first

_STATISTICS = {"standard": ("mean", "std"), "min_max": ("min", "max"), "quantile": ("q01", "q99")}
_ALL_STATISTICS = {name for pair in _STATISTICS.values() for name in pair}
_UNIT_SLACK = 1e-3
# By Chebyshev's inequality, q01 and q99 each lie within ten standard deviations of the mean.
_WIDEST_SPREAD = 20
# What LeRobot adds to a std, and divides a constant feature by.
_EPS = 1e-8


class _LeRobotFormula(FormulaWithConstants):
    """Its reverse always gives the constant of a constant feature."""

    reverse = FormulaWithConstants.to_action


@dataclass(frozen=True)
class _LeRobotSettings(MinMaxSettings):
    """A constant feature becomes -1, and not 0."""

    formula_type = _LeRobotFormula

    def center_and_scale(self, summary: Extremes) -> tuple[np.ndarray, np.ndarray]:
        center, scale = super().center_and_scale(summary)
        is_constant = is_within_rounding(*self.range(summary), summary.resolution)
        return np.where(is_constant, center + 1, center), scale


@register_observation_scaler
class LeRobotRangeScaler(MinMaxObservationScaler):
    """Min-max as in LeRobot: a constant feature becomes -1, and any value reverses to it."""

    _settings_type = _LeRobotSettings

    @staticmethod
    def get_type() -> str:
        return "lerobot_range"


def scaler_from_lerobot(
    path: str | os.PathLike[str],
    space: SpaceLike,
    kind: str = "standard",
    *,
    key: str | None = None,
) -> ObservationScaler:
    """A fixed scaler that gives what LeRobot's normaliser gives. It does not need LeRobot.

    A camera's statistics are per channel and in units of 0..1. They are put into the layout and
    the units of the space, so a uint8 image goes in as it is. A depth map keeps its units.
    Results are not clipped. With "min_max" and "quantile", a constant feature gives -1, and any
    value reverses to the constant.

    :param path: ``meta/stats.json``, ``meta/episodes_stats.jsonl``, openpi's ``norm_stats.json``,
        or the folder that holds one.
    :param space: what is to be scaled. A Dict's keys are the features' names, with or without
        ``"observation."``, and nested keys are joined by dots. Features that it lacks are passed
        over. A Box that the file lacks is left as it is, with a warning.
    :param kind: "standard", "min_max", or "quantile" for the range from q01 to q99.
    :param key: the feature to read for a space that is one Box, such as ``"action"``.
    :returns: a scaler in the nesting of the space.
    :raises ValueError: with what the file holds, if it lacks the statistics or all of the space's
        keys, or if a shape does not fit.
    :raises FileNotFoundError: if there is no such file.
    """
    if kind not in _STATISTICS:
        raise ValueError(f"kind must be one of {list(_STATISTICS)}, got {brief(kind)}.")
    spec, file = from_space(space), find_file(Path(path).expanduser())
    try:
        features = read_features(file)
        names = _feature_names(spec, features, key)

        def of_leaf(leaf_path: _tree.Path, leaf: Numeric) -> ObservationScaler:
            if leaf_path not in names:
                return IdentityObservationScaler()
            return _scaler_of(features, names[leaf_path], leaf, kind, file)

        scaler = nest_scalers(_tree.build(of_leaf, spec))
    except ValueError as error:
        raise ValueError(f"Cannot use LeRobot's statistics in {str(file)!r}. {error}") from error
    unscaled = [p for p, leaf in _tree.leaves(spec) if isinstance(leaf, Numeric) and p not in names]
    if unscaled:
        _config.warn(
            f"The values{where(unscaled)} are not scaled, since the file has only "
            f"{list(features)}. Give them the names of their features, or leave them out of space."
        )
    scaler._made_for = Outline.if_distinctive(spec)
    return scaler


def _feature_names(spec: Spec, features: Features, key: str | None) -> dict[_tree.Path, str]:
    """The feature of each Box that has one."""
    if _tree.members(spec) is None:
        if not isinstance(spec, Numeric):
            raise TypeError(f"Expected a Box or a Dict of them, got {spec._summary()}.")
        if key is None or key not in features:
            raise ValueError(f"For a Box, key= must be one of {list(features)}, got {key!r}.")
        return {(): key}
    if key is not None:
        raise ValueError(f"key={key!r} is for one Box. Give that Box, or leave key= out.")
    names = {}
    for path, leaf in _tree.leaves(spec):
        dotted = ".".join(map(str, path))
        spellings = (dotted, dotted.replace("/", "."))  # adapt joins nested keys by slashes.
        candidates = [*spellings, *("observation." + spelling for spelling in spellings)]
        name = next((name for name in candidates if name in features), None)
        if name is not None and isinstance(leaf, Numeric):
            names[path] = name
    if not names:
        keys = [_tree.text(path) for path in spec.paths()]
        raise ValueError(f"It has {list(features)}, and no Box among {keys} has such a name.")
    return names


def _scaler_of(
    features: Features, name: str, box: Numeric, kind: str, file: Path
) -> ObservationScaler:
    held, wanted = features[name], _STATISTICS[kind]
    if not all(statistic_name in held for statistic_name in wanted):
        raise ValueError(
            f"kind={kind!r} needs {list(wanted)}, and {name!r} has only {list(held)}. Choose "
            "another kind, or have LeRobot compute them."
        )
    first, second = (statistic(f"{one} of {name!r}", held[one]) for one in wanted)
    if first.shape != second.shape:
        raise ValueError(
            f"{list(wanted)} of {name!r} have the shapes {first.shape}, {second.shape}."
        )
    shared_axes = _shared_axes(first.shape, box)
    if shared_axes is None:
        shapes = {one: np.array(of.get(wanted[0]), object).shape for one, of in features.items()}
        raise ValueError(
            f"{name!r} has statistics of shape {first.shape}, which do not fit a Box of shape "
            f"{box._shape}. The file has {shapes}. Give the space of the robot that recorded it."
        )
    shape = pooled_shape(box._shape, shared_axes)
    is_picture = _is_camera(first.shape) and _is_in_unit_range(name, held)
    is_picture = is_picture and not is_depth_map(file, name)
    unit = _white(box) if is_picture else 1.0
    if is_picture and kind == "standard":
        _warn_of_narrow_std(name, held)
    options: dict[str, Any] = {
        "count": count_of(name, held) * pooled_size(box._shape, shared_axes),
        "shared_axes": shared_axes,
    }
    first, second = first.reshape(shape), second.reshape(shape)
    if box.dtype is torch.float32 and unit == 1:
        # As LeRobot does. Divided by a std near 0, the last digits of a mean would show.
        first, second = (convert(part, FLOAT32).astype(FLOAT64) for part in (first, second))
    if kind == "standard":
        return StandardObservationScaler(first * unit, second * unit, _EPS * unit, **options)
    gap = second - first
    is_constant = (gap <= _EPS) | is_within_rounding(first, second, resolution_of(FLOAT32))
    is_constant &= gap >= -_EPS
    if is_constant.any() and not is_picture:
        return LeRobotRangeScaler(first, np.where(is_constant, first, second), **options)
    # A range of 2 moves a constant channel to -1, with the same slope in any units.
    second = np.where(is_constant, first + 2, second)
    return MinMaxObservationScaler(first * unit, second * unit, **options)


def _is_camera(shape: Shape) -> bool:
    return len(shape) == 3 and shape[1:] == (1, 1)


def _is_in_unit_range(name: str, held: Mapping[str, Any]) -> bool:
    """Whether a camera's statistics can be those of pixels from 0 to 1. A depth's need not be."""
    values = [statistic(f"{one} of {name!r}", held[one]) for one in held.keys() & _ALL_STATISTICS]
    return all((abs(part - 0.5) <= 0.5 + _UNIT_SLACK).all() for part in values)


def _warn_of_narrow_std(name: str, held: Mapping[str, Any]) -> None:
    if not {"q01", "q99"} <= held.keys():
        return
    std, low, high = (statistic(f"{one} of {name!r}", held[one]) for one in ("std", "q01", "q99"))
    if (
        low.shape == high.shape == std.shape
        and (high - low > _WIDEST_SPREAD * std + _UNIT_SLACK).any()
    ):
        _config.warn(
            f"The std of {name!r}, {std.min():.2g}, is too small for its pixels, which run from "
            f"{low.min():.2g} to {high.max():.2g}, so the results reach the hundreds. LeRobot "
            'trains with ImageNet\'s statistics by default. Use those, or kind="quantile".'
        )


def _shared_axes(shape: Shape, box: Numeric) -> Shape | None:
    """The axes of a Box over which statistics of a shape were pooled. None if they do not fit."""
    if _is_camera(shape) and box.ndim >= 3:
        usual, other = (-3, -1) if channels_first(box) else (-1, -3)
        is_stated = "channels" in box.meta
        for channels in (usual,) if is_stated else (usual, other):
            if box._shape[channels] == shape[0]:
                return tuple(axis for axis in range(box.ndim) if axis != box.ndim + channels)
    elif shape == (1, 1, 1) and box.ndim == 2:  # A depth map, without an axis of channels.
        return (0, 1)
    elif shape == box._shape or (shape == (1,) and not box.ndim):
        return ()
    elif shape and shape == box._shape[-len(shape) :]:
        return tuple(range(box.ndim - len(shape)))
    return None


def _white(image: Numeric) -> float:
    """The value that LeRobot reads as 1."""
    is_bytes = image.dtype is torch.uint8 and WHITE not in image.meta
    return 255.0 if is_bytes else brightest(image)
