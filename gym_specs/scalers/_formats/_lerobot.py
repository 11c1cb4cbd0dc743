"""Scalers from the statistics that LeRobot keeps with a dataset."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gym_specs import _config, _tree
from gym_specs._arrays import FLOAT32, FLOAT64, ArrayT, Shape, convert, library
from gym_specs._tree import Key
from gym_specs.convert import from_space
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._choosing import nest_scalers
from gym_specs.scalers._formats._scaler_file import parse_json, read_json
from gym_specs.scalers._kinds._ranges import (
    MinMaxObservationScaler,
    MinMaxSettings,
    is_within_rounding,
)
from gym_specs.scalers._kinds._standard import StandardObservationScaler
from gym_specs.scalers._kinds._stateless import IdentityObservationScaler
from gym_specs.scalers._registry import register_observation_scaler
from gym_specs.scalers._sources._datasets import Fingerprint
from gym_specs.scalers._statistics._formula import FormulaWithConstants
from gym_specs.scalers._statistics._settings import statistic
from gym_specs.scalers._statistics._summaries import (
    pooled_shape,
    pooled_size,
    resolution_of,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import WHITE, Numeric, SpaceLike, brightest, channels_first

Statistics = Mapping[str, Any]
# For each feature, its statistics by name.
FeatureStatistics = Mapping[str, Statistics]

_EPISODES = "episodes_stats.jsonl"
_FILE_NAMES = ("stats.json", _EPISODES, "norm_stats.json")
_STATISTICS = {"standard": ("mean", "std"), "min_max": ("min", "max"), "quantile": ("q01", "q99")}
_ALL_STATISTICS = {name for pair in _STATISTICS.values() for name in pair}
_UNIT_SLACK = 1e-3
# By Chebyshev's inequality, q01 and q99 each lie within ten standard deviations of the mean.
_WIDEST_SPREAD = 20
# What LeRobot adds to a std, and divides a constant feature by.
_EPS = 1e-8
# What openpi adds to a std, and to a range.
_OPENPI_EPS = 1e-6


class _LeRobotFormula(FormulaWithConstants):
    """Its reverse always gives the constant of a constant feature."""

    reverse = FormulaWithConstants.to_action


@dataclass(frozen=True)
class _LeRobotSettings(MinMaxSettings):
    """A constant feature becomes -1, and not 0."""

    formula_type = _LeRobotFormula

    @classmethod
    def terms(cls, low: ArrayT, high: ArrayT, is_constant: ArrayT) -> tuple[ArrayT, ArrayT]:
        center, scale = MinMaxSettings.terms(low, high, is_constant)
        return library(low).where(is_constant, center + 1, center), scale


@register_observation_scaler
class LeRobotRangeScaler(MinMaxObservationScaler):
    """Min-max as in LeRobot: a constant feature becomes -1, and any value reverses to it."""

    _settings_type = _LeRobotSettings

    @staticmethod
    def get_type() -> str:
        return "lerobot_range"

    def _reverse_terms_of_buffers(self, buffers: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        low, high, is_constant = self._range_of_buffers(buffers)
        center, scale = MinMaxSettings.terms(low, high, is_constant)
        return center, torch.where(is_constant, 0.0, scale)


def scaler_from_lerobot(
    path: str | os.PathLike[str],
    space: SpaceLike,
    kind: str = "standard",
    *,
    key: str | None = None,
    leave: Key | list[Key] = (),
) -> ObservationScaler:
    """A fixed scaler that gives what LeRobot's normaliser gives. It does not need LeRobot.

    A camera's statistics are per channel and in units of 0..1. They are put into the layout and
    the units of the space, so a uint8 image goes in as it is. A depth map keeps its units.
    Results are not clipped. With "min_max" and "quantile", a constant feature gives -1, and any
    value reverses to the constant. openpi's statistics go through openpi's formulas.

    :param path: ``meta/stats.json``, ``meta/episodes_stats.jsonl``, openpi's ``norm_stats.json``,
        or the folder that holds one. In format 2.1, the episodes' file wins.
    :param space: what is to be scaled. A Dict's keys are the features' names, with or without
        ``"observation."``, and nested keys are joined by dots. Features that it lacks are passed
        over.
    :param kind: "standard", "min_max", or "quantile" for the range from q01 to q99.
    :param key: the feature to read for a space that is one Box, such as ``"action"``.
    :param leave: a key of the Dict, or a list of keys and paths, to leave unscaled.
    :returns: a scaler in the nesting of the space.
    :raises ValueError: with what the file holds, if it lacks the statistics or a Box of the space,
        or if a shape does not fit.
    :raises KeyError: if ``leave`` names a path that the space lacks.
    :raises FileNotFoundError: if there is no such file.
    """
    if kind not in _STATISTICS:
        raise ValueError(f"kind must be one of {list(_STATISTICS)}, got {brief(kind)}.")
    spec, file = from_space(space), _find_file(Path(path).expanduser())
    left = _tree.resolve_all(spec, leave if isinstance(leave, (list, tuple)) else [leave])
    try:
        features, is_openpi = _read_features(file)
        names = _feature_names(spec, features, key, left)

        def of_leaf(leaf_path: _tree.Path, leaf: Numeric) -> ObservationScaler:
            if leaf_path not in names:
                return IdentityObservationScaler()
            return _scaler_of(features, names[leaf_path], leaf, kind, file, is_openpi)

        scaler = nest_scalers(_tree.build(of_leaf, spec))
    except ValueError as error:
        raise ValueError(f"Cannot use LeRobot's statistics in {str(file)!r}. {error}") from error
    scaler._made_for = Fingerprint.if_distinctive(spec)
    return scaler


def _feature_names(
    spec: Spec, features: FeatureStatistics, key: str | None, left: list[_tree.Path]
) -> dict[_tree.Path, str]:
    """The feature of each Box that is not left."""
    if _tree.members(spec) is None:
        if not isinstance(spec, Numeric):
            raise TypeError(f"Expected a Box or a Dict of them, got {spec._summary()}.")
        if key is None or key not in features:
            raise ValueError(f"For a Box, key= must be one of {list(features)}, got {key!r}.")
        return {(): key}
    if key is not None:
        raise ValueError(f"key={key!r} is for one Box. Give that Box, or leave key= out.")
    names, missing = {}, []
    for path, leaf in _tree.leaves(spec):
        if not isinstance(leaf, Numeric) or any(_tree.is_within(path, one) for one in left):
            continue
        dotted = ".".join(map(str, path))
        spellings = (dotted, dotted.replace("/", "."))  # adapt joins nested keys by slashes.
        candidates = [*spellings, *("observation." + spelling for spelling in spellings)]
        if name := next((name for name in candidates if name in features), None):
            names[path] = name
        elif "mask" not in leaf.metadata and "text" not in leaf.metadata:
            missing.append(_tree.text(path))
    if not names:
        keys = [_tree.text(path) for path in spec.paths()]
        raise ValueError(f"It has {list(features)}, and no Box among {keys} has such a name.")
    if missing:
        raise ValueError(
            f"It has only {list(features)}, and nothing for {missing}. Give them the names of "
            f"their features, or pass leave={missing} to leave them unscaled."
        )
    return names


def _scaler_of(
    features: FeatureStatistics, name: str, box: Numeric, kind: str, file: Path, is_openpi: bool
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
    is_picture = is_picture and not _is_depth_map(file, name)
    unit = _white(box) if is_picture else 1.0
    if is_picture and kind == "standard":
        _warn_of_narrow_std(name, held)
    options: dict[str, Any] = {
        "count": _count_of(name, held) * pooled_size(box._shape, shared_axes),
        "shared_axes": shared_axes,
    }
    first, second = first.reshape(shape), second.reshape(shape)
    if is_openpi:
        first, second, eps = first * unit, second * unit, _OPENPI_EPS * unit
        if kind == "standard":
            return StandardObservationScaler(first, second, eps, **options)
        return MinMaxObservationScaler(first, second + eps, **options)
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


# The files of LeRobot and openpi, read into one form.


def _find_file(path: Path) -> Path:
    """The file of statistics that a path is, or holds."""
    if not path.is_dir():
        return path
    for file in (folder / name for name in _FILE_NAMES for folder in (path / "meta", path)):
        if file.exists():
            episodes = file.with_name(_EPISODES)
            # Format 2.1 no longer renews a stats.json, and 3.0 no longer renews the episodes' file.
            if episodes.exists() and _info(file).get("codebase_version", "v2.1") == "v2.1":
                return episodes
            return file
    raise FileNotFoundError(
        f"{str(path)!r} has no meta/stats.json, meta/episodes_stats.jsonl or norm_stats.json. Give "
        "the folder of a LeRobot dataset, or one of those files."
    )


def _read_features(file: Path) -> tuple[FeatureStatistics, bool]:
    """The statistics of a whole dataset, and whether they are openpi's. Null counts as missing."""
    if file.suffix.lower() == ".jsonl":
        return _merged(_read_episodes(file)), False
    content = read_json(file)
    is_openpi = isinstance(content, dict) and content.keys() == {"norm_stats"}
    return _as_features(content["norm_stats"] if is_openpi else content), is_openpi


