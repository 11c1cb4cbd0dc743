"""Scoring the elements of an observation, for the choices that are indices into it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gym_specs._host._forks import choosable, present_slots
from gym_specs._host._segments import Segments
from gym_specs._tree import Value
from gym_specs.nn._actions._span import joined
from gym_specs.nn._networks._rows import Encoded
from gym_specs.pipeline.actions import forks_in

_HIDDEN = 64
# Small last layers make the first choices nearly uniform.
_INITIAL_GAIN = 0.1

Function = Callable[[Tensor], Tensor]


class Selection(NamedTuple):
    """Elements that some segments of the action choose from, or that it has entries for."""

    segments: list[int]
    meta: Mapping[str, Any]
    # The key of the rows' mask in the observation, or None for the rows of a Box.
    mask: str | None
    # Their number with the padding.
    length: int
    # The position of its encoder, and the size of the embedding that this gives for each row.
    encoder: int
    width: int

    def embeddings(self, encoded: list[Encoded]) -> Tensor:
        """``(B, length, width)``, from the outputs of all encoders."""
        return encoded[self.encoder][1]


def snapshot(layer: nn.Linear) -> Function:
    """A layer as it is now, so that an optimizer's step changes no distribution that exists."""
    bias = None if layer.bias is None else layer.bias.clone()
    return partial(functional.linear, weight=layer.weight.clone(), bias=bias)


class Selector(nn.Module):
    """Adds the logits of the choices that select an element to a policy's other outputs.

    The logit of a row depends on its own embedding and on the policy's latent features, through
    weights that all rows share. So no weight depends on ``max_length``.

    :param segments: those of the row that it completes.
    :param selections: the elements that some of them choose from.
    :param latent_width: the size of the policy's latent features.
    """

    def __init__(self, segments: Segments, selections: list[Selection], latent_width: int) -> None:
        super().__init__()
        by_segment = {segment: found for found in selections for segment in found.segments}
        self._selections = [by_segment[segment] for segment in sorted(by_segment)]
        self._segments, self._forks = segments, forks_in(found.meta for found in selections)
        self.scorers = nn.ModuleList(Scorer(s.width, latent_width) for s in self._selections)
        # Count the columns of the other segments before, between and after the selecting ones.
        selected = sorted(by_segment)
        ends = zip([-1, *selected], [*selected, len(segments.sizes)], strict=True)
        runs = [segments.sizes[start + 1 : stop] for start, stop in ends]
        self._columns = [int(np.maximum(run, 1).sum()) for run in runs]

    @staticmethod
    def other_columns(segments: Segments, selections: list[Selection]) -> int:
        """The number of logits and means that do not belong to an element."""
        return segments.width - sum(len(found.segments) * found.length for found in selections)

    @cached_property
    def _plain_options(self) -> list[int]:
        """For each selecting choice, how many options follow those of its elements."""
        lengths = {n: found.length for found in self._selections for n in found.segments}
        return [int(self._segments.sizes[n]) - lengths[n] for n in sorted(lengths)]

    def forward(self, encoded: list[Encoded], ordinal: bool) -> Callable[[Tensor, Tensor], Tensor]:
        """The function from the other columns and the latent features to the whole row."""
        pairs = zip(self._selections, self.scorers, strict=True)
        return partial(
            self._row, [scorer(one.embeddings(encoded)) for one, scorer in pairs], ordinal
        )

    def _row(
        self, scorers: list[Function], ordinal: bool, others: Tensor, latent: Tensor
    ) -> Tensor:
        pieces, start = [], 0
        for score, count, plain in zip(scorers, self._columns, self._plain_options, strict=False):
            scores, middle = score(latent)[..., 0], start + count
            if plain:
                scores = joined([scores, others[..., middle : middle + plain]])
            if ordinal:  # Elements have no order, so undo the cumsum that ordinal=True applies.
                scores = joined([scores[..., :1], scores[..., 1:] - scores[..., :-1]])
            pieces += [others[..., start:middle], scores]
            start = middle + plain
        pieces.append(others[..., start : start + self._columns[-1]])
        return joined([piece for piece in pieces if piece.shape[-1]])

    def restrict(self, observation: Value, allowed: Tensor | None) -> Tensor | None:
        """The mask, with padding forbidden, and also any branch that could select only padding."""
        padded = (found for found in self._selections if found.mask is not None)
        rows = {n: observation[found.mask] > 0 for found in padded for n in found.segments}
        if not rows:
            return allowed
        return choosable(self._segments, present_slots(self._segments, rows), allowed, self._forks)


class Scorer(nn.Module):
    """Scores each row: a small MLP of its embedding and the latent features, plus a dot product.

    The dot product learns several times faster when another leaf decides which row is best.
    """

    def __init__(self, width: int, latent_width: int, outputs: int = 1) -> None:
        super().__init__()
        self.of_row = nn.Linear(width, _HIDDEN)
        self.of_latent = nn.Linear(latent_width, _HIDDEN, bias=False)
        self.score = nn.Linear(_HIDDEN, outputs, bias=False)
        self.query = nn.Linear(latent_width, width * outputs)
        with torch.no_grad():
            for weight in (*self.score.parameters(), *self.query.parameters()):
                weight.mul_(_INITIAL_GAIN)

    def forward(self, rows: Tensor) -> Function:
        """The function from latent features to the scores ``(B, rows, outputs)``."""
        of_rows = self.of_row(rows)
        of_latent, score, query = map(snapshot, (self.of_latent, self.score, self.query))

        def scores(latent: Tensor) -> Tensor:
            hidden = (of_rows + of_latent(latent).unsqueeze(-2)).relu()
            return score(hidden) + rows @ query(latent).unflatten(-1, (rows.shape[-1], -1))

        return scores
