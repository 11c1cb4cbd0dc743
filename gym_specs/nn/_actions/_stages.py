"""The networks for the parts of an action that a structure names. Each makes one ``Part``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gym_specs._host._legal import Legal, Options
from gym_specs._host._segments import Segments
from gym_specs._host._structure import Dependency, Entries, Structure
from gym_specs.nn._actions._parts import (
    Conditional,
    Counted,
    Part,
    Walk,
    WithoutRepeats,
    of_row,
    with_leading,
)
from gym_specs.nn._actions._selector import Scorer, Selection, Selector, snapshot
from gym_specs.nn._actions._span import Span, joined
from gym_specs.nn._networks._rows import Encoded
from gym_specs.pipeline.actions import ENTRIES

_HIDDEN = 64
# Small weights make the first choices nearly uniform, and the first means nearly 0.
_INITIAL_GAIN = 0.01


class Plan(NamedTuple):
    """What every stage is built from."""

    structure: Structure
    selections: list[Selection]
    latent_width: int
    log_std: float
    ordinal: bool

    def span(self, members: Sequence[int]) -> Span:
        return Span(self.structure.segments, members)

    def selected_by(self, segment: int) -> Selection | None:
        return next((found for found in self.selections if segment in found.segments), None)

    def new_log_std(self, numbers: int) -> nn.Parameter | None:
        return nn.Parameter(torch.full((numbers,), self.log_std)) if numbers else None


class Inputs(NamedTuple):
    """What every stage is called with."""

    latent: Tensor
    encoded: list[Encoded]
    legal: Legal
    options: Options


def stages_for(plan: Plan) -> nn.ModuleList:
    """Those of a structure, in the order of drawing."""
    structure = plan.structure
    stages: list[nn.Module] = [Picks(plan)] if structure.distinct else []
    stages += [
        Dependent(plan, dependency)
        for dependency in structure.dependencies
        if dependency.segments[0] not in structure.entry_segments
    ]
    return nn.ModuleList([*stages, *(Each(plan, entries) for entries in structure.entries)])


def selections_within(span: Span, selections: list[Selection]) -> list[Selection]:
    """Those that a span's choices select from, with the segments counted within it."""
    positions = {segment: position for position, segment in enumerate(span.members)}
    own = (
        found._replace(segments=[positions[n] for n in found.segments if n in positions])
        for found in selections
    )
    return [found for found in own if found.segments]


def output_layer(inputs: int, outputs: int) -> nn.Linear:
    """A head's last layer. It has at least one output, as torch needs."""
    layer = nn.Linear(inputs, max(outputs, 1))
    nn.init.orthogonal_(layer.weight, _INITIAL_GAIN)
    nn.init.zeros_(layer.bias)
    return layer


def _row_of(table: Tensor, position: Tensor) -> Tensor:
    """From ``(B, rows, k)``, the row at each position."""
    table = with_leading(table, position.shape, 2)
    index = position[..., None, None].expand(*position.shape, 1, table.shape[-1])
    return table.gather(-2, index).squeeze(-2)


class Parent(nn.Module):
    """Embeds what a parent has chosen: a plain option, or an element by its own embedding."""

    def __init__(self, plan: Plan, segment: int) -> None:
        super().__init__()
        self._choice = plan.structure.segments.choice_of(segment)
        self._selection = found = plan.selected_by(segment)
        plain = plan.structure.sizes[segment] - (0 if found is None else found.length)
        self.of_options = nn.Parameter(torch.randn(plain, _HIDDEN)) if plain else None
        self.of_rows = None if found is None else nn.Linear(found.width, _HIDDEN)

    def forward(self, encoded: list[Encoded]) -> Callable[[Walk], Tensor]:
        """The function from a walk to that embedding."""
        if self._selection is None or self.of_rows is None:
            assert self.of_options is not None
            weights = self.of_options.clone()
            return lambda walk: functional.embedding(walk.index(self._choice), weights)
        table = self.of_rows(self._selection.embeddings(encoded))
        if self.of_options is not None:
            table = torch.cat([table, self.of_options.expand(table.shape[0], -1, -1)], 1)
        return lambda walk: _row_of(table, walk.index(self._choice))


class Sight(nn.Module):
    """A hidden layer over the latent features and what some parents have chosen."""

    def __init__(self, plan: Plan, parents: Sequence[int]) -> None:
        super().__init__()
        self.of_latent = nn.Linear(plan.latent_width, _HIDDEN)
        self.parents = nn.ModuleList(Parent(plan, segment) for segment in parents)

    def forward(self, inputs: Inputs) -> Callable[[Walk], Tensor]:
        """The function from a walk to that layer."""
        start = self.of_latent(inputs.latent)
        embedders = [parent(inputs.encoded) for parent in self.parents]
        return lambda walk: sum((embed(walk) for embed in embedders), start).relu()


