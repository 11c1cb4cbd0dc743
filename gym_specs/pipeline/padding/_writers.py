"""For each kind of spec, how its values are written into padded arrays, and read back."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from reprlib import repr as brief

import numpy as np
import torch
from gymnasium.spaces import GraphInstance

from gym_specs import _tree, specs
from gym_specs._arrays import INT64, UINT64, Shape, as_array, check_shape, convert, require
from gym_specs._tree import Key, Value
from gym_specs.convert._internal import holds_strings
from gym_specs.pipeline import TextIds
from gym_specs.pipeline.padding._form import GRAPH, KIND, ONE_OF, SEQUENCE
from gym_specs.pipeline.padding._sizes import Sizes, count_rows
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Container, Numeric, OneHotBase, Ranged, nest

# The position of one value along the leading axes of the padded arrays.
Index = tuple[int, ...]
# Arrays in the nesting of the padded form.
Arrays = Value


class Writer(ABC):
    """Copies values of one spec into arrays that are filled with padding.

    ``read(out, at)`` gives back what ``write(out, at, value)`` got. A value that does not fit is
    an error: nothing is cut off, and nothing is broadcast.
    """

    # How many numbers one padded value has.
    size: int

    @abstractmethod
    def padded_spec(self, axes: Shape) -> Spec:
        """The spec of the arrays, below levels of these lengths."""

    @abstractmethod
    def write(self, out: Arrays, at: Index, value: Value) -> None: ...

    @abstractmethod
    def read(self, out: Arrays, at: Index) -> Value: ...

    def write_each(self, out: Arrays, at: Index, values: Value) -> None:
        """Write a list of single values into the first rows."""
        for row, value in enumerate(values):
            with _tree.at((row,)):
                self.write(out, (*at, row), value)

    def write_batch(self, out: Arrays, at: Index, batch: Value) -> None:
        """Write one of Gymnasium's batches into the first rows. Objects come in a tuple."""
        self.write_each(out, at, batch)

    def read_each(self, out: Arrays, at: Index, count: int) -> tuple[Value, ...]:
        return tuple(self.read(out, (*at, row)) for row in range(count))

    def read_batch(self, out: Arrays, at: Index, count: int) -> Value:
        return self.read_each(out, at, count)


def writer_for(spec: Spec, sizes: Sizes, text_length: int, path: _tree.Path = ()) -> Writer:
    """The writer of a spec whose levels have the ``sizes`` of their paths below ``path``."""

    def of_rows(part: Spec) -> Writer:
        return writer_for(part, sizes, text_length, path)

    def of_member(key: Key, part: Spec) -> Writer:
        with _tree.at((key,)):
            return writer_for(part, sizes, text_length, (*path, key))

    if isinstance(spec, specs.Sequence):
        length, _ = sizes[_tree.text(path)]
        return _Sequence(spec, _Level(spec.feature_spec, of_rows, length, "elements"))
    if isinstance(spec, specs.Graph):
        most_nodes, most_edges = sizes[_tree.text(path)]
        nodes = _Level(spec.node_spec, of_rows, most_nodes, "nodes")
        if spec.edge_spec is None:
            return _Graph(spec, nodes, None)
        return _Graph(spec, nodes, _Level(spec.edge_spec, of_rows, most_edges, "edges"))
    if isinstance(spec, (specs.OneOf, Container)):
        members = {key: of_member(key, part) for key, part in spec._named_parts()}
        if isinstance(spec, specs.OneOf):
            return _OneOf(spec, _Members(tuple(members.values())))
        return _Members(members if isinstance(spec, specs.Composite) else tuple(members.values()))
    if isinstance(spec, Ranged):
        return _Numbers(spec)
    if isinstance(spec, OneHotBase):
        return _Numbers(specs.Binary(shape=spec.shape)._labelled_as(spec))
    if holds_strings(spec):
        return _Text(spec, text_length)
    raise TypeError(
        f"Padding needs arrays or text, and this holds a {spec._summary()}. Turn it into a Box "
        "with MapObservation, or leave the whole leaf out with drop=."
    )


def _flags(shape: Shape) -> Spec:
    return specs.Bounded(False, True, shape, dtype=torch.bool)


def _composite(kind: str, members: dict[str, Spec]) -> Spec:
    return specs.Composite(members, meta={KIND: kind})


