"""For each kind of spec, the function from its values to a network's input.

A pickled ``Preprocessor`` holds these functions and classes by name, with their arguments.
"""

from __future__ import annotations

from functools import partial, singledispatch
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import GraphInstance
from torch import Tensor

from gym_specs import _tree, specs
from gym_specs._arrays import (
    FLOAT32,
    ArrayOrTensor,
    as_array,
    as_tensor,
    is_readable,
    leading_axes,
    to_unit,
)
from gym_specs._config import warn
from gym_specs._host._text import CharacterIds
from gym_specs._indices import Indices
from gym_specs._tree import Function, Value
from gym_specs.convert._internal import is_stated
from gym_specs.preprocessing._meanings import doubled, sines_and_cosines, with_missing_flags
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import (
    CategoricalBase,
    Device,
    Numbers,
    ObjectSpec,
    brightest,
    holds_bytes,
    holds_indices,
    ids_of,
    is_image,
    meaning_of,
)


class Options(NamedTuple):
    """The options of preprocessing. Without a device, results stay where the inputs are."""

    normalize_images: bool
    device: torch.device | None

    @classmethod
    def of(cls, normalize_images: bool, device: Device) -> Options:
        """Make the options from a user's arguments."""
        return cls(normalize_images, None if device is None else torch.device(device))


def plan(spec: Spec, options: Options) -> Function:
    """The picklable function that preprocesses values of a spec."""
    return _tree.plan(_tree.build(lambda _, leaf: _plan_by_meaning(leaf, options), spec))


def _plan_by_meaning(spec: Spec, options: Options) -> Function:
    meaning = meaning_of(spec)
    if meaning is None:
        return _plan_leaf(spec, options)
    if meaning is SpecMetadata.ID:
        return partial(_ids, ids_of(spec), options.device)
    expand = sines_and_cosines if meaning is SpecMetadata.ANGLE else _flagged
    return partial(_expanded, expand, _Floats(spec, options), not spec.ndim)


def _ids(indices: Indices, device: torch.device | None, value: Numbers) -> Tensor:
    return indices.checked(as_tensor(value)).to(device)


def _expanded(expand: Function, floats: _Floats, is_scalar: bool, value: Numbers) -> Tensor:
    x = floats.apply(value)
    return expand(x[..., None] if is_scalar else x)


def _flagged(x: Tensor) -> Tensor:
    return with_missing_flags(x, x.isnan())


def output_shape(spec: Spec) -> tuple[int, ...] | None:
    """The shape of one preprocessed leaf, or None if it has no fixed shape."""
    if isinstance(spec, specs.Text):
        return (*spec._shape, spec.max_length)
    if (meaning := meaning_of(spec)) is not None:
        return spec._shape if meaning is SpecMetadata.ID else doubled(spec._shape)
    if holds_indices(spec):
        return (int(np.broadcast_to(spec._sizes, spec._shape).sum()),)
    if spec.dtype is None or isinstance(spec, specs.Stacked):
        return None
    return spec._shape


def warn_of_untagged_images(spec: Spec, options: Options) -> None:
    """Warn of uint8 leaves that may be images, but lack the three axes to be guessed so."""
    if not options.normalize_images:
        return
    for path, leaf in _tree.leaves(spec):
        if holds_bytes(leaf) and leaf.ndim >= 2 and not is_image(leaf) and not is_stated(leaf):
            where = f" at {_tree.text(path)!r}" if path else ""
            tags = {_tree.text(path): "pixels"} if path else "pixels"
            warn(
                f"The uint8 Box{where} of shape {leaf._shape} is taken for STATE, and so is not "
                f"divided by 255. If it holds images, pass from_space(space, tags={tags!r}) in "
                "place of the space. If not, use the tag 'state'."
            )


@singledispatch
def _plan_leaf(spec: Spec, options: Options) -> Function:
    return _tree.unchanged if spec.dtype is None else _Floats(spec, options).apply


