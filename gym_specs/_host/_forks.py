"""What padding and the branches of a OneOf leave of the options that a mask allows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gym_specs._arrays import Array, Constants, library
from gym_specs._host._segments import NUMBER, Segments


class Fork(NamedTuple):
    """Says that a segment counts only if the OneOf at segment ``branch`` takes this ``option``."""

    segment: int
    branch: int
    option: int


class Branches:
    """For each segment of an action, the branches that must be taken for it to count."""

    def __init__(self, segments: Segments, forks: Iterable[Fork]) -> None:
        above = {fork.segment: fork for fork in forks}
        paths: list[list[Fork]] = []
        for segment in range(len(segments.sizes)):  # A OneOf comes before what lies in it.
            fork = above.get(segment)
            paths.append([] if fork is None else [*paths[fork.branch], fork])
        shape = (len(paths), max(map(len, paths)))
        choice, option, is_free = np.zeros(shape, int), np.zeros(shape, int), np.ones(shape, bool)
        for segment, path in enumerate(paths):
            for depth, fork in enumerate(path):
                choice[segment, depth] = segments.choice_of(fork.branch)
                option[segment, depth], is_free[segment, depth] = fork.option, False
        slot = segments.constants.numpy.offsets[choice] + option
        is_choice = segments.sizes != NUMBER
        order = np.concatenate([np.flatnonzero(is_choice), np.flatnonzero(~is_choice)])
        self._paths = Constants(
            choice=choice[order], option=option[order], slot=slot[order], is_free=is_free[order]
        )

    def are_taken(self, indices: Array) -> Array:
        """For each choice and then each number, whether these indices take all its branches."""
        paths = self._paths.like(indices)
        return ((indices[..., paths.choice] == paths.option) | paths.is_free).all(-1)

    def chances(self, slot_probs: Array) -> Array:
        """For each choice and then each number, the probability that they are taken."""
        paths = self._paths.like(slot_probs)
        return library(slot_probs).where(paths.is_free, 1, slot_probs[..., paths.slot]).prod(-1)


def present_slots(segments: Segments, rows: Mapping[int, Array]) -> Array:
    """The flags of all slots, given which rows are present for each segment that selects.

    The options of such a segment that come after its rows are plain, and always there.
    """
    first = next(iter(rows.values()))
    xp, pieces, start = library(first), [], 0
    everything = xp.broadcast_to(xp.ones_like(first[..., :1]), (*first.shape[:-1], segments.slots))
    for segment in sorted(rows):
        slots = segments.slots_of(segment)
        pieces += [everything[..., start : slots.start], rows[segment]]
        start = slots.start + rows[segment].shape[-1]
    pieces.append(everything[..., start:])
    return xp.concatenate([piece for piece in pieces if piece.shape[-1]], -1)


def choosable(
    segments: Segments, present: Array, allowed: Array | None, forks: Sequence[Fork]
) -> Array:
    """What the mask allows, less padding and the branches that lead only to padding."""
    if allowed is None:
        return without_dead_ends(segments, present, forks)
    # Where nothing is left, as in an empty Sequence, the mask still holds.
    return allowed & segments.allow_all_if_empty(
        without_dead_ends(segments, present & allowed, forks)
    )


def without_dead_ends(segments: Segments, allowed: Array, forks: Sequence[Fork]) -> Array:
    """Flags in which each branch is forbidden that holds a choice without any option.

    The innermost of the forks must come first.
    """
    for segment, branch, option in forks:
        is_possible = allowed[..., segments.slots_of(segment)].any(-1)[..., None]
        slot = segments.slots_of(branch).start + option
        before, flag, after = (
            allowed[..., :slot],
            allowed[..., slot, None],
            allowed[..., slot + 1 :],
        )
        allowed = library(allowed).concatenate([before, flag & is_possible, after], -1)
    return allowed
