"""Steps that join other steps, and the step that moves leaves."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from reprlib import repr as brief
from typing import Any

from gym_specs import _tree
from gym_specs.pipeline._step import Origins, Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import map_leaves, nest

# The nesting of a value: plain dicts and tuples, with None for each leaf.
Layout = Mapping[Hashable, "Layout"] | tuple["Layout", ...] | None
Function = Callable[[Any], Any]


def layout_of(tree: Any) -> Layout:
    return _tree.build(lambda _path, _leaf: None, tree)


@dataclass(frozen=True, eq=False)
class Chain(Step):
    """Steps in turn. It decodes in the opposite order."""

    steps: tuple[Step, ...]

    def output_spec(self, spec: Spec) -> Spec:
        for step in self.steps:
            spec = step.output_spec(spec)
        return spec

    def encode(self, x: Any) -> Any:
        for step in self.steps:
            x = step.encode(x)
        return x

    def decode(self, y: Any) -> Any:
        for step in reversed(self.steps):
            y = step.decode(y)
        return y

    def origins(self, spec: Spec) -> Origins:
        origins: Origins = {path: (path,) for path in spec.paths()}
        for step in self.steps:
            earlier, origins = origins, {}
            for path, parents in step.origins(spec).items():
                sources = (source for parent in parents for source in earlier[parent])
                origins[path] = tuple(dict.fromkeys(sources))
            spec = step.output_spec(spec)
        return origins


def unchained(step: Step) -> list[Step]:
    """The steps of a chain at any depth, or the one step that is no chain."""
    if not isinstance(step, Chain):
        return [step]
    return [inner for member in step.steps for inner in unchained(member)]


@dataclass(frozen=True, eq=False)
class Leafwise(Step):
    """A step for each of some leaves, by path. A leaf may become a subtree. The rest passes."""

    steps: Mapping[_tree.Path, Step]

    def output_spec(self, spec: Spec) -> Spec:
        def convert(path: _tree.Path, leaf: Spec) -> Spec:
            with _tree.at(path):
                return self.steps[path].output_spec(leaf) if path in self.steps else leaf

        return map_leaves(convert, spec)

    def encode(self, x: Any) -> Any:
        return self._encode(x)

    def decode(self, y: Any) -> Any:
        return self._decode(y)

    def origins(self, spec: Spec) -> Origins:
        origins: Origins = {}
        for path, leaf in _tree.leaves(spec):
            inner: Origins = self.steps[path].origins(leaf) if path in self.steps else {(): ((),)}
            for rest, sources in inner.items():
                origins[path + rest] = (path,) if sources else ()
        return origins

    def step_above(self, path: _tree.Path) -> tuple[_tree.Path, Step | None]:
        """The leaf of the input that a leaf of the result comes from, and its step if any."""
        for depth in range(len(path) + 1):
            if path[:depth] in self.steps:
                return path[:depth], self.steps[path[:depth]]
        return path, None

    @cached_property
    def _encode(self) -> Function:
        return at_paths({path: step.encode for path, step in self.steps.items()})

    @cached_property
    def _decode(self) -> Function:
        return at_paths({path: step.decode for path, step in self.steps.items()})


def at_paths(functions: Mapping[_tree.Path, Function]) -> Function:
    """One function of a nested value, which applies each of these at its path."""
    if not functions:
        return _tree.unchanged
    if () in functions:
        return functions[()]
    by_key: dict[Hashable, dict[_tree.Path, Function]] = {}
    for path, function in functions.items():
        by_key.setdefault(path[0], {})[path[1:]] = function
    return partial(_at_keys, {key: at_paths(inner) for key, inner in by_key.items()})


def _at_keys(functions: dict[Hashable, Function], value: Any) -> Any:
    if not isinstance(value, (tuple, list)):
        return _tree.pair(_call, functions, value, extra=True)
    by_position = _tree.pair(_call, functions, dict(enumerate(value)), extra=True)
    return tuple(by_position.values())


def _call(function: Function, value: Any) -> Any:
    return function(value)


@dataclass(frozen=True, eq=False)
class Regroup(Step):
    """Puts leaves into another nesting, and leaves out those that ``sources`` does not name.

    What is left out is lost: ``decode`` omits such a key, and gives None at such a position.
    """

    before: Layout
    after: Layout
    # For each path of the result, the path that it comes from.
    sources: Mapping[_tree.Path, _tree.Path]
    # The leaves and subtrees that a user asked to leave out.
    dropped: tuple[_tree.Path, ...] = ()

    @staticmethod
    def into_dict(
        spec: Spec, paths: Mapping[Any, _tree.Path], dropped: Iterable[_tree.Path] = ()
    ) -> Regroup:
        """One flat dict, with the leaf at each of these paths under its key."""
        sources: dict[_tree.Path, _tree.Path] = {(key,): path for key, path in paths.items()}
        return Regroup(layout_of(spec), dict.fromkeys(paths), sources, tuple(dropped))

    def output_spec(self, spec: Spec) -> Spec:
        return nest(self._gather(spec))

    def encode(self, x: Any) -> Any:
        return self._gather(self._check_nesting(x))

    def decode(self, y: Any) -> Any:
        leaves = {old: _part(y, new) for new, old in self.sources.items()}
        return _scatter(self.before, (), leaves)

    def origins(self, spec: Spec) -> Origins:
        return {new: (old,) for new, old in self.sources.items()}

    @cached_property
    def first_path(self) -> _tree.Path:
        """The path of the result whose text comes first."""
        return min(self.sources, key=_tree.text)

    @cached_property
    def _check_nesting(self) -> Function:
        return _tree.nesting_check(self.before)

    @cached_property
    def _gather(self) -> Function:
        getters = _tree.build(lambda new, _: partial(_tree.get, path=self.sources[new]), self.after)
        return partial(_gather, getters)


def _gather(getters: Any, value: Any) -> Any:
    if isinstance(getters, dict):
        return {key: _gather(getter, value) for key, getter in getters.items()}
    if isinstance(getters, tuple):
        return tuple(_gather(getter, value) for getter in getters)
    return getters(value)


def _part(value: Any, path: _tree.Path) -> Any:
    try:
        return _tree.get(value, path)
    except (LookupError, TypeError):
        with _tree.at(path):
            raise ValueError(f"This key is missing from {brief(value)}.") from None


def _scatter(layout: Layout, path: _tree.Path, leaves: Mapping[_tree.Path, Any]) -> Any:
    """The leaves in this layout, or None if it holds none of them."""
    if layout is None:
        return leaves.get(path)
    parts = {key: _scatter(inner, (*path, key), leaves) for key, inner in _tree.entries(layout)}
    if path and parts and all(part is None for part in parts.values()):
        return None
    if isinstance(layout, tuple):
        return tuple(parts.values())
    return {key: part for key, part in parts.items() if part is not None}