def _as_features(content: object) -> FeatureStatistics:
    if not isinstance(content, dict) or not all(isinstance(v, dict) for v in content.values()):
        held = f"the keys {list(content)}" if isinstance(content, dict) else brief(content)
        raise ValueError(
            f'Expected {{feature: {{"mean": ..., ...}}}}, as in meta/stats.json, got {held}.'
        )
    return {
        name: {key: value for key, value in held.items() if value is not None}
        for name, held in content.items()
    }


def _read_episodes(file: Path) -> list[FeatureStatistics]:
    episodes: dict[str, FeatureStatistics] = {}
    for number, line in enumerate(file.read_text(encoding="utf-8-sig").split("\n"), 1):
        if not line.strip():
            continue
        try:
            entry = parse_json(line)
            if not isinstance(entry, dict) or not {"episode_index", "stats"} <= entry.keys():
                raise ValueError(f'Expected {{"episode_index", "stats"}}, got {brief(entry)}.')
            index = repr(entry["episode_index"])
            if index in episodes:
                raise ValueError(f"The episode {index} stands twice, and would count twice.")
            episodes[index] = _as_features(entry["stats"])
        except ValueError as error:
            raise ValueError(f"In line {number}: {error}") from error
    if not episodes:
        raise ValueError("It holds no episode.")
    return list(episodes.values())


