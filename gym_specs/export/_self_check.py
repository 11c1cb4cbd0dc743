"""Made-up episodes, played by an exported agent and by the model behind its wrappers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import as_array, as_tensor, row_at, stack_rows
from gym_specs._tree import Value
from gym_specs.agent import Agent
from gym_specs.agent._internal import CHOOSES_PADDING, NOISE, Runtime
from gym_specs.export._comparison import (
    ROUNDING,
    ROUNDING_BEHIND_PRETRAINED,
    Question,
    check_against_predict,
    draw_where_defined,
    left_as_it_is,
)
from gym_specs.export._filling import with_value
from gym_specs.export._manifest import SpecSide
from gym_specs.export._noise import Noise
from gym_specs.export._pipelines import Pipelines
from gym_specs.export._policy import Predictor
from gym_specs.export._program import Form, Program
from gym_specs.export._sampling import sample
from gym_specs.export._tensors import TensorPipeline
from gym_specs.export._tracing import traceable
from gym_specs.pipeline.actions import is_continuous
from gym_specs.pretrained._internal import models_in
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric

_EPISODE_LENGTHS = (12, 8, 4)


class _TimeStep(NamedTuple):
    """One step: what the bare environment shows, and the batch of one that the model then sees."""

    observation: Value
    mask: np.ndarray | None
    is_first: bool
    seen: Value


class SelfCheck:
    """The self-check of an agent, on sampled observations that never come from the environment."""

    def __init__(self, predictor: Predictor, pipelines: Pipelines, form: Form) -> None:
        self._predictor, self._pipelines, self._form = predictor, pipelines, form
        self._time_steps: list[_TimeStep] = []
        self._shows_actions = any(entry.shows_actions for entry in pipelines.entries)
        is_deep = bool(models_in(pipelines.observations.steps))
        rounding = ROUNDING_BEHIND_PRETRAINED if is_deep else ROUNDING
        self._compare = partial(check_against_predict, rounding=rounding)
        side = TensorPipeline("observation", pipelines.observations).side
        predictor.check_answer(pipelines.observations.target)
        actor, rng = predictor.actor(), np.random.default_rng(0)
        for length in _EPISODE_LENGTHS:
            # A whole episode is drawn again, since a stack of frames remembers each sample.
            draw = partial(self._episode, side, rng, length)
            self._time_steps += draw_where_defined(actor, draw, self._questions)
        # A runtime may treat NaN otherwise than torch does.
        for name, values in (side.filled or {}).items():
            first = self._time_steps[0]
            for value in values:
                padded = with_value(
                    side.padding.encode(first.observation), side.tensors[name], value
                )
                observation = side.padding.decode(padded)
                seen = self._through_wrappers(observation, first.mask, True)
                self._time_steps.append(_TimeStep(observation, first.mask, True, seen))

    @property
    def first_observation(self) -> Value:
        """One for which the policy is defined."""
        return self._time_steps[0].observation

    def check_actions(self, runtime: Runtime) -> None:
        """Raise unless the agent gives what the bare environment would get from the model."""
        actions = self._play(_Recorder(runtime, []))
        self._compare(actions, self._predictor, self._predicted_actions)
        # Observations that show past actions were made for the deterministic ones.
        if self._form.is_stochastic and not self._shows_actions:
            recorder = _Recorder(runtime, [])
            actions = self._play(recorder, deterministic=False)
            sampled = partial(self._sampled_actions, recorder.noise)
            self._compare(actions, self._predictor, sampled, "the sampled action")

    def check_scores(self, runtime: Runtime, names: list[str]) -> None:
        """Raise unless these outputs are the scores from which the policy chooses.

        A policy may make one choice for all the samples, and so hide any fault in front of it.
        """
        recorder = _Recorder(runtime, names)
        self._play(recorder)
        self._compare(recorder.values, self._predictor, self._predicted_scores, "the scores")

    def _episode(
        self, side: SpecSide, rng: np.random.Generator, length: int, reach: float | None
    ) -> list[_TimeStep]:
        time_steps, state = [], None
        for step in range(length):
            observation = sample(side.spec, rng, side.host.steps, reach)
            route = self._pipelines.mask
            mask = None if route is None else route.layout.sample_mask(rng)
            seen = self._through_wrappers(observation, mask, step == 0)
            time_steps.append(_TimeStep(observation, mask, step == 0, seen))
            if self._shows_actions:
                allowed = self._mask_argument(time_steps[-1])
                with left_as_it_is(self._predictor.network):
                    batch, state = self._predictor.predict(seen, state, step == 0, allowed)
                self._received(batch[0], time_steps[-1])
        return time_steps

    def _questions(self, time_steps: list[_TimeStep]) -> list[Question]:
        return [(time_step.seen, self._mask_argument(time_step)) for time_step in time_steps]

    def _play(self, runtime: Runtime, deterministic: bool = True) -> list[Value]:
        agent, actions = Agent(runtime), []
        agent.seed(0)
        for time_step in self._time_steps:
            if time_step.is_first:
                agent.reset()
            try:
                actions.append(
                    agent(time_step.observation, time_step.mask, deterministic=deterministic)
                )
            except Exception as error:  # onnxruntime's errors share no narrower base.
                raise ValueError(
                    "The self-check failed, so no file was written: the export refuses a sampled "
                    "observation. Look for NaN in the weights and the statistics. The cause: "
                    f"{error}"
                ) from error
        return actions

    def _through_wrappers(
        self, observation: Value, mask: np.ndarray | None, is_first: bool
    ) -> Value:
        self._set_mask(mask)
        for entry in self._pipelines.entries:
            observation = entry.observe(observation, is_first)
        return stack_rows([observation])

    def _set_mask(self, mask: np.ndarray | None) -> None:
        if (route := self._pipelines.shown_mask) is not None:
            for entry in self._pipelines.entries:
                entry.set_mask(route.translate(mask))

    def _mask_argument(self, time_step: _TimeStep) -> np.ndarray | None:
        route = self._pipelines.policy_mask
        return None if route is None else route.translate(time_step.mask)[None]

    def _predicted_actions(self, predictor: Predictor) -> list[Value]:
        actions, state = [], None
        for time_step in self._time_steps:
            allowed = self._mask_argument(time_step)
            batch, state = predictor.predict(time_step.seen, state, time_step.is_first, allowed)
            actions.append(self._received(batch[0], time_step))
        return actions

    def _received(self, action: Value, time_step: _TimeStep) -> Value:
        """What the wrappers make of the policy's action."""
        self._set_mask(time_step.mask)
        for entry in reversed(self._pipelines.entries):
            entry.set_shown(row_at(time_step.seen, 0))
            action = entry.act(action, time_step.is_first)
        _tree.zip_leaves(_refuse_far_outside, self._pipelines.action_spec, action)
        return action

    def _sampled_actions(self, noise: list[np.ndarray], predictor: Predictor) -> list[Value]:
        answers = self._answers(predictor, [Noise(as_tensor(row)) for row in noise])
        pairs = zip(answers, self._time_steps, strict=True)
        return [self._received(as_array(scores[-1])[0], time_step) for scores, time_step in pairs]

    def _predicted_scores(self, predictor: Predictor) -> list[Value]:
        noise = [Noise() if self._form.is_stochastic else None for _ in self._time_steps]
        return [part for scores in self._answers(predictor, noise) for part in scores]

    def _answers(
        self, predictor: Predictor, noise: Sequence[Noise | None]
    ) -> Iterator[list[Tensor]]:
        """For each time step, the scores of the untraced actor, and last its action."""
        actor = predictor.actor()
        memory = blank = tuple(torch.zeros(1, *shape) for shape in actor.memory_shapes)
        for time_step, numbers in zip(self._time_steps, noise, strict=True):
            allowed = self._mask_argument(time_step)
            _, memory, scores = actor.with_scores(
                actor.as_tensors(time_step.seen),
                blank if time_step.is_first else memory,
                None if allowed is None else as_tensor(allowed),
                numbers,
            )
            yield scores


