"""For each kind of space, how its values are written into padded arrays, and read back."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from reprlib import repr as brief

import numpy as np
from gymnasium import Space, spaces
from gymnasium.spaces import GraphInstance

from gym_specs import _tree
from gym_specs._arrays import INT64, UINT64, as_array, convert, require
from gym_specs._host._checks import NumberCheck, branch_of, count_rows, has_edges
from gym_specs._host._own_spaces import ForeignValues
from gym_specs._host._spaces import as_tree, members_of
from gym_specs._host._text import ByteIds, CharacterIds
from gym_specs._host._tokens import TokenIds
from gym_specs._tree import Key, Value

# For the path of each Sequence or Graph, as text: the maximum numbers of elements or nodes, and of
# edges.
Sizes = Mapping[str, Sequence[int]]
# The position of one value along the leading axes of the padded arrays.
Index = tuple[int, ...]
# Arrays in the nesting of the padded form.
Arrays = Value


class Writer(ABC):
    """Copies values of one space into arrays that are filled with padding.

    ``read(out, at)`` gives back what ``write(out, at, value)`` got. A value that does not fit is
    an error: nothing is cut off, and nothing is broadcast.
    """

    # How many numbers one padded value has.
    size: int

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


def writer_for(space: Space, sizes: Sizes, text_length: int, path: _tree.Path = ()) -> Writer:
    """The writer of the space at ``path``. ``sizes`` has the lengths to pad to."""

    def of_rows(part: Space) -> Writer:
        return writer_for(part, sizes, text_length, path)

    def of_members(members: _tree.Members) -> _Members:
        def of_member(key: Key) -> Writer:
            return writer_for(members[key], sizes, text_length, (*path, key))

        return _Members(_tree.each(of_member, _tree.keys_of(members)))

    if isinstance(space, spaces.Sequence):
        length, _ = sizes[_tree.text(path)]
        return _Sequence(_PaddedRows(space.feature_space, of_rows, length, "elements"), space.stack)
    if isinstance(space, spaces.Graph):
        most_nodes, most_edges = sizes[_tree.text(path)]
        nodes = _PaddedRows(space.node_space, of_rows, most_nodes, "nodes")
        if space.edge_space is None:
            return _Graph(nodes, None)
        return _Graph(nodes, _PaddedRows(space.edge_space, of_rows, most_edges, "edges"))
    if isinstance(space, spaces.OneOf):
        return _OneOf(of_members(tuple(space.spaces)))
    if (members := members_of(space)) is not None:
        return of_members(members)
    if isinstance(space, spaces.Text):
        return _Text(CharacterIds(space.character_set, space.min_length, space.max_length))
    return _Text(ByteIds(text_length)) if isinstance(space, ForeignValues) else _Numbers(space)


def token_writer(tokenizer: str, length: int) -> Writer:
    """The writer of strings for a pretrained model."""
    return _Text(TokenIds(tokenizer, length))


class _Numbers(Writer):
    """Writes arrays. It checks their shape, dtype and any indices, but not a Box's bounds."""

    def __init__(self, space: Space) -> None:
        self._checked, self._is_box = NumberCheck(space), isinstance(space, spaces.Box)
        self.size = math.prod(self._checked.shape)

    def write(self, out: np.ndarray, at: Index, value: Value) -> None:
        out[at] = self._checked(value, ())

    def write_batch(self, out: np.ndarray, at: Index, batch: Value) -> None:
        out[at][: len(batch)] = self._checked(batch, (len(batch),))

    def write_each(self, out: np.ndarray, at: Index, values: Value) -> None:
        try:
            self.write_batch(out, at, values)
        except (ValueError, TypeError):
            super().write_each(out, at, values)  # The slow path names the bad element.

    def read(self, out: np.ndarray, at: Index) -> Value:
        value = np.array(out[at])
        return value if self._is_box else value[()]

    def read_batch(self, out: np.ndarray, at: Index, count: int) -> Value:
        return out[at][:count].copy()


class _Text(Writer):
    """Writes a string as its ids."""

    def __init__(self, ids: CharacterIds | ByteIds | TokenIds) -> None:
        self._ids, self.size = ids, ids.length

    def write(self, out: np.ndarray, at: Index, value: object) -> None:
        if not isinstance(value, str):
            raise TypeError(f"Expected a string, got {brief(value)}.")
        out[at] = self._ids(value)

    def read(self, out: np.ndarray, at: Index) -> str:
        return self._ids.text(out[at].tolist())


