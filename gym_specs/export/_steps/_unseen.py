"""A leaf that training shows, and that no agent is given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gym_specs._tree import Value
from gym_specs.pipeline import Origins, Step
from gym_specs.specs import Spec


@dataclass(frozen=True, eq=False)
class AddUnseen(Step):
    """Adds a key to a dict, with None for its value, as for a leaf that is dropped later."""

    works_by_leaf = True

    key: str
    leaf: Spec

    def output_spec(self, spec: Spec) -> Spec:
        result: Any = spec.clone()
        result[self.key] = self.leaf.clone()
        return result

    def encode(self, x: Value) -> Value:
        return {**x, self.key: None}

    def decode(self, y: Value) -> Value:
        return {key: part for key, part in y.items() if key != self.key}

    def origins(self, spec: Spec) -> Origins:
        return {**{path: (path,) for path in spec.paths()}, (self.key,): ()}
