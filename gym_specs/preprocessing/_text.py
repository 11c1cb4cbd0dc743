"""Strings as ids of a fixed length, padded with 0, that are the same in every process."""

from __future__ import annotations

from reprlib import repr as brief
from typing import Any

from gym_specs.specs import Text


class CharacterIds:
    """A character's id is its position in the sorted charset, counted from 1."""

    def __init__(self, spec: Text) -> None:
        self._spec = spec
        self._ids = {character: n for n, character in enumerate(spec.charset, 1)}
        self.length, self.highest = spec.max_length, len(spec.charset)

    def __call__(self, text: Any) -> list[int]:
        self._spec._check_one(text)
        return [self._ids[character] for character in text] + [0] * (self.length - len(text))


class ByteIds:
    """For strings of an unknown charset: each UTF-8 byte, plus 1."""

    highest = 0xF4 + 1

    def __init__(self, length: int) -> None:
        self.length = length

    def __call__(self, text: Any) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"Expected a string, got {brief(text)}.")
        data = text.encode()
        if len(data) > self.length:
            raise ValueError(
                f"{brief(text)} has {len(data)} bytes, more than text_length={self.length}. "
                "Pass a larger text_length."
            )
        return [byte + 1 for byte in data] + [0] * (self.length - len(data))
