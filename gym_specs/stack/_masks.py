"""The way of an action mask from the environment to a wrapper further out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gym_specs import _tree
from gym_specs._arrays import Array, as_numbers
from gym_specs._host._masks import METHOD, FlatMask
from gym_specs._host._structure import Structure
from gym_specs._host._structured_masks import mask_layout
from gym_specs.convert._internal import plain_space
from gym_specs.pipeline.actions import MaskTranslation
from gym_specs.specs import Spec


class MaskSource(NamedTuple):
    """Where ``mask=`` finds the environment's mask."""

    name: str
    # The path of the observation that holds it, if one does.
    key: _tree.Path | None
    structure: Structure | None = None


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
        self.source, self.key, structure = source or MaskSource(METHOD, None)
        #: Whether training read it strictly, as ``mask=`` does.
        self.is_checked = source is not None
        self._layout = mask_layout(plain_space(spec), structure)
        # The steps of a structure read the environment's flags as they are.
        self._translations = list(translations) if structure is None else []
        #: The number of flags in the environment's flat mask.
        self.width = self._layout.width

    @property
    def layout(self) -> FlatMask:
        """What reads the environment's masks. Pickles hold it under its private name."""
        return self._layout

    def translate(self, mask: Array) -> Array:
        """The flags of the adapted action, from flat masks with any leading axes."""
        allowed = as_numbers(mask) != 0
        for translation in self._translations:
            allowed = translation(allowed)
        return allowed
