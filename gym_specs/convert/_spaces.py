"""Fallbacks: a space for a spec that Gymnasium cannot express, and a spec for a custom space."""

from __future__ import annotations

import copy
from reprlib import repr as brief
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gym_specs._tree import Value
from gym_specs.specs import NonTensor, Spec
from gym_specs.specs._internal import draw_below


class SpecSpace(spaces.Space):
    """The space of a spec that no Gymnasium space can hold, such as a :class:`NonTensor`.

    :param spec: samples and checks the members.
    """

    __module__ = "gym_specs.convert"

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    @property
    def is_np_flattenable(self) -> bool:
        """Objects have no flat form."""
        return False

    def sample(self, mask: object = None, probability: object = None) -> Value:
        """A random member of the spec."""
        if mask is not None or probability is not None:
            raise ValueError("The space of a spec samples with no mask and no probability.")
        return self.spec.to_numpy(self.spec.rand(generator=_generator(self.np_random)))

    def contains(self, x: object) -> bool:
        """Whether ``x`` is one member of the spec."""
        return self.spec.is_in(x) and not self.spec._check(x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SpecSpace) and self.spec == other.spec

    def __repr__(self) -> str:
        return f"SpecSpace({self.spec._summary()})"


def _generator(rng: np.random.Generator) -> torch.Generator:
    return torch.Generator().manual_seed(int(rng.integers(2**63)))


class ForeignSpace(NonTensor):
    """The spec of a custom space. It keeps that space, to sample and check members."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        try:
            example = self._sample(0)
        except NotImplementedError:
            example = "" if space.dtype is not None and space.dtype.kind == "U" else None
        super().__init__(example)

    def _sample(self, seed: int) -> Value:
        space = copy.deepcopy(self.space)  # The caller's random stream stays as it is.
        space.seed(seed)
        return space.sample()

    def _rand_one(self, generator: torch.Generator | None) -> Value:
        return self._sample(draw_below(2**31, generator))

    def _is_element(self, value: Value) -> bool:
        return not isinstance(self.example_data, str) and super()._is_element(value)

    def _check_one(self, value: object) -> None:
        if not self.space.contains(value):
            raise ValueError(f"Expected a member of {brief(self.space)}, got {brief(value)}.")

    def _equals(self, other: Any) -> bool:
        return self.space is other.space or bool(self.space == other.space)

    def _details(self) -> list[str]:
        return [type(self.space).__name__]
