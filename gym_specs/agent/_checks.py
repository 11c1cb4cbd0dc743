"""What an agent checks in an observation, since ONNX drops the assertions of a graph."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from gym_specs import _tree
from gym_specs._arrays import NUMPY_DTYPES, as_array, check_batch, check_shape, convert, require
from gym_specs._tree import Function, Key, Value
from gym_specs.agent._manifest import Side
from gym_specs.pipeline import Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Numeric


def observation_reader(side: Side) -> Function:
    """A function from one observation to its checked arrays, each as a batch of one.

    What the program does not take may hold anything, and in a dict may be missing.
    """
    return _reader(side, is_batch=False)


def batch_reader(side: Side) -> Function:
    """As :func:`observation_reader`, for a batch as Gymnasium lays it out."""
    return _reader(side, is_batch=True)


def _reader(side: Side, is_batch: bool) -> Function:
    taken = {path[:depth] for path in side.tensors.values() for depth in range(len(path) + 1)}

    def reader_of(path: _tree.Path, leaf: Spec) -> Function:
        if path not in taken:
            return _tree.unchanged
        if (members := _tree.members(leaf)) is not None:
            return of_container(path, members)
        if path not in side.host.steps:
            return _ArrayReader(leaf).batch if is_batch else _ArrayReader(leaf)
        step = side.host.steps[path]
        arrays = _tree.build(lambda _, part: _ArrayReader(part), step.output_spec(leaf))
        read_one = partial(_read_object, step, _tree.plan(arrays))
        return partial(_read_objects, read_one) if is_batch else read_one

    def of_container(path: _tree.Path, members: _tree.Members) -> Function:
        keys = _tree.keys_of(members)
        read = _tree.plan(_tree.each(lambda key: reader_of((*path, key), members[key]), keys))
        spare = {key: None for key, _ in _tree.entries(members) if (*path, key) not in taken}
        return partial(_read_with_spare, read, spare) if spare and isinstance(keys, dict) else read

    return reader_of((), side.spec)


def _read_with_spare(read: Function, spare: dict[Key, None], value: Value) -> Value:
    return read({**spare, **value} if isinstance(value, Mapping) else value)


def _read_object(step: Step, read_arrays: Function, value: Value) -> Value:
    return read_arrays(step.encode(value))


def _read_objects(read_one: Function, batch: Value) -> Value:
    rows = _tree.each_row(read_one, batch)
    return _tree.build(lambda p, _: np.concatenate([_tree.get(row, p) for row in rows]), rows[0])


class _ArrayReader:
    """Checks the shape, the indices and that all is finite, but not the bounds of a Box."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._shape, self._dtype = spec, spec._shape, NUMPY_DTYPES[spec._dtype]
        self._is_float = self._dtype.kind == "f"
        self._has_members = not isinstance(spec, Numeric)

    def __call__(self, value: Value) -> np.ndarray:
        x = as_array(value)
        check_shape(x.shape, self._shape)
        return self._checked(x)[None]

    def batch(self, value: Value) -> np.ndarray:
        x = as_array(value)
        check_batch(x.shape, self._shape)
        return self._checked(x)

    def _checked(self, x: np.ndarray) -> np.ndarray:
        if self._has_members:
            self._check_members(x)
        x = convert(x, self._dtype)
        if self._is_float and np.count_nonzero(np.isfinite(x)) != x.size:
            require(np.isfinite(x), x, "finite numbers")
        return x

    def _check_members(self, x: np.ndarray) -> None:
        if isinstance(self._spec, CategoricalBase):
            self._spec._indices.checked(x)
        else:
            self._spec.assert_is_in(x)
