"""What a user's subclass of a scaler needs: its NumPy methods, and its arguments in a config."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from gym_specs import _config
from gym_specs._tree import Value

if TYPE_CHECKING:
    from gym_specs.scalers._base import ObservationScaler

Method = Callable[[Any, Any], Any]
# Under torch.compile, torch 2.9 says that it is exporting.
_TELLS_EXPORT_FROM_COMPILE = torch.__version__ >= "2.13"


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("gym_specs.")


def _built_in_base(cls: type) -> Any:
    return next(filter(_is_built_in, cls.__mro__))


def derive_numpy_method(cls: type, name: str, through_torch: Method) -> None:
    """Make the NumPy twin of the method ``name`` call that method.

    Whoever calls the twin from inside ``name`` gets the built-in one, and so no endless loop.
    """
    twin = name + "_numpy"
    built_in, own = getattr(_built_in_base(cls), twin), getattr(cls, name)
    if built_in is through_torch:
        setattr(cls, twin, through_torch)
        return
    at_work = _AtWork()

    @functools.wraps(own)
    def torch_method(self: Any, *args: Any, **kwargs: Any) -> Any:
        # An export warns of side effects, and cannot reach NumPy.
        if _TELLS_EXPORT_FROM_COMPILE and torch.compiler.is_exporting():
            return own(self, *args, **kwargs)
        outer, at_work.scaler = at_work.scaler, self
        try:
            return own(self, *args, **kwargs)
        finally:
            at_work.scaler = outer

    @functools.wraps(through_torch)
    def numpy_method(self: Any, x: Value) -> Any:
        return (built_in if at_work.scaler is self else through_torch)(self, x)

    setattr(cls, name, torch_method)
    setattr(cls, twin, numpy_method)


class _AtWork(threading.local):
    """The scaler whose method this thread is in. torch.compile could not trace a ContextVar."""

    def __init__(self) -> None:
        self.scaler: object = None  # A default of the class is all that torch 2.9 would trace.

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _AtWork, ()  # cloudpickle saves a class of __main__ with its closures.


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


def _forwarded_names(scaler: ObservationScaler) -> list[str]:
    """The parameters of parents that ``**kwargs`` may reach, but for statistics and parts."""
    cls, base = type(scaler), _built_in_base(type(scaler))
    parameters = inspect.signature(cls).parameters.values()
    if cls.get_type is base.get_type or not any(p.kind is p.VAR_KEYWORD for p in parameters):
        return []
    parents = [parent for parent in cls.__mro__[1:] if issubclass(parent, base)]
    names = [name for parent in parents for name in argument_names(parent)]
    lists_its_own = scaler._is_fitted or scaler._named_scalers() is not None
    return [name for name in names if not (lists_its_own and name in argument_names(base))]


def _plain_attributes(scaler: ObservationScaler, names: Iterable[str]) -> dict[str, Any]:
    values = {}
    for name in names:
        with contextlib.suppress(AttributeError, TypeError):  # what_is_lost() tells of these.
            values[name] = _config.plain(getattr(scaler, name))
    return values


def _rebuilt(scaler: ObservationScaler, params: dict[str, Any]) -> ObservationScaler | None:
    """What the arguments give, or None if the constructor refuses them."""
    with torch.random.fork_rng(devices=[]), contextlib.suppress(Exception):
        return type(scaler)(**params)
    return None


def with_own_arguments(scaler: ObservationScaler, params: dict[str, Any]) -> dict[str, Any]:
    """The plain ``params`` of a built-in kind, and the arguments that a subclass has added."""
    if _is_built_in(type(scaler)):
        return params
    params = params | _plain_attributes(scaler, _added_names(scaler))
    forwarded = _plain_attributes(scaler, (n for n in _forwarded_names(scaler) if n not in params))
    if forwarded and (rebuilt := _rebuilt(scaler, params)) is not None:
        # Only those that would differ, since the subclass may pass the others itself.
        theirs = _plain_attributes(rebuilt, forwarded)
        params |= {name: value for name, value in forwarded.items() if theirs.get(name) != value}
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
    for part in (scaler._named_scalers() or {}).values():  # A part answers for its own.
        theirs = set(part.parameters())
        parameters = {name: value for name, value in parameters.items() if value not in theirs}
    rebuilt = _rebuilt(scaler, params)
    if rebuilt is None and cls.get_type is not _built_in_base(cls).get_type:
        return (
            f"{cls.__name__} would not come back from its config, which holds {list(params)}. "
            "Let its constructor pass **kwargs on to its parent."
        )
    again = {} if rebuilt is None else dict(rebuilt.named_parameters())
    if lost := [name for name, value in parameters.items() if not _same(value, again.get(name))]:
        return (
            f"{cls.__name__} would come back without the values of its parameters {lost}. Make "
            "them arguments of the constructor, or keep its state_dict() too."
        )
    return None


def _same(ours: nn.Parameter, theirs: nn.Parameter | None) -> bool:
    return theirs is not None and torch.equal(ours.cpu(), theirs.to("cpu", ours.dtype))
