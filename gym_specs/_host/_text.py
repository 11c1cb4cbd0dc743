"""Encodes strings as fixed-length ids, padded with 0, that are the same in every process."""

from __future__ import annotations

from collections.abc import Iterable
from reprlib import repr as brief
from typing import Any

MAX_TEXT_LENGTH = 2**24


def _checked_length(length: int) -> int:
    if length > MAX_TEXT_LENGTH:
        raise ValueError(
            f"Every string is padded to its longest, which may be {MAX_TEXT_LENGTH:,} ids, got "
            f"{length:,}. Lower the max_length of the Text, or text_length."
        )
    return length


def check_text(text: object, charset: str, min_length: int, max_length: int) -> None:
    """Raise unless ``text`` is a member of a Text space with these arguments."""
    if not isinstance(text, str) or not min_length <= len(text) <= max_length:
        raise ValueError(
            f"Expected a string of {min_length} to {max_length} characters, got {brief(text)}."
        )
    if unknown := set(text).difference(charset):
        raise ValueError(f"{brief(text)} has {sorted(unknown)}, which charset does not.")


class CharacterIds:
    """Encodes a character as its position in the sorted charset, counted from 1."""

    def __init__(self, charset: Iterable[str], min_length: int, max_length: int) -> None:
        self._charset, self._min_length = "".join(sorted(set(charset))), min_length
        self._ids = {character: n for n, character in enumerate(self._charset, 1)}
        self.length, self.highest = _checked_length(max_length), len(self._charset)

    def __call__(self, text: str) -> list[int]:
        check_text(text, self._charset, self._min_length, self.length)
        return [self._ids[character] for character in text] + [0] * (self.length - len(text))

    def text(self, ids: list[int]) -> str:
        """The string that has these ids."""
        return "".join(self._charset[n - 1] for n in ids if n)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if (spec := vars(self).pop("_spec", None)) is not None:  # A pickle of 0.2.0 or before.
            self._charset, self._min_length = spec.charset, spec.min_length


class ByteIds:
    """Encodes strings of an unknown charset: the id of each UTF-8 byte is its value plus 1."""

    highest = 0xF4 + 1  # No byte of UTF-8 is above 0xF4.

    def __init__(self, length: int) -> None:
        self.length = _checked_length(length)

    def __call__(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"Expected a string, got {brief(text)}.")
        data = text.encode()
        if len(data) > self.length:
            raise ValueError(
                f"{brief(text)} has {len(data)} bytes, more than text_length={self.length}. "
                "Pass a larger text_length."
            )
        return [byte + 1 for byte in data] + [0] * (self.length - len(data))

    def text(self, ids: list[int]) -> str:
        """The string that has these ids."""
        return bytes(n - 1 for n in ids if n).decode()
