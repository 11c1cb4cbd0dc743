"""The files in which LeRobot and openpi keep statistics, read into one form."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import numpy as np

from gym_specs.scalers._formats._scaler_file import parse_json, read_json
from gym_specs.scalers._statistics._settings import statistic

Statistics = Mapping[str, Any]
# For each feature, its statistics by name.
Features = Mapping[str, Statistics]

_NAMES = ("stats.json", "episodes_stats.jsonl", "norm_stats.json")


def find_file(path: Path) -> Path:
    """The file of statistics that a path is, or holds."""
    if not path.is_dir():
        return path
    for file in (folder / name for name in _NAMES for folder in (path / "meta", path)):
        if file.exists():
            return file
    raise FileNotFoundError(
        f"{str(path)!r} has no meta/stats.json, meta/episodes_stats.jsonl or norm_stats.json. Give "
        "the folder of a LeRobot dataset, or one of those files."
    )


def read_features(file: Path) -> Features:
    """The statistics of a whole dataset. Those that are null count as missing."""
    if file.suffix.lower() == ".jsonl":
        return _merged(_read_episodes(file))
    content = read_json(file)
    if isinstance(content, dict) and content.keys() == {"norm_stats"}:
        content = content["norm_stats"]
    return _as_features(content)


def _as_features(content: object) -> Features:
    if not isinstance(content, dict) or not all(isinstance(v, dict) for v in content.values()):
        held = f"the keys {list(content)}" if isinstance(content, dict) else brief(content)
        raise ValueError(
            f'Expected {{feature: {{"mean": ..., ...}}}}, as in meta/stats.json, got {held}.'
        )
    return {
        name: {key: value for key, value in held.items() if value is not None}
        for name, held in content.items()
    }


def _read_episodes(file: Path) -> list[Features]:
    episodes: dict[str, Features] = {}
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


def _merged(episodes: list[Features]) -> Features:
    names = dict.fromkeys(name for episode in episodes for name in episode)
    return {name: _merged_feature(name, [e[name] for e in episodes if name in e]) for name in names}


def _merged_feature(name: str, episodes: list[Statistics]) -> Statistics:
    """What all the episodes have, but for quantiles, which do not follow from those of parts."""
    counts = np.array([count_of(name, episode) for episode in episodes])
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


def count_of(name: str, held: Statistics) -> int:
    """The number of frames, or 0 in an old file that does not say."""
    count = statistic(f"count of {name!r}", held.get("count", 0))
    if count.size != 1 or count.item() < 0 or count.item() != math.floor(count.item()):
        raise ValueError(f"count of {name!r} must be one whole number, got {brief(held['count'])}.")
    return int(count.item())


def is_depth_map(file: Path, name: str) -> bool:
    """Whether the ``info.json`` beside a file of statistics says so of a feature."""
    info_file = file.with_name("info.json")
    if not info_file.exists():
        return False
    try:
        feature = read_json(info_file).get("features", {}).get(name, {})
        info = feature.get("info") or feature.get("video_info") or {}
        return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))
    except (ValueError, AttributeError) as error:
        raise ValueError(
            f"The info.json beside it should tell whether {name!r} is a depth map, and is "
            f"damaged: {error}"
        ) from error
