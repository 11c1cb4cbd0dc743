"""The two steps with which an agent finds that ``selects=`` has chosen padding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gym_specs._arrays import BOOL, cast
from gym_specs._tree import Value
from gym_specs.pipeline import Context, Origins, Passing
from gym_specs.specs import Spec
from gym_specs.wrappers import SelectElements


class _Watching(Passing):
    """Changes neither the values nor their spec."""

    works_by_leaf = True

    def origins(self, spec: Spec) -> Origins:
        return {path: (path,) for path in spec.paths()}


@dataclass(frozen=True, eq=False)
class NoteRows(_Watching):
    """Keeps the masks with these keys for :class:`FlagPadding`, unless a later step drops one."""

    keys: tuple[str, ...]

    def encode_in(self, x: Value, context: Context) -> Value:
        rows = {key: cast(x[key], BOOL) for key in self.keys if x[key] is not None}
        context.present_rows.append(rows if len(rows) == len(self.keys) else {})
        return x


@dataclass(frozen=True, eq=False)
class FlagPadding(_Watching):
    """Notes the rows whose action the wrapper's ``step`` would refuse."""

    wrapper: SelectElements

    def decode_in(self, y: Value, context: Context) -> Value:
        if context.present_rows and (rows := context.present_rows.pop()):
            context.padding_flags.append(self.wrapper._chooses_padding(rows, y))
        return y

    def to_config(self) -> dict[str, Any]:
        """Enough to compare it with another. No file holds it."""
        return {"type": type(self).__name__, "params": self.wrapper._saved_kwargs}
