"""Tags, which say what a value means."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Mapping, MutableSet
from typing import Any, TypeAlias

from gym_specs._tree import Key

# The key in ``meta`` of a leaf that only a value function may see.
CRITIC_ONLY = "gym_specs_critic_only"


class SpecMetadata(enum.Enum):
    """The meaning of a leaf. All but ACTION exclude each other.

    A MASK says which actions are allowed. It is no feature, so nothing encodes or scales it. An ID
    names a thing, an ANGLE is in radians, and in what is NULLABLE, NaN stands for a missing value.
    """

    PIXELS = 0
    STATE = 1
    ACTION = 2
    TEXT = 3
    MASK = 4
    ID = 5
    ANGLE = 6
    NULLABLE = 7


# For each of these tags, what can have it.
MEANINGS = {
    SpecMetadata.ID: "a Discrete, a MultiDiscrete or a Box of integers",
    SpecMetadata.ANGLE: "a Box of floats",
    SpecMetadata.NULLABLE: "a Box of floats",
}

TagsLike: TypeAlias = SpecMetadata | str | Iterable[SpecMetadata | str] | None
#: What ``tags=`` accepts: tags for every leaf, or a dict from paths to tags.
TagsOption: TypeAlias = TagsLike | Mapping[Key, TagsLike]


def as_tag(tag: object) -> SpecMetadata:
    """The tag that a member or its name, in any case, stands for."""
    if isinstance(tag, SpecMetadata):
        return tag
    if isinstance(tag, str) and tag.upper() in SpecMetadata.__members__:
        return SpecMetadata[tag.upper()]
    error = ValueError if isinstance(tag, str) else TypeError
    raise error(
        f"{tag!r} is no tag. Use a SpecMetadata member or its name: "
        "'pixels', 'state', 'action', 'text', 'mask', 'id', 'angle' or 'nullable'."
    )


def listed(tags: TagsLike) -> list[Any]:
    """None, one tag or several, as a list."""
    if tags is None:
        return []
    if isinstance(tags, Iterable) and not isinstance(tags, str):
        return list(tags)
    return [tags]


def _refuse_two_meanings(tags: list[SpecMetadata]) -> None:
    """The last would win, and an angle that is also nullable would silently be no angle."""
    if len(MEANINGS.keys() & tags) > 1:
        names = [tag.name.lower() for tag in tags]
        raise ValueError(f"The tags {names} exclude each other. Give one, or split the leaf.")


class Tags(MutableSet[SpecMetadata]):
    """The set behind ``spec.metadata``. It takes members and their names.

    It holds at most one tag beside ACTION: adding another replaces that one.
    """

    def __init__(self, tags: TagsLike = None) -> None:
        self._tags: frozenset[SpecMetadata] = frozenset()
        # Whether the tags were guessed. Wrappers pass this on, so that a doubtful guess can still
        # be reported.
        self._guessed = False
        if tags is not None:
            self.update(tags)
            self._guessed = isinstance(tags, Tags) and tags._guessed

    def add(self, value: SpecMetadata | str) -> None:
        """Add a tag, in place of any that it excludes. It then counts as stated, not guessed."""
        tag = as_tag(value)
        kept = self._tags if tag is SpecMetadata.ACTION else self._tags & {SpecMetadata.ACTION}
        self._tags, self._guessed = kept | {tag}, False

    def update(self, tags: TagsLike) -> None:
        """Add one tag or several, in order."""
        checked = [as_tag(tag) for tag in listed(tags)]  # All first, so an error changes nothing.
        _refuse_two_meanings(checked)
        for tag in checked:
            self.add(tag)

    def discard(self, value: SpecMetadata | str) -> None:
        """Remove a tag if it is there."""
        self._tags -= {as_tag(value)}

    def _set_guessed(self, is_guess: bool) -> None:
        self._guessed = is_guess

    @classmethod
    def _from_iterable(cls, tags: Iterable[Any]) -> set[Any]:
        return set(tags)

    def __contains__(self, tag: object) -> bool:
        if isinstance(tag, str):
            tag = SpecMetadata.__members__.get(tag.upper())
        return tag in self._tags

    def __iter__(self) -> Iterator[SpecMetadata]:
        return iter(sorted(self._tags, key=lambda tag: tag.value))

    def __len__(self) -> int:
        return len(self._tags)

    def __repr__(self) -> str:
        return "{" + ", ".join(tag.name for tag in self) + "}"
