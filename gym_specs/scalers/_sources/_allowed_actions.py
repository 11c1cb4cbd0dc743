"""Random actions that an adapted environment accepts, under ``mask=`` and ``selects=``."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
from gymnasium import Space

from gym_specs import _tree
from gym_specs._arrays import Shape, as_array
from gym_specs._host._segments import Segments
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import packing_of
from gym_specs.pipeline.actions import (
    MASK_KEY,
    SELECTED_BY,
    choosable,
    forks_in,
    present_slots,
    sizes_of,
)
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import CategoricalBase, Ranged


class AllowedActions:
    """Draws flat actions that choose neither what the observation's mask forbids, nor padding.

    :param space: the space of one action: choices, or a score Box.
    :param has_mask: whether the observation has the leaf of an action mask.
    :param selected: the ``meta`` of each mask whose rows the action chooses from, by its path.
    """

    def __init__(
        self, space: Space, has_mask: bool, selected: dict[_tree.Path, dict[str, Any]]
    ) -> None:
        self._spec = cast(Ranged, from_space(space))
        self._has_mask, self._selected = has_mask, selected
        self._forks = forks_in(selected.values())
        self._segments = Segments(packing_of(space).get("sizes") or sizes_of(self._spec))

    @staticmethod
    def of(space: Space, observation: Spec) -> AllowedActions | None:
        """Those of an environment, or None if any sample of its action space will do."""
        # A frame stack drops the tag of the mask, and the action space still has it on record.
        tag = None if packing_of(space).get("masked") else SpecMetadata.MASK
        has_mask = (MASK_KEY,) in observation.paths(tag)
        leaves = _tree.leaves(observation)
        selected = {path: leaf.meta for path, leaf in leaves if SELECTED_BY in leaf.meta}
        if not has_mask and not selected:
            return None
        has_choices = "sizes" in packing_of(space) or isinstance(from_space(space), CategoricalBase)
        return AllowedActions(space, has_mask, selected) if has_choices else None

    def sample(self, space: Space, observation: Value, batch: Shape) -> Value:
        """One member of a seeded space, which is itself a batch if ``batch`` is given."""
        spec, segments = self._spec, self._segments
        present = self._present(observation, batch)
        is_scores = not isinstance(spec, CategoricalBase)
        is_one_index = not is_scores and segments.choices > 1 and not spec.ndim
        if is_one_index:
            present = self._by_whole_action(present)
            segments = Segments([present.shape[-1]])
        mask = np.ones_like(present)
        if self._has_mask:
            mask = _newest(observation[MASK_KEY], batch, segments.slots)
        allowed = choosable(segments, present, mask, [] if is_one_index else self._forks)
        if is_scores:
            scores = space.np_random.uniform(-1, 1, (*batch, segments.width))
            return segments.obey(scores, allowed).astype(space.dtype)
        picks = segments.best(space.np_random.random(allowed.shape), allowed)
        return (picks.reshape(batch + spec._shape) + spec._low).astype(space.dtype)[()]

    def _by_whole_action(self, present: np.ndarray) -> np.ndarray:
        """For one index that counts through all choices: whether it takes no padding."""
        segments = self._segments
        usable = segments.or_all(choosable(segments, present, None, self._forks))
        choices = np.indices(segments.options).reshape(segments.choices, -1).T
        is_taken = np.ones(choices.shape, bool)
        for segment, branch, option in reversed(self._forks):
            is_taken[:, segment] = is_taken[:, branch] & (choices[:, branch] == option)
        is_usable = usable[..., choices + segments.constants.numpy.offsets]
        return np.asarray((is_usable | ~is_taken).all(-1))

    def _present(self, observation: Value, batch: Shape) -> np.ndarray:
        """The flags of all slots, which are false for those that would choose padding."""
        rows = {
            segment: _newest(_tree.get(observation, path), batch, self._segments.sizes[segment])
            for path, meta in self._selected.items()
            for segment in meta[SELECTED_BY]
        }
        if not rows:
            return np.ones((*batch, self._segments.slots), bool)
        return present_slots(self._segments, rows)


def _newest(mask: Value, batch: tuple[int, ...], width: int) -> np.ndarray:
    """The flags of a mask, and of stacked frames those of the newest."""
    return np.reshape(as_array(mask), (*batch, -1))[..., -width:] > 0
