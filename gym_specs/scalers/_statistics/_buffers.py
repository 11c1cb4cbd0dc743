"""A state as a module's buffers, and the way back."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gym_specs._arrays import FLOAT64, as_array, has_float64
from gym_specs.scalers._statistics._settings import Settings
from gym_specs.scalers._statistics._state import State
from gym_specs.scalers._statistics._watch import Watch

# Only a scaler that needs these has them. "axes" holds shared_axes, which is a property's name.
OPTIONAL_NAMES = ("axes", "resolution")


def buffer_names(settings: Settings) -> tuple[str, ...]:
    return (*settings.statistic_names, "count", "settings", *OPTIONAL_NAMES)


def as_arrays(state: State) -> dict[str, np.ndarray]:
    """The contents of the buffers. Users' ``state_dict`` files hold them, so they are a format."""
    settings, summary = state.settings, state.summary
    arrays = {} if summary is None else settings.statistics(summary)
    own = [getattr(settings, name) for name in settings.own_names]
    arrays["count"] = np.array(0 if summary is None else summary.count)
    arrays["settings"] = np.array([*own, settings.clip or math.inf, state.frozen], FLOAT64)
    if settings.shared_axes:
        arrays["axes"] = np.array(settings.shared_axes)
    return arrays


def as_params(tensors: Mapping[str, Tensor], like: Settings) -> tuple[dict[str, Any], bool]:
    """The constructor's arguments that buffers stand for, and whether they say "frozen"."""
    params: dict[str, Any] = dict(tensors)
    settings = as_array(params.pop("settings"))
    if settings.shape != (len(like.own_names) + 2,):
        raise ValueError(f"The settings {settings.tolist()} are those of another kind of scaler.")
    *own, clip, frozen = settings.tolist()
    params |= dict(zip(like.own_names, own, strict=True))
    # "No clip" is kept as inf, and torch's running average of that is NaN.
    params["clip"] = None if clip == math.inf or math.isnan(clip) else clip
    params["shared_axes"] = params.pop("axes", ())
    return params, bool(frozen)


class Buffers:
    """Copies of a state's arrays, as tensors that anybody may write to.

    Copies, since torch writes to buffers (AveragedModel, DistributedDataParallel) and moves their
    memory (multiprocessing). ``read_state`` checks such tensors, and gives their state.
    """

    def __init__(
        self,
        state: State,
        device: torch.device,
        read_state: Callable[[Mapping[str, Tensor]], State],
    ) -> None:
        if not has_float64(device):
            device = torch.device("cpu")
        with torch.inference_mode(False):  # Nothing could write to tensors made for inference.
            arrays = as_arrays(state).items()
            self.tensors = {name: torch.from_numpy(np.array(a)).to(device) for name, a in arrays}
        self._read_state = read_state
        self.watch()

    def watch(self) -> None:
        """Take the present contents as the known ones."""
        self._watches = [Watch(tensor) for tensor in self.tensors.values()]

    def are_touched(self) -> bool:
        """Whether something may have written to them since :meth:`watch`."""
        return any(map(Watch.is_touched, self._watches))

    def differ_from(self, state: State) -> bool:
        """Whether they show something else than a state. A broadcast often changes nothing."""
        return not all(
            np.array_equal(as_array(self.tensors[name]), array)
            for name, array in as_arrays(state).items()
        )

    def are_valid(self) -> bool:
        """Whether :meth:`read` would accept them."""
        try:
            self.read()
        except ValueError:
            return False
        return True

    def read(self) -> State:
        """The state that they show."""
        return self._read_state(self.tensors)
