"""The way of an action mask from the environment to a wrapper further out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gym_specs import _tree
from gym_specs._arrays import Array, as_numbers
from gym_specs._host._masks import METHOD
from gym_specs.pipeline.actions import MaskLayout, MaskTranslation
from gym_specs.specs import Spec


class MaskSource(NamedTuple):
    """Where ``mask=`` finds the environment's mask."""

    name: str
    # The path of the observation that holds it, if one does.
    key: _tree.Path | None


class MaskRoute:
    """From the environment's own mask to the flags of an adapted action.

    :param spec: the action for which the environment gives its masks.
    :param source: where ``mask=`` finds them. Without one, they come from ``action_masks()``.
    :param translations: those of the wrappers that pack the action, from the inside out.
    """

    def __init__(
        self,
        spec: Spec,
        source: MaskSource | None = None,
        translations: Sequence[MaskTranslation] = (),
    ) -> None:
        self.spec = spec
        self.source, self.key = source or MaskSource(METHOD, None)
        #: Whether training read it strictly, as ``mask=`` does.
        self.is_checked = source is not None
        self._translations, self._layout = list(translations), MaskLayout(spec)
        #: The number of flags in the environment's flat mask.
        self.width = self._layout.width

    def translate(self, mask: Array) -> Array:
        """The flags of the adapted action, from flat masks with any leading axes."""
        allowed = as_numbers(mask) != 0
        for translation in self._translations:
            allowed = translation(allowed)
        return allowed

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """A random flat mask that allows some action."""
        segments = self._layout.segments()
        kept = segments.one_hot(rng.integers(segments.options))
        return kept | (rng.random(self.width) < 0.5)
