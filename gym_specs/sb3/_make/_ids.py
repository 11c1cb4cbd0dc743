"""The tag that ``make`` gives to indices with too many options for a one-hot."""

from __future__ import annotations

from collections.abc import Mapping

from gymnasium import Space

from gym_specs import _tree
from gym_specs._tree import Key
from gym_specs.convert import from_space
from gym_specs.convert._internal import is_stated
from gym_specs.specs._internal import TagsOption, holds_indices, innermost, spec_parts
from gym_specs.wrappers._internal import paths_to_drop

MOST_ONE_HOT_OPTIONS = 1024


def with_id_tags(space: Space, tags: TagsOption, drop: Key | list[Key]) -> TagsOption:
    """``tags=``, with "id" added for each untagged leaf that has more options than that."""
    spec = from_space(space, tags)
    dropped = paths_to_drop(spec, () if drop is None else drop)
    found = {
        node.path: "id"
        for node in innermost(spec, spec_parts)
        if holds_indices(node.part) and not is_stated(node.part)
        if node.part._sizes.max(initial=0) > MOST_ONE_HOT_OPTIONS
        if not any(_tree.is_within(node.path, path) for path in dropped)
    }
    if not found:
        return tags
    if tags is None or isinstance(tags, Mapping):
        return {**(tags or {}), **found}
    return {(): tags, **found}