def _merged(episodes: list[FeatureStatistics]) -> FeatureStatistics:
    names = dict.fromkeys(name for episode in episodes for name in episode)
    return {name: _merged_feature(name, [e[name] for e in episodes if name in e]) for name in names}


def _merged_feature(name: str, episodes: list[Statistics]) -> Statistics:
    """What all the episodes have, but for quantiles, which do not follow from those of parts."""
    counts = np.array([_count_of(name, episode) for episode in episodes])
    if not counts.all():
        raise ValueError(f"An episode has no count for {name!r}, and so no weight in the merge.")
    parts = {
        key: statistic(
            f"{key} of {name!r} in every episode", [episode[key] for episode in episodes]
        )
        for key in ("min", "max", "mean", "std")
        if all(key in episode for episode in episodes)
    }
    if len({part.shape for part in parts.values()}) > 1:
        raise ValueError(f"The statistics of {name!r} differ in their shapes.")
    merged: dict[str, Any] = {"count": int(counts.sum())}
    if {"min", "max"} <= parts.keys():
        merged.update(min=parts["min"].min(0), max=parts["max"].max(0))
    if {"mean", "std"} <= parts.keys():
        mean = np.average(parts["mean"], 0, counts)
        squares = parts["std"] ** 2 + (parts["mean"] - mean) ** 2
        merged.update(mean=mean, std=np.sqrt(np.average(squares, 0, counts)))
    return merged


def _count_of(name: str, held: Statistics) -> int:
    """The number of frames, or 0 in an old file that does not say."""
    count = statistic(f"count of {name!r}", held.get("count", 0))
    if count.size != 1 or count.item() < 0 or count.item() != math.floor(count.item()):
        raise ValueError(f"count of {name!r} must be one whole number, got {brief(held['count'])}.")
    return int(count.item())


def _info(file: Path) -> Mapping[str, Any]:
    """The ``info.json`` beside a file of statistics, if there is one."""
    info_file = file.with_name("info.json")
    try:
        return {**read_json(info_file)} if info_file.exists() else {}
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"The info.json beside it describes the dataset, and is damaged: {error}"
        ) from error


def _is_depth_map(file: Path, name: str) -> bool:
    """Whether the ``info.json`` beside a file of statistics says so of a feature."""
    try:
        feature = _info(file).get("features", {}).get(name, {})
        info = feature.get("info") or feature.get("video_info") or {}
        return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))
    except AttributeError as error:
        raise ValueError(
            f"The info.json beside it should tell whether {name!r} is a depth map, and is "
            f"damaged: {error}"
        ) from error
