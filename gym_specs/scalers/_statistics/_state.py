"""A fitted scaler's settings and statistics as one immutable value, and their merging."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch.distributed as dist
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import FLOAT64, as_array
from gym_specs.scalers._statistics._formula import Formula
from gym_specs.scalers._statistics._settings import Settings
from gym_specs.scalers._statistics._summaries import Moments, Summary, combine
from gym_specs.specs._internal import same

# What other processes may have too, and what only this one has.
Share = tuple[Summary | None, Summary | None]
WITHOUT_COUNT = (
    "The given mean and std came without a count, so new data would replace them. Pass count= to "
    "go on from them, or call fit() to start afresh."
)


class Shares(NamedTuple):
    """Which process has seen which data, so that ``sync()`` counts each sample once.

    It is kept outside the buffers, which DistributedDataParallel overwrites.
    """

    # What other processes may have too: the result of the last fit, load or sync.
    common: Summary | None
    # What this process added after that, up to the moment when the summary was ``until``. A
    # wrapper's steps leave both alone, and what they added is worked out when it is needed.
    own: Summary | None
    until: Summary | None


@dataclass(slots=True, eq=False)  # Not frozen=True, which would slow a wrapper's step.
class State:
    """Settings and a summary, with their formula. No method changes it: each gives a new one."""

    settings: Settings
    summary: Any
    # A frozen scaler does not learn online, unless a wrapper has update=True.
    frozen: bool
    shares: Shares
    formula: Formula

    @classmethod
    def of(
        cls, settings: Settings, summary: Summary | None, frozen: bool, shares: Shares | None = None
    ) -> State:
        """Without ``shares``, the summary is a starting point that other processes may have."""
        formula = settings.formula(summary)
        formula.prepare()  # Now, since torch.compile cannot trace it.
        return cls(settings, summary, frozen, shares or Shares(summary, None, summary), formula)

    def refitted(self, summary: Summary | None) -> State:
        """Start afresh from a summary, and stop learning online."""
        return State.of(self.settings, summary, frozen=True)

    def synced(self, total: Summary | None) -> State:
        """Go on from the total of all processes."""
        return State.of(self.settings, total, self.frozen)

    def replaced(self, other: State) -> State:
        """Forget this state for another."""
        return other

    def with_frozen(self, frozen: bool) -> State:
        """Stop or resume learning online."""
        return replace(self, frozen=frozen)

    def overwritten(self, other: State) -> State:
        """Scale as another state does, and keep this process's share."""
        return replace(other, shares=Shares(self.shares.common, self.own_share(), other.summary))

    def with_addition(self, addition: Summary | None) -> State:
        """Count more data."""
        if addition is None:
            return self
        if self.summary is not None and not self.summary.count and addition.count:
            self.formula.features.check_values(addition.shape)
            if isinstance(self.summary, Moments):
                raise ValueError(WITHOUT_COUNT)
        total, own = combine(self.summary, addition), self.own_share()
        own = total if own is self.summary else combine(own, addition)
        return State.of(self.settings, total, self.frozen, Shares(self.shares.common, own, total))

    def with_deviations(self, deviations: np.ndarray) -> State:
        """A wrapper's step, given the deviations of checked observations from the mean."""
        settings, summary = self.settings, self.summary.with_deviations(deviations)
        center, scale = settings.center_and_scale(summary)
        formula = Formula(center, scale, settings.clip, self.formula.features)
        return State(settings, summary, self.frozen, self.shares, formula)

    def own_share(self) -> Summary | None:
        """What this process has added since the last fit, load or sync."""
        _, own, until = self.shares
        if self.summary is until:
            return own
        if own is until:
            return self.summary
        return combine(own, self.summary.without(until))

    def params(self) -> dict[str, Any]:
        """The constructor's arguments that give these settings and statistics."""
        settings = self.settings
        params = {name: getattr(settings, name) for name in (*settings.own_names, "clip")}
        if settings.shared_axes:
            params["shared_axes"] = settings.shared_axes
        if self.summary is not None:
            params |= {**settings.statistics(self.summary), "count": self.summary.count}
        return params

    def as_arrays(self) -> dict[str, np.ndarray]:
        """The entries of a ``state_dict``. Users' files hold them, so they are a format."""
        settings, summary = self.settings, self.summary
        arrays = {} if summary is None else settings.statistics(summary)
        own = [*(getattr(settings, name) for name in settings.own_names), *settings.marks]
        arrays["count"] = np.array(0 if summary is None else summary.count)
        arrays["settings"] = np.array([*own, settings.clip or math.inf, self.frozen], FLOAT64)
        if settings.shared_axes:
            arrays["axes"] = np.array(settings.shared_axes)
        return {name: arrays[name] for name in state_dict_names(settings) if name in arrays}

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.settings, self.summary, self.frozen, self.shares)


