"""The bases of the scalers that have statistics."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from gym_specs._arrays import Shape, as_array, as_tensor, has_float64, is_tracing
from gym_specs._tree import Value
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._statistics._formula import (
    NOT_BUILT,
    FeatureShape,
    Formula,
    TensorFormula,
)
from gym_specs.scalers._statistics._settings import Settings
from gym_specs.scalers._statistics._state import Shares, State, as_params, state_dict_names
from gym_specs.scalers._statistics._store import LOCK, Buffers, StateReader, Statistics, change
from gym_specs.scalers._statistics._summaries import Summary


class FittedScaler(ObservationScaler):
    """A scaler with a :class:`Statistics`, which its methods and ``load_state_dict`` change.

    A kind gives its :class:`Settings` and a summary to the constructor, and names the type of its
    settings in ``_settings_type``.
    """

    _is_fitted = True
    _settings_type: type[Settings]
    _is_constant = False  # See _mark_constant().

    def __init__(self, settings: Settings, summary: Summary | None) -> None:
        super().__init__()
        self._statistics = Statistics(State.of(settings, summary, frozen=summary is not None))

    @property
    def clip(self) -> float | None:
        """The results stay within [-clip, clip]."""
        return self._settings.clip

    @property
    def shared_axes(self) -> Shape:
        """The axes of one observation that pool their statistics."""
        return self._settings.shared_axes

    @property
    def built(self) -> bool:
        """Whether it has statistics."""
        return self._statistics.state.summary is not None

    @property
    def _state(self) -> State:
        # A trace cannot read the values of buffers. What it scales by is _tensor_formula().
        return self._statistics.state if is_compiling() else self._statistics_in_use().current()

    @property
    def _settings(self) -> Any:
        if is_compiling():
            return self._statistics.state.settings
        return self._statistics_in_use().last_valid().settings

    def _statistics_in_use(self) -> Statistics:
        return self._statistics

    def _share_statistics(self, other: FittedScaler) -> None:
        """From now on, use the statistics of another scaler of this kind."""
        self._statistics = other._statistics

    def _tensor_formula(self) -> Formula | TensorFormula:
        return self._statistics.state.formula

    def transform(self, x: Value) -> Tensor:
        return self._tensor_formula().on_tensor(as_tensor(x))

    def reverse_transform(self, x: Value) -> Tensor:
        return self._tensor_formula().reverse(as_tensor(x))

    def transform_numpy(self, x: Value) -> np.ndarray:
        if is_dynamo_compiling():
            return self._tensor_formula().on_tensor(torch.as_tensor(x)).numpy()
        return self._statistics_in_use().current().formula.on_array(x)

    def reverse_transform_numpy(self, x: Value) -> np.ndarray:
        if is_dynamo_compiling():
            return self._tensor_formula().reverse(torch.as_tensor(x)).numpy()
        return np.asarray(self._statistics_in_use().current().formula.reverse(as_array(x)))

    def _params(self) -> dict[str, Any]:
        return self._state.params()

    def extra_repr(self) -> str:
        state = self._statistics_in_use().last_valid()
        settings, summary = state.settings, state.summary
        parts = [
            "not built" if summary is None else f"shape={summary.shape}, count={summary.count}"
        ]
        for name in (*settings.own_names, "clip", "shared_axes"):
            if getattr(settings, name) not in (None, ()):
                parts.append(f"{name}={getattr(settings, name)}")
        return ", ".join(parts)

    # nn.Module's state_dict and pickles.

    def _state_dict_names(self) -> tuple[str, ...]:
        return state_dict_names(self._statistics.state.settings)

    def _reader(self) -> StateReader:
        kind = next(base for base in type(self).__mro__ if "_settings_type" in vars(base))
        return partial(_state_of_tensors, kind, self._statistics.state.settings)

    def _load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        change([((), self._statistics_in_use(), State.replaced, self._reader()(tensors))])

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
        names = {prefix + name: name for name in self._state_dict_names()}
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
            self._load_tensors(ours)
        except (ValueError, TypeError) as error:
            error_msgs.append(f"The state of the scaler {prefix!r} is not valid: {error}")

    @contextlib.contextmanager
    def _without_our_buffers(self) -> Iterator[None]:
        """Let nn.Module's own code see only what a subclass has added."""
        with LOCK:
            names, buffers = self._state_dict_names(), self._buffers
            ours = {name: buffers[name] for name in names if name in buffers}
            buffers.update(dict.fromkeys(ours))
            try:
                yield
            finally:
                buffers.update(ours)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_statistics" not in state:
            state = _upgraded(state, self._settings_type)
        super().__setstate__(state)
        for name in ("_shown", "_hides_buffers", "_device"):  # In pickles up to 0.3.0.
            vars(self).pop(name, None)
        for name in self._state_dict_names():
            self._buffers.pop(name, None)


