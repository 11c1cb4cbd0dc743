"""The converting wrappers that a model was built behind, kept among its ``policy_kwargs``."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from gym_specs._host._spaces import Config
from gym_specs.stack._record import Record
from gym_specs.stack._stack import Stack


class Recorded(dict[str, Any]):
    """A dict with a note that ``==`` ignores, since SB3's ``load`` compares ``policy_kwargs``.

    Saved models name this class and its attribute.
    """

    training: Config


class Training(NamedTuple):
    """The wrappers of a training, without the statistics that they go on to learn."""

    record: Record
    # How many of them lie inside the vector environment. None if workers hid those.
    inside: int | None

    @staticmethod
    def of(stack: Stack) -> Training:
        """For a stack that was read without ``outside``."""
        record = Record.of(stack).without_statistics()
        if _is_hidden(stack):
            return Training(record, None)
        return Training(record, len(record.wrappers) - len(Record.of(_outer(stack)).wrappers))

    @staticmethod
    def noted_in(policy_kwargs: Mapping[str, Any]) -> Training | None:
        """None for a model without ``policy_kwargs()``, and for one of 0.3.0."""
        leaves = (policy_kwargs.get("features_extractor_kwargs") or {}).get("leaves")
        if not isinstance(leaves, Recorded):
            return None
        return Training(Record.from_config(leaves.training["record"]), leaves.training["inside"])

    def difference(self, stack: Stack, ignore: tuple[type, ...] = ()) -> str | None:
        """How a stack converts otherwise, as far as both can be seen, and outside its start."""
        record, names = self.record, [one.name for one in self.record.wrappers]
        if stack.start.converts and stack.start.name in names:
            hidden = len(names) - names[::-1].index(stack.start.name)
        elif self.inside is None or _is_hidden(stack):
            hidden, stack = self.inside or 0, _outer(stack)
        else:
            hidden, stack = 0, Stack(stack.layers, 0)
        return replace(record, wrappers=record.wrappers[hidden:]).wrapper_difference(stack, ignore)


def with_training(leaves: Mapping[str, Any], stack: Stack) -> Mapping[str, Any]:
    """The extractor's argument ``leaves``, which every copy of the arguments passes on as it is."""
    try:
        training = Training.of(stack)
    except (TypeError, ValueError):  # A bare space has no plain form, which must not stop training.
        return leaves
    recorded = Recorded(leaves)
    recorded.training = {"record": training.record.to_config(), "inside": training.inside}
    return recorded


def _is_hidden(stack: Stack) -> bool:
    return stack.layers[0].entry.has_workers


def _outer(stack: Stack) -> Stack:
    """From the innermost vector environment on. A single environment has nothing there."""
    layers = stack.layers
    vectors = (n for n, layer in enumerate(layers) if layer.entry.narrows)
    return Stack(layers, next(vectors, len(layers) - 1))
