"""OneOf actions, which a policy gives as a branch index and a value for every branch."""

from __future__ import annotations

import numpy as np
from gymnasium import Space, spaces

from gym_specs import _tree
from gym_specs._host._spaces import members_of
from gym_specs._tree import Value

BRANCH = "branch"


def select_branches(space: Space, value: Value) -> Value:
    """Turn each ``{"branch": index, "0": ..., "1": ...}`` into a OneOf's ``(index, value)``."""
    if isinstance(space, spaces.OneOf):
        index = np.int64(value[BRANCH])
        return index, select_branches(space.spaces[index], value[str(index)])
    members = members_of(space)
    return value if members is None else _tree.pair(select_branches, members, value)


def expanded_spaces(space: Space) -> Value:
    """A space as plain dicts and tuples, with each OneOf as :func:`select_branches` takes it."""
    if isinstance(space, spaces.OneOf):
        branches = {str(index): expanded_spaces(part) for index, part in enumerate(space.spaces)}
        return {BRANCH: spaces.Discrete(len(branches)), **branches}
    members = members_of(space)
    return space if members is None else _tree.each(expanded_spaces, members)
