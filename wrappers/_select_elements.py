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
from gym_specs.pipeline import Context, Label, Leafwise, Pipeline, Step, recorded_routes
from gym_specs.pipeline.actions import (
    FORKS,
    SELECTED_BY,
    Choice,
    NoteRows,
    RefusePadding,
    choices_of,
)
from gym_specs.pipeline.padding import padded_values
from gym_specs.specs import Spec
from gym_specs.wrappers._shell import ObservationShell, Result


class SelectElements(ObservationShell):
    """Says that a choice of the action is an index into a padded Sequence, or a Graph's nodes.

    ``SpecPolicy`` then scores each element from its own embedding, and never chooses padding. The
    wrapper changes no value. It refuses a choice of padding, unless there is no element at all and
    no other branch of a OneOf to take.

    :param env: an environment that :class:`PadObservation` has padded.
    :param selects: the path of the Sequence or Graph, if just one choice has as many options as its
        ``max_length``. Or ``{action path: observation path}``, where an action path names a leaf,
        or one entry of it, as in ``"assign/0"``. ``""`` is the path of a bare value.
    :raises KeyError: if a path names no such thing.
    :raises ValueError: if the options of a choice are not as many as ``max_length``.
    """

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env, selects: Key | Mapping[Key, Key]) -> None:
        super().__init__(env)
        plain = _as_text(selects)
        RecordConstructorArgs.__init__(self, selects=plain)
        spec, action = declared_spec(env), action_spec(env)
        choices = list(choices_of(action))
        selected: dict[str, tuple[int, ...]] = {}
        for key, name in plain.items() if isinstance(plain, dict) else [(None, plain)]:
            mask = _rows_mask(spec, name)
            found = _find(choices, key, name, spec[mask].shape[0])
            selected[mask] = (*selected.get(mask, ()), *(choice.segment for choice in found))
        segments = [segment for own in selected.values() for segment in own]
        if len(set(segments)) < len(segments):
            raise ValueError(f"selects={plain} names one choice twice. Keep one of the entries.")
        self._take_on(action, selected)
        labels: dict[_tree.Path, Step] = {
            (mask,): Label(self._meta_of(own)) for mask, own in selected.items()
        }
        self._follow(Pipeline(spec, [Leafwise(labels)]))

    def _take_on(self, action: Spec, selected: dict[str, tuple[int, ...]]) -> None:
        self._note_rows = NoteRows(tuple(selected))
        self._refuse_padding = RefusePadding(action, selected)
        self._context = Context()

    def _meta_of(self, segments: tuple[int, ...]) -> dict[str, Any]:
        meta: dict[str, Any] = {SELECTED_BY: sorted(segments)}
        if forks := {fork for n in segments for fork in self._refuse_padding.forks_above(n)}:
            meta[FORKS] = [list(fork) for fork in sorted(forks)]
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


def _as_text(selects: Key | Mapping[Key, Key]) -> str | dict[str, str]:
    if isinstance(selects, Mapping):
        return {_tree.key_text(key): _tree.key_text(path) for key, path in selects.items()}
    return _tree.key_text(selects)


def _rows_mask(spec: Spec, name: str) -> str:
    values = padded_values(spec, recorded_routes(spec))
    masks = {key: value.rows_mask for key, value in values.items() if value.rows_mask}
    if name not in masks:
        hint = f"Use one of {list(masks)}." if masks else "The observation has none."
        raise KeyError(
            f"selects names {name!r}, where no padded Sequence or Graph is, outside any other. "
            f"{hint}"
        )
    return masks[name]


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
    else:
        found = [choice for choice in choices if key in choice.names]
        if not found:
            raise KeyError(
                f"selects names {key!r}, which is none of the choices {brief(list(options))}."
            )
        options = {choice.names[-1]: choice.options for choice in found}
    if not found or any(choice.options != length for choice in found):
        raise ValueError(
            f"A choice from {name!r} needs {length} options, which is its max_length, and the "
            f"action has {brief(options)}. Make the two equal."
        )
    return found
