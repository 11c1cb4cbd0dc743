"""The two ways in which an adapted action space writes indices and numbers."""

from __future__ import annotations

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.distributions.constraints import Constraint

from gym_specs._arrays import ArrayT, Shape, library, require
from gym_specs._host._segments import Segments
from gym_specs.nn._actions._parts import Action


class Form(ABC):
    """How an action of some segments is a member of a space of this ``shape``."""

    def __init__(self, segments: Segments, shape: Shape) -> None:
        self.segments, self.shape = segments, shape

    @abstractmethod
    def checked(self, rows: ArrayT) -> ArrayT:
        """Flat members as :meth:`read` takes them. Anything else is an error."""

    @abstractmethod
    def read(self, rows: Tensor) -> Action:
        """The action in flat members."""

    @abstractmethod
    def write(self, action: Action) -> Tensor:
        """The flat members for an action."""

    @abstractmethod
    def support(self, device: torch.device) -> Constraint:
        """That of each element of a member."""


class IndexForm(Form):
    """One int64 for each choice."""

    def checked(self, rows: ArrayT) -> ArrayT:
        return self.segments.indices.checked(rows)

    def read(self, rows: Tensor) -> Action:
        return Action(rows, None)

    def write(self, action: Action) -> Tensor:
        return action.indices

    def support(self, device: torch.device) -> Constraint:
        last = torch.as_tensor(self.segments.options - 1, device=device)
        return constraints.integer_interval(0, last.reshape(self.shape))


class BoxForm(Form):
    """The numbers, and a one-hot for each choice. Of other scores, the highest counts as chosen."""

    def checked(self, rows: ArrayT) -> ArrayT:
        require(library(rows).isfinite(rows), rows, "finite numbers")
        return rows

    def read(self, rows: Tensor) -> Action:
        slots, numbers = self.segments.split(rows)
        return Action(self.segments.best(slots) if self.segments.choices else None, numbers)

    def write(self, action: Action) -> Tensor:
        if action.indices is None:
            return action.numbers
        one_hots = self.segments.one_hot(action.indices)
        if action.numbers is None:
            return one_hots.float()
        return self.segments.join(one_hots.to(action.numbers.dtype), action.numbers)

    def support(self, device: torch.device) -> Constraint:
        return constraints.real
