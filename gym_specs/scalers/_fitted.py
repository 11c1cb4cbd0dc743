"""The state of a scaler with statistics."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from reprlib import repr as brief
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gym_specs import _config
from gym_specs._arrays import FLOAT64, as_array, as_tensor, require
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._formula import Formula
from gym_specs.scalers._statistics import Summary, combine
from gym_specs.specs import Spec


def statistic(name: str, value: Any) -> np.ndarray:
    """Finite float64 numbers. Strings count, since YAML reads ``1e-3`` as one."""
    try:
        array = as_array(value) if isinstance(value, Tensor) else np.asarray(value)
        numbers = np.array(array.tolist() if array.dtype.kind == "U" else array, FLOAT64)
        if array.dtype.kind not in "biufU":
            raise TypeError
        if isinstance(value, (list, bool)) and bool in map(type, np.array(value, object).flat):
            raise TypeError  # NumPy would read a stray "true" in a file as 1.
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must be an array of numbers, got {brief(value)}.") from None
    require(np.isfinite(numbers), array, f"finite numbers for {name}")
    return numbers


def statistics_pair(count: Any, **given: Any) -> tuple[np.ndarray, np.ndarray, int] | None:
    """Two statistics of one shape and their count, or None if neither is given."""
    count, (first, second) = _config.integer("count", count, 0), given
    if count >= 2**63:
        raise ValueError(f"count must fit int64, got {brief(count)}.")
    missing = [name for name, value in given.items() if value is None]
    if len(missing) == 2 and not count:
        return None
    if missing:
        raise ValueError(f"{missing[0]} is missing. Give both {first} and {second}, or neither.")
    a, b = (statistic(name, value) for name, value in given.items())
    if a.shape != b.shape and (count or (a.ndim and b.ndim)):
        raise ValueError(f"{first} has the shape {a.shape}, but {second} has {b.shape}.")
    a, b = (np.array(part, order="C") for part in np.broadcast_arrays(a, b))
    return a, b, count


def as_clip(clip: Any) -> float | None:
    return None if clip is None else _config.number("clip", clip, above=0)


class FittedScaler(ObservationScaler):
    """Keeps a summary in NumPy, and shows copies of it as buffers.

    Copies, since torch writes to buffers (DistributedDataParallel) and moves their memory
    (multiprocessing). Changes go through :meth:`_publish`, which derives all the rest. A wrapper's
    step only marks the buffers as behind, and the next read renews them.
    """

    _is_fitted = True
    _summary_type: type[Summary]
    # The constructor's arguments that are settings, and those that are arrays of statistics.
    _setting_names: tuple[str, ...]
    _statistic_names: tuple[str, ...]
    _summary: Any
    _buffers_are_behind = False
    # Set by a policy, whose networks take no other shape.
    _required_shape: tuple[int, ...] | None = None

    def __init__(self, summary: Any, clip: Any) -> None:
        super().__init__()
        self._clip, self._frozen = as_clip(clip), summary is not None
        self._device, self._formula = torch.device("cpu"), Formula()
        # For sync(): what other processes may have too, and what this one has added since.
        self._common: Any = copy.deepcopy(summary)
        self._own: Any = None
        # The scalers of a policy's critics and targets, which take over every change of this one.
        self._followers: list[FittedScaler] = []
        self._publish(summary)

    @property
    def clip(self) -> float | None:
        """The results stay within [-clip, clip]."""
        return self._clip

    @property
    def built(self) -> bool:
        """Whether it has statistics."""
        return self._summary is not None

    # What each kind provides.

    def _statistics(self) -> dict[str, np.ndarray]:
        return {name: getattr(self._summary, name) for name in self._statistic_names}

    def _center_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def _ends(self) -> Any:
        """The values that must become exactly -1 and 1, if there are any."""
        return None

    def _summary_of_bounds(self, spec: Spec) -> Summary | None:
        """The statistics that a space's bounds give, for the kinds that take them from there."""
        return None

    # Transforms.

    def transform(self, x: Any) -> Tensor:
        return self._formula.on_tensor(as_tensor(x))

    def reverse_transform(self, x: Any) -> Tensor:
        return self._formula.reverse(as_tensor(x))

    def transform_numpy(self, x: Any) -> np.ndarray:
        return self._formula.on_array(x)

    def reverse_transform_numpy(self, x: Any) -> np.ndarray:
        return np.asarray(self._formula.reverse(as_array(x)))

    # Changes of statistics.

    def _publish(self, summary: Any) -> None:
        self._summary = summary
        if summary is None:
            self._formula.reset(None, None)
        else:
            self._formula.reset(
                self._center_and_scale(), self._clip, not summary.count, self._ends()
            )
        self._renew_buffers()
        for follower in self._followers:
            follower._take_settings(self)
            follower._publish(summary)

    def _renew_buffers(self) -> None:
        self._buffers_are_behind, summary = False, self._summary
        arrays: dict[str, Any] = dict.fromkeys(self._statistic_names)
        if summary is not None:
            arrays = self._statistics()
        settings = [getattr(self, name) for name in self._setting_names]
        arrays["count"] = np.array(0 if summary is None else summary.count)
        arrays["settings"] = np.array([*settings, self._clip or math.inf, self._frozen], FLOAT64)
        for name, array in arrays.items():
            self._buffers[name] = (
                None if array is None else torch.from_numpy(np.array(array)).to(self._device)
            )

    @property
    def _buffers(self) -> Any:
        if self._buffers_are_behind:
            self._renew_buffers()
        return self.__dict__["_buffers"]

    @_buffers.setter
    def _buffers(self, buffers: Any) -> None:
        self.__dict__["_buffers"] = buffers

    def __getattr__(self, name: str) -> Any:
        if self._buffers_are_behind:  # nn.Module looks in __dict__, past the property.
            self._renew_buffers()
        return super().__getattr__(name)

    def _check_shape(self, summary: Summary | None) -> None:
        required = self._required_shape
        if summary is not None and summary.count and required not in (None, summary.shape):
            raise ValueError(
                f"The policy scales observations of shape {required}, got {summary.shape}. Give "
                "batches of them as the environment does, before adapt or SB3 rearranges them."
            )

    def _take_settings(self, other: FittedScaler) -> None:
        for name in (*self._setting_names, "clip", "frozen"):
            setattr(self, "_" + name, getattr(other, "_" + name))

    def _restart(self, summary: Any) -> None:
        self._frozen = True
        self._start_from(summary)

    def _start_from(self, common: Any) -> None:
        self._common, self._own = copy.deepcopy(common), None
        self._publish(common)

    def _set_frozen(self, frozen: bool) -> None:
        self._frozen = frozen
        self._publish(self._summary)

    def _mergeable(self) -> Any:
        return copy.deepcopy(self._summary)

    def _shares(self) -> tuple[Any, Any]:
        return (None, self._summary) if self._common is None else (self._common, self._own)

    def _plus(self, addition: Summary) -> tuple[Any, Any]:
        """The total and the own share that an addition would give. Changes nothing."""
        self._check_shape(addition)
        if self._summary is not None and not self._summary.count:
            self._formula.check(addition.shape)
        own = None if self._common is None else combine(self._own, copy.deepcopy(addition))
        return combine(self._summary, addition), own

    def _update(self, total: Any, own: Any) -> None:
        self._own = own
        self._publish(total)

    # Configuration and nn.Module's state.

    def _params(self) -> dict[str, Any]:
        params = {name: getattr(self, name) for name in (*self._setting_names, "clip")}
        if self._summary is not None:
            params |= {**self._statistics(), "count": self._summary.count}
        return params

    def extra_repr(self) -> str:
        names = self._setting_names + ("clip",) * (self._clip is not None)
        state = "not built"
        if self._summary is not None:
            state = f"shape={self._summary.shape}, count={self._summary.count}"
        return ", ".join([state, *(f"{name}={getattr(self, name)}" for name in names)])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follow ``to`` to its device, but keep float64 through ``half()`` and ``float()``."""
        self._device = fn(torch.empty(0, device=self._device)).device
        self._publish(self._summary)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_followers": [], "_required_shape": None}

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self._device = self.get_buffer("count").device  # Where map_location has put it.
        self._publish(self._summary)

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Takes statistics of any shape, or none, and checks them as the constructor does."""
        given = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        unexpected = [prefix + name for name in given if name not in self._buffers]
        missing = [prefix + name for name in ("settings", "count") if name not in given]
        unexpected_keys += unexpected
        missing_keys += missing
        if unexpected or missing:
            return
        *settings, clip, frozen = given.pop("settings").tolist()
        try:
            params = dict(zip(self._setting_names, settings, strict=True))
            loaded = self._kind()(**params, **given, clip=None if clip == math.inf else clip)
        except ValueError as error:
            error_msgs.append(f"The state of the scaler {prefix!r} is not valid: {error}")
            return
        loaded._frozen = bool(frozen)
        self._take_settings(loaded)
        self._start_from(loaded._summary)

    @classmethod
    def _kind(cls) -> Any:
        """The built-in class, whose constructor is known, behind any subclass."""
        return next(base for base in cls.__mro__ if "_statistic_names" in vars(base))
