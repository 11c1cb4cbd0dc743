"""Specs whose members vary in size or kind (Sequence, Graph, OneOf), and paths into them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from reprlib import repr as brief
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import GraphInstance

from gym_specs import _tree
from gym_specs._arrays import Shape
from gym_specs._host._checks import branch_of, has_edges
from gym_specs._tree import Function, Key, Value
from gym_specs.specs import _counting
from gym_specs.specs._axes import AtLeast, ShapeLike, as_shape
from gym_specs.specs._base import Device, Meta, Spec, draw_below
from gym_specs.specs._categorical import Categorical
from gym_specs.specs._metadata import TagsLike
from gym_specs.specs._objects import ObjectSpec

# The methods of a spec that take a value and give one.
Conversion = Literal["_project", "_encode", "_to_numpy"]

_MOST_RANDOM_ROWS = 5


# The name of a Sequence's one part. A user may leave it out of a path.
ELEMENT = "element"

PartsOf = Callable[[Any], Mapping[Hashable, Any] | None]


def check_single(spec: Spec, value: Value) -> None:
    """Raise unless a value is one member, and no batch of them."""
    if batch := spec._check(value):
        raise ValueError(f"Expected one value, got a batch of shape {batch}.")


def _rows_as(kind: type, spec: Spec, rows: Value) -> Value:
    """Convert batches of objects to ``kind``: Gymnasium uses tuples, and specs use lists."""

    def convert(leaf: Spec, part: Value) -> Value:
        holds_objects = isinstance(leaf, ObjectSpec) and leaf.dtype is None
        return kind(part) if holds_objects and isinstance(part, (list, tuple)) else part

    return _tree.zip_leaves(convert, spec, rows)


def _count_rows(spec: Spec, rows: Value) -> int:
    """How many members a batch holds along its one leading axis. Anything else is an error."""
    rows = _rows_as(list, spec, rows)
    batch = spec._check(rows)
    if isinstance(batch, AtLeast) and not batch:  # Each leaf's list was accepted as one object.
        return next((len(part) for _, part in _tree.leaves(rows)), 0)
    if len(batch) != 1:
        raise ValueError(f"Expected rows along one leading axis, got the batch axes {batch}.")
    return batch[0]


def _on_rows(operation: Conversion, spec: Spec, rows: Value) -> Value:
    """Convert a batch of members."""
    result = getattr(spec, operation)(_rows_as(list, spec, rows))
    return _rows_as(tuple, spec, result) if operation == "_to_numpy" else result


class _Variable(ObjectSpec):
    """The base of Sequence, Graph and OneOf, which convert a value part by part."""

    @abstractmethod
    def _on_parts(self, operation: Conversion, value: Value) -> Value:
        """One element, with the method ``operation`` of each part's spec applied to that part."""

    def _project_one(self, value: Value) -> Value:
        return self._on_parts("_project", value)

    def _encode_one(self, value: Value) -> Value:
        return self._on_parts("_encode", value)

    def _to_numpy_one(self, encoded: Value) -> Value:
        return self._on_parts("_to_numpy", encoded)


