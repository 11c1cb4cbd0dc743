"""Random observations for the self-check. Gymnasium's own samples can be huge, or too long."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import GraphInstance

from gym_specs import _tree, specs
from gym_specs._arrays import FLOAT64, saturate
from gym_specs._tree import Value
from gym_specs.convert import to_space
from gym_specs.pipeline import Step
from gym_specs.pipeline.padding import Pad
from gym_specs.pretrained._internal import Tokenize
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric

# Bounds further out than this say nothing about the values that occur.
_FAR = 1e6
# Enough rows to show a fault, and few enough for any max_length to be sampled at once.
_MOST_ROWS = 12


def sample(
    spec: Spec,
    rng: np.random.Generator,
    host: Mapping[_tree.Path, Step] | None = None,
    reach: float | None = None,
) -> Value:
    """A random member in Gymnasium's form, of ordinary size where a bound stands for none.

    A leaf that one of the ``host`` steps pads is no larger than that has room for. With a
    ``reach``, each number lies at most that far above the member of its Box that is nearest to 0.
    """

    def sample_leaf(path: _tree.Path, leaf: Spec) -> Value:
        if host and isinstance(pad := host.get(path), Pad):
            return _sample_within(pad, rng, lambda part: sample(part, rng, reach=reach))
        if isinstance(leaf, Numeric):
            return _sample_numbers(leaf, rng, reach)
        space: spaces.Space = copy.deepcopy(to_space(leaf))
        space.seed(int(rng.integers(2**31)))
        value = space.sample()
        if host and isinstance(tokenize := host.get(path), Tokenize):
            while value and not tokenize.ids.fits(value):  # Random characters make many tokens.
                value = value[: len(value) // 2]
        return value

    return _tree.build(sample_leaf, spec)


def _sample_numbers(leaf: Numeric, rng: np.random.Generator, reach: float | None) -> np.ndarray:
    own_low, own_high = leaf._full_bounds()
    low, high = own_low.astype(FLOAT64), own_high.astype(FLOAT64)
    middle = np.clip(0.0, low, high)
    if reach is None:
        ordinary = rng.choice([0.1, 1.0, 10.0]) if own_low.dtype.kind == "f" else 10.0
        low = np.where(low < middle - _FAR, middle - ordinary, low)
        high = np.where(high > middle + _FAR, middle + ordinary, high)
    else:
        low, high = middle, np.minimum(high, middle + reach)
    values = saturate(np.asarray(low + rng.random(leaf._shape) * (high - low)), own_low.dtype)
    return np.asarray(values.clip(own_low, own_high))


def _sample_within(
    pad: Pad, rng: np.random.Generator, sample_leaf: Callable[[Spec], Value]
) -> Value:
    """A member of the padding's spec in Gymnasium's form, with from no rows up on each level."""

    def draw(spec: Spec, path: _tree.Path) -> Value:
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

    def draw_rows(spec: Spec, path: _tree.Path, most: int) -> tuple[Value, ...]:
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


def _stacked(spec: Spec, rows: tuple[Value, ...]) -> Value:
    """Single values as one of Gymnasium's batches."""

    def stack(path: _tree.Path, leaf: Spec) -> Value:
        parts = tuple(_tree.get(row, path) for row in rows)
        return parts if leaf.dtype is None else np.reshape(parts, (len(rows), *leaf._shape))

    return _tree.build(stack, spec)
