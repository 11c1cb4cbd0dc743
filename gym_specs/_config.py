"""Reading and checking options that may come from JSON or YAML, and issuing warnings."""

from __future__ import annotations

import enum
import inspect
import math
import numbers
import pkgutil
import sys
import warnings
from collections.abc import Callable, Mapping
from reprlib import repr as brief
from types import FrameType
from typing import Any, TypeVar

from gym_specs._tree import check_depth

T = TypeVar("T")


def plain(value: object, depth: int = 0) -> Any:
    """Convert a value to JSON data that a JSON round trip leaves unchanged."""
    check_depth(depth)
    if isinstance(value, enum.Enum):
        return value.name.lower()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [plain(item, depth + 1) for item in value]
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    raise TypeError(f"{brief(value)} has no JSON form. Use numbers, strings, lists and dicts.")


def construct(config: object, types: Mapping[str, Callable[..., T]], what: str) -> T:
    """Build the object that a name or a ``{"type": ..., "params": {...}}`` dict describes."""
    if isinstance(config, str):
        config = {"type": config}
    if not isinstance(config, Mapping) or config.keys() - {"params"} != {"type"}:
        got = f"the keys {brief(list(config))}" if isinstance(config, Mapping) else brief(config)
        raise TypeError(
            f"Expected a {what}, its name or {{'type': ..., 'params': {{...}}}}, got {got}."
        )
    name, params = config["type"], config.get("params")
    if not isinstance(name, str) or name not in types:
        raise ValueError(
            f"Unknown {what} type {name!r}. Use one of {sorted(types)}, or register yours first."
        )
    params = {} if params is None else params
    signature = inspect.signature(types[name])
    try:
        signature.bind(**params)
    except TypeError as error:
        raise TypeError(
            f"Bad params for the {what} {name!r}: {error}. It takes {list(signature.parameters)}."
        ) from None
    return types[name](**params)


def function(given: Any) -> Any:
    """Import the object that a ``"module:name"`` string names. Return anything else as it is."""
    if not isinstance(given, str):
        return given
    try:
        return pkgutil.resolve_name(given)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import {given!r} as 'module:name': {error}.") from error


def number(name: str, value: Any, *, least: float = -math.inf, above: float = -math.inf) -> float:
    """Check an option that is a finite float. Strings count, as YAML reads ``1e-3`` as one."""
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not (math.isfinite(result) and result >= least and result > above):
        bound = f"above {above:g}" if above > least else f"of at least {least:g}"
        raise ValueError(f"{name} must be a finite number {bound}, got {brief(value)}.")
    return result


def integer(name: str, value: object, least: int) -> int:
    """Check an option that is an integer. A bool or a float is refused."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {brief(value)}.")
    return int(value)


def flag(name: str, value: object) -> bool:
    """Check an option that is a bool. The string "false" is refused, not read as true."""
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, got {brief(value)}.")
    return bool(value)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first line outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "gym_specs":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def printable(text: object) -> str:
    """Escape control characters, so that the text is safe for a terminal or an SVG file."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))
