"""Random values that a padding has room for. Gymnasium's own samples have any size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import GraphInstance

from gym_specs import _tree, specs
from gym_specs.pipeline._padding import Pad
from gym_specs.specs import Spec

# Enough rows to show a fault, and few enough for any max_length to be sampled at once.
_MOST_ROWS = 12


def sample_within(pad: Pad, rng: np.random.Generator, sample_leaf: Callable[[Spec], Any]) -> Any:
    """A member of the padding's spec in Gymnasium's form, with from no rows up on each level."""

    def draw(spec: Spec, path: _tree.Path) -> Any:
        if isinstance(spec, specs.OneOf):
            index = int(rng.integers(len(spec.specs)))
            return index, draw(spec.specs[index], (*path, index))
        if isinstance(spec, specs.Sequence):
            elements = draw_rows(spec.feature_spec, path, pad.sizes[_tree.text(path)][0])
            return _stacked(spec.feature_spec, elements) if spec.stack else elements
        if isinstance(spec, specs.Graph):
            return draw_graph(spec, path)
        if _tree.members(spec) is not None:
            return _tree.build(lambda inner, leaf: draw(leaf, (*path, *inner)), spec)
        return sample_leaf(spec)

    def draw_rows(spec: Spec, path: _tree.Path, most: int) -> tuple[Any, ...]:
        return tuple(draw(spec, path) for _ in range(rng.integers(min(most, _MOST_ROWS) + 1)))

    def draw_graph(spec: specs.Graph, path: _tree.Path) -> GraphInstance:
        most_nodes, most_edges = pad.sizes[_tree.text(path)]
        nodes = draw_rows(spec.node_spec, path, most_nodes)
        graph = GraphInstance(_stacked(spec.node_spec, nodes), None, None)
        if spec.edge_spec is None or not nodes:
            return graph
        edges = draw_rows(spec.edge_spec, path, most_edges)
        links = rng.integers(len(nodes), size=(len(edges), 2), dtype=np.int32)
        return graph._replace(edges=_stacked(spec.edge_spec, edges), edge_links=links)

    return draw(pad.spec, ())


def _stacked(spec: Spec, rows: tuple[Any, ...]) -> Any:
    """Single values as one of Gymnasium's batches."""

    def stack(path: _tree.Path, leaf: Spec) -> Any:
        parts = tuple(_tree.get(row, path) for row in rows)
        return parts if leaf.dtype is None else np.reshape(parts, (len(rows), *leaf._shape))

    return _tree.build(stack, spec)
