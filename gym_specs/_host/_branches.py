"""The pairs of a OneOf action, from a choice of branch beside a value for every branch."""

from __future__ import annotations

import numpy as np
from gymnasium import Space, spaces

from gym_specs import _tree
from gym_specs._host._spaces import members_of
from gym_specs._tree import Value

BRANCH = "branch"


def picked(space: Space, value: Value) -> Value:
    """One action, from ``{"branch": index, "0": ..., "1": ...}`` in the place of each OneOf."""
    if isinstance(space, spaces.OneOf):
        index = np.int64(value[BRANCH])
        return index, picked(space.spaces[index], value[str(index)])
    members = members_of(space)
    return value if members is None else _tree.pair(picked, members, value)


def opened_spaces(space: Space) -> Value:
    """The leaves of a space in plain dicts and tuples, in the nesting that :func:`picked` takes."""
    if isinstance(space, spaces.OneOf):
        branches = {str(index): opened_spaces(part) for index, part in enumerate(space.spaces)}
        return {BRANCH: spaces.Discrete(len(branches)), **branches}
    members = members_of(space)
    return space if members is None else _tree.each(opened_spaces, members)
