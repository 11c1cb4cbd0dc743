"""What every step is, and its form as JSON data."""

from __future__ import annotations

import dataclasses
import enum
import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from gym_specs import _tree
from gym_specs._arrays import Array, as_numbers
from gym_specs._host._spaces import Config, array_from_config
from gym_specs._tree import Value
from gym_specs.convert._internal import array_to_config, spec_from_config, spec_to_config
from gym_specs.specs import Spec
from gym_specs.specs._internal import uncached_attributes

# For each leaf of a result, the leaves of the input that it is made from.
Origins = dict[_tree.Path, tuple[_tree.Path, ...]]

_KINDS: dict[str, type[Step]] = {}


class Effect(enum.IntEnum):
    """What a step does to the numbers of a leaf. Of several steps, the highest effect counts."""

    # They keep their units, though they may move or get another dtype.
    KEEPS = enum.auto()
    # Those of earlier frames join them.
    STACKS = enum.auto()
    SCALES = enum.auto()
    # They are centred on their mean, so a flag is still positive exactly where it is set.
    STANDARDIZES = enum.auto()
    # They become something else, such as a part of a longer vector.
    MIXES = enum.auto()


class Step(ABC):
    """One change of a value on its way between an environment and a network.

    A subclass is a ``@dataclass(frozen=True, eq=False)`` whose fields are numbers, strings,
    arrays, dtypes, specs, steps, and tuples and dicts of these. It obeys four laws, for every
    member ``x`` of a ``spec`` that it suits, with any leading axes:

    - ``encode(x)`` is a member of ``output_spec(spec)``;
    - ``decode(encode(x))`` equals ``x``, unless its docstring says what is lost;
    - arrays give arrays and tensors give tensors, with the same values;
    - ``Step.from_config(step.to_config())`` equals the step, also after a trip through JSON.

    A step that needs more than its value, such as the past or the action mask, takes that from
    the :class:`Context` of ``encode_in`` and ``decode_in``. A fifth law ties those to the rest:

    - with a blank ``Context()``, they give what ``encode`` and ``decode`` give.

    No method writes to its argument. Files hold the names of the class and of its fields.
    """

    # Whether it handles Python objects, which an exported graph cannot. Such a step is done
    # outside the graph, and inside it passes its own results through.
    runs_on_host: ClassVar[bool] = False
    # Whether no leaf of its result needs any other leaf than its origins, so that those which are
    # dropped later may be absent.
    works_by_leaf: ClassVar[bool] = False
    effect: ClassVar[Effect] = Effect.MIXES

    def __init_subclass__(cls) -> None:
        known = _KINDS.setdefault(cls.__name__, cls)
        if known.__module__ != cls.__module__:
            raise TypeError(f"{known} has this name already, and files could not tell them apart.")

    @abstractmethod
    def output_spec(self, spec: Any) -> Spec:
        """The spec of what :meth:`encode` makes of the members of ``spec``."""

    @abstractmethod
    def encode(self, x: Value) -> Value:
        """Towards the network."""

    @abstractmethod
    def decode(self, y: Value) -> Value:
        """Back towards the environment."""

    def encode_in(self, x: Value, context: Context) -> Value:
        """As :meth:`encode`, at some moment of an episode."""
        return self.encode(x)

    def decode_in(self, y: Value, context: Context) -> Value:
        """As :meth:`decode`, at some moment of an episode."""
        return self.decode(y)

    def for_spec(self, spec: Spec) -> Step:
        """The same step for another spec of the same layout. Most steps hold no spec."""
        return self

    def origins(self, spec: Spec) -> Origins:
        """Which leaves of ``spec`` each leaf of the result is made from. By default, all."""
        sources = tuple(spec.paths())
        return dict.fromkeys(self.output_spec(spec).paths(), sources)

    def to_config(self) -> Config:
        """JSON data from which :meth:`from_config` makes an equal step."""
        names = [field.name for field in dataclasses.fields(self)]  # type: ignore[arg-type]
        params = {name: _field_to_config(getattr(self, name)) for name in names}
        return {"type": type(self).__name__, "params": params}

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> Step:
        """The step that :meth:`to_config` described."""
        if config["type"] not in _KINDS:  # The wrappers' package loads all that define steps.
            importlib.import_module("gym_specs.wrappers")
        if config["type"] not in _KINDS:
            raise ValueError(
                f"Unknown step {config['type']!r}. A newer gym-specs may have written it."
            )
        params = {name: _field_from_config(value) for name, value in config["params"].items()}
        return _KINDS[config["type"]](**params)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Step) and self.to_config() == other.to_config()

    def __getstate__(self) -> dict[str, Any]:
        return uncached_attributes(self)


