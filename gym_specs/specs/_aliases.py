"""Other names for specs: one for each domain, and TorchRL's former long names."""

from __future__ import annotations

import inspect
from abc import ABCMeta
from typing import Any

import torch

from gym_specs._config import warn
from gym_specs.specs._categorical import Binary, Categorical, MultiCategorical
from gym_specs.specs._containers import Composite
from gym_specs.specs._numeric import Bounded, Unbounded
from gym_specs.specs._objects import NonTensor
from gym_specs.specs._one_hot import MultiOneHot, OneHot
from gym_specs.specs._stacked import Stacked, StackedComposite


class _Alias(ABCMeta):
    """The metaclass of an alias, which is another name for the spec class that it derives from.

    Calling an alias constructs the base, so no instance of an alias exists, and ``isinstance``
    takes the base's instances as its own. An alias has ``_deprecated`` or ``_default_dtype`` in its
    own body. A subclass of one has neither there, and so is an ordinary class.
    """

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        base: Any = cls.__bases__[0]
        if "_deprecated" in vars(cls):
            warn(
                f"The {cls.__name__} has been deprecated. Please use {base.__name__} instead.",
                DeprecationWarning,
            )
        elif "_default_dtype" in vars(cls):
            bound = inspect.signature(base).bind(*args, **kwargs)
            if bound.arguments.get("dtype") is None:
                bound.arguments["dtype"] = vars(cls)["_default_dtype"]
            args, kwargs = bound.args, bound.kwargs
        else:
            return super().__call__(*args, **kwargs)
        return base(*args, **kwargs)

    def __instancecheck__(cls, spec: object) -> bool:
        base: Any = cls.__bases__[0]
        if "_deprecated" in vars(cls):
            return isinstance(spec, base)
        if "_default_dtype" in vars(cls):
            continuous = vars(cls)["_default_dtype"].is_floating_point
            return isinstance(spec, base) and spec.dtype.is_floating_point == continuous
        return super().__instancecheck__(spec)


class BoundedContinuous(Bounded, metaclass=_Alias):
    """A :class:`Bounded` of floats, float32 by default.

    It has the arguments and errors of that class. ``isinstance`` follows the dtype.
    """

    _default_dtype = torch.float32


class BoundedDiscrete(Bounded, metaclass=_Alias):
    """A :class:`Bounded` of integers, int64 by default.

    It has the arguments and errors of that class. ``isinstance`` follows the dtype.
    """

    _default_dtype = torch.int64


class UnboundedContinuous(Unbounded, metaclass=_Alias):
    """An :class:`Unbounded` of floats, float32 by default.

    It has the arguments and errors of that class. ``isinstance`` follows the dtype.
    """

    _default_dtype = torch.float32


class UnboundedDiscrete(Unbounded, metaclass=_Alias):
    """An :class:`Unbounded` of integers, int64 by default.

    It has the arguments and errors of that class. ``isinstance`` follows the dtype.
    """

    _default_dtype = torch.int64


def _deprecated_alias(name: str, current: type) -> type:
    """A deprecated alias of ``current``."""
    doc = f"Deprecated name of :class:`{current.__name__}`."
    return _Alias(name, (current,), {"_deprecated": True, "__doc__": doc, "__module__": __name__})


BinaryDiscreteTensorSpec = _deprecated_alias("BinaryDiscreteTensorSpec", Binary)
BoundedTensorSpec = _deprecated_alias("BoundedTensorSpec", Bounded)
CompositeSpec = _deprecated_alias("CompositeSpec", Composite)
DiscreteTensorSpec = _deprecated_alias("DiscreteTensorSpec", Categorical)
LazyStackedCompositeSpec = _deprecated_alias("LazyStackedCompositeSpec", StackedComposite)
LazyStackedTensorSpec = _deprecated_alias("LazyStackedTensorSpec", Stacked)
MultiDiscreteTensorSpec = _deprecated_alias("MultiDiscreteTensorSpec", MultiCategorical)
MultiOneHotDiscreteTensorSpec = _deprecated_alias("MultiOneHotDiscreteTensorSpec", MultiOneHot)
NonTensorSpec = _deprecated_alias("NonTensorSpec", NonTensor)
OneHotDiscreteTensorSpec = _deprecated_alias("OneHotDiscreteTensorSpec", OneHot)
UnboundedContinuousTensorSpec = _deprecated_alias(
    "UnboundedContinuousTensorSpec", UnboundedContinuous
)
UnboundedDiscreteTensorSpec = _deprecated_alias("UnboundedDiscreteTensorSpec", UnboundedDiscrete)
