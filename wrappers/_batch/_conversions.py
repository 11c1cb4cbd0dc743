"""The steps of our single wrappers, run on whole batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch

from gym_specs import _tree
from gym_specs._arrays import (
    Array,
    Constants,
    all_to_device,
    as_array,
    as_numbers,
    broadcast_mask,
    check_shape,
    device_of,
    library,
    stack_rows,
    to_device,
)
from gym_specs._tree import Function, Value
from gym_specs.convert import action_spec
from gym_specs.pipeline import Context, Leafwise, Step
from gym_specs.pipeline.actions import Choice, NoteRows, RefusePadding, choices_of
from gym_specs.pipeline.padding import Pad
from gym_specs.specs import Spec
from gym_specs.stack import Stack
from gym_specs.wrappers._batch._rows import union
from gym_specs.wrappers._flatten_action import PackingShell


class BatchConversions:
    """Does to each row what the wrappers of a stack do to one. Tensors stay on their device."""

    def __init__(self, stack: Stack) -> None:
        entries = [layer.entry for layer in stack.wrappers]
        steps = [step for entry in entries for step in entry.observation_steps]
        self._encoders = [_for_batches(step) for step in steps]
        self._row_notes = [step for step in steps if isinstance(step, NoteRows) and step.keys]
        self._action_steps = [step for entry in entries for step in entry.action_steps]
        self._packing = stack.find(PackingShell)
        self.changes_observations = bool(steps)
        self.observation_spec = stack.top.declared
        self._action_spec, self.bare_action_spec = (
            action_spec(stack.top.env),
            action_spec(stack.start.env),
        )
        self._filler = Constants(action=as_array(self._action_spec.zero()))
        # The pairs of a OneOf are Python objects, which only arrays turn into.
        self._has_pairs = any(leaf.dtype is None for _, leaf in _tree.leaves(self.bare_action_spec))

    @property
    def selects(self) -> bool:
        """Whether actions choose from padded values."""
        return bool(self._row_notes)

    @property
    def selections(self) -> list[tuple[Choice, str]]:
        """Each choice that selects, with the key of the flags of its padded value."""
        return [
            (choice, key)
            for step in self._action_steps
            if isinstance(step, RefusePadding)
            for key, segments in step.selected.items()
            for choice in choices_of(step.action)
            if choice.segment in segments
        ]

    def observations(self, batch: Value, size: int, allowed: Array | None) -> Value:
        """The adapted observations for the simulator's, with these flags of the mask."""
        device, context = device_of(batch), Context(allowed)
        for encode in self._encoders:
            batch = encode(batch, context)
        return _tree.zip_leaves(partial(_checked_leaf, size, device), self.observation_spec, batch)

    def actions(
        self,
        actions: Value,
        size: int,
        shown: Value,
        allowed: Array | None,
        ignored: Array | None,
        device: torch.device | None,
        unchecked: Array | None = None,
    ) -> Value:
        """The simulator's actions, as tensors if it has a ``device``.

        :param shown: the observations that they answer.
        :param ignored: the rows whose action the simulator will not use, and that are not checked.
        :param unchecked: more rows that may choose anything. Their actions are passed on.
        """
        x = as_numbers(actions)
        if isinstance(x, torch.Tensor):  # Arrays are checked here, where an error can name a row.
            x = to_device(x.detach(), None if self._has_pairs or self.selects else device)
        check_shape(x.shape, (size, *self._action_spec._shape))
        if ignored is not None:
            ignored = to_device(ignored, device_of(x))
            filler = self._filler.like(x).action
            filler = filler.to(x.dtype) if isinstance(x, torch.Tensor) else filler.astype(x.dtype)
            x = library(x).where(broadcast_mask(ignored, x), filler, x)
        if self._packing is not None:
            x = self._packing._checked(x)
        excused = union(ignored, unchecked)
        context = self._context(shown, allowed, partial(_permitted, device_of(x), excused))
        context.excused = None if excused is None else to_device(excused, device_of(x))
        for step in reversed(self._action_steps):
            x = step.decode_in(x, context)
        if self._has_pairs:
            x = _tree.zip_leaves(_as_gymnasiums, self.bare_action_spec, x)
        return x if device is None else all_to_device(x, device)

    def _context(self, shown: Value, allowed: Array | None, permitted: Function) -> Context:
        context = Context(None if allowed is None else permitted(allowed))
        for note in self._row_notes:
            note.encode_in({key: permitted(shown[key] != 0) for key in note.keys}, context)
        return context


def _permitted(device: torch.device | None, ignored: Array | None, flags: Array) -> Array:
    """Flags beside the actions, which permit everything in the rows that are not checked."""
    flags = to_device(flags, device)
    return flags if ignored is None else flags | ignored[:, None]


def _for_batches(step: Step) -> Callable[[Value, Context], Value]:
    if not isinstance(step, Leafwise):
        return step.encode_in
    encoders: dict[_tree.Path, Function] = {
        path: partial(_pad_each, own) if isinstance(own, Pad) else own.encode
        for path, own in step.steps.items()
    }
    return partial(_without_context, _tree.at_paths(encoders))


def _without_context(encode: Function, batch: Value, context: Context) -> Value:
    return encode(batch)


def _pad_each(pad: Pad, batch: Sequence[Value]) -> Value:
    return stack_rows(_tree.each_row(lambda value: pad.encode(all_to_device(value, None)), batch))


def _checked_leaf(size: int, device: torch.device | None, leaf: Spec, value: Value) -> Array:
    x = as_numbers(value)
    check_shape(x.shape, (size, *leaf._shape))
    # What was made on the host, such as the ids of text, joins the simulator's tensors.
    return x if device is not None and isinstance(x, torch.Tensor) else to_device(x, device)


def _as_gymnasiums(leaf: Spec, batch: Value) -> Value:
    return tuple(batch) if leaf.dtype is None else batch
