"""Scalers from names, plain data and files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, TypeVar

from gym_specs import _config, _tree
from gym_specs.scalers._base import TYPES, ObservationScaler
from gym_specs.scalers._formats import _scaler_file

C = TypeVar("C", bound=type[ObservationScaler])

# A scaler, the name of a type, or a config.
ScalerLike = ObservationScaler | str | Mapping[str, Any]

# These names were free in 0.3.0, so users' files may mean a class of their own by them.
_YIELDING = ("symlog", "nullable")
# The levels of JSON that the statistics of the innermost scaler may take.
_MAX_ARRAY_DEPTH = 64


def register_observation_scaler(cls: C) -> C:
    """Let files and configuration name a scaler class by its ``get_type()``. Also a decorator.

    :param cls: a subclass of :class:`ObservationScaler`.
    :returns: the class.
    :raises TypeError: if it is no such subclass.
    :raises ValueError: if another class has its name.
    """
    if not (isinstance(cls, type) and issubclass(cls, ObservationScaler)):
        raise TypeError(f"Expected a subclass of ObservationScaler, got {cls!r}.")
    name = cls.get_type()
    taken = TYPES.get(name, cls)
    # The same class defined again, as in a notebook, replaces itself.
    is_yielded = name in _YIELDING and taken.__module__.startswith("gym_specs.")
    if name in ("auto", "none") or not (str(taken) == str(cls) or is_yielded):
        raise ValueError(f"The scaler type {name!r} is taken. Return another from get_type().")
    TYPES[name] = cls
    return cls


def scaler_from_config(config: str | Mapping[str, Any]) -> ObservationScaler:
    """The scaler that a name, ``to_config()`` or an entry of d3rlpy's params.json describes.

    :param config: the name of a type, or ``{"type": name, "params": {...}}``.
    :returns: a new scaler.
    :raises ValueError: for an unknown type, or statistics that are not valid.
    :raises TypeError: for data of another form, or a parameter that the type does not take.

    >>> scaler_from_config({"type": "standard", "params": {"eps": "1e-5"}})
    StandardObservationScaler(not built, eps=1e-05)
    """
    _check_depth(config)
    if isinstance(config, Mapping) and config.get("type") == "none":  # d3rlpy's "no scaler".
        config = "identity"
    return _config.construct(config, TYPES, "scaler")


def _check_depth(config: object, depth: int = 0) -> None:
    """Before any recursion, since YAML can describe a scaler that holds itself."""
    # A level of scalers takes at most four levels of JSON. The constructors count exactly.
    _tree.check_depth((depth - _MAX_ARRAY_DEPTH) // 4)
    if isinstance(config, (Mapping, list, tuple)):
        for item in config.values() if isinstance(config, Mapping) else config:
            if not isinstance(item, float):
                _check_depth(item, depth + 1)


def as_scaler(given: ScalerLike) -> ObservationScaler:
    return given if isinstance(given, ObservationScaler) else scaler_from_config(given)


def load_scaler(path: str | os.PathLike[str]) -> ObservationScaler:
    """Read a file that ``save`` wrote. It needs no environment, and runs no code from the file.

    :param path: the file. ``~`` stands for the home folder.
    :returns: the scaler, with its statistics fixed.
    :raises ValueError: with the cause, if the file is not a valid scaler file.
    """
    try:
        return scaler_from_config(_scaler_file.read(path))
    except (ValueError, TypeError) as error:
        raise ValueError(f"Cannot load the scaler file {os.fspath(path)!r}. {error}") from error