def _unpickled(settings: Settings, summary: Summary | None, frozen: bool, shares: Shares) -> State:
    """cloudpickle saves a function by its name, but the code of a class method."""
    return State.of(settings, summary, frozen, shares)


def state_dict_names(settings: Settings) -> tuple[str, ...]:
    """Only a scaler that needs them has the last two. "axes" holds its ``shared_axes``."""
    return (*settings.statistic_names, "count", "settings", "axes", "resolution")


def as_params(tensors: Mapping[str, Tensor], like: Settings) -> tuple[dict[str, Any], bool]:
    """The constructor's arguments that a ``state_dict`` holds, and whether it says "frozen"."""
    params: dict[str, Any] = dict(tensors)
    settings = as_array(params.pop("settings"))
    if settings.shape != (len(like.own_names) + len(like.marks) + 2,):
        raise ValueError(f"The settings {settings.tolist()} are those of another kind of scaler.")
    *own, clip, frozen = settings.tolist()
    params |= dict(zip(like.own_names, own, strict=False))
    # "No clip" is kept as inf, and torch's running average of that is NaN.
    params["clip"] = None if clip == math.inf or math.isnan(clip) else clip
    params["shared_axes"] = params.pop("axes", ())
    return params, bool(frozen)


def totals_of_processes(
    states: dict[_tree.Path, State], group: dist.ProcessGroup | None
) -> dict[_tree.Path, Summary | None]:
    """From each leaf's share in each process, the same total in all of them."""
    shares = {path: (state.shares.common, state.own_share()) for path, state in states.items()}
    logarithmic = {path for path, state in states.items() if state.settings.is_logarithmic}
    messages: list[Any] = [(shares, logarithmic)]
    if dist.is_available() and dist.is_initialized():
        messages *= dist.get_world_size(group)
        dist.all_gather_object(messages, (shares, logarithmic), group)
    elif os.environ.get("WORLD_SIZE", "1") != "1":
        raise RuntimeError("sync() needs torch.distributed.init_process_group() first.")
    gathered = [other for other, _ in messages]
    if any(other.keys() != shares.keys() for other in gathered):
        raise ValueError(f"The processes have different scalers: {[list(g) for g in gathered]}.")
    if any(paths != logarithmic for _, paths in messages):
        raise TypeError("The processes have scalers of different kinds: only some take logarithms.")
    result = {}
    for path in shares:
        with _tree.at(path):
            result[path] = _total([other[path] for other in gathered])
    return result


def _total(shares: list[Share]) -> Summary | None:
    parts: list[Summary] = []
    for common, _ in shares:
        if common is not None and not any(_have_same_data(common, seen) for seen in parts):
            parts.append(common)
    parts += [own for _, own in shares if own is not None]
    if len({type(part) for part in parts}) > 1:
        raise TypeError("The processes have scalers of different kinds.")
    return reduce(combine, parts, None)


def _have_same_data(first: Summary, second: Summary) -> bool:
    """A file may lack the resolution of the fit that it came from."""
    return same({**vars(first), "resolution": 0}, {**vars(second), "resolution": 0})
