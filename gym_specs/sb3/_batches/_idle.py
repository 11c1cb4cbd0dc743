"""Idle rows: what SB3 is shown in the place of a simulator's filler step."""

from __future__ import annotations

import numpy as np

from gym_specs import _config, _tree
from gym_specs._tree import Value
from gym_specs.pipeline import IDLE_KEY, AddIdleFlag, Pipeline, recorded_target
from gym_specs.specs import Spec
from gym_specs.wrappers._internal import into_dict

_MOST_IDLE_SHARE = 0.2
# Before that many steps, the share says little.
_FEWEST_STEPS = 32

Batch = dict[str, np.ndarray]


class IdleRows:
    """Adds the flag to observations, and makes up the rest of an idle row.

    :param spec: the adapted observation.
    :param masks: the paths of its action masks, which allow everything in an idle row.
    :param warns: say once if many rows are idle.
    :ivar pipeline: the way from ``spec`` to what SB3 sees, for a row that is not idle.
    """

    def __init__(self, spec: Spec, masks: list[_tree.Path], warns: bool) -> None:
        moved = into_dict(spec, IDLE_KEY, "Rename it")
        adding = AddIdleFlag.of(moved.target)
        self.pipeline = Pipeline(spec, [*moved.steps, adding])
        self.spec = adding.output_spec(recorded_target(moved))
        self._masks, self._warns = masks, warns
        self._steps = self._rows = self._idle_rows = 0

    def with_flag(self, batch: Value) -> Batch:
        """A batch of real observations, which shares their memory."""
        return self.pipeline.encode(batch)

    def make_idle(self, batch: Batch, rows: np.ndarray, acted_on: Batch) -> None:
        """Give some rows what was last acted on, since a last observation may hold NaN."""
        for key, leaf in batch.items():
            leaf[rows] = acted_on[key][rows]
        for path in (*self._masks, (IDLE_KEY,)):
            _tree.get(batch, path)[rows] = 1

    def count(self, are_idle: np.ndarray) -> None:
        """Note one step of all rows."""
        if not self._warns:
            return
        self._steps, self._rows = self._steps + 1, self._rows + len(are_idle)
        self._idle_rows += int(are_idle.sum())
        if self._steps >= _FEWEST_STEPS and self._idle_rows > _MOST_IDLE_SHARE * self._rows:
            self._warns = False
            _config.warn(
                f"{self._idle_rows / self._rows:.0%} of the rows were idle, and they count when "
                "SAC and its kin tune their entropy. Give those a fixed ent_coef. With any other "
                "algorithm, name it as algorithm= when you adapt the environment."
            )
