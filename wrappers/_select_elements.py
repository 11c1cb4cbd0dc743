"""The wrapper that says which choices of an action are indices into the observation."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Mapping
from reprlib import repr as brief
from typing import Any, NamedTuple, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from torch import Tensor

from gym_specs import _tree, specs
from gym_specs._host._segments import NUMBER, Segments
from gym_specs._tree import Key, Value
from gym_specs.convert import action_spec, observation_spec
from gym_specs.pipeline import Label, Leafwise, Pipeline, recorded_routes
from gym_specs.pipeline.actions import (
    BRANCH,
    FORKS,
    SELECTED_BY,
    Fork,
    choosable,
    forks_in,
    opened,
    present_slots,
    sizes_of,
)
from gym_specs.pipeline.padding import padded_values
from gym_specs.specs import Spec
from gym_specs.specs._internal import Ranged
from gym_specs.wrappers._shell import ObservationShell


class _Choice(NamedTuple):
    """One choice of an action."""

    # Its position among the action's segments.
    segment: int
    options: int
    start: int
    # The path of its leaf, in which a OneOf's branches are keys, and its position in that leaf.
    path: _tree.Path
    position: int
    # The text of that path, and for an entry of an array also with its position.
    names: tuple[str, ...]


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
        spec, self._action_spec = observation_spec(env), action_spec(env)
        choices = list(_choices_of(self._action_spec))
        #: For the key of a mask: the choices that are indices into its rows.
        self._choices: dict[str, list[_Choice]] = {}
        self._counts: dict[str, int] = {}
        for key, name in plain.items() if isinstance(plain, dict) else [(None, plain)]:
            mask = _rows_mask(spec, name)
            found = _find(choices, key, name, spec[mask].shape[0])
            self._choices.setdefault(mask, []).extend(found)
        selecting = [choice for found in self._choices.values() for choice in found]
        if len(set(selecting)) < len(selecting):
            raise ValueError(f"selects={plain} names one choice twice. Keep one of the entries.")

        self._forks_above = {c: _forks_above(c, choices, self._action_spec) for c in selecting}
        metas = {mask: self._meta_of(found) for mask, found in self._choices.items()}
        self._forks = forks_in(metas.values())
        involved = {choice.segment for choice in selecting} | {fork.branch for fork in self._forks}
        sizes = {choice.segment: choice.options for choice in choices if choice.segment in involved}
        self._segments = Segments([sizes.get(n, NUMBER) for n in range(max(sizes, default=0) + 1)])
        self._follow(Pipeline(spec, [Leafwise({(k,): Label(meta) for k, meta in metas.items()})]))

    def _meta_of(self, choices: list[_Choice]) -> dict[str, Any]:
        meta: dict[str, Any] = {SELECTED_BY: sorted(choice.segment for choice in choices)}
        if forks := {fork for choice in choices for fork in self._forks_above[choice]}:
            meta[FORKS] = [list(fork) for fork in sorted(forks)]
        return meta

    def observation(self, observation: Value) -> Value:
        """The observation as it is."""
        self._counts = {mask: int(observation[mask].sum()) for mask in self._choices}
        return observation

    def step(self, action: Value) -> tuple[Value, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the environment, unless the action chooses padding."""
        self._refuse_padding(action)
        return super().step(action)

    def _refuse_padding(self, action: Value) -> None:
        for mask, count in self._counts.items():
            for choice in self._choices[mask]:
                index = _index_in(self._action_spec, action, choice)
                if index is not None and index >= count and (count or self._can_avoid(choice)):
                    raise ValueError(
                        f"The action {brief(action)} chooses row {index} of {count} in {mask!r}, "
                        "which is padding. With selects=, train with sb3.SpecPolicy and "
                        "policy_kwargs=sb3.policy_kwargs(env). A mask= must leave the choice an "
                        "element, or another branch of its OneOf."
                    )

    def _chooses_padding(self, rows: Mapping[str, Tensor], actions: Value) -> Tensor:
        """The rows that :meth:`step` would refuse, for a batch in which each OneOf is opened."""
        present = {c.segment: rows[mask] for mask, found in self._choices.items() for c in found}
        slots = present_slots(self._segments, present)
        is_open, flags = choosable(self._segments, slots, None, self._forks), []
        for choice in self._forks_above:
            leaf, count = _tree.get(actions, choice.path), present[choice.segment].sum(-1)
            index = leaf.reshape(leaf.shape[0], -1)[:, choice.position].long() - choice.start
            has_another_way = count > 0
            for fork in self._forks_above[choice]:
                branches = is_open[..., self._segments.slots_of(fork.branch)]
                has_another_way = has_another_way | branches.any(-1)
            flags.append((index >= count) & has_another_way)
            for path, branch in _branches_above(self._action_spec, choice):
                flags[-1] = flags[-1] & (_tree.get(actions, path) == branch)
        return functools.reduce(operator.or_, flags)

    def _can_avoid(self, choice: _Choice) -> bool:
        """Whether a OneOf above a choice has a branch that needs no empty value."""
        rows = {
            other.segment: np.arange(other.options) < count
            for mask, count in self._counts.items()
            for other in self._choices[mask]
        }
        is_open = choosable(self._segments, present_slots(self._segments, rows), None, self._forks)
        above = self._forks_above[choice]
        return any(is_open[self._segments.slots_of(fork.branch)].any() for fork in above)


