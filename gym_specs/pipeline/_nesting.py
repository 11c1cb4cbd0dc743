"""Steps that join other steps, and the step that moves leaves."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from reprlib import repr as brief

from gym_specs import _tree
from gym_specs._tree import Function, Key, Nesting, Value
from gym_specs.pipeline._step import Context, Effect, Origins, Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import map_leaves, nest


@dataclass(frozen=True, eq=False)
class Chain(Step):
    """Steps in turn. It decodes in the opposite order."""

    steps: tuple[Step, ...]

    def output_spec(self, spec: Spec) -> Spec:
        for step in self.steps:
            spec = step.output_spec(spec)
        return spec

    def encode(self, x: Value) -> Value:
        for step in self.steps:
            x = step.encode(x)
        return x

    def decode(self, y: Value) -> Value:
        for step in reversed(self.steps):
            y = step.decode(y)
        return y

    def encode_in(self, x: Value, context: Context) -> Value:
        for step in self.steps:
            x = step.encode_in(x, context)
        return x

    def decode_in(self, y: Value, context: Context) -> Value:
        for step in reversed(self.steps):
            y = step.decode_in(y, context)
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

    works_by_leaf = True

    steps: Mapping[_tree.Path, Step]

    def output_spec(self, spec: Spec) -> Spec:
        def convert(path: _tree.Path, leaf: Spec) -> Spec:
            return self.steps[path].output_spec(leaf) if path in self.steps else leaf

        return map_leaves(convert, spec)

    def encode(self, x: Value) -> Value:
        return self._encode(x)

    def decode(self, y: Value) -> Value:
        return self._decode(y)

    def encode_in(self, x: Value, context: Context) -> Value:
        steps = self.steps.items()
        return _tree.at_paths({p: partial(s.encode_in, context=context) for p, s in steps})(x)

    def decode_in(self, y: Value, context: Context) -> Value:
        steps = self.steps.items()
        return _tree.at_paths({p: partial(s.decode_in, context=context) for p, s in steps})(y)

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
        return _tree.at_paths({path: step.encode for path, step in self.steps.items()})

    @cached_property
    def _decode(self) -> Function:
        return _tree.at_paths({path: step.decode for path, step in self.steps.items()})


@dataclass(frozen=True, eq=False)
class Regroup(Step):
    """Puts leaves into another nesting, and leaves out those that ``sources`` does not name.

    What is left out is lost: ``decode`` omits such a key, and gives None at such a position.
    """

    works_by_leaf = True
    effect = Effect.KEEPS

    before: Nesting
    after: Nesting
    # For each path of the result, the path that it comes from.
    sources: Mapping[_tree.Path, _tree.Path]
    # The leaves and subtrees that a user asked to leave out.
    dropped: tuple[_tree.Path, ...] = ()

    @staticmethod
    def into_dict(
        spec: Spec, paths: Mapping[Key, _tree.Path], dropped: Iterable[_tree.Path] = ()
    ) -> Regroup:
        """One flat dict, with the leaf at each of these paths under its key."""
        sources: dict[_tree.Path, _tree.Path] = {(key,): path for key, path in paths.items()}
        return Regroup(_tree.nesting_of(spec), dict.fromkeys(paths), sources, tuple(dropped))

    @staticmethod
    def by_text(
        spec: Spec, paths: Iterable[_tree.Path], dropped: Iterable[_tree.Path] = ()
    ) -> Regroup:
        """One flat dict, with the leaf at each of these paths under the text of its path."""
        named: dict[str, _tree.Path] = {}
        for path in paths:
            name = _tree.text(path)
            if name in named:
                raise ValueError(
                    f"The paths {named[name]} and {path} both read {name!r}. Rename or drop one."
                )
            named[name] = path
        return Regroup.into_dict(spec, named, dropped)

    def output_spec(self, spec: Spec) -> Spec:
        return nest(self._gather(spec))

    def encode(self, x: Value) -> Value:
        if self.before is None and type(self.after) is dict:  # A bare value, which gets a key.
            return dict.fromkeys(self.after, x)
        return self._gather(self._check_nesting(x))

    def decode(self, y: Value) -> Value:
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

    def _gather(self, value: Value) -> Value:
        return _tree.map_plain(lambda source: _tree.get(value, source), self._source_of_each)

    @cached_property
    def _source_of_each(self) -> Value:
        """``after``, with the keys of each leaf's source. They are a list, which no walk enters."""
        return _tree.build(lambda new, _: list(self.sources[new]), self.after)


def _part(value: Value, path: _tree.Path) -> Value:
    try:
        return _tree.get(value, path)
    except (LookupError, TypeError):
        with _tree.at(path):
            raise ValueError(f"This key is missing from {brief(value)}.") from None


def _scatter(layout: Nesting, path: _tree.Path, leaves: Mapping[_tree.Path, Value]) -> Value:
    """The leaves in this layout, or None if it holds none of them."""
    if layout is None:
        return leaves.get(path)
    parts = {key: _scatter(inner, (*path, key), leaves) for key, inner in _tree.entries(layout)}
    if path and parts and all(part is None for part in parts.values()):
        return None
    if isinstance(layout, tuple):
        return tuple(parts.values())
    return {key: part for key, part in parts.items() if part is not None}
