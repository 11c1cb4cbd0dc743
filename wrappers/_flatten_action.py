from __future__ import annotations

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _tree, specs
from gym_specs._arrays import Array, Constants, as_array, cast, check_shape
from gym_specs.convert import action_spec, to_space
from gym_specs.pipeline._rules import has_awkward_indices
from gym_specs.specs import Spec
from gym_specs.specs._categorical import CategoricalBase
from gym_specs.specs._containers import Container
from gym_specs.specs._numeric import Numeric
from gym_specs.specs._one_hot import OneHotBase


def _check_leaf(_: _tree.Path, leaf: Spec) -> None:
    if isinstance(leaf, OneHotBase):
        raise TypeError("SB3 cannot choose a one-hot action. Discretize with categorical=True.")
    if not isinstance(leaf, (Numeric, CategoricalBase)):
        raise TypeError(
            f"SB3 cannot choose a {type(leaf).__name__}. Use a Box or a discrete space."
        )
    if isinstance(leaf, Numeric) and leaf.domain == "discrete":
        raise TypeError("SB3 would send floats to this integer Box. Wrap it in DiscretizeAction.")
    if isinstance(leaf, Numeric) and not np.isfinite(leaf._full_bounds()).all():
        raise ValueError(
            "SB3 needs finite action bounds. Bound this Box, or use DiscretizeAction with "
            "LevelsSampler or a codebook."
        )


class Packing:
    """All the leaves of an action, end to end in one Box, MultiDiscrete or Discrete."""

    def __init__(self, spec: Spec) -> None:
        _tree.build(_check_leaf, spec)
        leaves = dict(_tree.leaves(spec))
        boxes = [_tree.text(path) for path, leaf in leaves.items() if isinstance(leaf, Numeric)]
        if not leaves or 0 < len(boxes) < len(leaves):
            raise TypeError(
                f"SB3 needs actions that are all discrete or all Boxes, but of {len(leaves)} "
                f"leaves only {boxes} are Boxes. Wrap the environment in DiscretizeAction."
            )
        low, high = (
            np.concatenate(
                [np.broadcast_to(getattr(s, end), s._shape).ravel() for s in leaves.values()]
            )
            for end in ("_low", "_high")
        )
        self._spec, self.is_needed = spec, _needs_packing(spec)
        self._start = Constants(start=np.zeros_like(low) if boxes else low)
        self.flat: Any
        if boxes:
            self.flat = specs.Bounded(low, high, dtype=low.dtype)
        elif isinstance(spec, specs.Binary):
            self.flat = specs.Binary(len(low))
        elif isinstance(spec, specs.Categorical):
            self.flat = specs.Categorical(spec.n)
        else:
            self.flat = specs.MultiCategorical(high - low + 1)
        self.flat.metadata.add("action")
        ends = np.cumsum([math.prod(leaf._shape) for leaf in leaves.values()]).tolist()
        self._parts = {
            path: (end - math.prod(leaf._shape), end, to_space(leaf).dtype)
            for (path, leaf), end in zip(leaves.items(), ends, strict=True)
        }

    def unpack(self, flat: Array) -> Any:
        """Flat actions with any leading axes, in the original nesting."""
        batch = flat.shape[: flat.ndim - self.flat.ndim]
        start = self._start.like(flat).start
        values = flat.reshape((*batch, len(start))) + start

        def part(path: _tree.Path, leaf: Spec) -> Array:
            first, end, dtype = self._parts[path]
            value = cast(values[..., first:end].reshape((*batch, *leaf._shape)), dtype)
            return value if isinstance(leaf, Numeric) else value[()]

        return _tree.build(part, self._spec)


def _needs_packing(spec: Spec) -> bool:
    if isinstance(spec, specs.Binary):
        return not isinstance(to_space(spec).n, int)
    if isinstance(spec, CategoricalBase):
        return has_awkward_indices(spec) or spec._numpy_dtype != np.int64
    return isinstance(spec, Container) or not spec.ndim


class FlattenAction(gym.ActionWrapper[Any, Any, Any], RecordConstructorArgs):
    """Joins actions that are all discrete in one MultiDiscrete from 0, or all Boxes in one Box."""

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        RecordConstructorArgs.__init__(self)
        self._packing = Packing(action_spec(env))
        self.action_space = to_space(self._packing.flat)

    def action(self, action: Any) -> Any:
        """The action in the environment's own form."""
        flat, spec = as_array(action), self._packing.flat
        check_shape(flat.shape, spec._shape)
        if isinstance(spec, CategoricalBase):
            flat = spec._indices.checked(flat)
        return self._packing.unpack(flat)