def _as_text(selects: Key | Mapping[Key, Key]) -> str | dict[str, str]:
    if isinstance(selects, Mapping):
        return {_tree.key_text(key): _tree.key_text(path) for key, path in selects.items()}
    return _tree.key_text(selects)


def _choices_of(action: Spec) -> Iterator[_Choice]:
    segment = 0
    for path, leaf in _tree.leaves(opened(action)):
        if not isinstance(leaf, Ranged):
            continue  # No policy can choose it, which adapt reports.
        starts = np.broadcast_to(leaf._low, leaf._shape).ravel()
        for position, options in enumerate(sizes_of(leaf).tolist()):
            names = [_tree.text(path)]
            if leaf.ndim:
                names.append(_tree.text((*path, position)))
            if options != NUMBER:
                start = int(starts[position])
                yield _Choice(segment + position, options, start, path, position, tuple(names))
        segment += math.prod(leaf._shape)


def _branches_above(spec: Spec, choice: _Choice) -> list[tuple[_tree.Path, int]]:
    """For each OneOf that a choice lies in, the path of its index, and the branch."""
    taken = []
    for depth, key in enumerate(choice.path):
        if not isinstance(spec, specs.OneOf):
            spec = _tree.get(spec, (key,))
        elif key != BRANCH:
            taken.append(((*choice.path[:depth], BRANCH), int(str(key))))
            spec = spec.specs[taken[-1][1]]
    return taken


def _forks_above(choice: _Choice, choices: list[_Choice], spec: Spec) -> list[Fork]:
    """The way up from a choice through each OneOf of the action that it lies in."""
    segments = {other.path: other.segment for other in choices}
    forks, segment = [], choice.segment
    for path, option in reversed(_branches_above(spec, choice)):
        forks.append(Fork(segment, segments[path], option))
        segment = segments[path]
    return forks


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


def _find(choices: list[_Choice], key: str | None, name: str, length: int) -> list[_Choice]:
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


def _index_in(spec: Spec, action: Value, choice: _Choice) -> int | None:
    """What an action chooses, counted from 0, or None if that branch of a OneOf is not taken."""
    for key in choice.path:
        if not isinstance(spec, specs.OneOf):
            spec, action = _tree.get(spec, (key,)), action[key]
        elif key == BRANCH:
            action = action[0]
        elif key == str(action[0]):
            spec, action = spec.specs[action[0]], action[1]
        else:
            return None
    return int(np.ravel(action)[choice.position]) - choice.start
