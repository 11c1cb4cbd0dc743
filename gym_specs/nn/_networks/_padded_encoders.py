"""The default encoders of Sequence, Graph and OneOf, in plain torch.

All of it exports to ONNX with a dynamic batch. That rules out ``scatter_reduce("mean")``, which
comes out wrong there, and a logit of -inf, which makes NaN of an empty sequence.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gym_specs import _config, _tree
from gym_specs.nn._networks._attention import attend
from gym_specs.nn._networks._leaf_encoders import default_encoder, holds_ids
from gym_specs.nn._networks._rows import (
    Members,
    Rows,
    Tree,
    can_skip_padding,
    has_leaves,
    row_spec,
    where_present,
)
from gym_specs.pipeline.actions import SELECTED_BY
from gym_specs.pipeline.padding import GRAPH, ONE_OF, SEQUENCE, Pad, padded_kind
from gym_specs.specs import Bounded, Composite, Sequence, Spec, Unbounded
from gym_specs.specs._internal import ids_of

# The module that a user has chosen for a path and its spec, or None for the default.
Chooser = Callable[[_tree.Path, Spec], nn.Module | None]
# The features of a whole, (B, k), and the embedding of each of its elements, (B, n, d).
Pooled = tuple[Tensor, Tensor]

# Small beside an element's own embedding, since the order matters less often than the content.
_POSITION_SCALE = 0.1


def encoder_for(spec: Spec, choose: Chooser | None = None, path: _tree.Path = ()) -> nn.Module:
    """The encoder of a leaf, a container or a padded value, with those of all that is inside."""
    chosen = None if choose is None else choose(path, spec)
    if chosen is not None:
        return chosen

    def of_rows(key: str) -> nn.Module:
        return encoder_for(row_spec(spec[key]), choose, (*path, key))

    def of_members(container: Spec, prefix: _tree.Path) -> dict[object, nn.Module]:
        parts = container._named_parts()
        return {key: encoder_for(part, choose, (*prefix, key)) for key, part in parts}

    kind = padded_kind(spec)
    if kind == SEQUENCE:
        return SequenceEncoder(spec, element_encoder=of_rows("elements"))
    if kind == GRAPH:
        edge_encoder = of_rows("edges") if "edges" in spec else None
        return GraphEncoder(spec, node_encoder=of_rows("nodes"), edge_encoder=edge_encoder)
    if kind == ONE_OF:
        return OneOfEncoder(spec, list(of_members(spec["branches"], (*path, "branches")).values()))
    if _tree.members(spec) is not None:
        members = of_members(spec, path).items()
        return Members({key: encoder for key, encoder in members if has_leaves(spec[(key,)])})
    return RowsEncoder(spec) if SELECTED_BY in spec.meta else default_encoder(spec)


class SequenceEncoder(nn.Module):
    """Encodes a padded Sequence: element and position embeddings, attention, and pooling.

    Neither the padding's content nor its length reaches the result, and no weight depends on the
    length. Calling it gives ``(features, elements)``, of shapes ``(B, 2 * width + 1)`` and
    ``(B, n, width)``.

    :param spec: what a factory in ``encoders=`` gets for a Sequence.
    :param width: the size of an element's embedding, a multiple of ``2 * heads``.
    :param layers: the number of attention layers. With 0, time is linear in ``n``.
    :param heads: the number of attention heads.
    :param element_encoder: turns a batch of elements into ``(B, k)``, in the default's place.
    :raises TypeError: if ``spec`` is not that of a padded Sequence.
    :raises ValueError: if a size is out of range.
    """

    __module__ = "gym_specs.nn"  # Saved models name this class.

    def __init__(
        self,
        spec: Spec,
        *,
        width: int = 64,
        layers: int = 1,
        heads: int = 4,
        element_encoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        _check_kind(spec, SEQUENCE, "Sequence")
        width, heads = _config.integer("width", width, 2), _config.integer("heads", heads, 1)
        if width % (2 * heads):
            raise ValueError(f"width must be a multiple of 2 * heads = {2 * heads}, got {width}.")
        self.elements = _rows(spec["elements"], element_encoder)
        self.embed = nn.Sequential(
            nn.Linear(self.elements.width, width), nn.ReLU(), nn.Linear(width, width)
        )
        layers = _config.integer("layers", layers, 0)
        self.layers = nn.ModuleList(_Attention(width, heads) for _ in range(layers))

    def forward(self, sequence: dict[str, Tree]) -> Pooled:
        """Encode a batch of ``{"elements", "mask"}``."""
        mask = sequence["mask"]
        x = self.embed(self.elements(sequence["elements"], mask))
        x = x + _POSITION_SCALE * _positions(x)
        for layer in self.layers:
            x = layer(x, mask)
        return _pool(x, mask)


class RowsEncoder(nn.Module):
    """Encodes a Box of the shape ``(n, features)`` as a Sequence of ``n`` elements."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        row: Spec = Unbounded(spec.shape[1:])
        if holds_ids(spec):
            highest = ids_of(spec).sizes.max(0) - 1
            row = Bounded(0, highest, row.shape, dtype=torch.int64, metadata="id")
        padded = Pad(Sequence(row), {"": (spec.shape[0],) * 2}).output_spec(Sequence(row))
        self.sequence = SequenceEncoder(padded)

    def forward(self, rows: Tensor) -> Pooled:
        mask = torch.ones(rows.shape[:2], dtype=torch.bool, device=rows.device)
        return self.sequence({"elements": rows, "mask": mask})


