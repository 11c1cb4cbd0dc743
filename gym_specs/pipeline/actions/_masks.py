"""The flat mask of an action spec."""

from __future__ import annotations

from gym_specs._host._masks import FlatMask
from gym_specs.convert._internal import plain_space
from gym_specs.specs import Spec

# The key of the mask in an adapted observation, and of a bare observation beside it.
MASK_KEY, BARE_KEY = "action_mask", "observation"


class MaskLayout(FlatMask):
    """A :class:`FlatMask` that is made from a spec, and is pickled as that."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(plain_space(spec))
        self.spec = spec

    def __getstate__(self) -> dict[str, Spec]:
        return {"spec": self.spec}

    def __setstate__(self, state: dict[str, Spec]) -> None:
        MaskLayout.__init__(self, state["spec"])
