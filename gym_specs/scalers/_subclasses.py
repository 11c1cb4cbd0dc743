"""The arguments of a user's subclass of a scaler in its config, and what a config would lose."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from gym_specs import _config

if TYPE_CHECKING:
    from gym_specs.scalers._base import ObservationScaler


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("gym_specs.")


def _built_in_base(cls: type) -> Any:
    return next(filter(_is_built_in, cls.__mro__))


def argument_names(cls: type) -> list[str]:
    """The named parameters of a constructor."""
    parameters = inspect.signature(cls).parameters.values()
    return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _added_names(scaler: ObservationScaler) -> list[str]:
    """The parameters that a subclass with a type of its own has, and its built-in base lacks."""
    cls, base = type(scaler), _built_in_base(type(scaler))
    if cls.get_type is base.get_type:
        return []
    return [name for name in argument_names(cls) if name not in argument_names(base)]


def _forwarded_defaults(scaler: ObservationScaler) -> dict[str, Any]:
    """The parents' parameters that ``**kwargs`` may reach, each with its default.

    Statistics and parts are left out, since such a scaler lists them itself.
    """
    cls, base = type(scaler), _built_in_base(type(scaler))
    parameters = inspect.signature(cls).parameters.values()
    if cls.get_type is base.get_type or not any(p.kind is p.VAR_KEYWORD for p in parameters):
        return {}
    lists_its_own = scaler._is_fitted or scaler._named_scalers() is not None
    defaults = {} if lists_its_own else base()._params()
    for parent in reversed(cls.__mro__[1:]):
        if issubclass(parent, base) and not _is_built_in(parent):
            named = inspect.signature(parent).parameters
            own = [n for n in argument_names(parent) if n not in argument_names(base)]
            defaults |= {name: named[name].default for name in own}
    return defaults


def _plain_attributes(scaler: ObservationScaler, names: Iterable[str]) -> dict[str, Any]:
    values = {}
    for name in names:
        with contextlib.suppress(AttributeError, TypeError):  # what_is_lost() tells of these.
            values[name] = _config.plain(getattr(scaler, name))
    return values


def with_own_arguments(scaler: ObservationScaler, params: dict[str, Any]) -> dict[str, Any]:
    """The plain ``params`` of a built-in kind, and the arguments that a subclass has added."""
    if _is_built_in(type(scaler)):
        return params
    params = params | _plain_attributes(scaler, _added_names(scaler))
    defaults = _forwarded_defaults(scaler)
    forwarded = _plain_attributes(scaler, (name for name in defaults if name not in params))
    for name, value in forwarded.items():
        default = defaults[name]
        if value != (list(default) if isinstance(default, tuple) else default):
            params[name] = value
    return params


def what_is_lost(scaler: ObservationScaler) -> str | None:
    """Which arguments or parameters of a subclass its config cannot bring back, if any."""
    cls = type(scaler)
    if _is_built_in(cls):
        return None
    params = scaler.to_config().get("params", {})
    if lost := [name for name in _added_names(scaler) if name not in params]:
        return (
            f"{cls.__name__} would come back without its arguments {lost}. Keep each as plain "
            "data in an attribute of the same name."
        )
    parameters = dict(scaler.named_parameters())
    for part in (scaler._named_scalers() or {}).values():  # A part checks its own.
        theirs = set(part.parameters())
        parameters = {name: value for name, value in parameters.items() if value not in theirs}
    if cls.get_type is _built_in_base(cls).get_type:
        again = {}  # It comes back as its base, which has no parameters.
    else:
        try:
            with torch.random.fork_rng(devices=[]):
                again = dict(cls(**params).named_parameters())
        except (TypeError, ValueError) as error:
            return (
                f"{cls.__name__} would not come back from its config, which holds {list(params)}: "
                f"{error}. Let its constructor pass **kwargs on to its parent."
            )
    if lost := [name for name, value in parameters.items() if not _same(value, again.get(name))]:
        return (
            f"{cls.__name__} would come back without the values of its parameters {lost}. Make "
            "them arguments of the constructor, or keep its state_dict() in place of a config."
        )
    return None


def _same(ours: nn.Parameter, theirs: nn.Parameter | None) -> bool:
    return theirs is not None and torch.equal(ours.cpu(), theirs.to("cpu", ours.dtype))
