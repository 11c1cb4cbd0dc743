"""Builds spaces from the JSON form of specs, which ``convert/_plain.py`` writes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gym_specs import _tree
from gym_specs._arrays import INT64, Shape, limits
from gym_specs._host._own_spaces import ForeignValues, OneHotSpace
from gym_specs._tree import Key, Value

Config = dict[str, Any]

# Saved models hold spaces with this attribute, so its name and its keys are a stored format.
ATTRIBUTE = "_gym_specs"


def members_of(space: Space) -> dict[Key, Space] | tuple[Space, ...] | None:
    """The members of a Dict or a Tuple, and None for any other space."""
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return tuple(space.spaces) if isinstance(space, spaces.Tuple) else None


def as_tree(space: Space) -> Value:
    """Plain dicts and tuples in the place of Dicts and Tuples, so that ``_tree`` can walk them."""
    members = members_of(space)
    return space if members is None else _tree.each(as_tree, members)


def box_space(
    low: np.ndarray, high: np.ndarray, bounded: Sequence[np.ndarray] | None = None
) -> Space:
    """Make a Box. For integers, ``bounded`` says where a limit of the dtype is a real bound."""
    space = spaces.Box(low.copy(), high.copy(), low.shape, low.dtype.type)
    if low.dtype.kind == "i":
        # Gymnasium overflows when it samples up to the end of int64, unless that end is "infinite".
        below, above = bounded or [np.array(low.dtype != INT64)] * 2
        lowest, highest = limits(low.dtype)
        if {below.shape, above.shape} <= {(), low.shape}:
            space.bounded_below = np.asarray(below | (low != lowest))
            space.bounded_above = np.asarray(above | (high != highest))
    return space


def discrete_space(
    sizes: np.ndarray, start: np.ndarray, shape: Shape | None, dtype: np.dtype
) -> Space:
    """Make a MultiDiscrete of ``shape``, or a Discrete if that is None."""
    most = np.max(sizes, initial=0)
    if most > limits(dtype)[1]:
        raise ValueError(
            f"Gymnasium cannot count {most} categories in {dtype}. Use spec.to(torch.int64)."
        )
    if shape is not None:
        sizes, start = np.broadcast_to(sizes, shape), np.broadcast_to(start, shape)
        return spaces.MultiDiscrete(sizes, dtype.type, start=start)
    space: Any = spaces.Discrete(int(sizes), start=int(start))
    # Gymnasium 1.0 has no Discrete(dtype=), so set what it would set.
    space.dtype, space.n, space.start = dtype, dtype.type(space.n), dtype.type(space.start)
    return space


def space_from_config(config: Mapping[str, Any]) -> Space:
    """The space of the spec that a config describes, with its tags and ``meta``."""
    space = _numeric_space(config) if "dtype" in config else _object_space(config)
    if config["tags"] or config["meta"]:
        setattr(space, ATTRIBUTE, {key: config[key] for key in ("tags", "guessed", "meta")})
    return space


def _object_space(config: Mapping[str, Any]) -> Space:
    kind = config["type"]
    if kind == "text":
        lengths = {key: config[key] for key in ("min_length", "max_length")}
        return spaces.Text(charset=config["charset"], **lengths)
    if kind == "dict":
        pairs: Any = [(key_from_config(key), space_from_config(c)) for key, c in config["members"]]
        return spaces.Dict(pairs)
    if kind == "tuple":
        return spaces.Tuple(map(space_from_config, config["members"]))
    if kind == "sequence":
        return spaces.Sequence(space_from_config(config["element"]), stack=config["stack"])
    if kind == "graph":
        edges = None if config["edges"] is None else space_from_config(config["edges"])
        return spaces.Graph(space_from_config(config["nodes"]), edges)
    if kind == "one_of":
        return spaces.OneOf([space_from_config(branch) for branch in config["branches"]])
    if kind in ("string", "object"):
        return ForeignValues(are_strings=kind == "string")
    raise unknown_kind(kind)


def _numeric_space(config: Mapping[str, Any]) -> Space:
    kind, shape, dtype = config["type"], tuple(config["shape"]), np.dtype(config["dtype"])
    if kind == "binary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if kind in ("one_hot", "multi_one_hot"):
        return OneHotSpace(np.ravel(config["sizes"]).tolist(), shape[:-1])
    if kind in ("categorical", "multi_categorical"):
        is_one_index = kind == "categorical" and not shape
        return discrete_space(
            config["sizes"], config["start"], None if is_one_index else shape, dtype
        )
    if kind == "bounded":
        ends = [array_from_config(config[end]) for end in ("low", "high")]
    elif kind == "unbounded":
        ends = [np.array(end, dtype) for end in limits(dtype)]
    else:
        raise unknown_kind(kind)
    return box_space(np.broadcast_to(ends[0], shape), np.broadcast_to(ends[1], shape))


def unknown_kind(kind: object) -> ValueError:
    return ValueError(f"Unknown kind of spec {kind!r}. A newer gym-specs may have written it.")


def array_from_config(config: Mapping[str, Any]) -> np.ndarray:
    return np.array(config["values"], config["dtype"]).reshape(config["shape"])


def key_from_config(key: Hashable | list[Any]) -> Hashable:
    """Restore a key or a path from JSON, which has turned its tuples into lists."""
    return tuple(map(key_from_config, key)) if isinstance(key, list) else key
