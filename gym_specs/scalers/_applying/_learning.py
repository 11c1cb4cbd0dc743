"""What a wrapper or a policy needs in order to learn its scaler as it goes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from gym_specs import _tree
from gym_specs._tree import Value
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._kinds._fitted import FittedScaler
from gym_specs.scalers._matching import Leaves
from gym_specs.scalers._statistics._owner import ShapeClaim, change
from gym_specs.scalers._statistics._state import State
from gym_specs.scalers._statistics._summaries import Summary, combine


def claim_shapes(leaves: Leaves) -> list[ShapeClaim]:
    """While the result lives, the leaves refuse statistics that do not suit their specs."""
    return [
        ShapeClaim(scaler._statistics, spec._shape)
        for scaler, spec in leaves.values()
        if isinstance(scaler, FittedScaler)
    ]


def keep_claims(scaler: ObservationScaler) -> None:
    """Let the present claims last as long as the scaler, whenever their holders are collected."""
    for leaf in scaler._fitted().values():
        leaf._statistics.kept_claims = list(leaf._statistics.claims)


def share_statistics(leader: ObservationScaler, follower: ObservationScaler) -> None:
    """Make each leaf of ``follower`` one more view of the statistics of its twin in ``leader``."""
    twins = leader._fitted()
    for path, leaf in follower._fitted().items():
        leaf._statistics = twins[path]._statistics


def is_learning(scaler: ObservationScaler | None) -> bool:
    """Whether a leaf has statistics to learn, and nothing has fixed them."""
    return isinstance(scaler, FittedScaler) and not scaler._state.frozen


def collect(scaler: FittedScaler, rows: Value, pending: Summary | None) -> Summary | None:
    """Add a batch to a summary that waits for :func:`publish`. The scaler is not changed."""
    return combine(pending, scaler._state.settings.summarize(rows))


def publish(
    additions: Mapping[_tree.Path, tuple[FittedScaler, Summary | None]], clip: float | None
) -> None:
    """Add summaries to the leaves that learn. A leaf's first one also sets a missing ``clip``."""
    change(
        (path, scaler._statistics, partial(_learned, clip), addition)
        for path, (scaler, addition) in additions.items()
        if addition is not None and is_learning(scaler)
    )


def _learned(clip: float | None, state: State, addition: Summary) -> State:
    if state.summary is None and state.settings.clip is None:
        state = replace(state, settings=replace(state.settings, clip=clip))
    return state.with_addition(addition)
