"""From a program's outputs to actions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from gymnasium import Space, spaces

from gym_specs import _tree
from gym_specs._host._branches import opened_spaces, picked
from gym_specs._host._checks import require_finite
from gym_specs._host._spaces import as_tree
from gym_specs._tree import Value
from gym_specs.agent._manifest import Side

_FINITE = "a finite action, but the observation overflows the network"


class ActionBuilder:
    """Takes the outputs in the order of the manifest."""

    def __init__(self, side: Side) -> None:
        self._space, self._has_branches = side.space, bool(side.host)
        self._form = opened_spaces(side.space)
        self._ports = {path: (n, port.dtype) for n, (path, port) in enumerate(side.ports.items())}
        self._boxes = {
            path for path, leaf in _tree.leaves(self._form) if isinstance(leaf, spaces.Box)
        }
        # A portable file has no float64.
        self._narrowed = {
            path: leaf
            for path, leaf in _tree.leaves(self._form)
            if path in self._boxes and leaf.dtype != side.ports[path].dtype
        }

    def one(self, outputs: Sequence[np.ndarray], row: int = 0) -> Value:
        """The action in one row."""
        if () in self._ports:
            return self._leaf(outputs, row, ())
        action = _tree.build(lambda path, _: self._leaf(outputs, row, path), self._form)
        return picked(self._space, action) if self._has_branches else action

    def batch(self, outputs: Sequence[np.ndarray]) -> Value:
        """All actions, as Gymnasium lays them out: arrays, and a tuple of the pairs of a OneOf."""
        rows: list[Value] = []
        are_finite = all(np.isfinite(outputs[n]).all() for n, _ in self._ports.values())
        if self._has_branches or not are_finite:  # An error then names its row.
            rows = _tree.each_row(lambda row: self.one(outputs, row), [*range(len(outputs[0]))])

        def column(path: _tree.Path, leaf: Space) -> Value:
            if isinstance(leaf, spaces.OneOf):
                return tuple(_tree.get(action, path) for action in rows)
            position, dtype = self._ports[path]
            return self._widened(path, outputs[position].view(dtype))

        return _tree.build(column, as_tree(self._space))

    def _leaf(self, outputs: Sequence[np.ndarray], row: int, path: _tree.Path) -> Value:
        position, dtype = self._ports[path]
        if path not in self._boxes:
            return outputs[position].view(dtype)[row]  # onnxruntime's int64 is np.longlong.
        x = outputs[position][row, ...]  # A Box of shape () holds arrays, not scalars.
        require_finite(x, _FINITE)
        return self._widened(path, x) if self._narrowed else x

    def _widened(self, path: _tree.Path, x: np.ndarray) -> np.ndarray:
        """A bound that was rounded to float32 may lie outside the Box."""
        box = self._narrowed.get(path)
        return x if box is None else np.asarray(x.astype(box.dtype).clip(box.low, box.high))
