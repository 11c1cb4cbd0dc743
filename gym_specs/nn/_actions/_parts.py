"""Small distributions over some segments of an action, which compose into the whole.

An ``Independent`` part has its parameters. Any other ``Part`` finds them along a ``Walk``, which
knows what has been chosen so far.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gym_specs._arrays import is_tracing
from gym_specs._host._forks import Branches
from gym_specs.nn._actions._span import Span, joined

# The log-probability of a forbidden option. It is finite, so that no 0 * inf makes an entropy NaN.
_FORBIDDEN = -1e9
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Action(NamedTuple):
    """A batch of whole actions. An action without choices, or without numbers, has None there."""

    indices: Any
    numbers: Any


class Walk(ABC):
    """One pass through the parts of an action, in the order of drawing."""

    @abstractmethod
    def take(self, part: Elementwise) -> None:
        """Settle the values of a part."""

    @abstractmethod
    def index(self, choice: int) -> Tensor:
        """What one of the action's choices has taken."""


class Part(ABC):
    """A distribution over some segments, which may depend on the choices before them."""

    @abstractmethod
    def along(self, walk: Walk) -> Independent:
        """Let a walk take its values, and give the distribution that they were drawn from."""


class Independent(Part):
    """A distribution whose parameters are known. Each method sums over its segments."""

    @abstractmethod
    def log_prob(self, action: Action) -> Tensor:
        """Of its own segments in a whole action."""

    @abstractmethod
    def entropy(self) -> Tensor:
        """For each row."""

    @abstractmethod
    def divergence(self, other: Any) -> Tensor:
        """The KL divergence from a part that is built alike."""

    @abstractmethod
    def elements(self) -> list[Elementwise]:
        """The simple distributions in it."""


class Elementwise(Independent):
    """One simple distribution for each of some segments. The plural methods do not sum."""

    span: Span

    @abstractmethod
    def log_probs_of(self, action: Action) -> Tensor: ...

    @abstractmethod
    def entropies(self) -> Tensor: ...

    @abstractmethod
    def divergences(self, other: Any) -> Tensor: ...

    def along(self, walk: Walk) -> Independent:
        walk.take(self)
        return self

    def log_prob(self, action: Action) -> Tensor:
        return self.log_probs_of(action).sum(-1)

    def entropy(self) -> Tensor:
        return self.entropies().sum(-1)

    def divergence(self, other: Elementwise) -> Tensor:
        return self.divergences(other).sum(-1)

    def elements(self) -> list[Elementwise]:
        return [self]


