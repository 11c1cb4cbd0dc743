"""The wrapper that says which choices of an action are indices into the observation."""

from __future__ import annotations

from collections.abc import Mapping
from reprlib import repr as brief
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _tree
from gym_specs._tree import Key, Value
from gym_specs.convert import action_spec
from gym_specs.convert._internal import declared_spec
from gym_specs.pipeline import Context, Label, Leafwise, Pipeline, Step
from gym_specs.pipeline.actions import (
    FORKS,
    LENGTH,
    OPTIONS,
    SELECTED_BY,
    Choice,
    NoteRows,
    RefusePadding,
    choices_of,
)
from gym_specs.specs import Spec
from gym_specs.wrappers._row_sources import RowSource, row_source
from gym_specs.wrappers._shell import ObservationShell, Result


class SelectElements(ObservationShell):
    """Says that a choice is an index into a padded Sequence, a Graph's nodes, or a Box's rows.

    ``SpecPolicy`` then scores each element from its own embedding, and never chooses padding. Any
    options after the last element's are plain. The wrapper changes no value. It refuses a choice
    of padding, unless there is nothing else to choose.

    :param env: an environment that :class:`PadObservation` has padded, or that shows such a Box.
    :param selects: the path of the elements, for the one choice that has as many options, or else
        for the only choice. Or ``{action path: observation path}``, where an action path names a
        leaf, or one entry of it, as in ``"assign/0"``. ``""`` is the path of a bare value.
    :raises KeyError: if a path names no such thing.
    :raises ValueError: if a choice has fewer options than ``max_length``.
    """

    __module__ = "gym_specs.wrappers"
    _remembers_rows = True

    def __init__(self, env: gym.Env, selects: Key | Mapping[Key, Key]) -> None:
        super().__init__(env)
        plain = paths_as_text(selects)
        RecordConstructorArgs.__init__(self, selects=plain)
        spec, action = declared_spec(env), action_spec(env)
        selected = selecting_choices(spec, list(choices_of(action)), plain)
        sources = {name: row_source(spec, name, "selects") for name in selected}
        masks = {
            key: tuple(choice.segment for choice in selected[name])
            for name, (_, _, key) in sources.items()
            if key is not None
        }
        self._take_on(action, masks)
        labels: dict[_tree.Path, Step] = {
            source.path: Label(self._meta_of(sorted(selected[name]), source))
            for name, source in sources.items()
        }
        self._follow(Pipeline(spec, [Leafwise(labels)]))

    def _take_on(self, action: Spec, selected: dict[str, tuple[int, ...]]) -> None:
        self._note_rows = NoteRows(tuple(selected))
        self._refuse_padding = RefusePadding(action, selected)
        self._context = Context()

    def _meta_of(self, choices: list[Choice], source: RowSource) -> dict[str, Any]:
        meta: dict[str, Any] = {SELECTED_BY: [choice.segment for choice in choices]}
        padded = meta[SELECTED_BY] if source.key is not None else ()
        if forks := {fork for n in padded for fork in self._refuse_padding.forks_above(n)}:
            meta[FORKS] = [list(fork) for fork in sorted(forks)]
        if any(choice.options > source.length for choice in choices):
            meta[OPTIONS], meta[LENGTH] = [choice.options for choice in choices], source.length
        return meta

    def observation(self, observation: Value) -> Value:
        """The observation as it is."""
        return self._note_rows.encode_in(observation, self._context)

    def step(self, action: Value) -> Result:
        """Step the environment, unless the action chooses padding."""
        return super().step(self._refuse_padding.decode_in(action, self._context))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_counts" not in state:
            return
        # A pickle of 0.3.0 or before.
        for name in ("_action_spec", "_choices", "_counts", "_forks", "_forks_above", "_segments"):
            vars(self).pop(name, None)
        choices = state["_choices"]
        selected = {mask: tuple(choice.segment for choice in choices[mask]) for mask in choices}
        self._take_on(state["_action_spec"], selected)
        for mask, count in state["_counts"].items():
            self._context.present_rows[mask] = np.arange(choices[mask][0].options) < count


def paths_as_text(option: Key | Mapping[Key, Key]) -> str | dict[str, str]:
    """A path, or a dict from paths to paths, as JSON data."""
    if isinstance(option, Mapping):
        return {_tree.key_text(key): _tree.key_text(path) for key, path in option.items()}
    return _tree.key_text(option)


def selecting_choices(
    observation: Spec, choices: list[Choice], selects: str | Mapping[str, str]
) -> dict[str, list[Choice]]:
    """For the name of some elements, the choices that ``selects=`` ties to them."""
    selected: dict[str, list[Choice]] = {}
    for key, name in selects.items() if isinstance(selects, Mapping) else [(None, selects)]:
        length = row_source(observation, name, "selects").length
        selected.setdefault(name, []).extend(_find(choices, key, name, length))
    segments = [choice.segment for own in selected.values() for choice in own]
    if len(set(segments)) < len(segments):
        raise ValueError(f"selects={selects} names one choice twice. Keep one of the entries.")
    return selected


def _find(choices: list[Choice], key: str | None, name: str, length: int) -> list[Choice]:
    """The choices that an action path names, or without one, the only one that fits."""
    options = {choice.names[-1]: choice.options for choice in choices}
    if key is None:
        found = [choice for choice in choices if choice.options == length]
        if len(found) > 1:
            raise ValueError(
                f"Several choices have {length} options: {brief([c.names[-1] for c in found])}. "
                f"Say which, as in selects={{{found[0].names[-1]!r}: {name!r}}}."
            )
        found = choices if len(choices) == 1 else found
    else:
        found = [choice for choice in choices if key in choice.names]
        if not found:
            raise KeyError(
                f"selects names {key!r}, which is none of the choices {brief(list(options))}."
            )
        options = {choice.names[-1]: choice.options for choice in found}
    if not found or any(choice.options < length for choice in found):
        raise ValueError(
            f"A choice from {name!r} needs {length} options, which is its max_length, and the "
            f"action has {brief(options)}. Make the two equal. If a choice has further options, "
            f"name it, as in selects={{choice: {name!r}}}."
        )
    return found
