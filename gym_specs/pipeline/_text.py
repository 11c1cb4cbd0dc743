"""The step from strings to their ids."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from gym_specs import specs
from gym_specs._arrays import Array, as_array, cast, leading_axes
from gym_specs._host._text import ByteIds, CharacterIds
from gym_specs._tree import Value
from gym_specs.pipeline._step import Step
from gym_specs.specs import Spec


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
        return CharacterIds(self.charset, self.min_length, self.length)

    @cached_property
    def _dtype(self) -> np.dtype:
        # Bytes that reach 255 could pass for an image.
        return np.dtype(np.uint8 if self._alphabet.highest < 255 else np.int32)
