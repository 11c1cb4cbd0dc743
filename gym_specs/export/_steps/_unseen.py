"""A leaf that training shows, and that no agent is given."""

from __future__ import annotations

from dataclasses import dataclass

from gym_specs._tree import Value
from gym_specs.pipeline import AddsKey
from gym_specs.specs import Spec


@dataclass(frozen=True, eq=False)
class AddUnseen(AddsKey):
    """Adds a key to a dict, with None for its value, as for a leaf that is dropped later."""

    key: str
    leaf: Spec

    def added(self) -> tuple[str, Spec]:
        return self.key, self.leaf.clone()

    def encode(self, x: Value) -> Value:
        return {**x, self.key: None}
