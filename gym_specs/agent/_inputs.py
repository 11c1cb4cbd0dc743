"""From observations and masks to a program's inputs, with the checks that ONNX export drops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from reprlib import repr as brief

import numpy as np
from gymnasium import Space

from gym_specs import _tree
from gym_specs._arrays import as_array, check_batch, common_size, require
from gym_specs._host._checks import NumberCheck, require_finite
from gym_specs._host._masks import as_rows
from gym_specs._host._spaces import Config, as_tree
from gym_specs._host._structure import Structure
from gym_specs._host._structured_masks import mask_layout
from gym_specs._host._writers import Writer, token_writer, writer_for
from gym_specs._tree import Function, Key, Value
from gym_specs.agent._manifest import Mask, Port, Side

Inputs = dict[str, np.ndarray]

_EXACT = (
    "numbers that its float32 Box can hold, since the scaler magnifies any rounding (if the "
    "environment shows float64, declare that and export again)"
)


MASK_NOT_EXPECTED = (
    "This agent was trained without masks, and would not obey one. Leave the mask out, or train on "
    "sb3.adapt(env, mask=...)."
)


class ObservationReader:
    """Converts observations to a program's inputs.

    It checks shapes, indices and finiteness, but not the bounds of a Box. A leaf that the program
    does not use may hold anything, and may be missing from a dict.
    """

    def __init__(self, side: Side) -> None:
        tree = as_tree(side.space)
        self._leaves: dict[_tree.Path, _ArrayLeaf | _PaddedLeaf] = {}
        for path in side.ports:
            # The path of the string, Sequence, Graph or OneOf that this input is a part of, if any.
            prefixes = (path[:depth] for depth in range(len(path) + 1))
            above = next((prefix for prefix in prefixes if prefix in side.host), None)
            if above is None:
                port = side.ports[path]
                self._leaves[path] = _ArrayLeaf(
                    _tree.get(tree, path),
                    port,
                    port.name in side.exact,
                    side.filled.get(port.name, ()),
                )
            elif above not in self._leaves:
                below = (p for p in side.ports if _tree.is_within(p, above))
                ports = {p[len(above) :]: side.ports[p] for p in below}
                self._leaves[above] = _PaddedLeaf(
                    _tree.get(tree, above), side.host[above], ports, side.filled
                )
        self._of_one = self._plan(tree, (), lambda leaf: leaf.one)
        self._of_batch = self._plan(tree, (), lambda leaf: leaf.batch)

    def one(self, observation: Value) -> Inputs:
        """The inputs for one observation, as a batch of one."""
        read = self._of_one(observation)
        return read if () in self._leaves else self._joined(read)

    def batch(self, observations: Value) -> tuple[Inputs, int]:
        """The inputs for a batch as Gymnasium lays it out, and its size. An error names the row."""
        self.refuse_rows(observations)
        inputs = self._joined(self._of_batch(observations))
        if not (size := common_size(inputs)):
            raise ValueError("Expected at least one row, got none.")
        return inputs, size

    def refuse_rows(self, batch: Value, spared: Container[_tree.Path] = ()) -> None:
        """A list in the place of a Tuple's batches may hold rows, which would be transposed."""
        for path, node in _tree.nodes(batch):
            if not isinstance(node, list) or path in self._leaves or path in spared:
                continue
            if any(_tree.is_within(leaf, path) for leaf in self._leaves):
                with _tree.at(path):
                    raise TypeError(
                        f"Expected a batch for each member, got the list {brief(node)}. Give a "
                        "dict or a tuple of batches. Rows of a Tuple need tuple(zip(*rows))."
                    )

    def is_one(self, value: Value) -> bool:
        """Whether a value is a single observation. With a padded leaf, it is taken for a batch."""
        if any(isinstance(leaf, _PaddedLeaf) for leaf in self._leaves.values()):
            return False
        path, leaf = next(iter(self._leaves.items()))
        assert isinstance(leaf, _ArrayLeaf)
        try:
            return as_array(_tree.get(value, path)).ndim <= len(leaf.port.shape)
        except (LookupError, TypeError, ValueError):  # Reading it will say what is wrong.
            return False

    def _joined(self, read: Value) -> Inputs:
        inputs: Inputs = {}
        for path in self._leaves:
            inputs.update(_tree.get(read, path))
        return inputs

    def _plan(
        self, node: Value, path: _tree.Path, method: Callable[[_ArrayLeaf | _PaddedLeaf], Function]
    ) -> Function:
        """A function of a nested value that applies ``method(leaf)`` to each leaf in use."""
        if path in self._leaves:
            return method(self._leaves[path])
        if not any(_tree.is_within(leaf, path) for leaf in self._leaves):
            return _tree.unchanged
        keys = _tree.keys_of(node)
        readers = _tree.each(lambda key: self._plan(node[key], (*path, key), method), keys)
        unused = {key: None for key, read in _tree.entries(readers) if read is _tree.unchanged}
        read = _tree.plan(readers)
        return (
            partial(_read_with_defaults, read, unused)
            if unused and isinstance(keys, dict)
            else read
        )


def _read_with_defaults(read: Function, unused: dict[Key, None], value: Value) -> Value:
    """Read a dict, filling in the unused keys that it may lack."""
    return read({**unused, **value} if isinstance(value, Mapping) else value)


