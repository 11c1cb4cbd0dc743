"""The joint distribution over all the discrete choices and continuous numbers of an action."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from reprlib import repr as brief
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.distributions.constraints import Constraint
from torch.nn import functional

from gym_specs import _tree
from gym_specs._arrays import ArrayOrTensor, ArrayT, Shape, as_numbers, as_tensor
from gym_specs.nn._actions._forms import BoxForm, Form, IndexForm
from gym_specs.nn._actions._parts import (
    Action,
    Choices,
    Counted,
    Independent,
    Numbers,
    Part,
    of_row,
    uncounted,
    with_leading,
)
from gym_specs.nn._actions._span import Span, merged
from gym_specs.nn._actions._walks import Draw, Greedy, Replay, Sampling

Kind = TypeVar("Kind", Choices, Numbers)


class Factors(torch.distributions.Distribution):
    """Categoricals and Gaussians over one action, which :class:`ActionHead` makes.

    Log-probabilities, entropies and ``torch.distributions.kl_divergence`` are the sums of those of
    ``Categorical(logits=...)`` for each choice and ``Normal(mean, std)`` for each number. A
    forbidden option has the probability 0, and the log-probability -1e9. Of a OneOf, only the
    chosen branch counts in a log-probability, and each in an entropy by its probability.

    With ``depends=`` or ``distinct=``, parts are drawn in turn. Log-probabilities are still exact.
    Entropies and divergences are summed along an action, and ``probs`` and ``means`` do not exist.

    An action is int64 indices, or for a Box floats with a one-hot for each choice. It is a member
    of the adapted space, except that the numbers are not clipped to the bounds.
    """

    __module__ = "gym_specs.nn"
    arg_constraints: ClassVar[dict[str, Constraint]] = {}

    def __init__(self, part: Part, form: Form, latent: Tensor) -> None:
        super().__init__(latent.shape[:1], torch.Size(form.shape), validate_args=False)
        self._part, self._form, self._device = part, form, latent.device
        self.segments = form.segments

    @property
    def support(self) -> Constraint:
        """Indices below each choice's number of options, or for a Box any real numbers."""
        each = self._form.support(self._device)
        return constraints.independent(each, len(self.event_shape)) if self.event_shape else each

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> Factors:
        """The same distribution for a larger batch, without a copy of its parameters."""
        new = copy.copy(self)
        new._batch_shape = torch.Size(batch_shape)
        return new

    @property
    def log_probs(self) -> Tensor:
        """``(B, choices, most options)``."""
        most, parts = int(self.segments.options.max(initial=1)), self._of_kind(Choices)
        if not parts:
            return self.means.new_zeros(*self.batch_shape, 0, most)
        tables = [
            functional.pad(one.log_probs, (0, most - one.log_probs.shape[-1]), value=-1e9).mT
            for one in parts
        ]
        table = merged([(one.span.choices, x) for one, x in zip(parts, tables, strict=True)])
        return with_leading(table.mT, self.batch_shape, 2)

    @property
    def probs(self) -> tuple[Tensor, ...]:
        """For each choice, the probabilities of its options, as ``(B, options)``."""
        table, counts = self.log_probs.exp(), self.segments.options.tolist()
        return tuple(table[..., choice, :count] for choice, count in enumerate(counts))

    @property
    def means(self) -> Tensor:
        """``(B, numbers)``."""
        if not self.segments.numbers:
            return self.log_probs[..., 0, :0]
        means = merged([(one.span.numbers, one.means) for one in self._of_kind(Numbers)])
        return with_leading(means, self.batch_shape, 1)

    @property
    def log_std(self) -> Tensor | None:
        """``(numbers,)``, or None if there are none."""
        parts = [(one.span.numbers, one.log_std) for one in self._of_kind(Numbers)]
        return merged(parts) if parts else None

    def _of_kind(self, kind: type[Kind]) -> list[Kind]:
        if not isinstance(self._part, Independent):
            raise NotImplementedError(
                "With depends= or distinct=, a part's parameters follow from the choices before "
                "it. Use log_prob, sample or mode."
            )
        return [one for one in map(uncounted, self._part.elements()) if isinstance(one, kind)]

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
        if isinstance(self._form, IndexForm):
            raise NotImplementedError("Indices have no mean and no variance. Use probs or mode.")
        probs = torch.cat([*self.probs, self.means[..., :0]], -1)
        if any(isinstance(one, Counted) for one in self._along(None).elements()):
            raise NotImplementedError("With each=, there is no mean and no variance. Use mode.")
        return probs

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        """Whether the action is numbers only, so that gradients can pass through a sample."""
        return not self.segments.choices

    @property
    def mode(self) -> Tensor:
        """The likeliest value of each part, in the order of drawing."""
        return self._drawn(Greedy(self.batch_shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Actions of the shape ``sample_shape + batch_shape + event_shape``."""
        return self._drawn(Sampling((*sample_shape, *self.batch_shape))).detach()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """As :meth:`sample`, with gradients, for an action without choices."""
        if not self.has_rsample:
            raise NotImplementedError("No gradient passes through a choice. Use sample().")
        return self._drawn(Sampling((*sample_shape, *self.batch_shape)))

    def _drawn(self, walk: Draw) -> Tensor:
        self._part.along(walk)
        return self._shaped(self._form.write(walk.action()))

    def _drawn_with_log_prob(self, is_greedy: bool) -> tuple[Tensor, Tensor]:
        """Both from one walk. These actions were just drawn, so they need no check."""
        walk = Greedy(self.batch_shape) if is_greedy else Sampling(self.batch_shape)
        part, action = self._part.along(walk), walk.action()
        if action.numbers is not None:
            action = action._replace(numbers=action.numbers.detach())
        return self._shaped(self._form.write(action)), part.log_prob(action)

    def _shaped(self, rows: Tensor) -> Tensor:
        return rows.reshape((*rows.shape[:-1], *self.event_shape))

    def log_prob(self, value: ArrayOrTensor) -> Tensor:
        """The log-probability of each action: ``(B,)``, after any leading axes of a sample.

        :param value: an array or a tensor of any dtype, with an action for each row or one for
            all. Of scores, the highest counts as chosen.
        :raises ValueError: for a wrong shape, an index that no option has, or NaN.
        """
        action = self._read(value)
        return self._along(action).log_prob(action)

    def entropy(self, action: ArrayOrTensor | None = None) -> Tensor:
        """The entropy of each row of the batch, as ``(B,)``.

        :param action: with ``depends=`` or ``distinct=``, each part's entropy is that after these
            choices. By default they are sampled, so that the mean is the exact entropy.
        """
        entropy = self._along(None if action is None else self._read(action)).entropy()
        return entropy if entropy.ndim > len(self.batch_shape) else entropy.expand(self.batch_shape)

    def _log_prob_and_entropy(self, value: ArrayOrTensor) -> tuple[Tensor, Tensor]:
        """Both from one walk."""
        action = self._read(value)
        part = self._along(action)
        return part.log_prob(action), part.entropy()

    def _along(self, action: Action | None) -> Independent:
        """The distribution that these choices were drawn from, or by default those of a sample."""
        if isinstance(self._part, Independent):
            return self._part
        return self._part.along(Sampling(self.batch_shape) if action is None else Replay(action))

    def _read(self, value: ArrayOrTensor) -> Action:
        with _tree.at(("action",)):
            checked = self._form.checked(self._as_rows(as_numbers(value)))
        rows = as_tensor(checked).to(self._device)
        if rows.shape[:-1] != self.batch_shape:
            rows = rows.expand(*torch.broadcast_shapes(rows.shape[:-1], self.batch_shape), -1)
        return self._form.read(rows)

    def _as_rows(self, value: ArrayT) -> ArrayT:
        """Check the shape of actions, and flatten their event axes."""
        shape: Shape = tuple(value.shape)
        leading: Shape = shape[: max(len(shape) - len(self.event_shape), 0)]
        pairs = zip(reversed(leading), reversed(self.batch_shape), strict=False)
        fits = shape[len(leading) :] == self.event_shape and all(n in (1, m) for n, m in pairs)
        # A column of actions is nearly always a slip, and would silently give (B, B).
        is_column = leading == (*self.batch_shape, 1) and self.batch_shape[-1] != 1
        if not fits or is_column:
            raise ValueError(
                f"Expected the shape {(*self.batch_shape, *self.event_shape)}, one action of the "
                f"adapted space for each row, got {shape}."
            )
        return value.reshape((*leading, math.prod(self.event_shape)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_part" in state:
            return
        # A pickle of 0.3.0 held the parameters itself.
        old = {name: vars(self).pop(name) for name in ("means", "log_std", "log_probs", "_logits")}
        segments, places = self.segments, self.segments.constants.like(old["means"])
        logits = old["_logits"][..., places.owners, places.ranks]
        row = segments.join(logits.nan_to_num(neginf=0), old["means"])
        span = Span(segments, range(len(segments.sizes)))
        self._part = of_row(span, row, old["log_std"], logits.isfinite(), ordinal=False)
        self._form = (BoxForm if state["_as_row"] else IndexForm)(segments, self.event_shape)
        self._device = row.device

    def __repr__(self) -> str:
        return (
            f"Factors(batch_shape={tuple(self.batch_shape)}, "
            f"event_shape={tuple(self.event_shape)}, "
            f"options={brief(self.segments.options.tolist())}, numbers={self.segments.numbers})"
        )


@torch.distributions.register_kl(Factors, Factors)
def _divergence(p: Factors, q: Factors) -> Tensor:
    are_alike = p.segments is q.segments or p.segments.sizes.tolist() == q.segments.sizes.tolist()
    if not are_alike or type(p._part) is not type(q._part):
        raise ValueError(f"{p} and {q} are of different actions, and have no divergence.")
    shape = torch.broadcast_shapes(p.batch_shape, q.batch_shape)
    if isinstance(p._part, Independent):
        return p._part.divergence(q._part).expand(shape)
    walk = Sampling(shape)
    return p._part.along(walk).divergence(q._along(walk.action())).expand(shape)
