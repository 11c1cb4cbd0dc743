"""Samples of a distribution, as a function of standard normal numbers. Zeros give its mode."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, distributions
from torch.distributions import Distribution

from gym_specs.nn import Factors
from gym_specs.nn._internal import Choices, Draw, Numbers

# How near to 0 and 1 a probability may come in float32, so that its logarithms stay finite.
_MARGIN = 2.0**-23


class Noise:
    """Hands out the columns of a batch of noise in order. Without any, it counts them."""

    def __init__(self, numbers: Tensor | None = None) -> None:
        self._numbers = numbers
        #: How many columns were asked for.
        self.width = 0

    def like(self, x: Tensor) -> Tensor:
        """One number for each element of a batch."""
        start, self.width = self.width, self.width + math.prod(x.shape[1:])
        if self._numbers is None:
            return torch.zeros_like(x)
        return self._numbers[:, start : self.width].reshape(x.shape).to(x.dtype)


def sampled(distribution: Distribution | Sequence[Distribution], noise: Noise) -> Tensor:
    """A batch of samples. A list stands for the choices of a MultiDiscrete, as in SB3."""
    if isinstance(distribution, Sequence):
        return torch.stack([sampled(part, noise) for part in distribution], 1)
    if isinstance(distribution, distributions.Independent):
        return sampled(distribution.base_dist, noise)
    if isinstance(distribution, distributions.Normal):
        return distribution.loc + distribution.scale * noise.like(distribution.loc)
    if isinstance(distribution, distributions.Bernoulli):
        probs = distribution.probs
        return (probs > _uniform(-noise.like(probs))).to(probs.dtype)
    if isinstance(distribution, distributions.Categorical):
        # MaskablePPO gives a forbidden option -1e8, and the noise adds at most 16.
        logits, given = distribution.logits, distribution._param
        if given is vars(distribution).get("probs"):  # torch gives a probability of 0 only -16.
            logits = torch.where(given == 0, -math.inf, logits)
        return (logits + _gumbel(noise.like(logits))).argmax(-1)
    if isinstance(distribution, Factors):
        return distribution._drawn(_FromNoise(distribution, noise))
    raise TypeError(
        f"stochastic=True cannot sample a {type(distribution).__name__}. Give a Categorical, a "
        "Bernoulli, a Normal or the distribution of an ActionHead, or leave that option out."
    )


class _FromNoise(Draw):
    """Draws with one column of noise for each option and each number, in the action's order."""

    def __init__(self, factors: Factors, noise: Noise) -> None:
        super().__init__(factors.batch_shape)
        like = torch.zeros(*factors.batch_shape, factors.segments.width, device=factors._device)
        self._for_slots, self._for_numbers = factors.segments.split(noise.like(like))

    def _choose(self, part: Choices) -> Tensor:
        noise = part.span.slots.of(self._for_slots).to(part.logits.dtype)
        return (part.logits + part.span.segments.table(_gumbel(noise))).argmax(-1)

    def _number(self, part: Numbers) -> Tensor:
        noise = part.span.numbers.of(self._for_numbers).to(part.means.dtype)
        return part.means + part.log_std.exp() * noise


def _uniform(normal: Tensor) -> Tensor:
    return (0.5 + 0.5 * torch.erf(normal * math.sqrt(0.5))).clamp(_MARGIN, 1 - _MARGIN)


def _gumbel(normal: Tensor) -> Tensor:
    """The highest of logits plus these is a sample. They are shifted, so that 0 gives 0."""
    return -(-_uniform(normal).log() / math.log(2)).log()
