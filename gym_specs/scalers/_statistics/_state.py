"""All that a fitted scaler knows at one moment, and the states that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gym_specs import _config
from gym_specs.scalers._statistics._formula import Formula
from gym_specs.scalers._statistics._settings import Settings
from gym_specs.scalers._statistics._summaries import Moments, Summary, combine


class Shares(NamedTuple):
    """Whose data it is, so that ``sync()`` counts each sample once.

    Kept apart from the summary that scales, which DistributedDataParallel overwrites.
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
        formula.settle()  # Now, since torch.compile cannot trace it.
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

    def overwritten(self, shown: State) -> State:
        """Scale as another state does, and keep this process's share."""
        return replace(shown, shares=Shares(self.shares.common, self.own_share(), shown.summary))

    def with_addition(self, addition: Summary | None) -> State:
        """Count more data."""
        if addition is None:
            return self
        if self.summary is not None and not self.summary.count and addition.count:
            self.formula.features.check_values(addition.shape)
            if isinstance(self.summary, Moments):
                _config.warn(
                    "New data replaces the given mean and std, since they came without a count. "
                    "Pass count= to go on from them."
                )
        total, own = combine(self.summary, addition), self.own_share()
        own = total if own is self.summary else combine(own, addition)
        return State.of(self.settings, total, self.frozen, Shares(self.shares.common, own, total))

    def with_gaps(self, gaps: np.ndarray) -> State:
        """A wrapper's step, given the distances of checked observations from the mean."""
        settings, summary = self.settings, self.summary.with_gaps(gaps)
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

    def __reduce__(self) -> tuple[Any, ...]:
        return State.of, (self.settings, self.summary, self.frozen, self.shares)