class Choices(Elementwise):
    """A categorical for each choice of a span. One that allows nothing allows everything.

    :param slots: the logits of all options, end to end. ``allowed`` has a flag for each.
    :param ordinal: the logits are the cumulative sums of those.
    :ivar logits: ``(B, choices, most options)``, as is ``log_probs``.
    """

    def __init__(
        self, span: Span, slots: Tensor, allowed: Tensor | None, ordinal: bool = False
    ) -> None:
        self.span, segments = span, span.segments
        logits = segments.table(slots)
        if ordinal:
            logits = logits.cumsum(-1)
        if allowed is not None:
            flags = segments.table(allowed)
            logits = torch.where(flags | ~flags.any(-1, keepdim=True), logits, -math.inf)
        if not segments.is_even:
            logits = torch.where(segments.constants.like(logits).exists, logits, -math.inf)
        self.logits, self.log_probs = logits, logits.log_softmax(-1)
        if allowed is not None or not segments.is_even:
            lowest = max(_FORBIDDEN, torch.finfo(self.log_probs.dtype).min)
            self.log_probs = self.log_probs.clamp(min=lowest)

    def log_probs_of(self, action: Action) -> Tensor:
        indices = self.span.choices.of(action.indices)
        table = with_leading(self.log_probs, indices.shape[:-1], 2)
        return table.gather(-1, indices.unsqueeze(-1)).squeeze(-1)

    def entropies(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def divergences(self, other: Choices) -> Tensor:
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def slot_probs(self) -> Tensor:
        """The probabilities of all options, end to end."""
        places = self.span.segments.constants.like(self.log_probs)
        return self.log_probs[..., places.owners, places.ranks].exp()


class Numbers(Elementwise):
    """A Gaussian for each number of a span."""

    def __init__(self, span: Span, means: Tensor, log_std: Tensor) -> None:
        self.span, self.means, self.log_std = span, means, log_std

    def log_probs_of(self, action: Action) -> Tensor:
        numbers = self.span.numbers.of(action.numbers).to(self.means.dtype)
        distances = (numbers - self.means) / self.log_std.exp()
        return -(0.5 * distances**2 + self.log_std + _LOG_SQRT_2PI)

    def entropies(self) -> Tensor:
        return (0.5 + _LOG_SQRT_2PI + self.log_std).expand_as(self.means)

    def divergences(self, other: Numbers) -> Tensor:
        log_ratio = self.log_std - other.log_std
        distances = (self.means - other.means) / other.log_std.exp()
        return 0.5 * ((2 * log_ratio).exp() + distances**2 - 1) - log_ratio


class Counted(Elementwise):
    """A part of which only some segments count in each row. The others are 0."""

    def __init__(self, base: Elementwise, counts: Tensor) -> None:
        self.span, self.base, self.counts = base.span, base, counts

    def log_probs_of(self, action: Action) -> Tensor:
        return torch.where(self.counts, self.base.log_probs_of(action), 0)

    def entropies(self) -> Tensor:
        return torch.where(self.counts, self.base.entropies(), 0)

    def divergences(self, other: Counted) -> Tensor:
        return torch.where(self.counts, self.base.divergences(other.base), 0)


class Product(Independent):
    """Parts side by side."""

    def __init__(self, parts: Sequence[Independent]) -> None:
        self.parts = parts

    def along(self, walk: Walk) -> Independent:
        for part in self.parts:
            part.along(walk)
        return self

    def log_prob(self, action: Action) -> Tensor:
        return _total([part.log_prob(action) for part in self.parts])

    def entropy(self) -> Tensor:
        return _total([part.entropy() for part in self.parts])

    def divergence(self, other: Product) -> Tensor:
        pairs = zip(self.parts, other.parts, strict=True)
        return _total([ours.divergence(theirs) for ours, theirs in pairs])

    def elements(self) -> list[Elementwise]:
        return [element for part in self.parts for element in part.elements()]


class Branched(Product):
    """The numbers and the choices of a span with a OneOf in it.

    Only the chosen branch counts in a log-probability, and each in an entropy by its probability.
    """

    def __init__(self, base: Independent, branches: Branches) -> None:
        super().__init__(base.elements())
        self._branches = branches
        self._elements = self.elements()[::-1]  # As in ``Branches``, the choices come first.

    def log_prob(self, action: Action) -> Tensor:
        are_taken = self._branches.are_taken(self._choices.span.choices.of(action.indices))
        log_probs = joined([element.log_probs_of(action) for element in self._elements])
        return torch.where(are_taken, log_probs, 0).sum(-1)

    def entropy(self) -> Tensor:
        return self._expected([element.entropies() for element in self._elements])

    def divergence(self, other: Product) -> Tensor:
        pairs = zip(self._elements, other.elements()[::-1], strict=True)
        return self._expected([ours.divergences(theirs) for ours, theirs in pairs])

    def _expected(self, terms: list[Tensor]) -> Tensor:
        return (self._branches.chances(self._choices.slot_probs()) * joined(terms)).sum(-1)

    @property
    def _choices(self) -> Choices:
        assert isinstance(self._elements[0], Choices)
        return self._elements[0]


class InTurn(Part):
    """Parts of which each may depend on those before it."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts

    def along(self, walk: Walk) -> Independent:
        return Product([part.along(walk) for part in self._parts])


class Conditional(Part):
    """The part that a function makes of what a walk has chosen so far."""

    def __init__(self, make: Callable[[Walk], Part]) -> None:
        self._make = make

    def along(self, walk: Walk) -> Independent:
        return self._make(walk).along(walk)


class WithoutRepeats(Part):
    """Choices with equal options, of which each takes one that those before it have left.

    :param logits: ``(B, choices, options)``.
    :param allowed: ``(B, options)``.
    """

    def __init__(self, spans: Sequence[Span], logits: Tensor, allowed: Tensor) -> None:
        self._spans, self._logits, self._allowed = spans, logits, allowed

    def along(self, walk: Walk) -> Independent:
        _require_finite(self._logits)
        parts, left = [], self._allowed
        options = torch.arange(left.shape[-1], device=left.device)
        for span, logits in zip(self._spans, self._logits.unbind(1), strict=True):
            parts.append(Choices(span, logits, left).along(walk))
            left = left & (options != walk.index(span.choices.runs[0][0])[..., None])
        return Product(parts)


def of_row(
    span: Span, outputs: Tensor, log_std: Tensor | None, allowed: Tensor | None, ordinal: bool
) -> Independent:
    """The distribution for a network's row of logits and means, which is laid out as the span."""
    _require_finite(outputs)
    slots, means = span.segments.split(outputs)
    parts: list[Independent] = []
    if log_std is not None:
        parts.append(Numbers(span, means, log_std))
    if span.segments.choices:
        parts.append(Choices(span, slots, allowed, ordinal))
    return parts[0] if len(parts) == 1 else Product(parts)


def uncounted(part: Elementwise) -> Elementwise:
    """The ``Choices`` or the ``Numbers`` that a part is, or has inside."""
    return part.base if isinstance(part, Counted) else part


def with_leading(x: Tensor, leading: Sequence[int], ndim: int) -> Tensor:
    """A view with these axes in front of its last ``ndim``, as for a sample of several."""
    if is_tracing() and x.ndim == len(leading) + ndim:  # To compare would fix the batch's size.
        return x
    shape = (*leading, *x.shape[x.ndim - ndim :])
    return x if x.shape == shape else x.expand(shape)


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


def _require_finite(outputs: Tensor) -> None:
    if is_tracing() or outputs.is_meta or math.isfinite(outputs.detach().sum().item()):
        return
    if not outputs.isfinite().all():  # A sum of large numbers may overflow.
        raise ValueError(
            "The policy's logits or means hold NaN or inf. Look for that in the observations and "
            "the rewards, lower the learning rate, or scale."
        )
