"""What worker processes can tell of their wrappers, without sending an environment back."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from gym_specs.stack import (
    Record,
    Stack,
    ask_workers,
    classes_in_workers,
    known_wrapper_classes,
    read,
    unwrap,
)

_BUILD_ALIKE = "Build env= as the worker processes were built."


def check_against_workers(given: Stack, workers: Any, ignore: tuple[type, ...]) -> None:
    """Raise unless each worker of a ``SubprocVecEnv`` converts as the environment in a stack."""
    theirs = classes_in_workers(workers)
    if theirs is None:
        return
    for kind in known_wrapper_classes():
        if (kind in theirs) != (given.find(kind) is not None):
            has, lacks = ("The workers have", "env= has")
            if kind not in theirs:
                has, lacks = ("env= has", "they have")
            raise ValueError(
                f"{has} a wrapper of the class {kind.__name__}, and {lacks} none. {_BUILD_ALIKE}"
            )
    single = [layer for layer in given.layers if isinstance(layer.env, gym.Env)][-1]
    if given.layers.index(given.start) > given.layers.index(single):
        return
    start = None if given.start.inner is None else given.start.name
    record, ignored = Record.of(given.up_to(single)), {kind.__name__ for kind in ignore}
    if any(differ := ask_workers(workers, partial(_is_other_than, record, start, ignored))):
        names = [one.name for one in record.wrappers if one.settings is not None]
        raise ValueError(
            f"env= converts with {names}, and worker {differ.index(True)} has other wrappers, "
            f"another order, or other settings or statistics. {_BUILD_ALIKE} Name in ignore= "
            "those that change neither observations nor actions."
        )


def _is_other_than(record: Record, start: str | None, ignored: set[str], env: gym.Env) -> bool:
    """It runs in a worker. Classes go by name, since a local one cannot be sent."""
    kinds = [kind for wrapper in unwrap(env) for kind in type(wrapper).__mro__]
    outside = tuple(kind for kind in kinds if kind.__name__ == start)
    ignore = tuple(kind for kind in kinds if kind.__name__ in ignored)
    return record.wrapper_difference(read(env, outside=outside, ignore=ignore), ignore) is not None


def settings_in_workers(rebuilt: Stack, workers: gym.vector.AsyncVectorEnv) -> Iterator[int]:
    """Give the wrappers of a rebuilt environment the plain attributes of each worker's in turn."""
    holders: dict[str, object] = {}
    for layer in rebuilt.layers:  # A name stands for that of the outermost wrapper that has it.
        if isinstance(layer.env, gym.Env):
            for name, value in vars(layer.env).items():
                holders[name] = layer.env if layer.converts and _is_plain(value) else None
    names = [name for name, holder in holders.items() if holder is not None]
    # To ask for one that a worker lacks would end that process.
    shared = [name for name in names if all(workers.call("has_wrapper_attr", name))]
    values = {name: workers.get_attr(name) for name in shared}
    for position in range(workers.num_envs):
        for name in shared:
            vars(holders[name])[name] = values[name][position]
        yield position


def _is_plain(value: object) -> bool:
    if isinstance(value, (tuple, list)):
        return bool(value) and all(map(_is_plain, value))
    return isinstance(value, (bool, int, float, str, np.ndarray, np.generic))