class _Numbers(Writer):
    """Checks the shape, the dtype and any indices, but not a Box's bounds."""

    def __init__(self, spec: Ranged) -> None:
        self._spec, self.size = spec, math.prod(spec._shape)

    def padded_spec(self, axes: Shape) -> Spec:
        return self._spec.expand(*axes, *self._spec._shape) if axes else self._spec.clone()

    def _checked(self, value: Value, rows: Shape) -> np.ndarray:
        array = as_array(value)
        check_shape(array.shape, rows + self._spec._shape)
        if not isinstance(self._spec, Numeric):
            self._spec._check(array)
        return self._spec._numbers(array)

    def write(self, out: Arrays, at: Index, value: Value) -> None:
        out[at] = self._checked(value, ())

    def write_batch(self, out: Arrays, at: Index, batch: Value) -> None:
        out[at][: len(batch)] = self._checked(batch, (len(batch),))

    def write_each(self, out: Arrays, at: Index, values: Value) -> None:
        try:
            self.write_batch(out, at, values)
        except (ValueError, TypeError):
            super().write_each(out, at, values)  # It names the element at fault.

    def read(self, out: Arrays, at: Index) -> Value:
        value = np.array(out[at])
        return value[()] if isinstance(self._spec, CategoricalBase) else value

    def read_batch(self, out: Arrays, at: Index, count: int) -> Value:
        return out[at][:count].copy()


class _Text(Writer):
    """A string, as its ids."""

    def __init__(self, spec: Spec, text_length: int) -> None:
        self._spec, self._step = spec, TextIds.of(spec, text_length)
        self.size = self._step.length

    def padded_spec(self, axes: Shape) -> Spec:
        return self._step.output_spec(self._spec).expand(*axes, self.size)

    def write(self, out: Arrays, at: Index, value: Value) -> None:
        if not isinstance(value, str):
            raise TypeError(f"Expected a string, got {brief(value)}.")
        out[at] = self._step.encode(value)

    def read(self, out: Arrays, at: Index) -> Value:
        return self._step.decode(out[at])


class _Members(Writer):
    """A dict or a tuple."""

    def __init__(self, writers: dict[Key, Writer] | tuple[Writer, ...]) -> None:
        self.writers = writers
        self.size = sum(writer.size for _, writer in _tree.entries(writers))
        self._keys = _tree.keys_of(writers)

    def padded_spec(self, axes: Shape) -> Spec:
        return nest(_tree.each(lambda writer: writer.padded_spec(axes), self.writers))

    def write(self, out: Arrays, at: Index, value: Value) -> None:
        _tree.pair(lambda key, part: self.writers[key].write(out[key], at, part), self._keys, value)

    def write_batch(self, out: Arrays, at: Index, batch: Value) -> None:
        def write_member(key: Key, part: Value) -> None:
            self.writers[key].write_batch(out[key], at, part)

        _tree.pair(write_member, self._keys, batch)

    def write_each(self, out: Arrays, at: Index, values: Value) -> None:
        if all(map(self._has_our_keys, values)):
            try:
                for key, writer in _tree.entries(self.writers):
                    writer.write_each(out[key], at, [value[key] for value in values])
            except (ValueError, TypeError):
                pass
            else:
                return
        super().write_each(out, at, values)  # It names the element at fault.

    def _has_our_keys(self, value: Value) -> bool:
        if isinstance(self.writers, tuple):
            return type(value) is tuple and len(value) == len(self.writers)
        return isinstance(value, Mapping) and value.keys() == self.writers.keys()

    def read(self, out: Arrays, at: Index) -> Value:
        return _tree.pair(lambda writer, part: writer.read(part, at), self.writers, out)

    def read_batch(self, out: Arrays, at: Index, count: int) -> Value:
        return _tree.pair(
            lambda writer, part: writer.read_batch(part, at, count), self.writers, out
        )


class _Level:
    """Up to ``length`` rows and their mask: the elements, the nodes or the edges."""

    def __init__(
        self, spec: Spec, writer_of: Callable[[Spec], Writer], length: int, name: str
    ) -> None:
        self.spec, self.writer, self.length, self._name = spec, writer_of(spec), length, name
        self.size = length * (self.writer.size + 1)

    def padded_specs(self, axes: Shape) -> tuple[Spec, Spec]:
        """The specs of the rows and of the mask."""
        return self.writer.padded_spec((*axes, self.length)), _flags((*axes, self.length))

    def mark(self, mask: np.ndarray, at: Index, count: int) -> None:
        if count > self.length:
            raise ValueError(
                f"Got {count} {self._name}, and max_length allows {self.length}. Nothing is cut "
                "off, so pass a larger max_length."
            )
        mask[at][:count] = True

    def write_batch(self, out: Arrays, mask: np.ndarray, at: Index, batch: Value) -> int:
        """Write the rows, and return how many they are."""
        count = count_rows(self.spec, batch)
        self.mark(mask, at, count)
        if count:
            self.writer.write_batch(out, at, batch)
        return count