class Sequence(_Variable):
    """Any number of members of ``spec``.

    :param spec: the spec of one element, kept as ``feature_spec``.
    :param stack: False for a tuple of elements, True for one batch of them along a first axis.
    :param shape: the batch axes. A value then is nested lists of that shape.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises TypeError: if ``spec`` is no spec.

    >>> Sequence(Categorical(3)).is_in((2, 0, 2))
    True
    """

    def __init__(
        self,
        spec: Spec,
        stack: bool = False,
        *,
        shape: ShapeLike = (),
        metadata: TagsLike = None,
        meta: Meta = None,
    ) -> None:
        self.feature_spec, self.stack = self._checked_part(spec), stack
        super().__init__(as_shape(shape), spec.device, None, metadata, meta)

    def _is_element(self, value: Value) -> bool:
        return isinstance(value, tuple) or (self.stack and self._accepts(value))

    def _rand_one(self, generator: torch.Generator | None) -> Value:
        length = 1 + draw_below(_MOST_RANDOM_ROWS, generator)
        if self.stack:
            return self.feature_spec._rand((length,), generator)
        return tuple(self.feature_spec._rand((), generator) for _ in range(length))

    def _zero_one(self) -> Value:
        # One element, so that a function tried on zero() sees what elements look like.
        return self.feature_spec._zero((1,)) if self.stack else (self.feature_spec._zero(()),)

    def _each_element(self, fn: Function, value: Value) -> Value:
        if not isinstance(value, tuple):
            raise TypeError(f"Expected a tuple of elements, got {brief(value)}.")
        return _tree.each(fn, value)

    def _check_one(self, value: Value) -> None:
        if self.stack:
            _count_rows(self.feature_spec, value)
        else:
            self._each_element(lambda element: check_single(self.feature_spec, element), value)

    def _on_parts(self, operation: Conversion, value: Value) -> Value:
        if self.stack:
            return _on_rows(operation, self.feature_spec, value)
        return self._each_element(getattr(self.feature_spec, operation), value)

    def _named_parts(self) -> list[tuple[Key, Spec]]:
        return [(ELEMENT, self.feature_spec)]

    def _map_parts(self, fn: Callable[[Spec], Spec]) -> None:
        self.feature_spec = fn(self.feature_spec)

    def _equals(self, other: Sequence) -> bool:
        return self.stack == other.stack and super()._equals(other)

    def _details(self) -> list[str]:
        return ["stack=True"] if self.stack else []


class Graph(_Variable):
    """A ``GraphInstance``: a batch of nodes, a batch of edges, and the nodes that each edge links.

    :param node_spec: the spec of one node's features.
    :param edge_spec: the spec of one edge's features, or None for graphs without edges.
    :param shape: the batch axes. A value then is nested lists of that shape.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises TypeError: if either is no spec.
    """

    def __init__(
        self,
        node_spec: Spec,
        edge_spec: Spec | None = None,
        *,
        shape: ShapeLike = (),
        metadata: TagsLike = None,
        meta: Meta = None,
    ) -> None:
        self.node_spec = self._checked_part(node_spec)
        self.edge_spec = None if edge_spec is None else self._checked_part(edge_spec)
        super().__init__(as_shape(shape), node_spec.device, None, metadata, meta)

    def _links(self, nodes: int, edges: int) -> Spec:
        """The spec of ``edge_links`` in a graph of this size."""
        return Categorical(nodes, (edges, 2), self._device, torch.int32)

    def _is_element(self, value: Value) -> bool:
        return isinstance(value, GraphInstance)

    def _make(self, nodes: int, edges: int, rows: Callable[[Spec, Shape], Value]) -> GraphInstance:
        """A graph of this size, each of whose parts is ``rows(spec, batch)``."""
        if self.edge_spec is None:
            return GraphInstance(rows(self.node_spec, (nodes,)), None, None)
        return GraphInstance(
            rows(self.node_spec, (nodes,)),
            rows(self.edge_spec, (edges,)),
            rows(self._links(nodes, edges), ()),
        )

    def _rand_one(self, generator: torch.Generator | None) -> GraphInstance:
        nodes = 1 + draw_below(_MOST_RANDOM_ROWS, generator)
        edges = 1 + draw_below(_MOST_RANDOM_ROWS, generator)
        return self._make(nodes, edges, lambda spec, batch: spec._rand(batch, generator))

    def _zero_one(self) -> GraphInstance:
        return self._make(1, 1, lambda spec, batch: spec._zero(batch))

    def _edge_spec_for(self, value: Value) -> Spec | None:
        """The spec of a graph's edges, or None if it has no edges."""
        return self.edge_spec if has_edges(value, self.edge_spec is not None) else None

    def _links_for(self, value: Value, edge_spec: Spec) -> Spec:
        """Check the nodes and the edges of a graph, and give the spec of its ``edge_links``."""
        with _tree.at(("nodes",)):
            nodes = _count_rows(self.node_spec, value.nodes)
        with _tree.at(("edges",)):
            edges = _count_rows(edge_spec, value.edges)
        return self._links(nodes if edges else 1, edges)  # Without edges, there may be no nodes.

    def _check_one(self, value: Value) -> None:
        edge_spec = self._edge_spec_for(value)
        if edge_spec is None:
            with _tree.at(("nodes",)):
                _count_rows(self.node_spec, value.nodes)
            return
        links = self._links_for(value, edge_spec)
        with _tree.at(("edge_links",)):
            check_single(links, value.edge_links)

    def _on_parts(self, operation: Conversion, value: Value) -> GraphInstance:
        edge_spec = self._edge_spec_for(value)
        with _tree.at(("nodes",)):
            graph = GraphInstance(_on_rows(operation, self.node_spec, value.nodes), None, None)
        if edge_spec is None:
            return graph
        with _tree.at(("edges",)):
            graph = graph._replace(edges=_on_rows(operation, edge_spec, value.edges))
        links = self._links_for(graph, edge_spec)
        return graph._replace(edge_links=getattr(links, operation)(value.edge_links))

    def _named_parts(self) -> list[tuple[Key, Spec]]:
        edges = [] if self.edge_spec is None else [("edges", self.edge_spec)]
        return [("nodes", self.node_spec), *edges]

    def _map_parts(self, fn: Callable[[Spec], Spec]) -> None:
        self.node_spec = fn(self.node_spec)
        self.edge_spec = None if self.edge_spec is None else fn(self.edge_spec)