def _refuse_far_outside(leaf: Spec, action: Value) -> None:
    """An agent gives only members, so it cannot repeat wrappers that leave the space."""
    if not (isinstance(leaf, Numeric) and is_continuous(leaf)):
        return
    x = as_array(action)
    if (abs(x - x.clip(leaf._low, leaf._high)) > 0.01 * (1 + abs(x))).any():
        raise ValueError(
            f"The wrappers give the environment the action {x.tolist()}, which lies outside its "
            f"{leaf._summary()}, and an agent would not. Pass the action wrapper as outside=, or "
            "put ClipAction inside it."
        )


class EagerRuntime(Runtime):
    """Runs a program that has not been traced."""

    def __init__(self, program: Program) -> None:
        self.manifest, self._program = program.manifest_text, program

    def run(self, outputs: list[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        with traceable():
            results = self._program({name: as_tensor(array) for name, array in inputs.items()})
        return [as_array(results[name]) for name in outputs]


class _Recorder(Runtime):
    """Asks a runtime for further outputs at each call, and keeps them and the noise.

    It lets an illegal choice pass, since the masks are drawn without regard to the elements.
    """

    def __init__(self, runtime: Runtime, names: list[str]) -> None:
        self.manifest, self._runtime, self._names = runtime.manifest, runtime, names
        self.values: list[np.ndarray] = []
        self.noise: list[np.ndarray] = []

    def run(self, outputs: list[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        results = self._runtime.run([*outputs, *self._names], inputs)
        self.values += results[len(outputs) :]
        self.noise += [inputs[NOISE]] if NOISE in inputs else []
        if CHOOSES_PADDING in outputs:
            results[outputs.index(CHOOSES_PADDING)] = np.zeros(1, bool)
        return results[: len(outputs)]
