"""A stack as plain data: to save it with a model, compare it with another, and restore it."""

from __future__ import annotations

import contextlib
import inspect
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from reprlib import repr as brief
from typing import Any, NamedTuple

import numpy as np

from gym_specs import _config
from gym_specs._host._spaces import Config, array_from_config
from gym_specs.convert import action_spec, to_space
from gym_specs.convert._internal import array_to_config, spec_from_config, spec_to_config
from gym_specs.stack._entry import Statistics
from gym_specs.stack._layer import Layer
from gym_specs.stack._stack import Stack

# The keys of a spec's config that say what its values mean, and not what they are.
_LABELS = ("tags", "guessed", "meta")


class Wrapper(NamedTuple):
    """One wrapper that converts or has statistics. Only one that converts has settings."""

    name: str
    settings: Config | None
    statistics: Statistics


@dataclass(frozen=True)
class Record:
    """The bare spaces of a stack, and its wrappers from the inside out. It is a stored format."""

    observation: Config
    action: Config
    wrappers: tuple[Wrapper, ...]

    @staticmethod
    def of(stack: Stack) -> Record:
        """With the statistics as they stand."""
        wrappers = tuple(
            Wrapper(layer.name, _settings(layer), layer.entry.statistics())
            for layer in _recorded(stack)
        )
        spaces = map(spec_to_config, (stack.start.declared, action_spec(stack.start.env)))
        observation, action = map(_as_json, spaces)
        return Record(observation, action, wrappers)

    def with_statistics_of(self, stack: Stack) -> Record:
        """The record of the same stack at a later moment."""
        pairs = zip(self.wrappers, _recorded(stack), strict=True)
        renewed = (old._replace(statistics=layer.entry.statistics()) for old, layer in pairs)
        return replace(self, wrappers=tuple(renewed))

    def without_statistics(self) -> Record:
        """For a moment at which they are yet to be learned."""
        return replace(self, wrappers=tuple(one._replace(statistics={}) for one in self.wrappers))

    def to_config(self) -> Config:
        """JSON data."""
        wrappers = [
            {
                **one._asdict(),
                "statistics": {n: array_to_config(x) for n, x in one.statistics.items()},
            }
            for one in self.wrappers
        ]
        return {"observation": self.observation, "action": self.action, "wrappers": wrappers}

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> Record:
        """The inverse of :meth:`to_config`."""
        wrappers = []
        for one in config["wrappers"]:
            statistics = {name: array_from_config(x) for name, x in one["statistics"].items()}
            wrappers.append(Wrapper(one["name"], one["settings"], statistics))
        for space in (config["observation"], config["action"]):
            spec_from_config(space)  # A damaged one is found now, and not at the comparison.
        return Record(config["observation"], config["action"], tuple(wrappers))

    def difference(self, stack: Stack, ignore: tuple[type, ...] = ()) -> str | None:
        """How a stack converts otherwise than the recorded one, or None if it does not.

        Statistics that a wrapper learns are no difference, since :meth:`restore` brings those.
        """
        other = Record.of(stack)
        for what in ("observation", "action"):
            ours, theirs = getattr(self, what), getattr(other, what)
            if found := next(_differences(ours, theirs), None):
                was, now = (to_space(spec_from_config(config)) for config in (ours, theirs))
                detail = f" Its {found}." if repr(was) == repr(now) else ""
                return f"The bare {what} space was {was}, and is now {now}.{detail}"
        return self.wrapper_difference(stack, ignore)

    def wrapper_difference(self, stack: Stack, ignore: tuple[type, ...] = ()) -> str | None:
        """As :meth:`difference`, whatever the bare spaces are."""
        other = Record.of(stack)
        ignored = {kind.__name__ for kind in ignore}
        recorded, present = (
            [one for one in record.wrappers if one.settings is not None and one.name not in ignored]
            for record in (self, other)
        )
        old, new = ([one.name for one in wrappers] for wrappers in (recorded, present))
        if old != new:
            return f"From the inside out, the converting wrappers were {old}, and are now {new}."
        layers = (w for w in _recorded(stack) if w.converts and w.name not in ignored)
        for saved, current, layer in zip(recorded, present, layers, strict=True):
            if found := next(_differences(saved.settings, current.settings), None):
                return f"{saved.name} has other arguments: its {found}."
            for name, fixed in layer.entry.fixed_statistics().items():
                if saved.statistics and not np.array_equal(saved.statistics.get(name, ()), fixed):
                    was_fixed = np.asarray(saved.statistics.get(name, ())).tolist()
                    change = f"was {brief(was_fixed)}, and is now {brief(fixed.tolist())}"
                    return f"{saved.name} has other fixed statistics: its {name} {change}."
        return None

    def restore(self, stack: Stack) -> None:
        """Give the recorded statistics to the wrappers of a stack that has no difference.

        A wrapper that only scales rewards may be absent from either.
        """
        saved = [one for one in self.wrappers if one.statistics]
        for layer in _recorded(stack):
            alike = (
                w for w in saved if (w.name, w.settings is None) == (layer.name, not layer.converts)
            )
            if (own := next(alike, None)) is not None:
                saved = [one for one in saved if one is not own]
                layer.entry.restore(own.statistics)


def _recorded(stack: Stack) -> list[Layer]:
    """SB3 adds an automatic wrapper wherever it is needed, so its presence says nothing."""
    layers = (layer for layer in stack.wrappers if not layer.entry.is_automatic)
    return [layer for layer in layers if layer.converts or layer.entry.statistics()]


def _settings(layer: Layer) -> Config | None:
    if not layer.converts:
        return None
    if layer.is_known and layer.error is None and not layer.entry.is_users:
        return _as_json(layer.entry.settings())
    spaces = {"observation": layer.declared, "action": action_spec(layer.env)}
    described = {f"{what}_space": spec_to_config(spec) for what, spec in spaces.items()}
    return _as_json({"arguments": dict(_arguments(layer.subject)), **described})


def _arguments(wrapper: object) -> Iterator[tuple[str, object]]:
    """The plain arguments of a wrapper without an entry, as far as it keeps them by their names."""
    attributes = vars(wrapper)
    kept = {**attributes, **(attributes.get("_saved_kwargs") or {})}
    for name in inspect.signature(type(wrapper)).parameters:
        for key in (name, f"_{name}"):
            if key in kept:
                with contextlib.suppress(TypeError):  # Such as a function, or the environment.
                    yield name, _config.plain(kept[key])
                break


def _as_json(data: Config) -> Config:
    """The data as it comes back from a file, in which a tuple is a list."""
    return json.loads(json.dumps(data, default=repr))


def _differences(old: object, new: object, path: tuple[str, ...] = ()) -> Iterator[str]:
    """The places at which two configs differ, labels aside."""
    if isinstance(old, dict) and isinstance(new, dict) and old.get("type") == new.get("type"):
        is_spec = "guessed" in old
        for key in {**old, **new}:
            if not (is_spec and key in _LABELS):
                inner = path if key in ("params", "step", "array", "values") else (*path, key)
                yield from _differences(old.get(key), new.get(key), inner)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for one, other in zip(old, new, strict=True):
            yield from _differences(one, other, path)
    elif old != new and repr(old) != repr(new):  # NaN differs from itself.
        yield f"{'/'.join(path)} was {brief(old)}, and is now {brief(new)}"
