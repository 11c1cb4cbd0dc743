"""The ways to go through the parts of a distribution: along a given action, or drawing one."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from gym_specs.nn._actions._parts import (
    Action,
    Choices,
    Counted,
    Elementwise,
    Numbers,
    Walk,
    uncounted,
    with_leading,
)
from gym_specs.nn._actions._span import Columns, merged


class Replay(Walk):
    """Follows an action that is known."""

    def __init__(self, action: Action) -> None:
        self._indices = action.indices

    def take(self, part: Elementwise) -> None:
        pass

    def index(self, choice: int) -> Tensor:
        return self._indices[..., choice]


class Draw(Walk):
    """Makes an action, part by part.

    :param shape: the leading axes of that action.
    """

    def __init__(self, shape: Sequence[int]) -> None:
        self._shape = shape
        self._indices: list[tuple[Columns, Tensor]] = []
        self._numbers: list[tuple[Columns, Tensor]] = []

    @abstractmethod
    def _choose(self, part: Choices) -> Tensor: ...

    @abstractmethod
    def _number(self, part: Numbers) -> Tensor: ...

    def take(self, part: Elementwise) -> None:
        base = uncounted(part)
        if isinstance(base, Choices):
            drawn, columns, values = self._indices, part.span.choices, self._choose(base)
        else:
            assert isinstance(base, Numbers)
            drawn, columns, values = self._numbers, part.span.numbers, self._number(base)
        if isinstance(part, Counted):
            values = torch.where(part.counts, values, 0)
        drawn.append((columns, with_leading(values, self._shape, 1)))

    def index(self, choice: int) -> Tensor:
        for columns, values in reversed(self._indices):
            if (position := columns.position(choice)) is not None:
                return values[..., position]
        raise AssertionError("A parent is drawn before its children.")

    def action(self) -> Action:
        """All that has been drawn."""
        indices, numbers = (merged(one) if one else None for one in (self._indices, self._numbers))
        return Action(indices, numbers)


class Greedy(Draw):
    """Takes the likeliest value of each part in turn."""

    def _choose(self, part: Choices) -> Tensor:
        return part.logits.argmax(-1)

    def _number(self, part: Numbers) -> Tensor:
        return part.means


class Sampling(Draw):
    """Draws from torch's generator. Gradients pass through the numbers."""

    def _choose(self, part: Choices) -> Tensor:
        # The exponential race that torch.multinomial uses, without its input checks.
        probs = with_leading(part.log_probs.detach().exp(), self._shape, 2)
        return (probs / torch.empty_like(probs).exponential_()).argmax(-1)

    def _number(self, part: Numbers) -> Tensor:
        means = with_leading(part.means, self._shape, 1)
        return means + part.log_std.exp() * torch.randn_like(means)
