"""The joint distribution over all the discrete choices and continuous numbers of an action."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from reprlib import repr as brief
from typing import ClassVar

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.distributions.constraints import Constraint

from gym_specs import _tree
from gym_specs._arrays import (
    ArrayOrTensor,
    ArrayT,
    Shape,
    as_numbers,
    as_tensor,
    is_tracing,
    library,
    require,
)
from gym_specs._host._segments import Segments

# The log-probability of a forbidden option. It is finite, so that no 0 * inf makes an entropy NaN.
_FORBIDDEN = -1e9
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Factors(torch.distributions.Distribution):
    """Independent categoricals and Gaussians over one action, which :class:`ActionHead` makes.

    Log-probabilities, entropies and ``torch.distributions.kl_divergence`` are the sums of those of
    ``Categorical(logits=...)`` for each choice and ``Normal(mean, std)`` for each number. A
    forbidden option has the probability 0, and the log-probability -1e9.

    An action is int64 indices, or for a Box floats with a one-hot for each choice. It is a member
    of the adapted space, except that the numbers are not clipped to the bounds.

    :ivar means: ``(B, numbers)``.
    :ivar log_std: ``(numbers,)``, or None if there are none.
    """

    __module__ = "gym_specs.nn"
    arg_constraints: ClassVar[dict[str, Constraint]] = {}

    def __init__(
        self,
        segments: Segments,
        outputs: Tensor,
        log_std: Tensor | None,
        allowed: Tensor | None = None,
        *,
        ordinal: bool = False,
        as_row: bool = False,
        event_shape: Shape | None = None,
    ) -> None:
        # ``outputs`` is a row of ``segments``, with the logits of the choices and the means of the
        # numbers. ``allowed`` has a flag for each logit. With ``as_row``, an action has the layout
        # of ``outputs``; otherwise it is one index for each choice. Without an ``event_shape``,
        # actions are flat, and ``log_prob`` takes them in any shape, as SB3's buffers give them.
        self._columns = segments.width if as_row else segments.choices
        self._takes_any_shape = event_shape is None
        shape = torch.Size((self._columns,) if event_shape is None else event_shape)
        super().__init__(outputs.shape[:1], shape, validate_args=False)
        _require_finite(outputs)
        self.segments, self._as_row = segments, as_row
        # Copied, so that an optimizer step does not change an existing distribution.
        self.log_std = None if log_std is None else log_std.clone()
        slots, self.means = segments.split(outputs)
        logits = segments.table(slots)
        if ordinal:
            logits = logits.cumsum(-1)
        if allowed is not None:
            logits = torch.where(
                segments.table(segments.allow_all_if_empty(allowed)), logits, -math.inf
            )
        if not segments.is_even:
            logits = torch.where(segments.constants.like(logits).exists, logits, -math.inf)
        self._logits = logits
        #: ``(B, choices, most options)``.
        self.log_probs = logits.log_softmax(-1)
        if allowed is not None or not segments.is_even:
            lowest = max(_FORBIDDEN, torch.finfo(self.log_probs.dtype).min)
            self.log_probs = self.log_probs.clamp(min=lowest)

    @property
    def support(self) -> Constraint:
        """Indices below each choice's number of options, or for a Box any real numbers."""
        each: Constraint = constraints.real
        if not self._as_row:
            last = torch.as_tensor(self.segments.options - 1, device=self.means.device)
            each = constraints.integer_interval(0, last.reshape(self.event_shape))
        return constraints.independent(each, len(self.event_shape)) if self.event_shape else each

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> Factors:
        """The same distribution for a larger batch, without a copy of its parameters."""
        new = copy.copy(self)
        new._batch_shape = torch.Size(batch_shape)
        new.means = self.means.expand(*batch_shape, -1)
        new.log_probs = self.log_probs.expand(*batch_shape, -1, -1)
        new._logits = self._logits.expand(*batch_shape, -1, -1)
        return new

    @property
    def probs(self) -> tuple[Tensor, ...]:
        """For each choice, the probabilities of its options, as ``(B, options)``."""
        table, counts = self.log_probs.exp(), self.segments.options.tolist()
        return tuple(table[..., choice, :count] for choice, count in enumerate(counts))

    @property
    def mean(self) -> Tensor:
        """The mean of a Box action. The slots of a choice hold its probabilities."""
        return self._shaped(self.segments.join(self._slot_probs(), self.means))

    @property
    def variance(self) -> Tensor:
        """The variance of each element of a Box action."""
        probs, numbers = self._slot_probs(), self.means
        if self.log_std is not None:
            numbers = (2 * self.log_std).exp().expand_as(numbers)
        return self._shaped(self.segments.join(probs * (1 - probs), numbers))

    def _slot_probs(self) -> Tensor:
        if not self._as_row:
            raise NotImplementedError("Indices have no mean and no variance. Use probs or mode.")
        return torch.cat([*self.probs, self.means[..., :0]], -1)

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        """Whether the action is numbers only, so that gradients can pass through a sample."""
        return not self.segments.choices

    @property
    def mode(self) -> Tensor:
        """The likeliest action."""
        if not self.segments.choices:
            return self._shaped(self.means)
        return self._action(self._logits.argmax(-1), self.means)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Actions of the shape ``sample_shape + batch_shape + event_shape``."""
        numbers = _repeated(self.means.detach(), sample_shape)
        if self.log_std is not None:
            numbers = numbers + self.log_std.detach().exp() * torch.randn_like(numbers)
        if not self.segments.choices:
            return self._shaped(numbers)
        # The exponential race that torch.multinomial uses, without its input checks.
        probs = _repeated(self.log_probs.detach().exp(), sample_shape)
        indices = (probs / torch.empty_like(probs).exponential_()).argmax(-1)
        return self._action(indices, numbers)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """As :meth:`sample`, with gradients, for an action without choices."""
        if self.segments.choices or self.log_std is None:
            raise NotImplementedError("No gradient passes through a choice. Use sample().")
        means = _repeated(self.means, sample_shape)
        return self._shaped(means + self.log_std.exp() * torch.randn_like(means))

    def log_prob(self, value: ArrayOrTensor) -> Tensor:
        """The log-probability of each action: ``(B,)``, after any leading axes of a sample.

        :param value: an array or a tensor of any dtype, with an action for each row or one for
            all. Of scores, the highest counts as chosen.
        :raises ValueError: for a wrong shape, an index that no option has, or NaN.
        """
        with _tree.at(("action",)):
            rows = self._as_rows(as_numbers(value))
            if self._as_row:
                require(library(rows).isfinite(rows), rows, "finite numbers")
            else:
                rows = self.segments.indices.checked(rows)
        rows = as_tensor(rows).to(self.means.device)
        if rows.shape[:-1] != self.batch_shape:
            rows = rows.expand(*torch.broadcast_shapes(rows.shape[:-1], self.batch_shape), -1)
        return self._log_prob_of_rows(rows)

    def _as_rows(self, value: ArrayT) -> ArrayT:
        """Check the shape of actions, and flatten their event axes."""
        shape: Shape = tuple(value.shape)
        expected = (*self.batch_shape, *self.event_shape)
        has_our_batch = self._takes_any_shape and shape[:1] == expected[:1]
        if has_our_batch and math.prod(shape[1:]) == self._columns:
            return value.reshape(expected)
        leading: Shape = shape[: max(len(shape) - len(self.event_shape), 0)]
        pairs = zip(reversed(leading), reversed(self.batch_shape), strict=False)
        fits = shape[len(leading) :] == self.event_shape and all(n in (1, m) for n, m in pairs)
        # A column of actions is nearly always a slip, and would silently give (B, B).
        is_column = leading == (*self.batch_shape, 1) and self.batch_shape[-1] != 1
        if not fits or is_column:
            raise ValueError(
                f"Expected the shape {expected}, one action of the adapted space for each row, got "
                f"{shape}."
            )
        return value.reshape((*leading, self._columns))

    def _log_prob_of_rows(self, rows: Tensor) -> Tensor:
        """:meth:`log_prob` for actions that are already checked and flat."""
        if self._as_row:
            slots, numbers = self.segments.split(rows)
            indices = self.segments.best(slots)
        else:
            indices = rows
        table = _repeated(self.log_probs, rows.shape[: -1 - len(self.batch_shape)])
        total = table.gather(-1, indices.unsqueeze(-1)).sum((-2, -1))
        if self.log_std is None:
            return total
        distances = (numbers.to(self.means.dtype) - self.means) / self.log_std.exp()
        return total - (0.5 * distances**2 + self.log_std + _LOG_SQRT_2PI).sum(-1)

    def entropy(self) -> Tensor:
        """The entropy of each row of the batch, as ``(B,)``."""
        total = -(self.log_probs.exp() * self.log_probs).sum((-2, -1))
        if self.log_std is None:
            return total
        return total + (0.5 + _LOG_SQRT_2PI + self.log_std).sum()

    def _action(self, indices: Tensor, numbers: Tensor) -> Tensor:
        if not self._as_row:
            return self._shaped(indices)
        one_hots = self.segments.one_hot(indices).to(numbers.dtype)
        return self._shaped(self.segments.join(one_hots, numbers))

    def _shaped(self, rows: Tensor) -> Tensor:
        if self._takes_any_shape:
            return rows
        return rows.reshape((*rows.shape[:-1], *self.event_shape))

    def __repr__(self) -> str:
        return (
            f"Factors(batch_shape={tuple(self.batch_shape)}, "
            f"event_shape={tuple(self.event_shape)}, "
            f"options={brief(self.segments.options.tolist())}, numbers={self.segments.numbers})"
        )


def _repeated(x: Tensor, leading: Sequence[int]) -> Tensor:
    return x.expand(*leading, *x.shape) if len(leading) else x


def _require_finite(outputs: Tensor) -> None:
    if is_tracing() or outputs.is_meta or math.isfinite(outputs.detach().sum().item()):
        return
    if not outputs.isfinite().all():  # A sum of large numbers may overflow.
        raise ValueError(
            "The policy's logits or means hold NaN or inf. Look for that in the observations and "
            "the rewards, lower the learning rate, or scale."
        )


@torch.distributions.register_kl(Factors, Factors)
def _divergence(p: Factors, q: Factors) -> Tensor:
    if p.segments is not q.segments and p.segments.sizes.tolist() != q.segments.sizes.tolist():
        raise ValueError(f"{p} and {q} are of different actions, and have no divergence.")
    total = (p.log_probs.exp() * (p.log_probs - q.log_probs)).sum((-2, -1))
    if p.log_std is None or q.log_std is None:
        return total
    log_ratio = p.log_std - q.log_std
    distances = (p.means - q.means) / q.log_std.exp()
    return total + (0.5 * ((2 * log_ratio).exp() + distances**2 - 1) - log_ratio).sum(-1)