class _Floats:
    """Converts numbers to float32, and divides pixels by the value of white."""

    def __init__(self, spec: Spec, options: Options) -> None:
        self._shape, self._device = spec._shape, options.device
        self._brightest = 1.0
        if options.normalize_images and is_image(spec):
            self._brightest = brightest(spec)

    def apply(self, value: Numbers) -> Tensor:
        x = value if type(value) is Tensor else as_tensor(value)
        shape = self._shape
        if len(shape) != 1 or not x.ndim or x.shape[-1] != shape[0]:  # A vector skips the call.
            leading_axes(x.shape, shape)
        if self._device is not None:
            # Move pixels as bytes, and float64 as float32, which every device supports.
            is_wide = x.dtype is torch.float64
            x = (x.float() if is_wide else x).to(self._device)
        if self._brightest != 1:
            return to_unit(x, self._brightest)
        return x if x.dtype is torch.float32 else x.float()


@_plan_leaf.register(specs.Binary)
def _plan_flags(spec: Spec, options: Options) -> Function:
    return _Floats(spec, options).apply


@_plan_leaf.register(CategoricalBase)
def _plan_indices(spec: CategoricalBase, options: Options) -> Function:
    indices = spec._indices
    if indices.shape != spec._shape:  # Like the MultiDiscrete that such a spec converts to.
        sizes = np.broadcast_to(spec._sizes, spec._shape)
        indices = Indices(sizes, np.broadcast_to(spec._low, spec._shape))
    return partial(_one_hot, indices, options.device)


def _one_hot(indices: Indices, device: torch.device | None, value: ArrayOrTensor) -> Tensor:
    if is_readable(value):  # On the CPU, NumPy is faster than torch at this.
        array = indices.checked(as_array(value))
        if device is None:
            return torch.from_numpy(indices.one_hot(array, FLOAT32))
        index = as_tensor(array)
    else:
        index = indices.checked(as_tensor(value))
    return indices.one_hot(index.to(device), FLOAT32)


@_plan_leaf.register(specs.Text)
def _plan_text(spec: specs.Text, options: Options) -> Function:
    ids = CharacterIds(spec.charset, spec.min_length, spec.max_length)
    return partial(_text, spec, ids, options.device)


def _text(
    spec: specs.Text, ids: CharacterIds, device: torch.device | None, value: object
) -> Tensor:
    strings = np.array(value, dtype=object)
    leading_axes(strings.shape, spec._shape)
    rows = np.array([ids(string) for string in strings.flat], np.int64)
    return torch.from_numpy(rows.reshape(*strings.shape, spec.max_length)).to(device)


@_plan_leaf.register(specs.Stacked)
def _plan_stack(spec: specs.Stacked, options: Options) -> Function:
    """Preprocess a Stacked spec like the Tuple space that it converts to."""
    return partial(_stack, spec, _tree.plan(tuple(plan(part, options) for part in spec.specs)))


def _stack(spec: specs.Stacked, apply: Function, value: Value) -> Value:
    return apply(spec._split(value))


@_plan_leaf.register(specs.Sequence)
def _plan_sequence(spec: specs.Sequence, options: Options) -> Function:
    element = plan(spec.feature_spec, options)
    return partial(spec._each, partial(_sequence, spec, element))


def _sequence(spec: specs.Sequence, element: Function, value: Value) -> Value:
    """One sequence, or the tuple of them that a vector environment shows."""
    if _is_vector_batch(spec, value):
        return _tree.each(partial(_sequence_of_one_env, spec, element), value)
    return element(value) if spec.stack else spec._each_element(element, value)


def _sequence_of_one_env(spec: specs.Sequence, element: Function, value: Value) -> Value:
    feature = spec.feature_spec
    if spec.stack or output_shape(feature) is None:
        return _sequence(spec, element, value)
    if value:  # A tuple of arrays or strings is a batch of them, and gives one tensor.
        return element(value)
    return element(feature.zero((1,)))[:0]


@_plan_leaf.register(specs.Graph)
def _plan_graph(spec: specs.Graph, options: Options) -> Function:
    edges = None if spec.edge_spec is None else plan(spec.edge_spec, options)
    return partial(spec._each, partial(_graph, spec, plan(spec.node_spec, options), edges, options))


