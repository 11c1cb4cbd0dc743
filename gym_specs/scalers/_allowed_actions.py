"""Random actions that an adapted environment accepts, under ``mask=`` and ``selects=``."""

from __future__ import annotations

from typing import cast

import numpy as np
from gymnasium import Space

from gym_specs import _tree
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import packing_of
from gym_specs.pipeline.actions import MASK_KEY, Segments, sizes_of
from gym_specs.pipeline.padding import SELECTED_BY
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import CategoricalBase, Ranged


class AllowedActions:
    """Draws flat actions that choose neither what the observation's mask forbids, nor padding.

    :param space: the space of one action: choices, or a score Box.
    :param has_mask: whether the observation has the leaf of an action mask.
    :param selected: for each segment that is an index into rows, the path of their mask.
    """

    def __init__(self, space: Space, has_mask: bool, selected: dict[int, _tree.Path]) -> None:
        self._spec = cast(Ranged, from_space(space))
        self._has_mask, self._selected = has_mask, selected
        self._segments = Segments(packing_of(space).get("sizes") or sizes_of(self._spec))

    @staticmethod
    def of(space: Space, observation: Spec) -> AllowedActions | None:
        """Those of an environment, or None if any sample of its action space will do."""
        has_mask = (MASK_KEY,) in observation.paths(SpecMetadata.MASK)
        selected = {
            segment: path
            for path, leaf in _tree.leaves(observation)
            for segment in leaf.meta.get(SELECTED_BY, ())
        }
        if not has_mask and not selected:
            return None
        has_choices = "sizes" in packing_of(space) or isinstance(from_space(space), CategoricalBase)
        return AllowedActions(space, has_mask, selected) if has_choices else None

    def sample(self, space: Space, observation: Value, batch: tuple[int, ...]) -> Value:
        """One member of a seeded space, which is itself a batch if ``batch`` is given."""
        spec, segments = self._spec, self._segments
        present = self._without_padding(observation, batch)
        is_scores = not isinstance(spec, CategoricalBase)
        if not is_scores and segments.choices > 1 and not spec.ndim:  # One index for all choices.
            choices = np.indices(segments.options).reshape(segments.choices, -1).T
            present = np.asarray(present[..., choices + segments.constants.numpy.offsets].all(-1))
            segments = Segments([len(choices)])
        allowed = present
        if self._has_mask:
            mask = _newest(observation[MASK_KEY], batch, segments.slots)
            allowed = mask & segments.or_all(mask & present)
        if is_scores:
            scores = space.np_random.uniform(-1, 1, (*batch, segments.width))
            return segments.obey(scores, allowed).astype(space.dtype)
        picks = segments.best(space.np_random.random(allowed.shape), allowed)
        return (picks.reshape(batch + spec._shape) + spec._low).astype(space.dtype)[()]

    def _without_padding(self, observation: Value, batch: tuple[int, ...]) -> np.ndarray:
        sizes = self._segments.sizes
        present = np.ones((*batch, self._segments.slots), bool)
        for segment, path in self._selected.items():
            start, size = sizes[:segment].sum(), sizes[segment]
            present[..., start : start + size] = _newest(_tree.get(observation, path), batch, size)
        return self._segments.or_all(present)


def _newest(mask: Value, batch: tuple[int, ...], width: int) -> np.ndarray:
    """The flags of a mask, and of stacked frames those of the newest."""
    return np.reshape(mask, (*batch, -1))[..., -width:] > 0