class _Sequence(Writer):
    """The elements in their order, and their mask."""

    def __init__(self, spec: specs.Sequence, elements: _Level) -> None:
        self._is_stacked, self._elements, self.size = spec.stack, elements, elements.size

    def padded_spec(self, axes: Shape) -> Spec:
        elements, mask = self._elements.padded_specs(axes)
        return _composite(SEQUENCE, {"elements": elements, "mask": mask})

    def write(self, out: Arrays, at: Index, value: Value) -> None:
        if self._is_stacked:
            self._elements.write_batch(out["elements"], out["mask"], at, value)
            return
        if not isinstance(value, (tuple, list, np.ndarray)) or isinstance(value, GraphInstance):
            raise TypeError(f"Expected a tuple of elements, got {brief(value)}.")
        self._elements.mark(out["mask"], at, len(value))
        if len(value):
            self._elements.writer.write_each(out["elements"], at, value)

    def read(self, out: Arrays, at: Index) -> Value:
        writer = self._elements.writer
        read = writer.read_batch if self._is_stacked else writer.read_each
        return read(out["elements"], at, int(out["mask"][at].sum()))


class _Graph(Writer):
    """The nodes, the edges and their masks. It refuses a link to a node that does not exist."""

    def __init__(self, spec: specs.Graph, nodes: _Level, edges: _Level | None) -> None:
        self._spec, self._nodes, self._edges = spec, nodes, edges
        self.size = nodes.size + (0 if edges is None else edges.size + 2 * edges.length)

    def padded_spec(self, axes: Shape) -> Spec:
        nodes, node_mask = self._nodes.padded_specs(axes)
        members = {"nodes": nodes, "node_mask": node_mask}
        if self._edges is not None:
            edges, edge_mask = self._edges.padded_specs(axes)
            shape = (*axes, self._edges.length, 2)
            links = specs.Bounded(0, self._nodes.length - 1, shape, dtype=torch.int32)
            members.update(edges=edges, edge_links=links, edge_mask=edge_mask)
        return _composite(GRAPH, members)

    def write(self, out: Arrays, at: Index, value: Value) -> None:
        if self._edges is None and getattr(value, "edge_links", None) is not None:
            raise ValueError(
                "This graph has edge_links, and its space has no edge_space. For edges without "
                "features, use edge_space=Discrete(1), with a 0 for each edge."
            )
        has_edges = self._spec._edge_spec_for(value) is not None
        with _tree.at(("nodes",)):
            nodes = self._nodes.write_batch(out["nodes"], out["node_mask"], at, value.nodes)
        if has_edges and self._edges is not None:
            with _tree.at(("edges",)):
                edges = self._edges.write_batch(out["edges"], out["edge_mask"], at, value.edges)
            with _tree.at(("edge_links",)):
                out["edge_links"][at][:edges] = _checked_links(value.edge_links, nodes, edges)

    def read(self, out: Arrays, at: Index) -> GraphInstance:
        nodes = self._nodes.writer.read_batch(out["nodes"], at, int(out["node_mask"][at].sum()))
        count = 0 if self._edges is None else int(out["edge_mask"][at].sum())
        if self._edges is None or not count:
            return GraphInstance(nodes, None, None)
        edges = self._edges.writer.read_batch(out["edges"], at, count)
        return GraphInstance(nodes, edges, out["edge_links"][at][:count].copy())


def _checked_links(value: Value, nodes: int, edges: int) -> np.ndarray:
    given = as_array(value)
    if not edges and not given.size:
        return given.reshape(0, 2)
    if given.shape != (edges, 2):
        raise ValueError(
            f"Expected the shape {(edges, 2)}, with the two nodes of each edge in a row, got "
            f"{given.shape}."
        )
    links = convert(given, INT64)
    # Read as unsigned, a negative index is huge: one comparison checks both ends.
    require(links.view(UINT64) < nodes, links, f"the index of one of the graph's {nodes} nodes")
    return links


class _OneOf(Writer):
    """The one-hot of the branch, and its value. The other branches keep their padding."""

    def __init__(self, spec: specs.OneOf, branches: _Members) -> None:
        self._spec, self._branches = spec, branches
        self.size = len(spec.specs) + branches.size

    def padded_spec(self, axes: Shape) -> Spec:
        branch = _flags((*axes, len(self._spec.specs)))
        return _composite(ONE_OF, {"branch": branch, "branches": self._branches.padded_spec(axes)})

    def write(self, out: Arrays, at: Index, value: Value) -> None:
        index = self._spec._branch(value)
        out["branch"][(*at, index)] = True
        with _tree.at((index,)):
            self._branches.writers[index].write(out["branches"][index], at, value[1])

    def read(self, out: Arrays, at: Index) -> tuple[int, Value]:
        index = int(out["branch"][at].argmax())
        return index, self._branches.writers[index].read(out["branches"][index], at)
