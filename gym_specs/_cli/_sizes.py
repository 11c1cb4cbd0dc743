"""The sizes of the sequences and graphs that an environment shows."""

from __future__ import annotations

from gym_specs import _tree
from gym_specs._host._checks import count_rows
from gym_specs._tree import Value
from gym_specs.pipeline.padding import MaxLength, levels
from gym_specs.specs import Graph, OneOf, Sequence, Spec
from gym_specs.specs._internal import Container, varies


class SizesSeen:
    """Measures each Sequence and Graph in the observations that it is shown.

    ``ranges`` holds the least and the most "elements", "nodes" and "edges" for each path's text.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.ranges: dict[str, dict[str, tuple[int, int]]] = {}

    def add(self, observation: Value) -> None:
        """Measure one observation."""
        self._visit(self._spec, (), observation)

    def max_length(self) -> MaxLength:
        """The smallest ``max_length=`` that holds all that was seen, or None if none is needed."""
        entries = {name: self._entry(name) for name, _ in levels(self._spec)}
        if list(entries) == [""]:
            return entries[""]
        return entries or None

    def _entry(self, name: str) -> int | tuple[int, int]:
        most = {what: high for what, (_, high) in self.ranges.get(name, {}).items()}
        rows = max(most.get("elements", 0), most.get("nodes", 0), 1)
        return (rows, max(most["edges"], 1)) if "edges" in most else rows

    def _note(self, path: _tree.Path, what: str, count: int) -> None:
        ranges = self.ranges.setdefault(_tree.text(path), {})
        least, most = ranges.get(what, (count, count))
        ranges[what] = min(least, count), max(most, count)

    def _visit(self, spec: Spec, path: _tree.Path, value: Value) -> None:
        if isinstance(spec, Container):
            for key, member in spec._named_parts():
                self._visit(member, (*path, key), value[key])
        elif isinstance(spec, OneOf):
            index = spec._branch(value)
            self._visit(spec.specs[index], (*path, index), value[1])
        elif isinstance(spec, Graph):
            self._visit_rows(spec.node_spec, path, "nodes", value.nodes)
            if spec.edge_spec is not None:
                self._visit_rows(spec.edge_spec, path, "edges", value.edges)
        elif isinstance(spec, Sequence) and spec.stack:
            self._visit_rows(spec.feature_spec, path, "elements", value)
        elif isinstance(spec, Sequence):
            self._note(path, "elements", len(value))
            for element in value:
                self._visit(spec.feature_spec, path, element)

    def _visit_rows(self, spec: Spec, path: _tree.Path, what: str, rows: Value) -> None:
        self._note(path, what, 0 if rows is None else count_rows(spec, rows))
        for inner, leaf in _tree.leaves(spec):
            if varies(leaf) and rows is not None:
                for row in _tree.get(rows, inner):
                    self._visit(leaf, (*path, *inner), row)