class BufferScaler(FittedScaler):
    """A scaler whose buffers are its statistics. Law: it scales by what they hold at that moment.

    Where Python can read them for free, the formula is cached under their contents. In a trace, on
    a device, and for tensors that ``functional_call`` swaps in, torch computes it from them.
    """

    def __init__(self, settings: Settings, summary: Summary | None) -> None:
        super().__init__(settings, summary)
        self._register_statistics(torch.device("cpu"))

    def _terms_of_buffers(self, buffers: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        """The centre and the scale, computed in torch."""
        raise NotImplementedError

    def _reverse_terms_of_buffers(self, buffers: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        return self._terms_of_buffers(buffers)

    @property
    def built(self) -> bool:
        """Whether it has statistics."""
        # functional_call may give buffers to a scaler that has none.
        return super().built or self._buffers[self._settings_type.statistic_names[0]] is not None

    def _register_statistics(self, device: torch.device) -> None:
        statistics = self._statistics
        if statistics.buffers is None:
            statistics.buffers = Buffers(self._state_dict_names(), self._buffers, self._reader())
            statistics.buffers.allocate(statistics.state, device)
        else:
            statistics.buffers.share_with(self._buffers)

    @property
    def _own_buffers(self) -> Buffers:
        return cast(Buffers, self._statistics.buffers)

    def _share_statistics(self, other: FittedScaler) -> None:
        if self._statistics is not other._statistics:
            super()._share_statistics(other)
            self._own_buffers.share_with(self._buffers)

    def _statistics_in_use(self) -> Statistics:
        """Its own statistics, or for the length of one call those that were swapped in."""
        if self._own_buffers.are_in(self._buffers):
            return self._statistics
        with LOCK:  # Another thread may be replacing the tensors.
            if self._own_buffers.are_in(self._buffers):
                return self._statistics
            swapped_in = Buffers(self._state_dict_names(), self._buffers, self._reader())
            return Statistics(self._statistics.state, swapped_in)

    def _tensor_formula(self) -> Formula | TensorFormula:
        statistics = self._statistics
        if is_tracing():
            return statistics.state.formula if self._is_constant else self._formula_of_buffers()
        if self._own_buffers.can_be_cached(self._buffers):
            return statistics.current().formula
        with LOCK:
            return self._formula_of_buffers()

    def _formula_of_buffers(self) -> TensorFormula:
        buffers = self._buffers
        first = buffers[self._settings_type.statistic_names[0]]
        if first is None:
            raise ValueError(NOT_BUILT)
        # Whether the statistics were measured is in their count, which a trace cannot branch on.
        cached, shape = self._statistics.state, tuple(map(int, first.shape))
        has_cached_shape = cached.summary is not None and cached.summary.shape == shape
        features = cached.formula.features if has_cached_shape else FeatureShape.of_given(shape)
        return TensorFormula(
            buffers, self._terms_of_buffers, self._reverse_terms_of_buffers, features
        )

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """As torch's. To assign to a statistic is to load it."""
        if name not in self._state_dict_names():
            super().register_buffer(name, tensor, persistent)
            return
        tensors = {key: self._buffers[key] for key in self._state_dict_names()} | {name: tensor}
        self._load_tensors({key: value for key, value in tensors.items() if value is not None})

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> BufferScaler:
        """Follow ``to`` to its device, but keep float64 through ``half()`` and ``float()``."""
        buffers = self._own_buffers
        device = fn(torch.empty(0, device=buffers.device)).device
        if not has_float64(device):
            device = torch.device("cpu")
        with self._without_our_buffers():
            super()._apply(fn, recurse)
        if device != buffers.device:
            with LOCK:
                buffers.allocate(self._statistics.current(), device)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state["_statistics"] = self._statistics_in_use()
        state["_buffers"] = {**state["_buffers"], **dict.fromkeys(self._state_dict_names())}
        state["_device"] = torch.empty(0, device=self._own_buffers.device)  # For map_location.
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_of_0_1_0 = "_statistics" not in state
        device = (state["_buffers"]["count"] if is_of_0_1_0 else state["_device"]).device
        super().__setstate__(state)
        self._register_statistics(device)


def _state_of_tensors(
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
    for name in ("_formula", "_followers", "_required_shape", "_buffers_are_behind"):
        state.pop(name, None)
    return state
