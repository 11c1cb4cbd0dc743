"""Whether the space in an agent's file is that of an environment."""

from __future__ import annotations

import numpy as np
from gymnasium import Space, spaces

from gym_specs._host._spaces import members_of
from gym_specs._tree import Key, entries

_GYMNASIUMS = (
    *(spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text),
    *(spaces.Dict, spaces.Tuple, spaces.Sequence, spaces.Graph, spaces.OneOf),
)


def same_leaf_space(first: Space, second: Space) -> bool:
    """Whether they are equal. Some versions of an environment write the largest float32 for inf."""
    if not (isinstance(first, spaces.Box) and isinstance(second, spaces.Box)):
        return first == second
    ends = [np.array([s.low, s.high], float).clip(-1e38, 1e38) for s in (first, second)]
    return (first.shape, first.dtype) == (second.shape, second.dtype) and np.allclose(
        ends[0], ends[1]
    )


def fits(ours: Space, theirs: Space) -> bool:
    """Whether a file's space, ``ours``, stands for an environment's."""
    if not isinstance(theirs, _GYMNASIUMS):
        return True  # A file keeps too little of such a space. Each observation is still checked.
    if not isinstance(theirs, type(ours)):
        return False
    if isinstance(ours, spaces.MultiBinary):  # Gymnasium tells 3 from (3,).
        return ours.shape == theirs.shape
    parts, others = _parts(ours), _parts(theirs)
    if not parts:
        return same_leaf_space(ours, theirs)
    return parts.keys() == others.keys() and all(fits(parts[k], others[k]) for k in parts)


def _parts(space: Space) -> dict[Key, Space]:
    if isinstance(space, spaces.Sequence):
        return {space.stack: space.feature_space}
    if isinstance(space, spaces.Graph):
        both = {"nodes": space.node_space, "edges": space.edge_space}
        return {name: part for name, part in both.items() if part is not None}
    if isinstance(space, spaces.OneOf):
        return dict(enumerate(space.spaces))
    return dict(entries(members_of(space) or ()))
