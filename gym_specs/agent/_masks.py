"""From the masks that a caller gives to a program's input."""

from __future__ import annotations

import numpy as np

from gym_specs import _tree
from gym_specs._arrays import as_array
from gym_specs._host._masks import FlatMask, as_rows
from gym_specs._tree import Value
from gym_specs.agent._manifest import Mask

NOT_OBEYED = (
    "This agent was trained without masks, and would not obey one. Leave the mask out, or train on "
    "sb3.adapt(env, mask=...)."
)


class MaskReader:
    """Reads the mask that is given, or else the one in the observation."""

    def __init__(self, mask: Mask) -> None:
        self._flat, self._key, self._is_loose = FlatMask(mask.space), mask.key, mask.is_loose

    def one(self, observation: Value, mask: Value) -> np.ndarray:
        """The flags for one observation, as a batch of one."""
        if mask is not None:
            return self._read(mask)[None]
        with _tree.at(self._key or ()):
            return self._flat.read(self._found_in(observation))[None]

    def batch(self, observations: Value, masks: Value, size: int) -> np.ndarray:
        """The flags for a batch. An error names the row."""
        with _tree.at(self._key if masks is None and self._key else ()):
            given = self._found_in(observations) if masks is None else masks
            if self._is_loose and (rows := as_rows(given, size, self._flat.width)) is not None:
                return rows
            flat = as_array(self._flat.read_batch(given, size))
            if not self._is_loose:
                self._flat.require_actions(flat)
        return flat

    def _read(self, mask: Value) -> np.ndarray:
        if self._is_loose and (rows := as_rows(mask, 1, self._flat.width)) is not None:
            return rows[0]
        return self._flat.read(mask, may_be_empty=self._is_loose)

    def _found_in(self, observation: Value) -> Value:
        if self._key is None:
            raise ValueError(
                "This agent was trained with masks. Pass the environment's own at each step, as "
                'in agent(observation, mask=info["action_mask"]), or as action_masks= of predict.'
            )
        if _tree.find_by_keys(observation, self._key) is None:
            raise ValueError("This key is missing. Give the mask there, or as mask=.")
        return _tree.get(observation, self._key)
