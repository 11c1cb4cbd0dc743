"""The entries of our own wrappers, by which a ``Stack`` reads them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property

import gymnasium as gym
import numpy as np
import torch

from gym_specs._arrays import all_to_device, as_array, row_at, stack_rows
from gym_specs._host._spaces import Config
from gym_specs._host._structure import Structure
from gym_specs._tree import Path, Value
from gym_specs.discretize._internal import draws_at_random, steps_of
from gym_specs.pipeline import Chain, Context, Step
from gym_specs.pipeline.actions import MaskTranslation
from gym_specs.scalers import ObservationScaler
from gym_specs.scalers._internal import Scale, is_learning
from gym_specs.stack import (
    ActionEntry,
    Entry,
    MaskSource,
    ObservationEntry,
    Progress,
    Statistics,
    entry_of,
    unwrap,
)
from gym_specs.wrappers import vector
from gym_specs.wrappers._batch._adapted import AdaptedBatch
from gym_specs.wrappers._discretize_action import DiscretizeAction
from gym_specs.wrappers._flatten_action import PackingShell
from gym_specs.wrappers._masks import ObserveMask, ReadMask
from gym_specs.wrappers._observations import TagObservation
from gym_specs.wrappers._scale_observation import ScaleObservation
from gym_specs.wrappers._select_elements import SelectElements
from gym_specs.wrappers._shell import ActionShell, ObservationShell
from gym_specs.wrappers._simplex_action import SimplexAction
from gym_specs.wrappers._structure import EachElement, ObeyStructure

entry_of(TagObservation)(Entry)


@entry_of(ObservationShell)
class _ObservationShell(ObservationEntry):
    """It is nothing but its pipeline."""

    env: ObservationShell

    def read_observation_steps(self) -> Sequence[Step]:
        return self.env._pipeline.steps


@entry_of(vector.EmbedObservation)
class _VectorEmbedObservation(Entry):
    """Its pipeline takes one row as well as a batch."""

    converts = True
    env: vector.EmbedObservation

    def read_observation_steps(self) -> Sequence[Step]:
        return self.env._pipeline.steps

    def observe(self, observation: Value, is_first: bool) -> Value:
        return self.env.observations(observation)


@entry_of(ActionShell)
class _ActionShell(ActionEntry):
    """It is its pipeline, and a check of the action."""

    env: ActionShell

    def read_action_steps(self) -> Sequence[Step]:
        return self.env._pipeline.steps


@entry_of(PackingShell)
class _PackingShell(_ActionShell):
    """It packs the action's mask too."""

    def mask_translation(self) -> MaskTranslation:
        return MaskTranslation(self.env._pipeline)


@entry_of(SimplexAction)
class _SimplexAction(_ActionShell):
    """Random opponents must know of its weights too."""

    env: SimplexAction

    def weights(self) -> Path:
        return self.env._path


@entry_of(ReadMask)
class _ReadMask(Entry):
    """It finds the mask, and changes no value."""

    env: ReadMask

    def mask_source(self) -> MaskSource:
        return MaskSource(self.env._name, self.env.key, self.env._structure)


@entry_of(ObserveMask)
class _ObserveMask(Entry):
    """Its conversions depend on the newest mask, so the self-check gives that to a copy."""

    converts = shows_mask = True
    env: ObserveMask

    def read_observation_steps(self) -> Sequence[Step]:
        return *self.env._pipeline.steps, self.env._add_mask

    def read_action_steps(self) -> Sequence[Step]:
        return [self.env._obey_mask]

    def set_mask(self, allowed: np.ndarray) -> None:
        self._copy.allowed = allowed

    def observe(self, observation: Value, is_first: bool) -> Value:
        return self._copy.observation(observation)

    def act(self, action: Value, is_first: bool) -> Value:
        return self._copy.action(action)

    @cached_property
    def _copy(self) -> ObserveMask:
        return copy.copy(self.env)


@entry_of(SelectElements)
class _SelectElements(Entry):
    """It changes no value, and refuses a choice of padding."""

    converts = True
    env: SelectElements

    def read_observation_steps(self) -> Sequence[Step]:
        return *self.env._pipeline.steps, self.env._note_rows

    def read_action_steps(self) -> Sequence[Step]:
        return [self.env._refuse_padding]


@entry_of(EachElement)
class _EachElement(Entry):
    """Its actions depend on the newest observation, so the self-check gives that to a copy."""

    converts = True
    env: EachElement

    def read_observation_steps(self) -> Sequence[Step]:
        return *self.env._pipeline.steps, self.env._note_rows

    def read_action_steps(self) -> Sequence[Step]:
        return [self.env._opening]

    def set_shown(self, shown: Value) -> None:
        self.env._note_rows.encode_in(shown, self._copy._context)

    def observe(self, observation: Value, is_first: bool) -> Value:
        return self._copy.observation(observation)

    def act(self, action: Value, is_first: bool) -> Value:
        return self._copy.action(action)

    @cached_property
    def _copy(self) -> EachElement:
        twin = copy.copy(self.env)
        twin._context = Context()
        return twin