def _graph(
    spec: specs.Graph, nodes: Function, edges: Function | None, options: Options, value: Value
) -> GraphInstance:
    has_edges = spec._edge_spec_for(value) is not None
    with _tree.at(("nodes",)):
        graph = GraphInstance(nodes(value.nodes), None, None)
    if edges is None or not has_edges:
        return graph
    links: Any = as_tensor(value.edge_links).to(options.device)
    with _tree.at(("edges",)):
        return graph._replace(edges=edges(value.edges), edge_links=links)


@_plan_leaf.register(specs.OneOf)
class _Branches:
    """Converts a OneOf to ``(one_hot, branch_0, ...)``, with zeros for inactive branches."""

    def __init__(self, spec: specs.OneOf, options: Options) -> None:
        self._spec, self._device = spec, options.device
        self._branches = [plan(branch, options) for branch in spec.specs]
        self._examples = [
            apply(branch.zero()) for apply, branch in zip(self._branches, spec.specs, strict=True)
        ]

    def __call__(self, value: Value) -> Value:
        return _stack_rows(self._spec._each(self._one, value))

    def _one(self, value: Value) -> tuple[Value, ...]:
        if torch.jit.is_tracing():
            raise TypeError(
                "A trace would keep the example's branch of this OneOf for every input. "
                "Preprocess it before the traced module."
            )
        index = self._spec._branch(value)
        with _tree.at((index,)):
            taken = self._branches[index](value[1])
        tensors = (leaf for _, leaf in _tree.leaves(taken) if isinstance(leaf, Tensor))
        device = next((tensor.device for tensor in tensors), self._device)
        parts = [_zeroed(example, device) for example in self._examples]
        parts[index] = taken
        return torch.eye(len(parts), device=device)[index], *parts


def _zeroed(example: Value, device: torch.device | None) -> Value:
    """A result with zeros for its tensors, and None for its other objects."""

    def zero(_: _tree.Path, leaf: Value) -> Value:
        if isinstance(leaf, GraphInstance):
            return GraphInstance(*_zeroed(tuple(leaf), device))
        return torch.zeros_like(leaf, device=device) if isinstance(leaf, Tensor) else None

    return _tree.build(zero, example)


def _stack_rows(rows: Value) -> Value:
    """A list of results as one result with a leading axis."""
    if not isinstance(rows, list) or not rows:
        return rows
    rows = [_stack_rows(row) for row in rows]
    layouts = [_tree.build(lambda _, leaf: getattr(leaf, "shape", None), row) for row in rows]
    if any(layout != layouts[0] for layout in layouts):
        return rows  # Sequences of different lengths.

    def stack(path: _tree.Path, first: Value) -> Value:
        parts = [_tree.get(row, path) for row in rows]
        return torch.stack(parts) if isinstance(first, Tensor) else parts

    return _tree.build(stack, rows[0])


def _is_vector_batch(spec: specs.Sequence, value: object) -> bool:
    """Whether a value is a vector environment's tuple of sequences, and not one sequence.

    Both may be tuples, so the nesting and the number of axes decide, never the values.
    """
    return type(value) is tuple and _has_axes(spec, value, 1) and not _has_axes(spec, value, 0)


def _has_axes(spec: Spec, value: Value, count: int) -> bool:
    """Whether a value has the spec's nesting, and ``count`` leading axes in each leaf."""
    try:
        matches = _tree.zip_leaves(
            lambda leaf, part: _leaf_has_axes(leaf, part, count), spec, value
        )
    except (ValueError, TypeError):
        return False
    return all(match for _, match in _tree.leaves(matches))


def _leaf_has_axes(leaf: Spec, value: Value, count: int) -> bool:
    if isinstance(leaf, specs.Sequence):
        if count:
            return isinstance(value, (tuple, list)) and _all_have_axes(leaf, value, count - 1)
        if leaf.stack:
            return _has_axes(leaf.feature_spec, value, 1)
        return isinstance(value, tuple) and _all_have_axes(leaf.feature_spec, value, 0)
    if isinstance(leaf, ObjectSpec) and leaf.dtype is None:
        axes, _ = leaf._measure(value)
        return len(axes) == leaf.ndim + count
    return np.ndim(value) == leaf.ndim + count


def _all_have_axes(spec: Spec, values: tuple[object, ...] | list[object], count: int) -> bool:
    return all(_has_axes(spec, value, count) for value in values)