class Passing(Step):
    """A step that changes at most the spec. Values pass both ways."""

    effect = Effect.KEEPS

    def output_spec(self, spec: Any) -> Spec:
        return spec

    def encode(self, x: Value) -> Value:
        return x

    def decode(self, y: Value) -> Value:
        return y

    def origins(self, spec: Spec) -> Origins:
        return {path: (path,) for path in spec.paths()}


class AddsKey(Step):
    """A step that gives a dict one more leaf, which is made from none of the others."""

    works_by_leaf = True
    effect = Effect.KEEPS

    @abstractmethod
    def added(self) -> tuple[str, Spec]:
        """The key and the spec of that leaf."""

    def output_spec(self, spec: Any) -> Spec:
        result, (key, leaf) = spec.clone(), self.added()
        result[key] = leaf
        return result

    def decode(self, y: Value) -> Value:
        added, _ = self.added()
        return {key: part for key, part in y.items() if key != added}

    def origins(self, spec: Spec) -> Origins:
        added, _ = self.added()
        return {**{path: (path,) for path in spec.paths()}, (added,): ()}


class StatefulStep(Step):
    """A step that remembers one array within an episode, such as past frames.

    The caller keeps that state, so the step itself never changes. Laws:

    - a state has the leading axes of ``x``, and always the same shape and dtype after them;
    - ``show(state, x)`` is a member of ``output_spec`` for every state that an episode can reach,
      and ``decode`` gives ``x`` back from it.
    """

    @abstractmethod
    def first_state(self, x: Array) -> Array:
        """The state once an episode has begun with ``x``."""

    @abstractmethod
    def next_state(self, state: Array, x: Array) -> Array:
        """The state once ``x`` has followed."""

    @abstractmethod
    def show(self, state: Array, x: Array) -> Value:
        """The result for ``x``, given the state that it has led to."""

    def encode(self, x: Array) -> Value:
        """The result at the start of an episode."""
        return self.encode_in(x, Context())

    def encode_in(self, x: Array, context: Context) -> Value:
        x = as_numbers(x)
        return self.show(context.state_of(self, x), x)


class Context:
    """What one call knows beside its value. In this base class, every row starts an episode.

    :param allowed: for each row, the flags of the adapted action's mask. None allows everything.
    """

    #: The rows whose action need not be legal, since nothing will play it.
    excused: Array | None = None

    def __init__(self, allowed: Array | None = None) -> None:
        self.allowed = allowed
        #: Which rows of each padded value exist, by the key of its mask.
        self.present_rows: dict[str, Array] = {}
        #: If it is a list, an illegal choice is no error, and the flags of its rows are added here.
        self.illegal_flags: list[Array] | None = None

    def state_of(self, step: StatefulStep, x: Array) -> Array:
        """The state that ``x`` leads a step to. Each step asks once in a call, in a fixed order."""
        return step.first_state(x)

    def last_action(self, blank: Array, wrapper: str) -> Array:
        """The action that a wrapper got in the step before, or at an episode's start ``blank``."""
        return blank

    def note_action(self, action: Array) -> None:
        """Keep an action for the next step, for the outermost wrapper that has asked for it."""


def _field_to_config(value: Value) -> Any:
    """Tuples become lists. All else that JSON lacks becomes ``{its kind: its data}``."""
    if isinstance(value, Step):
        return {"step": value.to_config()}
    if isinstance(value, Spec):
        return {"spec": spec_to_config(value)}
    if isinstance(value, np.ndarray):
        return {"array": array_to_config(value)}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if isinstance(value, Mapping):
        return {"dict": _field_to_config(list(value.items()))}
    if isinstance(value, (tuple, list)):
        return [_field_to_config(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _field_from_config(config: Any) -> Any:
    if isinstance(config, list):
        return tuple(map(_field_from_config, config))
    if not isinstance(config, Mapping):
        return config
    ((kind, data),) = config.items()
    if kind == "step":
        return Step.from_config(data)
    if kind == "spec":
        return spec_from_config(data)
    if kind == "array":
        return array_from_config(data)
    if kind == "dtype":
        return np.dtype(data)
    return dict(_field_from_config(data))
