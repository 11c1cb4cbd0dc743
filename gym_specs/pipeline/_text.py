"""Strings as ids of a fixed length, padded with 0, that are the same in every process."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from reprlib import repr as brief

import numpy as np
from torch import Tensor

from gym_specs import specs
from gym_specs._arrays import Array, as_array, cast, leading_axes
from gym_specs._tree import Value
from gym_specs.pipeline._step import Step
from gym_specs.specs import Spec

MAX_TEXT_LENGTH = 2**24


def _checked_length(length: int) -> int:
    if length > MAX_TEXT_LENGTH:
        raise ValueError(
            f"Every string is padded to its longest, which may be {MAX_TEXT_LENGTH:,} ids, got "
            f"{length:,}. Lower the max_length of the Text, or text_length."
        )
    return length


class CharacterIds:
    """A character's id is its position in the sorted charset, counted from 1."""

    def __init__(self, spec: specs.Text) -> None:
        self._spec = spec
        self._ids = {character: n for n, character in enumerate(spec.charset, 1)}
        self.length, self.highest = _checked_length(spec.max_length), len(spec.charset)

    def __call__(self, text: str) -> list[int]:
        self._spec._check_one(text)
        return [self._ids[character] for character in text] + [0] * (self.length - len(text))

    def text(self, ids: list[int]) -> str:
        """The string that has these ids."""
        return "".join(self._spec.charset[n - 1] for n in ids if n)


class ByteIds:
    """For strings of an unknown charset: each UTF-8 byte, plus 1."""

    highest = 0xF4 + 1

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


@dataclass(frozen=True, eq=False)
class TextIds(Step):
    """A string to ``length`` ids: of its characters in ``charset``, or else of its UTF-8 bytes.

    A batch of strings is a list, a tuple or an array. A tensor is taken to hold ids already.
    """

    runs_on_host = True

    length: int
    charset: str | None = None
    min_length: int = 0

    @staticmethod
    def of(spec: Spec, text_length: int) -> TextIds:
        """The step for a spec of strings. ``text_length`` serves if the spec states no length."""
        if isinstance(spec, specs.Text):
            return TextIds(spec.max_length, "".join(spec.charset), spec.min_length)
        return TextIds(text_length)

    def output_spec(self, spec: Spec) -> Spec:
        highest = self._alphabet.highest
        return specs.Bounded(
            0, highest, self.length, dtype=self._dtype, metadata="text", meta=spec.meta
        )

    def encode(self, x: Value) -> Array:
        if isinstance(x, Tensor):
            return cast(x, self._dtype)
        if isinstance(x, str):
            return np.array(self._alphabet(x), self._dtype)
        strings = np.array(x, dtype=object)
        rows = np.array([self._alphabet(string) for string in strings.flat], self._dtype)
        return rows.reshape(*strings.shape, self.length)

    def decode(self, y: Array) -> Value:
        """A string, or an array of them. A tensor passes."""
        if isinstance(y, Tensor):
            return y
        ids = as_array(y)
        batch = leading_axes(ids.shape, (self.length,))
        strings = [self._alphabet.text(ids[index].tolist()) for index in np.ndindex(batch)]
        return np.array(strings, dtype=object).reshape(batch)[()]

    @cached_property
    def _alphabet(self) -> CharacterIds | ByteIds:
        if self.charset is None:
            return ByteIds(self.length)
        return CharacterIds(
            specs.Text(self.length, min_length=self.min_length, charset=self.charset)
        )

    @cached_property
    def _dtype(self) -> np.dtype:
        # Bytes that reach 255 could pass for an image.
        return np.dtype(np.uint8 if self._alphabet.highest < 255 else np.int32)
