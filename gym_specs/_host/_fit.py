"""Whether the spaces stored in an agent's file match those of an environment."""

from __future__ import annotations

import numpy as np
from gymnasium import Space, spaces

from gym_specs._host._spaces import members_of
from gym_specs._tree import Key, entries

_BUILT_IN_SPACES = (
    spaces.Box,
    spaces.Discrete,
    spaces.MultiDiscrete,
    spaces.MultiBinary,
    spaces.Text,
    spaces.Dict,
    spaces.Tuple,
    spaces.Sequence,
    spaces.Graph,
    spaces.OneOf,
)


def same_leaf_space(first: Space, second: Space) -> bool:
    """Whether two spaces are equal, counting a bound of the largest float32 as infinite.

    Versions of one environment differ in which of the two they write.
    """
    if not (isinstance(first, spaces.Box) and isinstance(second, spaces.Box)):
        return first == second
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return np.allclose(_finite_bounds(first), _finite_bounds(second))


def _finite_bounds(box: spaces.Box) -> np.ndarray:
    return np.array([box.low, box.high], float).clip(-1e38, 1e38)


def fits(stored: Space, actual: Space) -> bool:
    """Whether the space stored in a file matches an environment's actual space."""
    if not isinstance(actual, _BUILT_IN_SPACES):
        # A file stores too little of a custom space to compare it. Each observation is still
        # checked.
        return True
    if not isinstance(actual, type(stored)):
        return False
    if isinstance(stored, spaces.MultiBinary):  # For Gymnasium, n=3 and n=(3,) are unequal.
        return stored.shape == actual.shape
    stored_parts, actual_parts = _subspaces(stored), _subspaces(actual)
    if not stored_parts:
        return same_leaf_space(stored, actual)
    if stored_parts.keys() != actual_parts.keys():
        return False
    return all(fits(part, actual_parts[key]) for key, part in stored_parts.items())


def _subspaces(space: Space) -> dict[Key, Space]:
    if isinstance(space, spaces.Sequence):
        # With ``stack`` as the key, a stacked Sequence never matches one that is not.
        return {space.stack: space.feature_space}
    if isinstance(space, spaces.Graph):
        both = {"nodes": space.node_space, "edges": space.edge_space}
        return {name: part for name, part in both.items() if part is not None}
    if isinstance(space, spaces.OneOf):
        return dict(enumerate(space.spaces))
    return dict(entries(members_of(space) or ()))
