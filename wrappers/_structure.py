"""The wrappers behind ``depends=``, ``distinct=`` and ``each=``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _tree, specs
from gym_specs._arrays import as_array, check_shape
from gym_specs._host._masks import MASK_KEY
from gym_specs._host._structure import Structure
from gym_specs._tree import Value
from gym_specs.convert import action_spec, to_space
from gym_specs.convert._internal import PackingRecord, declared_spec, packing_of, with_packing
from gym_specs.pipeline import Chain, Context, Label, Leafwise, Pipeline, Step, recorded_target
from gym_specs.pipeline.actions import (
    ENTRIES,
    SELECTED_BY,
    AddLegalActions,
    AddMask,
    CountByRows,
    KeepToStructure,
    NoteRows,
    OpenSequence,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric
from gym_specs.wrappers._masks import into_dict
from gym_specs.wrappers._row_sources import RowSource, row_source
from gym_specs.wrappers._shell import MISSED_STEP, MissedStep, ObservationShell, Result, own_copy

NO_FLAT_MASK = (
    "This action has a structure, which one flag for each option cannot say. Use sb3.SpecPolicy, "
    "or pass algorithm=MaskablePPO to adapt."
)


def open_sequences(action: Spec, sources: Mapping[_tree.Path, RowSource]) -> Leafwise:
    """The step that gives each Sequence at these paths an entry for each row of its source."""
    steps: dict[_tree.Path, Step] = {}
    for path, source in sources.items():
        if not isinstance(leaf := _tree.get(action, path), specs.Sequence):
            continue
        with _tree.at(path):
            if source.key is None:
                raise TypeError(
                    f"A Box always has {source.length} rows, so give this action a leading axis of "
                    "that length, in the place of the Sequence."
                )
            if any(inner.dtype is None for _, inner in _tree.leaves(leaf.feature_spec)):
                raise TypeError(
                    f"The entries of a Sequence action must be arrays, got {leaf.feature_spec!r}. "
                    "Use Boxes and discrete spaces, in Dicts and Tuples if you like."
                )
        steps[path] = Chain((OpenSequence(leaf, source.length), CountByRows(source.key)))
    return Leafwise(steps)


def _row_notes(structure: Structure) -> NoteRows:
    return NoteRows(tuple(rows.key for rows in structure.rows if rows.key is not None))


class EachElement(ObservationShell):
    """Marks the elements for which an action has entries, and gives a Sequence action a fixed size.

    :func:`adapt` adds it for ``each=``.

    :param env: an environment whose observation is flat and padded.
    :param structure: plain data, which ``adapt`` makes of its arguments.
    """

    __module__ = "gym_specs.wrappers"
    _remembers_rows = True

    def __init__(self, env: gym.Env, structure: Mapping[str, Any]) -> None:
        super().__init__(env)
        RecordConstructorArgs.__init__(self, structure=structure)
        whole, spec, action = Structure.from_config(structure), declared_spec(env), action_spec(env)
        firsts: dict[_tree.Path, list[int]] = {}
        sources: dict[_tree.Path, RowSource] = {}
        for entries in whole.entries:
            leaf, source = whole.leaves[entries.leaf], whole.rows[entries.rows].name
            found = row_source(spec, source, "each")
            firsts.setdefault(found.path, []).append(leaf.first)
            above = (p for p in action.paths() if _tree.is_text_within(leaf.name, _tree.text(p)))
            sources[next(above)] = found
        labels = {path: Label({SELECTED_BY: [], ENTRIES: own}) for path, own in firsts.items()}
        self._follow(Pipeline(spec, [Leafwise(labels)]))
        self._note_rows, self._opening = _row_notes(whole), open_sequences(action, sources)
        self._context = Context()
        if self._opening.steps:
            self.action_space = to_space(self._opening.output_spec(action))

    def observation(self, observation: Value) -> Value:
        """The observation as it is."""
        return self._note_rows.encode_in(observation, self._context)

    def action(self, action: Value) -> Value:
        """The action, with as many entries in each Sequence as the last observation had."""
        return self._opening.decode_in(action, self._context)

    def step(self, action: Value) -> Result:
        """Step the environment."""
        if self._opening.steps and not self._context.present_rows:
            raise gym.error.ResetNeeded("Call reset() before the first step.")
        return super().step(self.action(action))


class ObeyStructure(ObservationShell):
    """Lets only legal actions through, shows the mask, and tells the policy the structure.

    :func:`adapt` adds it for ``depends=``, ``distinct=`` and ``each=``. An entry for padding, or
    whose mask allows nothing, gets a fixed member. One Discrete for all choices always gets the
    leaf "action_mask", with a flag for each of its members.

    :param env: an environment behind :class:`PackAction`.
    :param structure: plain data, which ``adapt`` makes of its arguments.
    """

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env, structure: Mapping[str, Any]) -> None:
        super().__init__(env)
        RecordConstructorArgs.__init__(self, structure=structure)
        whole, spec = Structure.from_config(structure), declared_spec(env)
        self._action, self._is_masked = action_spec(env), whole.is_masked
        self._is_one_index = not self._action.ndim
        factors = tuple(packing_of(env.action_space)["sizes"]) if self._is_one_index else ()
        self._keep = KeepToStructure(structure, _fixed_action(whole, self._action), factors)
        record = PackingRecord() if self._is_one_index else PackingRecord(structure={**structure})
        steps: list[Step] = [_row_notes(whole)]
        self._pipeline = Pipeline(spec)
        if self._is_masked or self._is_one_index:
            self._pipeline = into_dict(spec, MASK_KEY, f"Name it as mask={MASK_KEY!r}")
            path, leaf = next(_tree.leaves(self._pipeline.target))
            record["masked"] = True
            if self._is_one_index:
                steps.append(AddLegalActions(structure, factors, path, leaf.ndim))
            else:
                steps.append(AddMask(whole.width, path, leaf.ndim))
        self._showing = Chain(tuple(steps))
        self.observation_space = to_space(
            self._showing.output_spec(recorded_target(self._pipeline))
        )
        self.action_space = with_packing(env.action_space, record)
        self._context = Context()
        self._legal_actions: np.ndarray | None = None

    def action_masks(self) -> np.ndarray:
        """The newest mask of one Discrete for all choices, as MaskablePPO takes it."""
        if not self._is_one_index:
            raise TypeError(NO_FLAT_MASK)
        if self._legal_actions is None:
            raise gym.error.ResetNeeded("There is no action mask yet. Call reset() first.")
        return self._legal_actions != 0

    def observation(self, observation: Value) -> Value:
        """The observation, with any mask."""
        shown = self._showing.encode_in(self._pipeline.encode(observation), self._context)
        if self._is_one_index:
            self._legal_actions = shown[MASK_KEY].copy()
        return shown

    def action(self, action: Value) -> Value:
        """A legal action, with a fixed member in each entry that does not count."""
        flat = as_array(action)
        check_shape(flat.shape, self._action._shape)
        return self._keep.decode_in(flat, self._context)

    def step(self, action: Value) -> Result:
        """Step the environment, if the action is legal."""
        if self._has_missed_a_step:
            raise MissedStep(MISSED_STEP)
        self._read_mask()  # It raises if the last step left none.
        observation, reward, terminated, truncated, info = self.env.step(self.action(action))
        # Always a copy: a time limit outside this wrapper may end the episode.
        return self._shown(own_copy(observation)), reward, terminated, truncated, info

    def _shown(self, observation: Value) -> Value:
        self._read_mask()
        return super()._shown(observation)

    def _read_mask(self) -> None:
        if self._is_masked:
            self._context.allowed = self.env.get_wrapper_attr("flat_mask")()


def _fixed_action(structure: Structure, flat: Spec) -> np.ndarray:
    """The first option of each choice, and of a flat Box the numbers nearest to 0."""
    action = as_array(flat.zero())
    segments = structure.segments
    if not isinstance(flat, Numeric):
        return action
    if not segments.choices:
        return action.clip(flat._low, flat._high)
    firsts = segments.one_hot(np.zeros(segments.choices, int)).astype(action.dtype)
    return segments.join(firsts, np.zeros(segments.numbers, action.dtype))
