"""The one owner of a scaler's statistics, and the one way in which they change."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from gym_specs import _tree
from gym_specs._arrays import Shape
from gym_specs.scalers._statistics._buffers import Buffers
from gym_specs.scalers._statistics._state import State

# One lock for all statistics, so that the leaves of a nested scaler change together.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):  # A worker must not inherit it from another thread.
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )


class Statistics:
    """Owns the state that one or more scalers show.

    Law: a state is never changed, only replaced. A change checks its input, computes the new state
    and swaps it in while it holds ``LOCK``. So readers need no lock, and a refused call leaves
    nothing behind.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        # The buffers that show this state. While there are any, read through current().
        self.shown: list[Buffers] = []
        self.claims: weakref.WeakSet[ShapeClaim] = weakref.WeakSet()
        # Claims that outlive their holders. A copy has none.
        self.kept_claims: list[ShapeClaim] = []

    def current(self) -> State:
        """The state, once any write into a scaler's buffers has been taken over."""
        for buffers in self.shown:
            if buffers.are_touched():
                self._take_over(buffers)
        return self.state

    def check(self, state: State) -> None:
        """Refuse statistics that a wrapper or a policy could not use."""
        if state.summary is not None:
            for claim in self.claims:
                claim.check(state)

    def swap(self, state: State) -> None:
        """Replace the state by one that was checked. The caller holds ``LOCK``."""
        self.state = state
        if self.shown:
            self.shown = []

    def _take_over(self, buffers: Buffers) -> None:
        with LOCK:
            if buffers not in self.shown or not buffers.differ_from(self.state):
                buffers.watch()
                return
            try:
                state = self.state.overwritten(buffers.read())
                self.check(state)
            except ValueError as error:
                self.swap(self.state)  # So that the buffers are made anew.
                raise ValueError(
                    f"A write into the scaler's buffers was undone: {error} Change statistics "
                    "with fit() or load_state_dict()."
                ) from error
            self.swap(state)
            buffers.watch()
            self.shown = [buffers]  # Their writer may hold them, and go on writing.

    def take_over_if_valid(self) -> None:
        """For a reader of buffers, who may be halfway through writing them."""
        with LOCK:
            for buffers in self.shown:
                if buffers.are_touched() and buffers.are_valid():
                    self._take_over(buffers)

    def __reduce__(self) -> tuple[Any, ...]:
        return Statistics, (self.current(),)


class ShapeClaim:
    """While it lives, statistics must suit observations of a shape.

    The wrapper or the policy holds it. So a copy of those keeps the claim, and a copy of the
    scaler alone is free.
    """

    def __init__(self, statistics: Statistics, shape: Shape) -> None:
        self._statistics, self.shape = statistics, shape
        statistics.claims.add(self)

    def check(self, state: State) -> None:
        """Refuse a state whose statistics have another shape."""
        try:
            state.formula.features.check_observation(self.shape)
        except ValueError:
            raise ValueError(
                f"A wrapper or a policy uses this scaler on observations of shape {self.shape}, "
                f"got {state.summary.shape}. Give batches of them as the environment does, before "
                "adapt or SB3 rearranges them, or change a copy of the scaler."
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return ShapeClaim, (self._statistics, self.shape)


# Where it is for messages, whose state changes, the step to the next state, and its argument.
Change = tuple[_tree.Path, Statistics, Callable[[State, Any], State], Any]


def change(changes: Iterable[Change]) -> None:
    """Make ``step(state, argument)`` the state of each owner: of all of them, or of none."""
    with LOCK:
        checked = []
        for path, statistics, step, argument in changes:
            with _tree.at(path):
                state = step(statistics.current(), argument)
                statistics.check(state)
            checked.append((statistics, state))
        for statistics, state in checked:
            statistics.swap(state)