class _Members(Writer):
    """Writes a dict or a tuple, with one writer for each member."""

    def __init__(self, writers: dict[Key, Writer] | tuple[Writer, ...]) -> None:
        self.writers = writers
        self.size = sum(writer.size for _, writer in _tree.entries(writers))
        self._keys = _tree.keys_of(writers)

    def write(self, out: Arrays, at: Index, value: Value) -> None:
        _tree.pair(lambda key, part: self.writers[key].write(out[key], at, part), self._keys, value)

    def write_batch(self, out: Arrays, at: Index, batch: Value) -> None:
        def write_member(key: Key, part: Value) -> None:
            self.writers[key].write_batch(out[key], at, part)

        _tree.pair(write_member, self._keys, batch)

    def write_each(self, out: Arrays, at: Index, values: Value) -> None:
        if all(map(self._has_same_keys, values)):
            try:
                for key, writer in _tree.entries(self.writers):
                    writer.write_each(out[key], at, [value[key] for value in values])
            except (ValueError, TypeError):
                pass
            else:
                return
        super().write_each(out, at, values)  # The slow path names the bad element.

    def _has_same_keys(self, value: object) -> bool:
        if isinstance(self.writers, tuple):
            return type(value) is tuple and len(value) == len(self.writers)
        return isinstance(value, Mapping) and value.keys() == self.writers.keys()

    def read(self, out: Arrays, at: Index) -> Value:
        return _tree.pair(lambda writer, part: writer.read(part, at), self.writers, out)

    def read_batch(self, out: Arrays, at: Index, count: int) -> Value:
        return _tree.pair(
            lambda writer, part: writer.read_batch(part, at, count), self.writers, out
        )


class _PaddedRows:
    """Writes up to ``length`` elements, nodes or edges, and the mask of those present."""

    def __init__(
        self, space: Space, writer_of: Callable[[Space], Writer], length: int, name: str
    ) -> None:
        self.writer, self.length = writer_of(space), length
        self._nesting, self._name = as_tree(space), name
        self.size = length * (self.writer.size + 1)

    def set_mask(self, mask: np.ndarray, at: Index, count: int) -> None:
        if count > self.length:
            raise ValueError(
                f"Got {count} {self._name}, and max_length allows {self.length}. Nothing is cut "
                "off, so pass a larger max_length."
            )
        mask[at][:count] = True

    def write_batch(self, out: Arrays, mask: np.ndarray, at: Index, batch: Value) -> int:
        """Write the rows and their mask, and return the number of rows."""
        count = count_rows(self._nesting, batch)
        self.set_mask(mask, at, count)
        if count:
            self.writer.write_batch(out, at, batch)
        return count


class _Sequence(Writer):
    """Writes a Sequence: its elements in order, and their mask."""

    def __init__(self, elements: _PaddedRows, is_stacked: bool) -> None:
        self._is_stacked, self._elements, self.size = is_stacked, elements, elements.size

    def write(self, out: Arrays, at: Index, value: Value) -> None:
        if self._is_stacked:
            self._elements.write_batch(out["elements"], out["mask"], at, value)
            return
        if not isinstance(value, (tuple, list, np.ndarray)) or isinstance(value, GraphInstance):
            raise TypeError(f"Expected a tuple of elements, got {brief(value)}.")
        self._elements.set_mask(out["mask"], at, len(value))
        if len(value):
            self._elements.writer.write_each(out["elements"], at, value)

    def read(self, out: Arrays, at: Index) -> Value:
        writer = self._elements.writer
        read = writer.read_batch if self._is_stacked else writer.read_each
        return read(out["elements"], at, int(out["mask"][at].sum()))


class _Graph(Writer):
    """Writes a Graph: nodes, edges, links and masks. A link to a missing node is an error."""

    def __init__(self, nodes: _PaddedRows, edges: _PaddedRows | None) -> None:
        self._nodes, self._edges = nodes, edges
        self.size = nodes.size + (0 if edges is None else edges.size + 2 * edges.length)

    def write(self, out: Arrays, at: Index, value: Value) -> None:
        if self._edges is None and getattr(value, "edge_links", None) is not None:
            raise ValueError(
                "This graph has edge_links, and its space has no edge_space. For edges without "
                "features, use edge_space=Discrete(1), with a 0 for each edge."
            )
        is_linked = has_edges(value, self._edges is not None)
        with _tree.at(("nodes",)):
            nodes = self._nodes.write_batch(out["nodes"], out["node_mask"], at, value.nodes)
        if is_linked and self._edges is not None:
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


def _checked_links(value: object, nodes: int, edges: int) -> np.ndarray:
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
    """Writes a OneOf: the branch as a one-hot, and its value. Other branches stay padding."""

    def __init__(self, branches: _Members) -> None:
        self._branches = branches
        self.size = len(branches.writers) + branches.size

    def write(self, out: Arrays, at: Index, value: Value) -> None:
        index = branch_of(value, len(self._branches.writers))
        out["branch"][(*at, index)] = True
        with _tree.at((index,)):
            self._branches.writers[index].write(out["branches"][index], at, value[1])

    def read(self, out: Arrays, at: Index) -> tuple[int, Value]:
        index = int(out["branch"][at].argmax())
        return index, self._branches.writers[index].read(out["branches"][index], at)
