"""A scaler with statistics: the ``nn.Module`` view of one :class:`Statistics`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling

from gym_specs._arrays import Shape, as_array, as_tensor
from gym_specs._tree import Value
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._statistics._buffers import Buffers, as_params, buffer_names
from gym_specs.scalers._statistics._owner import LOCK, Statistics, change
from gym_specs.scalers._statistics._settings import Settings
from gym_specs.scalers._statistics._state import Shares, State
from gym_specs.scalers._statistics._summaries import Summary


class FittedScaler(ObservationScaler):
    """Shows a :class:`Statistics`, which other scalers may share, as a module with buffers.

    Law: it scales by what its buffers show. They are made when they are read, so that a wrapper's
    step costs no tensors, and a write into them is taken over at the next use.

    A kind gives its :class:`Settings` and a summary to the constructor, and names the type of its
    settings in ``_settings_type``.
    """

    _is_fitted = True
    _settings_type: type[Settings]
    # The buffers that were made last. They are behind once the statistics no longer list them.
    _shown: Buffers | None = None
    _hides_buffers = False

    def __init__(self, settings: Settings, summary: Summary | None) -> None:
        super().__init__()
        self._statistics = Statistics(State.of(settings, summary, frozen=summary is not None))
        self._device = torch.device("cpu")
        self._put_buffers({})

    @property
    def clip(self) -> float | None:
        """The results stay within [-clip, clip]."""
        return self._state.settings.clip

    @property
    def shared_axes(self) -> Shape:
        """The axes of one observation that pool their statistics."""
        return self._state.settings.shared_axes

    @property
    def built(self) -> bool:
        """Whether it has statistics."""
        return self._state.summary is not None

    @property
    def _state(self) -> State:
        # A trace cannot look into tensors. torch.export has read the buffers before it starts.
        return self._statistics.state if is_compiling() else self._statistics.current()

    def _own_setting(self, name: str) -> float:
        return getattr(self._state.settings, name)

    def transform(self, x: Value) -> Tensor:
        return self._state.formula.on_tensor(as_tensor(x))

    def reverse_transform(self, x: Value) -> Tensor:
        return self._state.formula.reverse(as_tensor(x))

    def transform_numpy(self, x: Value) -> np.ndarray:
        return self._statistics.current().formula.on_array(x)

    def reverse_transform_numpy(self, x: Value) -> np.ndarray:
        return np.asarray(self._statistics.current().formula.reverse(as_array(x)))

    def _params(self) -> dict[str, Any]:
        return self._state.params()

    def extra_repr(self) -> str:
        settings, summary = self._state.settings, self._state.summary
        parts = [
            "not built" if summary is None else f"shape={summary.shape}, count={summary.count}"
        ]
        for name in (*settings.own_names, "clip", "shared_axes"):
            if getattr(settings, name) not in (None, ()):
                parts.append(f"{name}={getattr(settings, name)}")
        return ", ".join(parts)

    # The buffers.

    @property
    def _buffers(self) -> dict[str, Tensor | None]:
        self._renew_buffers()
        return self.__dict__["_buffers"]

    @_buffers.setter
    def _buffers(self, buffers: dict[str, Tensor | None]) -> None:
        self.__dict__["_buffers"] = buffers

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("_buffers", ()):  # nn.Module looks there, past the property.
            self._renew_buffers()
        return super().__getattr__(name)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """As torch's. To assign to a statistic is to load it."""
        if name not in self._buffer_names():
            super().register_buffer(name, tensor, persistent)
            return
        tensors = {key: self._buffers[key] for key in self._buffer_names()} | {name: tensor}
        given = {key: value for key, value in tensors.items() if value is not None}
        change([((), self._statistics, State.replaced, self._reader()(given))])

    def _buffer_names(self) -> tuple[str, ...]:
        return buffer_names(self._statistics.state.settings)

    def _put_buffers(self, tensors: Mapping[str, Tensor]) -> None:
        self.__dict__["_buffers"].update({name: tensors.get(name) for name in self._buffer_names()})

    def _renew_buffers(self) -> None:
        statistics = self.__dict__.get("_statistics")
        if statistics is None or self._hides_buffers or is_compiling():
            return
        with LOCK:
            statistics.take_over_if_valid()
            if self._shown not in statistics.shown:
                statistics.state.formula.settle()  # A trace may follow.
                self._shown = Buffers(statistics.state, self._device, self._reader())
                statistics.shown = [*statistics.shown, self._shown]
                self._put_buffers(self._shown.tensors)

    @contextlib.contextmanager
    def _without_our_buffers(self) -> Iterator[None]:
        """Let nn.Module's own code see only what a subclass has added."""
        with LOCK:
            self._put_buffers({})
            self._hides_buffers = True
            try:
                yield
            finally:
                self._hides_buffers = False
                self._put_buffers({} if self._shown is None else self._shown.tensors)

    def _reader(self) -> Callable[[Mapping[str, Tensor]], State]:
        """The function that checks buffers as the constructor would, and gives their state."""
        kind = next(base for base in type(self).__mro__ if "_settings_type" in vars(base))
        return partial(_state_of_buffers, kind, self._statistics.state.settings)

    # nn.Module's moves, loads and pickles.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> FittedScaler:
        """Follow ``to`` to its device, but keep float64 through ``half()`` and ``float()``."""
        device = fn(torch.empty(0, device=self._device)).device
        with self._without_our_buffers():
            self._statistics.current()
            super()._apply(fn, recurse)
            if device != self._device:
                self._device, self._shown = device, None
        return self

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Takes statistics of any shape, or none, and checks them as the constructor does."""
        names = {prefix + name: name for name in self._buffer_names()}
        ours = {names[key]: value for key, value in state_dict.items() if key in names}
        rest = {key: value for key, value in state_dict.items() if key not in names}
        unexpected: list[str] = []
        with self._without_our_buffers():
            super()._load_from_state_dict(
                rest, prefix, local_metadata, strict, missing_keys, unexpected, error_msgs
            )
        missing = [prefix + name for name in ("settings", "count") if name not in ours]
        unexpected_keys += unexpected
        missing_keys += missing
        if unexpected or missing:
            return
        try:
            change([((), self._statistics, State.replaced, self._reader()(ours))])
        except (ValueError, TypeError) as error:
            error_msgs.append(f"The state of the scaler {prefix!r} is not valid: {error}")

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state["_buffers"] = {**state["_buffers"], **dict.fromkeys(self._buffer_names())}
        state["_shown"] = None
        state["_device"] = torch.empty(0, device=self._device)  # For map_location to move.
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_statistics" not in state:
            state = _upgraded(state, self._settings_type)
        super().__setstate__({**state, "_device": state["_device"].device})
        self._put_buffers({})


def _state_of_buffers(
    kind: Callable[..., FittedScaler], like: Settings, tensors: Mapping[str, Tensor]
) -> State:
    params, frozen = as_params(tensors, like)
    return kind(**params)._statistics.state.with_frozen(frozen)


def _upgraded(pickled: dict[str, Any], settings_type: type[Settings]) -> dict[str, Any]:
    """The attributes of a scaler that 0.1.0 pickled, in today's form."""
    state = dict(pickled)
    own_settings = {name: float(state.pop("_" + name)) for name in settings_type.own_names}
    settings = settings_type(state.pop("_clip"), (), **own_settings)
    summary, common, own = (state.pop(name) for name in ("_summary", "_common", "_own"))
    if common is None:
        own = summary
    elif hasattr(summary, "without"):  # Its steps did not track the own share.
        own = summary.without(common)
    shares = Shares(common, own, summary)
    state["_statistics"] = Statistics(State.of(settings, summary, state.pop("_frozen"), shares))
    state["_device"] = state["_buffers"]["count"]
    for name in ("_formula", "_followers", "_required_shape", "_buffers_are_behind"):
        state.pop(name, None)
    return state
