"""A policy without its wrappers, as a program that takes and gives nested tensors."""

from __future__ import annotations

import copy
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from gym_specs import specs
from gym_specs._arrays import FLOAT32, INT64, as_array, as_tensor
from gym_specs._tree import Value
from gym_specs.agent._internal import Runtime
from gym_specs.convert import from_space, to_space
from gym_specs.discretize import ActionDiscretizer
from gym_specs.discretize._internal import draws_at_random, steps_of
from gym_specs.export._pipelines import Pipelines
from gym_specs.export._program import Form, Program
from gym_specs.export._sb3_policy import Sb3Predictor
from gym_specs.export._self_check import SelfCheck
from gym_specs.export._tracing import as_archive, trace
from gym_specs.pipeline import Chain, Step
from gym_specs.specs import Spec
from gym_specs.stack import Entry
from gym_specs.wrappers._internal import action_pipeline


def bare_policy_archive(
    predictor: Sb3Predictor, scaling: Step | None, discretizer: ActionDiscretizer | None
) -> bytes:
    """The checked ``.pt2`` of a policy, behind a scaler and before a discretizer if it has any."""
    observation = from_space(predictor.network.observation_space)
    action = from_space(predictor.network.action_space)
    entries: list[Entry] = [] if scaling is None else [_Scaling(scaling, observation)]
    if discretizer is None:
        action = _as_predicted(action)
    else:
        entries.append(_Discretizing(discretizer, action))
        action = discretizer._inner
    pipelines, form = Pipelines(observation, action, tuple(entries)), Form(False, False)
    with torch.random.fork_rng(devices=[]):  # The "random" sampler draws.
        check = SelfCheck(predictor, pipelines, form)
        program = Program(predictor.actor(), pipelines, check.first_observation, form, {})
        content = as_archive(
            trace(_Nested(program), program.observations.nested(program.example()))
        )
        loaded = torch.export.load(io.BytesIO(content)).module()
        check.check_actions(_Loaded(loaded, program, discretizer))
    return content


def _as_predicted(action: Spec) -> Spec:
    """SB3 gives indices in int64 and from 0, and all else in at least float32."""
    is_indices = isinstance(action, (specs.Categorical, specs.MultiCategorical))
    dtype = torch.float64 if action.dtype is torch.float64 else FLOAT32
    return specs.Unbounded(action.shape, dtype=INT64 if is_indices else dtype)


class _Scaling(Entry):
    """Stands for the wrapper that had the scaler."""

    env: Step

    def read_observation_steps(self) -> Sequence[Step]:
        return [self.env]

    def observe(self, observation: Value, is_first: bool) -> Value:
        return self.env.encode(observation)


class _Discretizing(Entry):
    """Stands for ``DiscretizeAction``, and for the wrapper that made its indices flat."""

    env: ActionDiscretizer

    def __init__(self, discretizer: ActionDiscretizer, chosen: Spec) -> None:
        super().__init__(discretizer, chosen)
        self._packing = action_pipeline(discretizer.spec)
        if self._packing.target != chosen:
            raise ValueError(
                f"The discretizer takes {discretizer.space}, but the model chooses from "
                f"{to_space(chosen)}. Give the one that the model was trained with."
            )

    def read_action_steps(self) -> Sequence[Step]:
        return DecodeIndices(copy.deepcopy(self.env)), *self._packing.steps

    def act(self, action: Value, is_first: bool) -> Value:
        return Chain(tuple(steps_of(self.env))).decode(self._packing.decode(action))


@dataclass(frozen=True, eq=False)
class DecodeIndices(Step):
    """A discretizer itself, which draws at random where its steps do not. No file holds it."""

    discretizer: ActionDiscretizer

    def output_spec(self, spec: Spec) -> Spec:
        return self.discretizer.spec

    def encode(self, x: Value) -> Value:
        return self.discretizer.encode(x)

    def decode(self, y: Value) -> Value:
        return self.discretizer.decode(y)


class _Nested(nn.Module):
    """A program whose tensors lie in the nesting of their spaces."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program

    def forward(self, observation: Value) -> Value:
        outputs = self.program(self.program.observations.named(observation))
        return self.program.actions.nested(outputs)


class _Loaded(Runtime):
    """Lets the self-check run the file. A drawn action counts as the middle of its interval."""

    def __init__(
        self, module: nn.Module, program: Program, discretizer: ActionDiscretizer | None
    ) -> None:
        self.manifest, self._module, self._program = program.manifest_text, module, program
        draws = discretizer is not None and draws_at_random(discretizer)
        self._discretizer = discretizer if draws else None

    def run(self, outputs: list[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        tensors = {name: as_tensor(array) for name, array in inputs.items()}
        action = self._module(self._program.observations.nested(tensors))
        if self._discretizer is not None:
            middles = Chain(tuple(steps_of(self._discretizer)))
            action = middles.decode(self._discretizer.encode(action))
        named = self._program.actions.named(action)
        return [as_array(named[name]) for name in outputs]
