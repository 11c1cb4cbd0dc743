"""Choices that are indices into a padded value, and the branches that an empty one closes."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from gym_specs._arrays import Array, library
from gym_specs._host._segments import Segments

# Keys in the ``meta`` of a padded value's mask. The first lists the segments of the action that
# are indices into its rows. The second has the forks above those, if there are any.
SELECTED_BY, FORKS = "selected_by", "forks"


class Fork(NamedTuple):
    """Says that a segment counts only if the OneOf at segment ``branch`` takes this ``option``."""

    segment: int
    branch: int
    option: int


def forks_in(metas: Iterable[Mapping[str, Any]]) -> list[Fork]:
    """The forks of several padded values, each once, and the innermost first."""
    forks = {Fork(*fork) for meta in metas for fork in meta.get(FORKS, ())}
    return sorted(forks, reverse=True)  # A OneOf's own segment comes before those inside it.


def present_slots(segments: Segments, rows: Mapping[int, Array]) -> Array:
    """The flags of all slots, given which rows are present for each segment that selects."""
    first = next(iter(rows.values()))
    xp, pieces, start = library(first), [], 0
    everything = xp.broadcast_to(xp.ones_like(first[..., :1]), (*first.shape[:-1], segments.slots))
    for segment in sorted(rows):
        slots = segments.slots_of(segment)
        pieces += [everything[..., start : slots.start], rows[segment]]
        start = slots.stop
    pieces.append(everything[..., start:])
    return xp.concatenate([piece for piece in pieces if piece.shape[-1]], -1)


def choosable(
    segments: Segments, present: Array, allowed: Array | None, forks: list[Fork]
) -> Array:
    """What the mask allows, less padding and the branches that lead only to padding."""
    if allowed is None:
        return _without_dead_ends(segments, present, forks)
    # Where nothing is left, as in an empty Sequence, the mask still holds.
    return allowed & segments.or_all(_without_dead_ends(segments, present & allowed, forks))


def _without_dead_ends(segments: Segments, allowed: Array, forks: list[Fork]) -> Array:
    """Flags in which each branch is forbidden that holds a choice without any option."""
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