class OneOf(_Variable):
    """A pair ``(index, value)``, where the value is a member of ``specs[index]``.

    :param specs: the spec of each branch.
    :param shape: the batch axes. A value then is nested lists of that shape.
    :param device: moves the branches there. By default they stay where they are.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises ValueError: without any branch.
    :raises TypeError: if a branch is no spec.
    """

    def __init__(
        self,
        specs: Iterable[Spec],
        *,
        shape: ShapeLike = (),
        device: Device = None,
        metadata: TagsLike = None,
        meta: Meta = None,
    ) -> None:
        super().__init__(as_shape(shape), device, None, metadata, meta)
        self.specs = tuple(map(self._checked_part, specs))
        if not self.specs:
            raise ValueError("OneOf needs at least one spec.")
        if device is not None:
            self._map_parts(lambda spec: spec.to(device))

    def _is_element(self, value: Value) -> bool:
        return isinstance(value, tuple) and bool(value) and not isinstance(value[0], (tuple, list))

    def _branch(self, value: Value) -> int:
        return branch_of(value, len(self.specs))

    def _rand_one(self, generator: torch.Generator | None) -> tuple[int, Value]:
        index = draw_below(len(self.specs), generator)
        return index, self.specs[index]._rand((), generator)

    def _zero_one(self) -> tuple[int, Value]:
        return 0, self.specs[0]._zero(())

    def _check_one(self, value: Value) -> None:
        index = self._branch(value)
        with _tree.at((index,)):
            check_single(self.specs[index], value[1])

    def _on_parts(self, operation: Conversion, value: Value) -> tuple[int, Value]:
        index = self._branch(value)
        with _tree.at((index,)):
            return index, getattr(self.specs[index], operation)(value[1])

    def _count_one(self) -> int | float:
        return _counting.total([spec.cardinality() for spec in self.specs])

    def _nth(self, position: int) -> tuple[int, Value]:
        index = 0
        while position >= (count := self.specs[index].cardinality()):
            index, position = index + 1, position - int(count)
        return index, self.specs[index]._take(np.array(position))

    def _named_parts(self) -> list[tuple[Key, Spec]]:
        return list(enumerate(self.specs))

    def _map_parts(self, fn: Callable[[Spec], Spec]) -> None:
        self.specs = tuple(map(fn, self.specs))


