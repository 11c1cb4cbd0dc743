"""Scalers for values whose size or kind varies: sequences, graphs and tagged unions."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from reprlib import repr as brief
from typing import Any

from gymnasium.spaces import GraphInstance

from gym_specs import _config, _tree, specs
from gym_specs._arrays import FLOAT32, cast
from gym_specs._host._checks import branch_of
from gym_specs._tree import Function, Key, Value
from gym_specs.pipeline.padding import is_tensor_form, path_of_part
from gym_specs.scalers._base import ObservationScaler, Visitor
from gym_specs.scalers._kinds._nested import CompoundScaler
from gym_specs.scalers._registry import ScalerLike, as_scaler, register_observation_scaler
from gym_specs.specs._internal import ELEMENT


class ElementScaler(CompoundScaler):
    """Scales the parts of a value whose size or kind varies.

    Law: all elements of a part share one scaler, and each counts once in its statistics. A batch
    of such values is a list or a tuple of them. Like its spec, it is a leaf for ``_tree``.

    A subclass transforms one value, and hands the elements of a batch to its parts.
    """

    _spec_type: type[specs.Spec]

    def __init__(self, parts: Mapping[Key, ScalerLike]) -> None:
        super().__init__()
        self._part_scalers: dict[Hashable, ObservationScaler] = _tree.each(as_scaler, parts)
        self._adopt_parts()

    def _on_one(self, method: str, value: Value) -> Value:
        raise NotImplementedError

    def _is_one(self, x: Value) -> bool:
        """Whether an argument of a transform is one value, and not a batch."""
        raise NotImplementedError

    def _visit_values(self, visit: Visitor, values: Sequence[Value], path: _tree.Path) -> None:
        raise NotImplementedError

    def _named_scalers(self) -> Mapping[Hashable, ObservationScaler]:
        return self._part_scalers

    def _each(self, method: str, x: Value) -> Value:
        if is_tensor_form(x):  # An exported graph has its inputs padded already.
            for name, scaler in self._part_scalers.items():
                x = _tree.replace(x, path_of_part(name), getattr(scaler, method))
            return x
        on_one = partial(self._on_one, method)
        return on_one(x) if self._is_one(x) else _for_each(on_one, x)

    def _of_one_value(self, method: str) -> Function:
        """A transform of one value, which is never taken for a batch, unless it is overridden."""
        is_overridden = getattr(type(self), method) is not getattr(CompoundScaler, method)
        return getattr(self, method) if is_overridden else partial(self._on_one, method)

    def _on_rows(self, method: str, batch: Value) -> Value:
        return _for_each(self._of_one_value(method), batch)

    def _batch_of(self, values: Sequence[Value]) -> Value:
        return list(values)

    def _visit_rows(self, visit: Visitor, batch: Value, path: _tree.Path = ()) -> None:
        self._visit_values(visit, _values(batch), path)

    def _on_part(self, name: Hashable, method: str, rows: Value) -> Value:
        with _tree.at((name,)):
            return _on_elements(self._part_scalers[name], method, rows)

    def _visit_part(self, name: Hashable, visit: Visitor, rows: Value, path: _tree.Path) -> None:
        with _tree.at((name,)):
            self._part_scalers[name]._visit_rows(visit, rows, (*path, name))

    def _visit_singles(
        self, name: Hashable, visit: Visitor, singles: Sequence[Value], path: _tree.Path
    ) -> None:
        if singles:
            with _tree.at((name,)):
                rows = self._part_scalers[name]._batch_of(singles)
            self._visit_part(name, visit, rows, path)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._part_scalers.values()))})"


def _values(batch: Value) -> Sequence[Value]:
    if not isinstance(batch, (list, tuple)) or isinstance(batch, GraphInstance):
        raise TypeError(
            f"A batch of values whose size varies is a list or a tuple of them, got {brief(batch)}."
            " Put a single one in a list."
        )
    return batch


def _for_each(function: Function, batch: Value) -> Sequence[Value]:
    results = [function(value) for value in _values(batch)]
    return results if isinstance(batch, list) else tuple(results)


def _on_elements(scaler: ObservationScaler, method: str, rows: Value) -> Value:
    """Transform stacked elements. An episode may start with none, before there are statistics."""
    if not scaler.built:
        if (members := _tree.members(scaler)) is not None:
            return _tree.pair(
                lambda s, part: _on_elements(s, method, part), members, rows, extra=True
            )
        if scaler._is_fitted and not len(rows):
            return cast(rows, FLOAT32)
    return scaler._on_rows(method, rows)


@register_observation_scaler
class SequenceObservationScaler(ElementScaler):
    """One scaler for all the elements of a ``Sequence``.

    :param element: the scaler of one element, or its name or config.
    :param stack: as the space's: whether a value is one batch of elements, or a tuple of them.
    :raises TypeError: if ``element`` describes no scaler.

    >>> SequenceObservationScaler(MinMaxObservationScaler(0, 10)).transform_numpy(([0], [5]))
    (array([-1.], dtype=float32), array([0.], dtype=float32))
    """

    _spec_type = specs.Sequence

    def __init__(self, element: ScalerLike, *, stack: bool = False) -> None:
        super().__init__({ELEMENT: element})
        self._stack = _config.flag("stack", stack)

    @staticmethod
    def get_type() -> str:
        return "sequence"

    @property
    def stack(self) -> bool:
        """Whether a value is one batch of elements."""
        return self._stack

    def _is_one(self, x: Value) -> bool:
        if not isinstance(x, tuple):
            return not isinstance(x, list)
        element = self._part_scalers[ELEMENT]
        if isinstance(element, ElementScaler) or isinstance(_tree.members(element), tuple):
            return True  # Its own values are tuples, so only a list is a batch.
        return not self._stack and not any(isinstance(item, tuple) for item in x)

    def _on_one(self, method: str, value: Value) -> Value:
        if self._stack:
            return self._on_part(ELEMENT, method, value)
        scale = getattr(self._part_scalers[ELEMENT], method)
        with _tree.at((ELEMENT,)):
            return tuple(scale(element) for element in _elements(value))

    def _visit_values(self, visit: Visitor, values: Sequence[Value], path: _tree.Path) -> None:
        if self._stack:
            for rows in values:
                self._visit_part(ELEMENT, visit, rows, path)
        else:
            elements = [element for value in values for element in _elements(value)]
            self._visit_singles(ELEMENT, visit, elements, path)

    def _params(self) -> dict[str, Any]:
        return {"element": self._part_scalers[ELEMENT].to_config(), "stack": self._stack}


def _elements(value: Value) -> Sequence[Value]:
    if not isinstance(value, (tuple, list)):
        raise TypeError(
            f"Expected a tuple of elements, got {brief(value)}. A batch is a list of such tuples, "
            "and elements that come as one array need stack=True."
        )
    return value


@register_observation_scaler
class GraphObservationScaler(ElementScaler):
    """One scaler for all the nodes of a ``Graph``, and one for its edges. Links are untouched.

    :param nodes: the scaler of one node, or its name or config.
    :param edges: likewise for one edge, or None to leave edges untouched.
    :raises TypeError: if either describes no scaler.
    """

    _spec_type = specs.Graph

    def __init__(self, nodes: ScalerLike, edges: ScalerLike | None = None) -> None:
        super().__init__({"nodes": nodes} if edges is None else {"nodes": nodes, "edges": edges})

    @staticmethod
    def get_type() -> str:
        return "graph"

    def _is_one(self, x: Value) -> bool:
        return type(x) not in (list, tuple)

    def _features(self, graph: Value) -> dict[str, Value]:
        """The features of a graph that have a scaler."""
        if not isinstance(graph, GraphInstance):
            raise TypeError(f"Expected a GraphInstance, got {brief(graph)}.")
        features = {"nodes": graph.nodes}
        if graph.edges is not None and "edges" in self._part_scalers:
            features["edges"] = graph.edges
        return features

    def _on_one(self, method: str, value: Value) -> Value:
        features = self._features(value).items()
        scaled = {name: self._on_part(name, method, rows) for name, rows in features}
        return value._replace(**scaled)

    def _visit_values(self, visit: Visitor, values: Sequence[Value], path: _tree.Path) -> None:
        for graph in values:
            for name, rows in self._features(graph).items():
                self._visit_part(name, visit, rows, path)

    def _params(self) -> dict[str, Any]:
        return {str(name): scaler.to_config() for name, scaler in self._part_scalers.items()}


@register_observation_scaler
class OneOfObservationScaler(ElementScaler):
    """One scaler for each branch of a ``OneOf``. Each sees only the values of its branch.

    :param branches: scalers, or their names or configs, in the order of the space.
    :raises TypeError: if they are not a list or a tuple of those.
    """

    _spec_type = specs.OneOf

    def __init__(self, branches: Sequence[ScalerLike]) -> None:
        if not isinstance(branches, (list, tuple)):
            raise TypeError(f"Expected a list of scalers, got {brief(branches)}.")
        super().__init__(dict(enumerate(branches)))

    @staticmethod
    def get_type() -> str:
        return "one_of"

    def _is_one(self, x: Value) -> bool:
        return isinstance(x, tuple) and bool(x) and not isinstance(x[0], tuple)

    def _branch(self, value: Value) -> int:
        return branch_of(value, len(self._part_scalers))

    def _on_one(self, method: str, value: Value) -> Value:
        branch = self._branch(value)
        with _tree.at((branch,)):
            return value[0], getattr(self._part_scalers[branch], method)(value[1])

    def _visit_values(self, visit: Visitor, values: Sequence[Value], path: _tree.Path) -> None:
        by_branch: dict[int, list[Value]] = {}
        for value in values:
            by_branch.setdefault(self._branch(value), []).append(value[1])
        for branch, singles in by_branch.items():
            self._visit_singles(branch, visit, singles, path)

    def _params(self) -> dict[str, Any]:
        return {"branches": [scaler.to_config() for scaler in self._part_scalers.values()]}
