"""Idle rows: what SB3 is shown in the place of a simulator's filler step."""

from __future__ import annotations

from reprlib import repr as brief

import numpy as np

from gym_specs import _tree
from gym_specs._tree import Value
from gym_specs.pipeline import IDLE_KEY, AddIdleFlag, Pipeline, recorded_target
from gym_specs.specs import Spec
from gym_specs.wrappers._internal import into_dict

Batch = dict[str, np.ndarray]


class IdleRows:
    """Adds the flag to observations, and makes up the rest of an idle row.

    :param spec: the adapted observation.
    :param masks: the paths of its action masks, which allow everything in an idle row.
    :ivar pipeline: the way from ``spec`` to what SB3 sees, for a row that is not idle.
    """

    def __init__(self, spec: Spec, masks: list[_tree.Path]) -> None:
        moved = into_dict(spec, IDLE_KEY, "Rename it")
        adding = AddIdleFlag.of(moved.target)
        self.pipeline = Pipeline(spec, [*moved.steps, adding])
        self.spec = adding.output_spec(recorded_target(moved))
        self._masks = masks

    def with_flag(self, batch: Value) -> Batch:
        """A batch of real observations, which shares their memory."""
        return self.pipeline.encode(batch)

    def make_idle(self, batch: Batch, rows: np.ndarray, acted_on: Batch) -> None:
        """Give some rows what was last acted on, since a last observation may hold NaN."""
        for key, leaf in batch.items():
            leaf[rows] = acted_on[key][rows]
        for path in (*self._masks, (IDLE_KEY,)):
            _tree.get(batch, path)[rows] = 1


class IdleInfo(dict):
    """The ``info`` of an idle row. It stops a wrapper that would report the row as an episode."""

    def copy(self) -> IdleInfo:
        return IdleInfo(self)

    def __setitem__(self, key: str, value: object) -> None:
        if key == "episode":
            raise ValueError(
                "VecMonitor would count each idle row as an episode. Leave it out: the VecEnv of "
                "sb3.adapt reports the real ones itself."
            )
        super().__setitem__(key, value)


def check_idle_rows(given: object) -> None:
    if given not in (None, "keep", "skip"):
        raise ValueError(f'idle_rows= must be None, "keep" or "skip", got {brief(given)}.')


def entropy_error(row: int) -> ValueError:
    return ValueError(
        f"Row {row} is idle, and SAC, TQC and CrossQ would count it when they tune their entropy, "
        "which then ends too low. Train with sb3.make, which leaves idle rows out. With another "
        "algorithm, name it as algorithm= when you adapt the environment. For a fixed ent_coef, an "
        'evaluation or an older model, pass idle_rows="keep" there.'
    )