def varies(spec: Spec) -> bool:
    """Whether this is a Sequence, a Graph or a OneOf."""
    return isinstance(spec, _Variable)


def spec_parts(spec: Spec) -> dict[Hashable, Spec] | None:
    """The specs inside a container, a Sequence, a Graph or a OneOf. None for any other."""
    has_parts = varies(spec) or _tree.members(spec) is not None
    return dict(spec._named_parts()) if has_parts else None


class Node(NamedTuple):
    """A part of a tree, with its full path and a short path that omits "element" keys."""

    path: _tree.Path
    short_path: _tree.Path
    part: Value


def nodes(
    tree: Any, parts_of: PartsOf, path: _tree.Path = (), short_path: _tree.Path = ()
) -> Iterator[Node]:
    """Every node, parents first."""
    yield Node(path, short_path, tree)
    for name, part in (parts_of(tree) or {}).items():
        is_element = name == ELEMENT and _tree.members(tree) is None
        shorter = short_path if is_element else (*short_path, name)
        yield from nodes(part, parts_of, (*path, name), shorter)


def innermost(tree: Any, parts_of: PartsOf) -> list[Node]:
    """The nodes that have no parts."""
    return [node for node in nodes(tree, parts_of) if parts_of(node.part) is None]


def resolve(tree: Any, key: Key, parts_of: PartsOf) -> _tree.Path:
    """The full path of a key, a path or a path's text. A real key takes precedence."""
    return resolve_all(tree, [key], parts_of)[0]


def resolve_all(tree: Any, keys: Iterable[Key], parts_of: PartsOf) -> list[_tree.Path]:
    """:func:`resolve` for many keys, with at most one walk of the tree."""
    spellings: dict[_tree.Path | str, _tree.Path] = {}
    paths = []
    for key in keys:
        path = _tree.find_by_keys(tree, key)
        if path is None:
            spellings = spellings or _spellings(tree, parts_of)
            as_path = tuple(key) if isinstance(key, (list, tuple)) else (key,)
            path = spellings.get(key) if isinstance(key, str) else None
            path = spellings.get(as_path) if path is None else path
        if path is None:
            known = [node.short_path for node in innermost(tree, parts_of)]
            raise _tree.no_such_path(key, [_tree.text(short) for short in known if short])
        paths.append(path)
    return paths


def _spellings(tree: Any, parts_of: PartsOf) -> dict[_tree.Path | str, _tree.Path]:
    """Map every way of naming a node to its full path. Paths through containers alone win."""
    spellings: dict[_tree.Path | str, _tree.Path] = {}
    for path, _ in _tree.nodes(tree):
        if path:
            spellings.setdefault(_tree.text(path), path)
    for node in nodes(tree, parts_of):
        for path in (node.path, node.short_path):
            spellings.setdefault(path, node.path)
            spellings.setdefault(_tree.text(path), node.path)
    return spellings


def spec_at(spec: Spec, path: _tree.Path) -> Spec:
    """The spec at a full path."""
    for name in resolve(spec, path, spec_parts) if path else ():
        is_container = _tree.members(spec) is not None
        spec = _tree.get(spec, (name,)) if is_container else dict(spec._named_parts())[name]
    return spec


def map_specs(
    function: Callable[[_tree.Path, Spec], Spec], spec: Spec, path: _tree.Path = ()
) -> Spec:
    """A copy of a spec with ``function(path, leaf)`` for each leaf, also inside elements."""
    parts = spec_parts(spec)
    if parts is None:
        return function(path, spec)
    names = iter(parts)
    return spec._derive(lambda part: map_specs(function, part, (*path, next(names))))
