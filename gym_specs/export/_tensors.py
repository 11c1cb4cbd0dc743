"""A pipeline on tensors alone: which leaves become tensors, under which names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import takewhile

from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import Array
from gym_specs._tree import Value
from gym_specs.export._filling import filled_values
from gym_specs.export._manifest import SpecSide
from gym_specs.pipeline import Context, Leafwise, Pipeline, Step, unchained
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import meaning_of


class TensorPipeline:
    """Runs a pipeline from and to the named tensors of ``side``, each with one leading axis.

    A leaf that the pipeline drops has no tensor, and goes through the steps as None.

    :param prefix: what the names of the tensors begin with.
    """

    def __init__(self, prefix: str, pipeline: Pipeline) -> None:
        for path, leaf in _tree.leaves(pipeline.target):
            _require_numbers(path, leaf)
        self.side = _side(prefix, pipeline)
        self._stages = list(_with_specs(pipeline))
        self._form = _tree.nesting_of(self.side.host.output_spec(self.side.spec))
        self._names = {path: name for name, path in self.side.tensors.items()}
        self._dtypes = {name: leaf.dtype for name, leaf in self.side.tensor_specs().items()}

    def nested(self, tensors: Mapping[str, Array]) -> Value:
        """Named tensors or arrays in the nesting of the source."""
        names = self._names
        return _tree.build(lambda p, _: tensors[names[p]] if p in names else None, self._form)

    def named(self, value: Value) -> dict[str, Tensor]:
        """The inverse of :meth:`nested`."""
        return {name: _tree.get(value, path) for name, path in self.side.tensors.items()}

    def encode(self, tensors: Mapping[str, Tensor], context: Context) -> Value:
        """A batch of the target."""
        x = self.nested(tensors)
        for spec, step in self._stages:
            if isinstance(step, Leafwise):
                functions = {
                    path: partial(_encode_leaf, own, _tree.get(spec, path), context)
                    for path, own in step.steps.items()
                }
                x = _tree.at_paths(functions)(x)
            else:
                x = step.encode_in(x, context)
        return x

    def decode(self, y: Value, context: Context) -> dict[str, Tensor]:
        """The named tensors of a batch of the target."""
        for _, step in reversed(self._stages):
            y = step.decode_in(y, context)
        return {name: x.to(self._dtypes[name]) for name, x in self.named(y).items()}


def _encode_leaf(step: Step, spec: Spec, context: Context, x: Value) -> Value:
    return _tree.nesting_of(step.output_spec(spec)) if x is None else step.encode_in(x, context)


def _with_specs(pipeline: Pipeline) -> Iterator[tuple[Spec, Step]]:
    """Each step, with the spec that it is given."""
    spec = pipeline.source
    for step in pipeline.steps:
        yield spec, step
        spec = step.output_spec(spec)


def _side(prefix: str, pipeline: Pipeline) -> SpecSide:
    """The tensors for the leaves of the source that reach the target."""
    used = _used_leaves(pipeline)
    host = Leafwise({path: step for path, step in _host_steps(pipeline).items() if path in used})
    tensors: dict[str, _tree.Path] = {}
    for path, leaf in _tree.leaves(host.output_spec(pipeline.source)):
        if host.step_above(path)[0] not in used:
            continue
        name = _tree.text((prefix, *path))
        if name in tensors:
            raise ValueError(
                f"The paths {tensors[name]} and {path} would both be the tensor {name!r}. Rename "
                "or drop one."
            )
        _require_numbers(path, leaf)
        tensors[name] = path
    filled = filled_values(pipeline, tensors)
    for name, leaf in SpecSide(pipeline.source, host, tensors).tensor_specs().items():
        if meaning_of(leaf) is SpecMetadata.NULLABLE:
            filled.setdefault(name, ["nan"])
    return SpecSide(pipeline.source, host, tensors, filled)


def _require_numbers(path: _tree.Path, leaf: Spec) -> None:
    if leaf.dtype is None:
        with _tree.at(path):
            raise TypeError(f"No wrapper makes numbers of {leaf!r}. Use gym_specs.adapt(env).")


def _used_leaves(pipeline: Pipeline) -> set[_tree.Path]:
    """The leaves of the source that reach the target, or a step that needs the whole value."""
    by_leaf = takewhile(lambda step: step.works_by_leaf, pipeline.steps)
    origins = Pipeline(pipeline.source, by_leaf).origins()
    return {path for sources in origins.values() for path in sources}


def _host_steps(pipeline: Pipeline) -> dict[_tree.Path, Step]:
    """For each leaf of the source that is no array, the first step that makes arrays of it."""
    found: dict[_tree.Path, Step] = {}
    for position, step in enumerate(pipeline.steps):
        if not isinstance(step, Leafwise):
            continue
        for path, own in step.steps.items():
            first = next((inner for inner in unchained(own) if inner.runs_on_host), None)
            if first is not None:
                (source,) = Pipeline(pipeline.source, pipeline.steps[:position]).origins()[path]
                # The elements of a padded value may have been scaled on the way.
                found.setdefault(source, first.for_spec(_tree.get(pipeline.source, source)))
    return found
