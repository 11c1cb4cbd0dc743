"""A Sequence action as arrays with one entry for each element of the observation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import Space
from torch import Tensor

from gym_specs import _tree, specs
from gym_specs._arrays import row_at
from gym_specs._host._branches import select_branches
from gym_specs._tree import Value
from gym_specs.convert._internal import plain_space
from gym_specs.pipeline import Context, Step
from gym_specs.pipeline.padding import Pad
from gym_specs.specs import Spec


@dataclass(frozen=True, eq=False)
class OpenSequence(Step):
    """One Sequence to ``{"elements", "mask"}`` of ``length`` rows. A decoded batch is a list.

    Tensors are in the open form already, and pass.
    """

    runs_on_host = True

    spec: specs.Sequence
    length: int

    def output_spec(self, spec: Spec) -> Spec:
        return self._pad.output_spec(spec)

    def encode(self, x: Value) -> Value:
        return self._pad.encode(x)

    def decode(self, y: Value) -> Value:
        if isinstance(y["mask"], Tensor):
            return y
        if np.ndim(y["mask"]) == 1:
            return select_branches(self._space, y)
        return [self.decode(row_at(y, position)) for position in range(len(y["mask"]))]

    @cached_property
    def _pad(self) -> Pad:
        return Pad(self.spec, {"": (self.length, self.length)})

    @cached_property
    def _space(self) -> Space:
        return plain_space(self.spec)


@dataclass(frozen=True, eq=False)
class CountByRows(Step):
    """Leaves out the mask of an open Sequence, since the observation's mask ``key`` tells it.

    So only ``decode_in`` can put it back.
    """

    key: str

    def output_spec(self, spec: Spec) -> Spec:
        return _tree.get(spec, ("elements",))

    def encode(self, x: Value) -> Value:
        return x["elements"]

    def encode_in(self, x: Value, context: Context) -> Value:
        context.present_rows.setdefault(self.key, x["mask"])
        return x["elements"]

    def decode(self, y: Value) -> Value:
        return self.decode_in(y, Context())

    def decode_in(self, y: Value, context: Context) -> Value:
        if self.key not in context.present_rows:
            raise ValueError(
                "A Sequence action has an entry for each element of its observation. Pass the "
                "observations that these actions answer, as observations=."
            )
        present = context.present_rows[self.key]
        # ONNX cannot give the value of an input the name of an output too.
        return {"elements": y, "mask": present.clone() if isinstance(present, Tensor) else present}