class Dependent(nn.Module):
    """Segments that are drawn after their parents, under the masks for what those chose."""

    def __init__(self, plan: Plan, dependency: Dependency) -> None:
        super().__init__()
        self._structure, self._ordinal = plan.structure, plan.ordinal
        self._span = span = plan.span(dependency.segments)
        selections = selections_within(span, plan.selections)
        self.sight = Sight(plan, dependency.parents)
        self.linear = output_layer(_HIDDEN, Selector.other_columns(span.segments, selections))
        self.selector = Selector(span.segments, selections, _HIDDEN) if selections else None
        self.log_std = plan.new_log_std(span.segments.numbers)

    def forward(self, inputs: Inputs) -> Part:
        see, linear = self.sight(inputs), snapshot(self.linear)
        complete = None if self.selector is None else self.selector(inputs.encoded, self._ordinal)
        log_std = None if self.log_std is None else self.log_std.clone()

        def given(walk: Walk) -> Part:
            hidden = see(walk)
            outputs = linear(hidden) if complete is None else complete(linear(hidden), hidden)
            return of_row(self._span, outputs, log_std, self._allowed(inputs, walk), self._ordinal)

        return Conditional(given)

    def _allowed(self, inputs: Inputs, walk: Walk) -> Tensor | None:
        structure, members = self._structure, self._span.members
        if members[0] not in inputs.options.tables:
            return None if self.selector is None else self._span.slots.of(inputs.options.slots)
        first, *later = structure.axes[members[0]][:-1]
        combination = walk.index(structure.segments.choice_of(first))
        for parent in later:
            index = walk.index(structure.segments.choice_of(parent))
            combination = combination * structure.sizes[parent] + index
        return joined([_row_of(inputs.options.tables[n], combination) for n in members])


class Picks(nn.Module):
    """The distinct choices. Each adds logits of its own to some that all share."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        distinct = plan.structure.distinct
        self._spans = [plan.span([segment]) for segment in distinct]
        self._selection = found = plan.selected_by(distinct[0])
        self._rows = len(distinct) + 1
        plain = plan.structure.sizes[distinct[0]] - (0 if found is None else found.length)
        self.linear = output_layer(plan.latent_width, self._rows * plain) if plain else None
        self.scorer = None if found is None else Scorer(found.width, plan.latent_width, self._rows)

    def forward(self, inputs: Inputs) -> Part:
        pieces = []
        if self._selection is not None and self.scorer is not None:
            pieces.append(self.scorer(self._selection.embeddings(inputs.encoded))(inputs.latent).mT)
        if self.linear is not None:
            pieces.append(self.linear(inputs.latent).unflatten(-1, (self._rows, -1)))
        logits, allowed = joined(pieces), self._spans[0].slots.of(inputs.options.slots)
        return WithoutRepeats(self._spans, logits[:, :1] + logits[:, 1:], allowed)


class Each(nn.Module):
    """A leaf with an entry for each element. One head makes all entries from their embeddings."""

    def __init__(self, plan: Plan, entries: Entries) -> None:
        super().__init__()
        structure, leaf = plan.structure, plan.structure.leaves[entries.leaf]
        found = (one for one in plan.selections if leaf.first in one.meta.get(ENTRIES, ()))
        if (selection := next(found, None)) is None:
            raise ValueError(
                f"each= needs the embeddings of {structure.rows[entries.rows].name!r}, which a "
                "wrapper has changed. Call sb3.adapt after that wrapper."
            )
        self._entries, self._selection, self._ordinal = entries, selection, plan.ordinal
        self._span = plan.span(leaf.segments)
        entry = Segments(self._span.segments.sizes[: len(leaf.segments) // selection.length])
        parents = structure.parents.get(leaf.first)
        self.sight = None if parents is None else Sight(plan, parents)
        width = plan.latent_width if parents is None else _HIDDEN
        self.scorer = Scorer(selection.width, width, entry.width)
        self.log_std = plan.new_log_std(entry.numbers)

    def forward(self, inputs: Inputs) -> Part:
        span, score = self._span, self.scorer(self._selection.embeddings(inputs.encoded))
        log_std = None if self.log_std is None else self.log_std.repeat(self._selection.length)
        allowed = span.slots.of(inputs.options.slots) if span.segments.choices else None
        counted = inputs.legal.counted(self._entries)

        def from_features(features: Tensor) -> Part:
            row = of_row(span, score(features).flatten(-2), log_std, allowed, self._ordinal)
            return Counted(row.elements()[0], counted)

        if self.sight is None:
            return from_features(inputs.latent)
        see = self.sight(inputs)
        return Conditional(lambda walk: from_features(see(walk)))
