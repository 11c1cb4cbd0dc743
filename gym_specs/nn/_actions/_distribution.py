"""One distribution over all the segments of an action."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from gym_specs.pipeline.actions import Segments

# The logit of a forbidden option. It is finite, so that no 0 * inf makes an entropy NaN.
_FORBIDDEN = -1e9
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Factors(torch.distributions.Distribution):
    """Independent categoricals and Gaussians, each kind evaluated in a few tensor calls.

    Log-probabilities, entropies and divergences are the sums of those of
    ``Categorical(logits=...)`` for each choice and ``Normal(mean, std)`` for each number.

    :param outputs: ``(B, segments.width)``: logits in the slots, and means in the numbers.
    :param log_std: one for each number, or None if there are none.
    :param allowed: ``(B, segments.slots)`` flags, or None to allow all.
    :param ordinal: take each choice's cumulative sums for its logits, before the mask.
    :param as_row: an action is a row with one-hots in its slots, and not one index per choice.
    """

    def __init__(
        self,
        segments: Segments,
        outputs: Tensor,
        log_std: Tensor | None,
        allowed: Tensor | None = None,
        *,
        ordinal: bool = False,
        as_row: bool = False,
    ) -> None:
        super().__init__(validate_args=False)
        self.segments, self.log_std, self._as_row = segments, log_std, as_row
        slots, self.means = segments.split(outputs)
        logits = segments.table(slots)
        if ordinal:
            logits = logits.cumsum(-1)
        if allowed is not None:
            logits = torch.where(segments.table(segments.or_all(allowed)), logits, _FORBIDDEN)
        if not segments.is_even:
            logits = torch.where(segments.constants.like(logits).exists, logits, _FORBIDDEN)
        self._logits = logits
        #: ``(B, choices, most options)``.
        self.log_probs = logits.log_softmax(-1)

    def _action(self, indices: Tensor, numbers: Tensor) -> Tensor:
        if not self._as_row:
            return indices
        return self.segments.join(self.segments.one_hot(indices).to(numbers.dtype), numbers)

    @property
    def mode(self) -> Tensor:
        """The likeliest action."""
        if not self.segments.choices:
            return self.means
        return self._action(self._logits.argmax(-1), self.means)

    def sample(self, sample_shape: object = ()) -> Tensor:
        """One action for each row of the batch."""
        if sample_shape != ():
            raise ValueError(f"Expected no sample_shape, got {sample_shape}. Call sample() again.")
        numbers = self.means.detach()
        if self.log_std is not None:
            numbers = numbers + self.log_std.detach().exp() * torch.randn_like(numbers)
        if not self.segments.choices:
            return numbers
        # The race that torch.multinomial runs, with one check in the place of its three.
        probs = self.log_probs.detach().exp()
        speeds, indices = (probs / torch.empty_like(probs).exponential_()).max(-1)
        if math.isnan(speeds.sum().item()):
            raise ValueError("The policy's logits hold NaN. Lower the learning rate, or scale.")
        return self._action(indices, numbers)

    def log_prob(self, value: Tensor) -> Tensor:
        """``(B,)``, for actions in the form that :meth:`sample` gives, of any dtype."""
        value = value.reshape(self.means.shape[0], -1)
        if self._as_row:
            slots, numbers = self.segments.split(value)
            indices = self.segments.best(slots)
        else:
            indices = value.long()
        total = self.log_probs.gather(-1, indices.unsqueeze(-1)).sum((1, 2))
        if self.log_std is None:
            return total
        distances = (numbers.to(self.means.dtype) - self.means) / self.log_std.exp()
        return total - (0.5 * distances**2 + self.log_std + _LOG_SQRT_2PI).sum(-1)

    def entropy(self) -> Tensor:
        """``(B,)``."""
        total = -(self.log_probs.exp() * self.log_probs).sum((1, 2))
        if self.log_std is None:
            return total
        return total + (0.5 + _LOG_SQRT_2PI + self.log_std).sum()


@torch.distributions.register_kl(Factors, Factors)
def _divergence(p: Factors, q: Factors) -> Tensor:
    """TRPO asks torch for it."""
    total = (p.log_probs.exp() * (p.log_probs - q.log_probs)).sum((1, 2))
    if p.log_std is None or q.log_std is None:
        return total
    log_ratio = p.log_std - q.log_std
    distances = (p.means - q.means) / q.log_std.exp()
    return total + (0.5 * ((2 * log_ratio).exp() + distances**2 - 1) - log_ratio).sum(-1)
