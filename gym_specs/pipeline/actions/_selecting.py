"""Choices that are indices into a padded value, and the branches that an empty one closes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gym_specs import _tree, specs
from gym_specs._arrays import INT64, Array, as_array, as_numbers, cast
from gym_specs._host._forks import Fork, choosable, present_slots
from gym_specs._host._segments import NUMBER, Segments
from gym_specs._tree import Function, Value
from gym_specs.pipeline import Context, Passing
from gym_specs.pipeline.actions._branches import BRANCH, OpenBranches, opened
from gym_specs.pipeline.actions._packing import sizes_of
from gym_specs.specs import Spec
from gym_specs.specs._internal import Ranged

# Keys in the ``meta`` of what an action refers to: the mask of a padded value, or a Box of rows.
# The segments of the action that are indices into its rows. It is there even if none is.
SELECTED_BY = "selected_by"
# The forks above those segments, if there are any.
FORKS = "forks"
# If any of them has more options than there are rows: how many each has, and how many rows.
OPTIONS, LENGTH = "selected_options", "selected_length"
# The first segment of each leaf of the action that has an entry for each row.
ENTRIES = "selected_entries"
ROW_NOTES = (SELECTED_BY, FORKS, OPTIONS, ENTRIES)


def forks_in(metas: Iterable[Mapping[str, Any]]) -> list[Fork]:
    """The forks of several padded values, each once, and the innermost first."""
    forks = {Fork(*fork) for meta in metas for fork in meta.get(FORKS, ())}
    return sorted(forks, reverse=True)  # A OneOf's own segment comes before those inside it.


def forks_of(action: Spec) -> list[Fork]:
    """For each segment of an action that lies in a OneOf, its nearest fork."""
    forks, first_segments, segment = [], {}, 0
    for path, leaf in _tree.leaves(opened(action)):
        first_segments[path], stop = segment, segment + math.prod(leaf._shape)
        for branch, option in _branches_above(action, path)[-1:]:
            forks += [Fork(n, first_segments[branch], option) for n in range(segment, stop)]
        segment = stop
    return forks


class Choice(NamedTuple):
    """One choice of an action."""

    # Its position among the action's segments.
    segment: int
    options: int
    start: int
    # The path of its leaf, in which a OneOf's branches are keys, and its position in that leaf.
    path: _tree.Path
    position: int
    # The text of that path, and for an entry of an array also with its position.
    names: tuple[str, ...]


def choices_of(action: Spec) -> Iterator[Choice]:
    segment = 0
    for path, leaf in _tree.leaves(opened(action)):
        if not isinstance(leaf, Ranged):
            continue  # No policy can choose it, which adapt reports.
        starts = np.broadcast_to(leaf._low, leaf._shape).ravel()
        for position, options in enumerate(sizes_of(leaf).tolist()):
            names = [_tree.text(path)]
            if leaf.ndim:
                names.append(_tree.text((*path, position)))
            if options != NUMBER:
                start = int(starts[position])
                yield Choice(segment + position, options, start, path, position, tuple(names))
        segment += math.prod(leaf._shape)


def _branches_above(spec: Spec, path: _tree.Path) -> list[tuple[_tree.Path, int]]:
    """For each OneOf that a leaf lies in, the path of its index, and the branch."""
    taken = []
    for depth, key in enumerate(path):
        if not isinstance(spec, specs.OneOf):
            spec = _tree.get(spec, (key,))
        elif key != BRANCH:
            taken.append(((*path[:depth], BRANCH), int(str(key))))
            spec = spec.specs[taken[-1][1]]
    return taken


@dataclass(frozen=True, eq=False)
class NoteRows(Passing):
    """Keeps the masks with these keys, for the steps that hold an action to the elements."""

    works_by_leaf = True

    keys: tuple[str, ...]

    def encode_in(self, x: Value, context: Context) -> Value:
        for key in self.keys:
            if x[key] is not None:  # None stands for a leaf that a later step drops.
                context.present_rows[key] = x[key] != 0  # A copy, since the caller gets x.
        return x


@dataclass(frozen=True, eq=False)
class RefusePadding(Passing):
    """Refuses an action that chooses padding, unless it had nothing else to choose.

    That is so if the padded value has no element, the choice has no plain option, and no OneOf
    above it has another branch that can be taken. Without the masks of :class:`NoteRows`, values
    pass.
    """

    works_by_leaf = True

    action: Spec
    # For the key of each mask: the segments of the action that are indices into its rows.
    selected: Mapping[str, tuple[int, ...]]

    def decode_in(self, y: Value, context: Context) -> Value:
        if not self.selected.keys() <= context.present_rows.keys():
            return y
        rows = {n: context.present_rows[key] for key, own in self.selected.items() for n in own}
        actions, can_choose = self._open(y), self._can_choose(rows)
        for key, segments in self.selected.items():
            count, length = context.present_rows[key].sum(-1), context.present_rows[key].shape[-1]
            for segment in segments:
                index = self._index(actions, segment, count)
                is_padding = (index >= count) & (index < length)
                if self._choices[segment].options == length:
                    is_padding = is_padding & self._is_avoidable(segment, count, can_choose)
                for path, branch in self._branches[segment]:
                    is_padding = is_padding & (_tree.get(actions, path) == branch)
                if context.illegal_flags is not None:
                    context.illegal_flags.append(is_padding)
                elif is_padding.any():
                    raise _chose_padding(key, *map(as_array, (is_padding, index, count)))
        return y

    def forks_above(self, segment: int) -> list[Fork]:
        """The way up from a choice through each OneOf that it lies in."""
        segments = {choice.path: choice.segment for choice in self._choices.values()}
        forks = []
        for path, option in reversed(self._branches[segment]):
            forks.append(Fork(segment, segments[path], option))
            segment = segments[path]
        return forks

    def _index(self, actions: Value, segment: int, count: Array) -> Array:
        """What each action chooses in a segment, counted from 0."""
        choice = self._choices[segment]
        leaf = as_numbers(_tree.get(actions, choice.path))
        flat = leaf.reshape((*leaf.shape[: count.ndim], -1))
        return cast(flat[..., choice.position], INT64) - choice.start

    def _can_choose(self, rows: Mapping[int, Array]) -> Array | None:
        """The flags of the slots that need no padding. Only the branches of a OneOf read them."""
        if not self._forks:
            return None
        return choosable(self._segments, present_slots(self._segments, rows), None, self._forks)

    def _is_avoidable(self, segment: int, count: Array, can_choose: Array) -> Array:
        """Whether there is an element to choose, or a OneOf above has a branch to take."""
        branches = (self._segments.slots_of(fork.branch) for fork in self._forks_above[segment])
        others = (can_choose[..., slots].any(-1) for slots in branches)
        return functools.reduce(operator.or_, others, count > 0)

    @cached_property
    def _choices(self) -> dict[int, Choice]:
        return {choice.segment: choice for choice in choices_of(self.action)}

    @cached_property
    def _branches(self) -> dict[int, list[tuple[_tree.Path, int]]]:
        segments = (segment for own in self.selected.values() for segment in own)
        return {n: _branches_above(self.action, self._choices[n].path) for n in segments}

    @cached_property
    def _forks_above(self) -> dict[int, list[Fork]]:
        return {segment: self.forks_above(segment) for segment in self._branches}

    @cached_property
    def _forks(self) -> list[Fork]:
        return sorted({fork for own in self._forks_above.values() for fork in own}, reverse=True)

    @cached_property
    def _segments(self) -> Segments:
        """The choices that select, and the OneOfs above them. Other segments get no slots."""
        involved = {*self._branches, *(fork.branch for fork in self._forks)}
        sizes = {segment: self._choices[segment].options for segment in involved}
        return Segments([sizes.get(segment, NUMBER) for segment in range(max(involved) + 1)])

    @cached_property
    def _open(self) -> Function:
        leaves = _tree.leaves(self.action)
        one_ofs = {path: leaf for path, leaf in leaves if isinstance(leaf, specs.OneOf)}
        return _tree.at_paths({path: OpenBranches(leaf).encode for path, leaf in one_ofs.items()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        # In a pickle of 0.3.0, it held the wrapper.
        vars(self).update(vars(state["wrapper"]._refuse_padding) if "wrapper" in state else state)


def _chose_padding(
    key: str, is_padding: np.ndarray, index: np.ndarray, count: np.ndarray
) -> ValueError:
    row = tuple(np.argwhere(is_padding)[0].tolist())  # () for one action.
    where = f"In row {row[0]}: " if row else ""
    return ValueError(
        f"{where}The action chooses row {index[row]} of {count[row]} in {key!r}, which is padding. "
        "With selects=, train with sb3.SpecPolicy and policy_kwargs=sb3.policy_kwargs(env). A "
        "mask= must leave the choice an element, or another branch of its OneOf."
    )
