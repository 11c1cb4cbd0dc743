"""The action masks of a batch, from wherever its simulator keeps them."""

from __future__ import annotations

from collections.abc import Mapping
from reprlib import repr as brief

import numpy as np

from gym_specs import _tree
from gym_specs._arrays import Array, as_array, device_of, library, to_device
from gym_specs._tree import Function, Value
from gym_specs.wrappers._batch._rows import FINAL_INFO, UNCHECKED_ROWS, Finals, Info
from gym_specs.wrappers._batch._simulator import Simulator
from gym_specs.wrappers._masks import ReadMask


class BatchMasks:
    """Does for all rows what a ``ReadMask`` does for one, and translates the flags.

    :ivar allowed: the newest flags of the adapted action, one row for each environment.
    """

    allowed: Array

    def __init__(self, reader: ReadMask, translate: Function, simulator: Simulator) -> None:
        self._reader, self._simulator = reader, simulator
        self._name, self._layout = reader._name, reader._layout
        self._translate = translate
        self.is_from_method = not reader.key and simulator.has_method(self._name)
        self._flat: Array = np.ones((simulator.size, self._layout.width), bool)

    def read(self, observations: Value, info: Info, over: Array | None) -> None:
        """Take a step's masks. Rows whose episode is ``over`` may lack one, or allow nothing."""
        flat, unchecked = self._given(observations, info, over), info.get(UNCHECKED_ROWS)
        self._take(flat if unchecked is None else flat | unchecked[:, None], over)

    def read_after_reset(self, observations: Value, info: Info, rows: Array) -> None:
        """Take those of the rows that were reset."""
        flat = self._given(observations, info, ~rows)
        is_new, old = (to_device(x, device_of(flat)) for x in (rows, self._flat))
        self._take(library(flat).where(is_new[:, None], flat, old), ~rows)

    def of_finals(self, finals: Finals, batch: Value, info: Info) -> Array:
        """The flags for a batch of last observations. A method cannot tell, so all is allowed."""
        size = self._simulator.size
        if self._reader.key:
            count = int(finals.flags.sum()) if finals.are_objects else size
            return self._translate(self._checked(_tree.get(batch, self._reader.key), count))
        given = None if self.is_from_method else info.get(FINAL_INFO)
        if given is None or isinstance(given, Mapping):
            flat = self._from_info(given or {}, np.ones(size, bool))
        else:
            flat = self._checked([(one or {}).get(self._name) for one in given], size)
        if finals.are_objects:
            return self._translate(flat[to_device(np.flatnonzero(finals.flags), device_of(flat))])
        return self._translate(flat)

    def of_rows(self, masks: list[Value]) -> Array:
        """The flags for a list of the environment's own masks."""
        return self._translate(self._checked(masks, len(masks)))

    def _take(self, flat: Array, over: Array | None) -> None:
        with _tree.at((self._name,)):
            self._layout.require_actions(flat, over)
        self._flat, self.allowed = flat, self._translate(flat)

    def _given(self, observations: Value, info: Info, over: Array | None) -> Array:
        size = self._simulator.size
        if self._reader.key:
            return self._checked(_tree.get(observations, self._reader.key), size)
        if self.is_from_method:
            return self._checked(self._simulator.call_for_batch(self._name), size)
        return self._from_info(info, over)

    def _from_info(self, info: Mapping[str, Value], over: Array | None) -> Array:
        size, given = self._simulator.size, info.get(self._name)
        has_one = np.zeros(size, bool) if given is None else info.get(f"_{self._name}")
        flat = self._checked(_without_flags(given), size)
        if has_one is None:
            return flat
        lacks_one = ~as_array(has_one).astype(bool)
        if not lacks_one.any():
            return flat
        if (unexcused := lacks_one if over is None else lacks_one & ~as_array(over)).any():
            raise ValueError(
                f"mask={self._name!r} is no key of the observation, no method without arguments, "
                f"and no key of the info of row {unexcused.argmax()}, which has at most "
                f"{brief(list(info))}. Name one of these."
            )
        return flat | to_device(lacks_one, device_of(flat))[:, None]

    def _checked(self, masks: Value, size: int) -> Array:
        with _tree.at((self._name,)):
            try:
                flat = self._layout.read_batch(masks, size, is_laid_out=not self.is_from_method)
            except ValueError as error:
                self._reader._blame_any_scaling(error)
                raise
        if self._reader._doubts_order and masks is not None and _tree.members(masks) is None:
            self._reader._warn_once_of_order(masks[0])
        return flat


def _without_flags(value: Value) -> Value:
    """A nested entry of a batch's ``info``, less the keys that say which rows have each part."""
    if not isinstance(value, Mapping):
        return value
    flags = {f"_{key}" for key in value}
    return {key: _without_flags(part) for key, part in value.items() if key not in flags}
