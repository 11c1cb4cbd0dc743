"""What an environment really shows in random steps."""

from __future__ import annotations

import contextlib
import math
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from rich.console import Console
from rich.progress import track

from gym_specs import _tree
from gym_specs._arrays import as_array
from gym_specs._host._checks import count_rows
from gym_specs._tree import Value
from gym_specs.pipeline.padding import MaxLength, levels
from gym_specs.scalers._internal import random_observations, symlog
from gym_specs.specs import Graph, OneOf, Sequence, Spec, SpecMetadata
from gym_specs.specs._internal import Container, Numeric, check_single, is_image, meaning_of, varies

# Histograms use an even sample of at most this many numbers of each leaf.
_KEPT_NUMBERS = 2**18
# Tails are heavy if the middle 80% of a feature lie within this share of its deviation. Of normal
# numbers they span 2.6 deviations, and of exponential ones 2.2.
_NARROW_MIDDLE = 0.5
_FEWEST_FOR_TAILS = 50


def strict(numbers: Any) -> Any:
    """Numbers for strict JSON, which has no infinity: those become "inf" and "-inf"."""
    if isinstance(numbers, list):
        return [strict(number) for number in numbers]
    if hasattr(numbers, "tolist"):
        return strict(numbers.tolist())
    return numbers if math.isfinite(numbers) else str(numbers)


class Watcher:
    """Follows one leaf: its range, how often it left its spec, and a sample of its values.

    Each observation goes to exactly one of :meth:`see` and :meth:`refuse`.
    """

    def __init__(self, spec: Spec, steps: int) -> None:
        self._spec = spec
        self._seen = self._outside = 0
        self._first_outside: str | None = None
        self._range: tuple[float, float] | None = None
        self._stride = 1 + steps * math.prod(spec.shape) // _KEPT_NUMBERS
        self.has_gaps = False
        self.kept: list[np.ndarray] = []

    def see(self, value: object) -> None:
        """Take note of one value, which may be anything."""
        if self._spec.dtype is not None:
            self._measure(value)
        try:
            if meaning_of(self._spec) is SpecMetadata.NULLABLE:
                value = _without_gaps(self._spec, value)
            check_single(self._spec, value)
        except (ValueError, TypeError) as error:
            self.refuse(error)
        else:
            self._seen += 1

    def refuse(self, error: Exception) -> None:
        """Count one observation as outside the spec."""
        self._first_outside = self._first_outside or f"observation {self._seen}: {error}"
        self._outside += 1
        self._seen += 1

    def _measure(self, value: object) -> None:
        try:
            numbers = as_array(value).ravel()
        except (ValueError, TypeError):
            return  # It counts as outside.
        if numbers.size == math.prod(self._spec.shape) and self._seen % self._stride == 0:
            self.kept.append(numbers)
        self.has_gaps |= bool(np.isnan(numbers).any())
        numbers = numbers[~np.isnan(numbers)]
        if numbers.size:
            low, high = self._range or (numbers[0], numbers[0])
            self._range = min(low, numbers.min()), max(high, numbers.max())

    @property
    def has_heavy_tails(self) -> bool:
        """Whether standard scaling would squeeze most values of a feature, and symlog would not."""
        spec = self._spec
        if not (self.kept and isinstance(spec, Numeric)) or is_image(spec):
            return False
        features = np.array(self.kept, float).T
        return any(_is_heavy_tailed(values[np.isfinite(values)]) for values in features)

    def result(self) -> dict[str, Any]:
        """What was seen, as JSON data."""
        return {
            "range": None if self._range is None else strict(list(self._range)),
            "count": self._seen,
            "outside": self._outside,
            "first_outside": self._first_outside,
        }


def _without_gaps(spec: Spec, value: object) -> np.ndarray:
    numbers = np.array(as_array(value))
    if numbers.shape == spec.shape:
        np.copyto(numbers, as_array(spec.zero()), "unsafe", where=np.isnan(numbers))
    return numbers


def _is_heavy_tailed(values: np.ndarray) -> bool:
    def middle(x: np.ndarray) -> float:
        return float(np.ptp(np.quantile(x, [0.1, 0.9])) / x.std())

    if len(values) < _FEWEST_FOR_TAILS or values.min() == values.max():
        return False
    return middle(values) < _NARROW_MIDDLE < middle(symlog(values)) / 2


def watch(
    env: gym.Env, spec: Spec, steps: int, seed: int
) -> tuple[dict[_tree.Path, Watcher], SizesSeen]:
    """Take random steps. Give the watcher of each leaf, and the sizes of sequences and graphs."""
    sizes = SizesSeen(spec)
    watchers = {path: Watcher(leaf, steps) for path, leaf in _tree.leaves(spec)}
    see = _tree.plan(_tree.build(lambda path, _: watchers[path].see, spec))
    check_keys = _tree.nesting_check(spec)
    console = Console(stderr=True)
    bar = partial(
        track,
        description="Stepping",
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    for observation in random_observations(env, steps, seed, bar):
        try:
            check_keys(observation)
        except (ValueError, TypeError) as error:
            for watcher in watchers.values():
                watcher.refuse(error)
        else:
            see(observation)
            # A value that is too malformed to measure has just been counted as outside.
            with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError):
                sizes.add(observation)
    return watchers, sizes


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
