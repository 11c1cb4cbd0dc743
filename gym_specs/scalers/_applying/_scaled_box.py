"""The space of standardized values, by which SB3's ``load`` notices missing statistics.

Saved models name this class and hold its ``_source`` as a number, so both are a stored format.
"""

from __future__ import annotations

from typing import Any

from gymnasium import Space, spaces

from gym_specs import _tree
from gym_specs.scalers._statistics._store import Statistics

_NESTED = (spaces.Dict, spaces.Tuple)


class _Source:
    """The statistics behind a space. A copy follows them too, and a pickle keeps their count."""

    def __init__(self, statistics: Statistics) -> None:
        self.statistics = statistics

    @property
    def count(self) -> int:
        """The values behind each statistic. Given ones count as at least one."""
        summary = self.statistics.last_valid().summary
        return 0 if summary is None else max(summary.count, 1)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Source:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (self.count,)


class ScaledBox(spaces.Box):
    """Equals the plain Box. But a saved one differs from one whose scaler has started afresh.

    SB3 compares the spaces when it loads a model, and shows both if they differ.
    """

    _source: _Source | int = 0

    def _lacks_statistics_of(self, other: object) -> bool:
        source, saved = self._source, getattr(other, "_source", None)
        if not (isinstance(source, _Source) and isinstance(saved, int)):
            return False
        return source.count < saved and not source.statistics.last_valid().frozen

    def __eq__(self, other: object) -> bool:
        if isinstance(other, ScaledBox) and (
            self._lacks_statistics_of(other) or other._lacks_statistics_of(self)
        ):
            return False
        return super().__eq__(other)

    def __repr__(self) -> str:
        if not (isinstance(self._source, int) and self._source):
            return super().__repr__()
        return (
            f"{super().__repr__()} [saved behind a ScaleObservation with statistics of "
            f"{self._source} values, which SB3 does not keep: give the new wrapper that scaler, as "
            "load_scaler() reads it, or train with sb3.make]"
        )


def link_boxes(space: Space, statistics: dict[_tree.Path, Statistics]) -> None:
    """Tell the Box at each of these paths its statistics. The space is changed in place."""
    for path, own in statistics.items():
        box: Any = space
        for key in path:
            box = _tree.get(box.spaces, (key,)) if isinstance(box, _NESTED) else None
        if type(box) in (spaces.Box, ScaledBox):
            box.__class__, box._source = ScaledBox, _Source(own)