def _require_finite(x: np.ndarray, filled: Sequence[str]) -> None:
    """``filled`` names those of "nan", "inf" and "-inf" that the program takes."""
    for value in map(float, filled):
        x = np.where(np.isnan(x) if np.isnan(value) else x == value, 0, x)
    require_finite(x)


class _ArrayLeaf:
    """Reads a leaf that is an array, as one input."""

    def __init__(self, space: Space, port: Port, is_exact: bool, filled: Sequence[str]) -> None:
        self.port, self._check, self._is_exact = port, NumberCheck(space, port.dtype), is_exact
        self._filled = filled

    def one(self, value: object) -> Inputs:
        x = self._check(value)
        _require_finite(x, self._filled)
        if self._is_exact:
            require((x == as_array(value)) | np.isnan(x), as_array(value), _EXACT)
        return {self.port.name: x[None]}

    def batch(self, value: object) -> Inputs:
        try:
            given = as_array(value)
            x = self._check(given, given.shape[:1])
            _require_finite(x, self._filled)
            if self._is_exact:
                require((x == given) | np.isnan(x), given, _EXACT)
        except (ValueError, TypeError):
            if hasattr(value, "shape"):
                check_batch(value.shape, self.port.shape)
            _tree.each_row(self.one, value)  # Raises an error that names the row.
            raise
        check_batch(x.shape, self.port.shape)
        return {self.port.name: x}


class _PaddedLeaf:
    """Reads a string, a Sequence, a Graph or a OneOf, as the inputs of its padded form.

    They are padded with zeros, since the program overwrites the padding with its own values.
    """

    def __init__(
        self,
        space: Space,
        params: Config,
        ports: Mapping[_tree.Path, Port],
        filled: Mapping[str, Sequence[str]],
    ) -> None:
        self._filled = filled
        self._writer, self._ports = _writer_of(space, params), ports

    def one(self, value: Value) -> Inputs:
        inputs = self._zeros(1)
        self._write(inputs, 0, value)
        return inputs

    def batch(self, values: Value) -> Inputs:
        count = len(_tree.each_row(_tree.unchanged, values))
        inputs, rows = self._zeros(count), iter(range(count))
        _tree.each_row(lambda value: self._write(inputs, next(rows), value), values)
        return inputs

    def _zeros(self, rows: int) -> Inputs:
        return {port.name: port.zeros(rows) for port in self._ports.values()}

    def _write(self, inputs: Inputs, row: int, value: Value) -> None:
        arrays = {path: inputs[port.name] for path, port in self._ports.items()}
        self._writer.write(_nested(arrays), (row,), value)
        for path, array in arrays.items():
            with _tree.at(path):
                _require_finite(array[row], self._filled.get(self._ports[path].name, ()))


def _writer_of(space: Space, params: Config) -> Writer:
    """The writer that does what a host step with these parameters does."""
    if "tokenizer" in params:
        return token_writer(params["tokenizer"], params["length"])
    if "sizes" in params:
        return writer_for(space, dict(params["sizes"]["dict"]), params["text_length"])
    return writer_for(space, {}, params["length"])


def _nested(arrays: Mapping[_tree.Path, np.ndarray]) -> Value:
    """Nest arrays by their paths, in dicts. Missing keys give empty dicts, for empty containers."""
    if () in arrays:
        return arrays[()]

    def branch() -> defaultdict[Key, Value]:
        return defaultdict(branch)

    top = branch()
    for path, array in arrays.items():
        _tree.get(top, path[:-1])[path[-1]] = array
    return top


class MaskReader:
    """Converts action masks to a program's input, from the argument or from the observation."""

    def __init__(self, mask: Mask, structure: Structure | None) -> None:
        self._flat = mask_layout(mask.space, structure)
        self._key, self._is_loose = mask.key, mask.is_loose

    def one(self, observation: Value, mask: Value) -> np.ndarray:
        """The flags for one observation, as a batch of one."""
        if mask is not None:
            return self._read(mask)[None]
        with _tree.at(self._key or ()):
            return self._flat.read(self._from_observation(observation))[None]

    def batch(self, observations: Value, masks: Value, size: int) -> np.ndarray:
        """The flags for a batch. An error names the row."""
        with _tree.at(self._key if masks is None and self._key else ()):
            given = self._from_observation(observations) if masks is None else masks
            if self._is_loose and (rows := as_rows(given, size, self._flat.width)) is not None:
                return rows
            flat = as_array(self._flat.read_batch(given, size, is_laid_out=masks is None))
            if not self._is_loose:
                self._flat.require_actions(flat)
        return flat

    def _read(self, mask: Value) -> np.ndarray:
        if self._is_loose and (rows := as_rows(mask, 1, self._flat.width)) is not None:
            return rows[0]
        return self._flat.read(mask, may_be_empty=self._is_loose)

    def _from_observation(self, observation: Value) -> Value:
        if self._key is None:
            raise ValueError(
                "This agent was trained with masks. Pass the environment's own at each step, as "
                'in agent(observation, mask=info["action_mask"]), or as action_masks= of predict.'
            )
        if _tree.find_by_keys(observation, self._key) is None:
            raise ValueError("This key is missing. Give the mask there, or as mask=.")
        return _tree.get(observation, self._key)