class _Attention(nn.Module):
    """A pre-norm transformer layer."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.update = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        by_head = self.project(x).unflatten(-1, (3 * self._heads, -1)).transpose(1, 2)
        query, key, value = by_head.split(self._heads, dim=1)
        attended = attend(query, key, value, mask)
        x = x + self.mix(torch.cat(attended.unbind(1), dim=-1))
        return x + self.update(x)


def _positions(x: Tensor) -> Tensor:
    """The sinusoidal position encoding for ``(B, n, width)``, as ``(n, width)``."""
    _, length, width = x.shape
    steps = torch.arange(0, width, 2, device=x.device) / width
    angles = torch.arange(length, device=x.device)[:, None] * torch.exp(-math.log(10_000) * steps)
    return torch.cat([angles.sin(), angles.cos()], dim=1).to(x.dtype)


class GraphEncoder(nn.Module):
    """Passes messages both ways along the edges of a padded Graph, and pools its nodes.

    The features are the same for any order of nodes and edges, and for any padding. No weight
    depends on the size, and time and memory are linear in it. Calling it gives ``(features,
    nodes)``, of shapes ``(B, 2 * width + 1)`` and ``(B, n, width)``.

    :param spec: what a factory in ``encoders=`` gets for a Graph.
    :param width: the size of a node's embedding.
    :param rounds: the number of message-passing rounds, which is how far information travels.
    :param node_encoder: turns a batch of nodes into ``(B, k)``, in the default's place.
    :param edge_encoder: likewise, for edges.
    :raises TypeError: if ``spec`` is not that of a padded Graph.
    :raises ValueError: if a size is out of range.
    """

    __module__ = "gym_specs.nn"  # Saved models name this class.

    def __init__(
        self,
        spec: Spec,
        *,
        width: int = 32,
        rounds: int = 3,
        node_encoder: nn.Module | None = None,
        edge_encoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        _check_kind(spec, GRAPH, "Graph")
        width, rounds = _config.integer("width", width, 1), _config.integer("rounds", rounds, 0)
        self.nodes = _rows(spec["nodes"], node_encoder)
        self.embed_nodes = nn.Sequential(nn.Linear(self.nodes.width, width), nn.ReLU())
        self._has_edges = "edges" in spec
        if self._has_edges:
            self.edges = _rows(spec["edges"], edge_encoder)
            self.embed_edges = nn.Linear(self.edges.width, 2 * width)  # One half for each way.
        self.rounds = nn.ModuleList(_Round(width, self._has_edges) for _ in range(rounds))

    def forward(self, graph: dict[str, Tree]) -> Pooled:
        """Encode a batch of ``{"nodes", "node_mask", "edges", "edge_links", "edge_mask"}``."""
        mask = graph["node_mask"]
        x = self.embed_nodes(self.nodes(graph["nodes"], mask)).flatten(0, 1)
        directions = self._directed_edges(graph) if self._has_edges else None
        for one_round in self.rounds:
            x = one_round(x, directions)
        return _pool(x.unflatten(0, (-1, mask.shape[1])), mask)

    def _directed_edges(self, graph: dict[str, Tree]) -> tuple[_DirectedEdges, _DirectedEdges]:
        """Join the batch into one graph, and list its edges forwards and backwards."""
        mask, (batch, nodes) = graph["edge_mask"], graph["node_mask"].shape
        first_node = nodes * torch.arange(batch, device=mask.device)
        senders = where_present(mask, graph["edge_links"]) + first_node[:, None, None]
        receivers = torch.where(mask[..., None], senders, batch * nodes)
        edges = self.edges(graph["edges"], mask)
        if can_skip_padding(mask):
            senders, receivers, edges = senders[mask], receivers[mask], edges[mask]
        start, end = senders.reshape(-1, 2).unbind(1)
        to_start, to_end = receivers.reshape(-1, 2).unbind(1)
        weights, biases = self.embed_edges.weight.chunk(2), self.embed_edges.bias.chunk(2)
        along, against = (
            functional.linear(edges.flatten(0, -2), weight, bias)
            for weight, bias in zip(weights, biases, strict=True)
        )
        return (
            _DirectedEdges(start.contiguous(), to_end.contiguous(), along),
            _DirectedEdges(end.contiguous(), to_start.contiguous(), against),
        )


class _DirectedEdges(NamedTuple):
    """The edges of a batch in one direction, with one row for each message."""

    senders: Tensor
    # Padding edges send to an extra node after the last, which is then dropped.
    receivers: Tensor
    edges: Tensor


class _Round(nn.Module):
    """One round of message passing: ``norm(x + update(x + sum(relu(say(sender) + edge))))``."""

    def __init__(self, width: int, has_edges: bool) -> None:
        super().__init__()
        if has_edges:
            self.say = nn.Linear(width, 2 * width, bias=False)
        self.update = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)

    def forward(
        self, x: Tensor, directions: tuple[_DirectedEdges, _DirectedEdges] | None
    ) -> Tensor:
        aggregated = x
        if directions is not None:
            aggregated = functional.pad(x, (0, 0, 0, 1))
            # One direction at a time, so that the smaller tensors stay in the CPU cache.
            for direction, weight in zip(directions, self.say.weight.chunk(2), strict=True):
                projected = functional.linear(x, weight).index_select(0, direction.senders)
                messages = projected.add_(direction.edges).relu_()
                aggregated = aggregated.scatter_add_(
                    0, direction.receivers[:, None].expand_as(messages), messages
                )
            aggregated = aggregated[:-1]
        return self.norm(x + self.update(aggregated))


class OneOfEncoder(nn.Module):
    """Concatenates the branch's one-hot and each branch's features, zero if it is inactive."""

    def __init__(self, spec: Spec, encoders: list[nn.Module]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(map(Rows, encoders, spec["branches"]._parts()))

    def forward(self, one_of: dict[str, Tree]) -> Tensor:
        active = one_of["branch"]
        features = [
            where_present(active[:, index], branch(one_of["branches"][index], active[:, index]))
            for index, branch in enumerate(self.branches)
        ]
        return torch.cat([active.to(features[0].dtype), *features], dim=1)


def _check_kind(spec: Spec, kind: str, name: str) -> None:
    if not isinstance(spec, Composite) or padded_kind(spec) != kind:
        raise TypeError(
            f"Expected the spec of a padded {name}, as a factory in encoders= gets it for the "
            f"path of one, got {spec!r}."
        )


def _rows(spec: Spec, encoder: nn.Module | None) -> Rows:
    row = row_spec(spec)
    return Rows(encoder_for(row) if encoder is None else encoder, row)


def _pool(x: Tensor, mask: Tensor) -> Pooled:
    """Pool the present rows to their mean, maximum and ``log1p(count)``, or to 0 if none is."""
    elements = where_present(mask, x)
    count = mask.to(x.dtype).sum(1, keepdim=True)
    mean = elements.sum(1) / count.clamp(min=1)
    highest = torch.where(mask[..., None], x, torch.finfo(x.dtype).min).amax(1)
    highest = torch.where(count > 0, highest, 0.0)
    return torch.cat([mean, highest, count.log1p()], dim=1), elements
