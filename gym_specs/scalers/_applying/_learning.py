"""What a wrapper or a policy needs in order to learn its scaler as it goes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import (
    FLOAT64,
    Shape,
    as_array,
    broadcast_mask,
    cast,
    to_device,
    widest_float,
)
from gym_specs._tree import Value
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._kinds._fitted import FittedScaler
from gym_specs.scalers._matching import Leaves
from gym_specs.scalers._statistics._state import State
from gym_specs.scalers._statistics._store import ShapeConstraint, change
from gym_specs.scalers._statistics._summaries import Moments, Summary, combine

# A batch, and the flags of its rows that count, or None for all.
FlaggedBatch = tuple[Value, np.ndarray | Tensor | None]


def constrain_shapes(leaves: Leaves) -> list[ShapeConstraint]:
    """While the result lives, the leaves refuse statistics that do not suit their specs."""
    return [
        ShapeConstraint(scaler._statistics, spec._shape)
        for scaler, spec in leaves.values()
        if isinstance(scaler, FittedScaler)
    ]


def keep_constraints(scaler: ObservationScaler) -> None:
    """Let the present shape constraints last as long as the scaler, even without their holders."""
    for leaf in scaler._fitted().values():
        leaf._statistics.kept_constraints = list(leaf._statistics.constraints)


def share_statistics(leader: ObservationScaler, follower: ObservationScaler) -> None:
    """Make each leaf of ``follower`` use the statistics of the same leaf in ``leader``."""
    leaders = leader._fitted()
    for path, leaf in follower._fitted().items():
        leaf._share_statistics(leaders[path])


def is_learning(scaler: ObservationScaler | None) -> bool:
    """Whether a leaf has statistics to learn, and nothing has fixed them.

    Every step of training asks, so it goes by the cached state, and waits for no device.
    """
    return isinstance(scaler, FittedScaler) and not scaler._statistics.state.frozen


def collect(scaler: FittedScaler, rows: Value, pending: Summary | None) -> Summary | None:
    """Add a batch to a summary that waits for :func:`publish`. The scaler is not changed."""
    return combine(pending, scaler._settings.summarize(rows))


def publish(
    additions: Mapping[_tree.Path, tuple[FittedScaler, Summary | None]], clip: float | None
) -> None:
    """Add summaries to the leaves that learn. A leaf's first one also sets a missing ``clip``."""
    change(
        (path, scaler._statistics_in_use(), partial(_learned, clip), addition)
        for path, (scaler, addition) in additions.items()
        if addition is not None and is_learning(scaler)
    )


def _learned(clip: float | None, state: State, addition: Summary) -> State:
    if state.summary is None and state.settings.clip is None:
        state = replace(state, settings=replace(state.settings, clip=clip))
    return state.with_addition(addition)


def has_own_tensors(scaler: ObservationScaler) -> bool:
    """Whether a user's scaler holds tensors. Built-in statistics need no moving."""
    for module in scaler.modules():
        built_in = module._state_dict_names() if isinstance(module, FittedScaler) else ()
        if module._parameters or module._buffers.keys() - set(built_in):
            return True
    return False


def moments_on_device(
    parts: list[FlaggedBatch], pooled: Mapping[_tree.Path, Shape]
) -> dict[_tree.Path, Moments | None] | None:
    """The moments of some leaves, each with its pooled axes. All cross to the host in one copy.

    None says that a value is not finite, which only a look at the batch can name.
    """
    sums, shapes = [], {}
    for path in pooled:
        leaves = [(_tree.get(batch, path), flags) for batch, flags in parts]
        sums.append(_count_mean_and_variance(leaves))
        shapes[path] = tuple(leaves[0][0].shape[1:])
    numbers = as_array(torch.cat(sums)).astype(FLOAT64)
    if not np.isfinite(numbers).all():
        return None
    summaries: dict[_tree.Path, Moments | None] = {}
    pieces = np.split(numbers, np.cumsum([len(one) for one in sums])[:-1])
    for (path, shape), piece in zip(shapes.items(), pieces, strict=True):
        count, (mean, variance) = round(piece[0]), piece[1:].reshape(2, *shape)
        summaries[path] = (
            Moments.of_features(mean, variance, count, pooled[path]) if count else None
        )
    return summaries


def _count_mean_and_variance(leaves: list[tuple[Tensor, np.ndarray | Tensor | None]]) -> Tensor:
    device = leaves[0][0].device
    x = torch.cat([cast(leaf, widest_float(leaf)) for leaf, _ in leaves])
    counts = torch.cat(
        [
            leaf.new_ones(len(leaf), dtype=torch.bool)
            if flags is None
            else to_device(flags, device) != 0
            for leaf, flags in leaves
        ]
    )
    count, counts = counts.sum().to(x.dtype), broadcast_mask(counts, x)
    # Measured from a row that counts, a constant feature comes out exact. The others may hold NaN.
    first = x.index_select(0, counts.flatten().to(torch.uint8).argmax()[None])[0]
    deviations = torch.where(counts, x - first, 0)
    shift = deviations.sum(0) / count.clamp(min=1)
    variance = torch.where(counts, deviations - shift, 0).square().sum(0) / count.clamp(min=1)
    return torch.cat([count[None], (first + shift).flatten(), variance.flatten()])