@entry_of(ObeyStructure)
class _ObeyStructure(Entry):
    """Its copy refuses nothing, since the self-check draws masks without regard to elements."""

    converts = True
    env: ObeyStructure

    @property
    def shows_mask(self) -> bool:  # type: ignore[override]
        return self.env._is_masked

    def structure(self) -> Structure:
        return self.env._keep._structure

    def read_observation_steps(self) -> Sequence[Step]:
        return *self.env._pipeline.steps, *self.env._showing.steps

    def read_action_steps(self) -> Sequence[Step]:
        return [self.env._keep]

    def set_mask(self, allowed: np.ndarray) -> None:
        self._copy._context.allowed = allowed

    def set_shown(self, shown: Value) -> None:
        self.env._showing.steps[0].encode_in(shown, self._copy._context)

    def observe(self, observation: Value, is_first: bool) -> Value:
        return self._copy.observation(observation)

    def act(self, action: Value, is_first: bool) -> Value:
        self._copy._context.illegal_flags = []
        return self._copy.action(action)

    @cached_property
    def _copy(self) -> ObeyStructure:
        twin = copy.copy(self.env)
        twin._context = Context()
        return twin


@entry_of(ScaleObservation, vector.ScaleObservation)
class _ScaleObservation(Entry):
    """It has no steps until its scaler is built, so only its space tells what it will scale."""

    converts = is_opaque = True
    env: ScaleObservation | vector.ScaleObservation

    def read_observation_steps(self) -> Sequence[Step]:
        return [Scale.by_leaf(self.env.scaler)] if self.env.scaler.built else []

    def observe(self, observation: Value, is_first: bool) -> Value:
        if isinstance(self.env, vector.ScaleObservation):
            return self.env._stream.transform_one(observation)
        frozen = copy.copy(self.env)
        frozen.update = False
        return frozen.observation(observation)

    def progress(self) -> Progress:
        return Progress(self.env.learns, is_blank=not self.env.scaler.built)

    def settings(self) -> Config:
        def described(leaf: ObservationScaler) -> Config:
            options = {name: getattr(leaf, name, None) for name in ("eps", "clip", "shared_axes")}
            return {"type": type(leaf).__name__, **options}

        return {name: described(leaf) for name, leaf in self._leaves.items()}

    def statistics(self) -> Statistics:
        return {name: as_array(x).copy() for name, x in self.env.scaler.state_dict().items()}

    def fixed_statistics(self) -> Statistics:
        learning = tuple(
            f"{name}." if name else ""
            for name, leaf in self._leaves.items()
            if not leaf.built or (self.env.learns and (self.env.update or is_learning(leaf)))
        )
        return {name: x for name, x in self.statistics().items() if not name.startswith(learning)}

    def restore(self, statistics: Statistics) -> None:
        self.env.scaler.load_state_dict({name: torch.tensor(x) for name, x in statistics.items()})

    def freeze(self) -> None:
        self.env.update = False

    @property
    def _leaves(self) -> dict[str, ObservationScaler]:
        """The scalers that hold no others, by the prefix of their keys in the ``state_dict``."""
        modules = self.env.scaler.named_modules()
        scalers = {name: one for name, one in modules if isinstance(one, ObservationScaler)}
        return {name: one for name, one in scalers.items() if next(one.children(), None) is None}


@entry_of(DiscretizeAction, vector.DiscretizeAction)
class _DiscretizeAction(Entry):
    """Its steps give the middle of an interval, where the sampler "random" draws from that."""

    converts = True
    env: DiscretizeAction | vector.DiscretizeAction

    def read_action_steps(self) -> Sequence[Step]:
        return steps_of(self.env.discretizer)

    def act(self, action: Value, is_first: bool) -> Value:
        # A draw cannot be compared, and would move the generator on.
        if draws_at_random(self.env.discretizer):
            return Chain(self.action_steps).decode(action)
        if isinstance(self.env, DiscretizeAction):
            return self.env.action(action)
        return _for_one_row(self.env, action)


@entry_of(vector.ScaleAction)
class _VectorScaleAction(Entry):
    """It scales each row as the single wrapper does."""

    converts = True
    env: vector.ScaleAction

    def read_action_steps(self) -> Sequence[Step]:
        return self.env._scaling.pipeline().steps

    def act(self, action: Value, is_first: bool) -> Value:
        return _for_one_row(self.env, action)


def _for_one_row(wrapper: gym.vector.VectorActionWrapper, action: Value) -> Value:
    """What a wrapper makes of an action that all its rows take."""
    return row_at(all_to_device(wrapper.actions(stack_rows([action] * wrapper.num_envs)), None), 0)


@entry_of(AdaptedBatch)
class _AdaptedBatch(Entry):
    """It runs the steps of the single wrappers in its template."""

    @staticmethod
    def single_wrappers(env: AdaptedBatch) -> list[gym.Env]:
        return unwrap(env.template)[:-1]
