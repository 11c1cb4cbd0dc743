"""Learning from batches that stay on their device."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import FLOAT64, Array, Shape, as_array, cast, placed, spread, widest_float
from gym_specs._tree import Value
from gym_specs.scalers._base import ObservationScaler
from gym_specs.scalers._kinds._fitted import FittedScaler
from gym_specs.scalers._statistics._summaries import Moments

# A batch, and the flags of its rows that count, or None for all.
Part = tuple[Value, Array | None]


def has_own_tensors(scaler: ObservationScaler) -> bool:
    """Whether a user's scaler holds tensors. Built-in statistics need no moving."""
    for module in scaler.modules():
        built_in = module._buffer_names() if isinstance(module, FittedScaler) else ()
        if module._parameters or vars(module)["_buffers"].keys() - set(built_in):
            return True
    return False


def moments_on_device(
    parts: list[Part], pooled: Mapping[_tree.Path, Shape]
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


def _count_mean_and_variance(leaves: list[tuple[Tensor, Array | None]]) -> Tensor:
    device = leaves[0][0].device
    x = torch.cat([cast(leaf, widest_float(leaf)) for leaf, _ in leaves])
    counts = torch.cat(
        [
            leaf.new_ones(len(leaf), dtype=torch.bool)
            if flags is None
            else placed(flags, device) != 0
            for leaf, flags in leaves
        ]
    )
    count, counts = counts.sum().to(x.dtype), spread(counts, x)
    # Measured from a row that counts, a constant feature comes out exact. The others may hold NaN.
    first = x.index_select(0, counts.flatten().to(torch.uint8).argmax()[None])[0]
    gaps = torch.where(counts, x - first, 0)
    shift = gaps.sum(0) / count.clamp(min=1)
    variance = torch.where(counts, gaps - shift, 0).square().sum(0) / count.clamp(min=1)
    return torch.cat([count[None], (first + shift).flatten(), variance.flatten()])
