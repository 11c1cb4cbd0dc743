"""Totals over the processes of a ``torch.distributed`` group."""

from __future__ import annotations

import os
from functools import reduce
from typing import Any

import torch.distributed as dist

from gym_specs import _tree
from gym_specs.scalers._statistics._summaries import Summary, combine
from gym_specs.specs._internal import same

# What other processes may have too, and what only this one has.
Share = tuple[Summary | None, Summary | None]


def totals(
    shares: dict[_tree.Path, Share], group: dist.ProcessGroup | None
) -> dict[_tree.Path, Summary | None]:
    """From each leaf's share in each process, the same total in all of them."""
    gathered: list[Any] = [shares]
    if dist.is_available() and dist.is_initialized():
        gathered *= dist.get_world_size(group)
        dist.all_gather_object(gathered, shares, group)
    elif os.environ.get("WORLD_SIZE", "1") != "1":
        raise RuntimeError("sync() needs torch.distributed.init_process_group() first.")
    if any(other.keys() != shares.keys() for other in gathered):
        raise ValueError(f"The processes have different scalers: {[list(g) for g in gathered]}.")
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
