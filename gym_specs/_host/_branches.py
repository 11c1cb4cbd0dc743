"""OneOf and Sequence actions, which a policy gives as arrays of a fixed size.

A OneOf is a branch index and a value for every branch. A Sequence is padded.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from gymnasium import Space, spaces

from gym_specs import _tree
from gym_specs._host._spaces import as_tree, members_of
from gym_specs._tree import Value

BRANCH = "branch"


def select_branches(space: Space, value: Value) -> Value:
    """The member of a space for its open form.

    ``{"branch": index, "0": ..., "1": ...}`` becomes a OneOf's ``(index, value)``, and
    ``{"elements": ..., "mask": ...}`` a Sequence.
    """
    if isinstance(space, spaces.OneOf):
        index = np.int64(value[BRANCH])
        return index, select_branches(space.spaces[index], value[str(index)])
    if isinstance(space, spaces.Sequence):
        return first_elements(space, value["elements"], int(np.sum(value["mask"])))
    members = members_of(space)
    return value if members is None else _tree.pair(select_branches, members, value)


def first_elements(space: spaces.Sequence, elements: Value, count: int) -> Value:
    """The member of a Sequence that has the first rows of some nested arrays."""
    if space.stack:
        return _tree.map_plain(lambda rows: rows[:count], elements)
    tree = as_tree(space.feature_space)
    return tuple(_tree.zip_leaves(partial(_element, n), tree, elements) for n in range(count))


def _element(position: int, leaf: Space, rows: np.ndarray) -> np.ndarray | np.generic:
    return rows[position, ...] if isinstance(leaf, spaces.Box) else rows[position]


def expanded_spaces(space: Space) -> Value:
    """A space as plain dicts and tuples, in the form that :func:`select_branches` takes.

    The leaves of a Sequence are those of one element.
    """
    if isinstance(space, spaces.OneOf):
        branches = {str(index): expanded_spaces(part) for index, part in enumerate(space.spaces)}
        return {BRANCH: spaces.Discrete(len(branches)), **branches}
    if isinstance(space, spaces.Sequence):
        return {"elements": as_tree(space.feature_space), "mask": spaces.MultiBinary(1)}
    members = members_of(space)
    return space if members is None else _tree.each(expanded_spaces, members)
