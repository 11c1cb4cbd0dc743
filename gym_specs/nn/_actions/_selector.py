"""Scoring the elements of an observation, for the choices that are indices into it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gym_specs._host._segments import Segments
from gym_specs._tree import Value
from gym_specs.nn._networks._rows import Encoded
from gym_specs.pipeline.actions import choosable, forks_in, present_slots

_HIDDEN = 64
# Small last layers make the first choices nearly uniform.
_INITIAL_GAIN = 0.1


class Selection(NamedTuple):
    """A Sequence or a Graph whose rows some segments of the action choose from."""

    segments: list[int]
    meta: Mapping[str, Any]
    # The key of the rows' mask in the observation, and their number with the padding.
    mask: str
    length: int
    # The position of its encoder, and the size of the embedding that this gives for each row.
    encoder: int
    width: int


class Selector(nn.Module):
    """Adds the logits of the choices that select an element to a policy's other outputs.

    The logit of a row depends on its own embedding and on the policy's latent features, through
    weights that all rows share. So no weight depends on ``max_length``.

    :param segments: the segments of the whole action.
    :param selections: the padded values that some of them choose from.
    :param latent_width: the size of the policy's latent features.
    """

    def __init__(self, segments: Segments, selections: list[Selection], latent_width: int) -> None:
        super().__init__()
        by_segment = {segment: found for found in selections for segment in found.segments}
        self._selections = [by_segment[segment] for segment in sorted(by_segment)]
        for segment, selection in by_segment.items():
            if segment >= len(segments.sizes) or segments.sizes[segment] != selection.length:
                raise ValueError(
                    "A wrapper has changed the action since selects= tied it to "
                    f"{selection.mask!r}. Call sb3.adapt after that wrapper."
                )
        self._segments, self._forks = segments, forks_in(found.meta for found in selections)
        self.scorers = nn.ModuleList(_Scorer(s.width, latent_width) for s in self._selections)
        # Count the columns of the other segments before, between and after the selecting ones.
        selected = sorted(by_segment)
        ends = zip([-1, *selected], [*selected, len(segments.sizes)], strict=True)
        runs = [segments.sizes[start + 1 : stop] for start, stop in ends]
        self._columns = [int(np.maximum(run, 1).sum()) for run in runs]

    @staticmethod
    def other_columns(segments: Segments, selections: list[Selection]) -> int:
        """The number of logits and means that do not belong to a selecting choice."""
        return segments.width - sum(len(found.segments) * found.length for found in selections)

    def forward(
        self, others: Tensor, latent: Tensor, encoded: list[Encoded], ordinal: bool
    ) -> Tensor:
        """The whole row, from the other columns and the outputs of the extractor's encoders."""
        pieces, start = [], 0
        for selection, scorer, count in zip(
            self._selections, self.scorers, self._columns, strict=False
        ):
            scores = scorer(encoded[selection.encoder][1], latent)
            if ordinal:  # Elements have no order, so undo the cumsum that ordinal=True applies.
                scores = torch.cat([scores[:, :1], scores[:, 1:] - scores[:, :-1]], dim=1)
            pieces += [others[:, start : start + count], scores]
            start += count
        pieces.append(others[:, start : start + self._columns[-1]])
        return torch.cat([piece for piece in pieces if piece.shape[1]], dim=1)

    def restrict(self, observation: Value, allowed: Tensor | None) -> Tensor:
        """The mask, with padding forbidden, and also any branch that could select only padding."""
        rows = {
            n: observation[found.mask] > 0 for found in self._selections for n in found.segments
        }
        return choosable(self._segments, present_slots(self._segments, rows), allowed, self._forks)


class _Scorer(nn.Module):
    """Scores a row: a small MLP of its embedding and the latent features, plus a dot product.

    The dot product learns several times faster when another leaf decides which row is best.
    """

    def __init__(self, width: int, latent_width: int) -> None:
        super().__init__()
        self.of_row = nn.Linear(width, _HIDDEN)
        self.of_latent = nn.Linear(latent_width, _HIDDEN, bias=False)
        self.score = nn.Linear(_HIDDEN, 1, bias=False)
        self.query = nn.Linear(latent_width, width)
        with torch.no_grad():
            for weight in (*self.score.parameters(), *self.query.parameters()):
                weight.mul_(_INITIAL_GAIN)

    def forward(self, rows: Tensor, latent: Tensor) -> Tensor:
        hidden = (self.of_row(rows) + self.of_latent(latent)[:, None]).relu()
        return self.score(hidden)[..., 0] + (rows * self.query(latent)[:, None]).sum(-1)
