"""What a value means: its tags."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, MutableSet
from typing import Any


class SpecMetadata(enum.Enum):
    """The meaning of a leaf. PIXELS, STATE, TEXT and MASK exclude each other.

    A MASK says which actions are allowed. It is no feature, so nothing encodes or scales it.
    """

    PIXELS = 0
    STATE = 1
    ACTION = 2
    TEXT = 3
    MASK = 4


def as_tag(tag: Any) -> SpecMetadata:
    if isinstance(tag, SpecMetadata):
        return tag
    if isinstance(tag, str) and tag.upper() in SpecMetadata.__members__:
        return SpecMetadata[tag.upper()]
    raise (ValueError if isinstance(tag, str) else TypeError)(
        f"{tag!r} is no tag. Use a SpecMetadata member or its name: "
        "'pixels', 'state', 'action', 'text' or 'mask'."
    )


def listed(tags: Any) -> list[Any]:
    """None, one tag or several, as a list."""
    if tags is None:
        return []
    return list(tags) if isinstance(tags, Iterable) and not isinstance(tags, str) else [tags]


class Tags(MutableSet[SpecMetadata]):
    """The set behind ``spec.metadata``."""

    def __init__(self, tags: Any = None) -> None:
        self._tags: frozenset[SpecMetadata] = frozenset()
        # A guess stays a guess through wrappers, so that a doubtful one can still be reported.
        self._guessed = False
        if tags is not None:
            self.update(tags)
            self._guessed = isinstance(tags, Tags) and tags._guessed

    def add(self, value: SpecMetadata | str) -> None:
        tag = as_tag(value)
        kept = self._tags if tag is SpecMetadata.ACTION else self._tags & {SpecMetadata.ACTION}
        self._tags, self._guessed = kept | {tag}, False

    def update(self, tags: Any) -> None:
        for tag in [as_tag(tag) for tag in listed(tags)]:
            self.add(tag)

    def discard(self, value: SpecMetadata | str) -> None:
        self._tags -= {as_tag(value)}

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
