"""Made-up episodes, played by an exported agent and by the model behind its wrappers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import as_array, as_tensor, stack_rows
from gym_specs._tree import Value
from gym_specs.agent import Agent
from gym_specs.agent._internal import CHOOSES_PADDING, NOISE, Runtime
from gym_specs.export._checks._comparison import (
    Question,
    check_against_predict,
    draw_where_defined,
    left_as_it_is,
)
from gym_specs.export._checks._sampling import sample
from gym_specs.export._manifest import SpecSide
from gym_specs.export._masks import MaskWays
from gym_specs.export._options import Options
from gym_specs.export._players._noise import Noise
from gym_specs.export._players._player import Player
from gym_specs.export._players._tracing import traceable
from gym_specs.export._program import Program
from gym_specs.export._stack import Stack
from gym_specs.pipeline.actions import is_continuous
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric

_EPISODE_LENGTHS = (12, 8, 4)


class _Moment(NamedTuple):
    """One step: what the bare environment shows, and the batch of one that the model then sees."""

    observation: Value
    mask: np.ndarray | None
    is_first: bool
    seen: Value


class Rehearsal:
    """The self-check of an agent, on sampled observations that never come from the environment."""

    def __init__(
        self, player: Player, stack: Stack, masks: MaskWays | None, side: SpecSide, options: Options
    ) -> None:
        self._options, self._action_spec = options, stack.actions.source
        self._player, self._readings, self._masks = player, stack.readings, masks
        self._moments: list[_Moment] = []
        self._shows_actions = any(reading.shows_actions for reading in stack.readings)
        actor, rng = player.actor(), np.random.default_rng(0)
        for length in _EPISODE_LENGTHS:
            # A whole episode is drawn again, since a stack of frames remembers each sample.
            draw = partial(self._episode, side, rng, length)
            self._moments += draw_where_defined(actor, draw, self._questions)

    @property
    def first_observation(self) -> Value:
        """One for which the policy is defined."""
        return self._moments[0].observation

    def check_actions(self, runtime: Runtime) -> None:
        """Raise unless the agent gives what the bare environment would get from the model."""
        actions = self._play(_Recorder(runtime, []))
        check_against_predict(actions, self._player, self._predicted_actions)
        # Observations that show past actions were made for the deterministic ones.
        if self._options.is_stochastic and not self._shows_actions:
            recorder = _Recorder(runtime, [])
            actions = self._play(recorder, deterministic=False)
            sampled = partial(self._sampled_actions, recorder.noise)
            check_against_predict(actions, self._player, sampled, "the sampled action")

    def check_scores(self, runtime: Runtime, names: list[str]) -> None:
        """Raise unless these outputs are the scores from which the policy chooses.

        A policy may make one choice for all the samples, and so hide any fault in front of it.
        """
        recorder = _Recorder(runtime, names)
        self._play(recorder)
        check_against_predict(recorder.values, self._player, self._predicted_scores, "the scores")

    def _episode(
        self, side: SpecSide, rng: np.random.Generator, length: int, reach: float | None
    ) -> list[_Moment]:
        moments, state = [], None
        for step in range(length):
            observation = sample(side.spec, rng, side.host.steps, reach)
            mask = None if self._masks is None else self._masks.start.sample(rng)
            seen = self._through_wrappers(observation, mask, step == 0)
            moments.append(_Moment(observation, mask, step == 0, seen))
            if self._shows_actions:
                allowed = self._mask_argument(moments[-1])
                with left_as_it_is(self._player.network):
                    batch, state = self._player.predict(seen, state, step == 0, allowed)
                self._received(batch[0], moments[-1])
        return moments

    def _questions(self, moments: list[_Moment]) -> list[Question]:
        return [(moment.seen, self._mask_argument(moment)) for moment in moments]

    def _play(self, runtime: Runtime, deterministic: bool = True) -> list[Value]:
        agent, actions = Agent(runtime), []
        agent.seed(0)
        for moment in self._moments:
            if moment.is_first:
                agent.reset()
            try:
                actions.append(agent(moment.observation, moment.mask, deterministic=deterministic))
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
        self._show(mask)
        for reading in self._readings:
            observation = reading.observe(observation, is_first)
        return stack_rows([observation])

    def _show(self, mask: np.ndarray | None) -> None:
        for reading in self._readings:
            if self._masks is not None and reading.set_mask is not None:
                reading.set_mask(self._masks.start.translate(mask))

    def _mask_argument(self, moment: _Moment) -> np.ndarray | None:
        if self._masks is None or self._masks.to_policy is None:
            return None
        return self._masks.to_policy.translate(moment.mask)[None]

    def _predicted_actions(self, player: Player) -> list[Value]:
        actions, state = [], None
        for moment in self._moments:
            allowed = self._mask_argument(moment)
            batch, state = player.predict(moment.seen, state, moment.is_first, allowed)
            actions.append(self._received(batch[0], moment))
        return actions

    def _received(self, action: Value, moment: _Moment) -> Value:
        """What the wrappers make of the policy's action."""
        self._show(moment.mask)
        for reading in reversed(self._readings):
            if moment.is_first and reading.restart is not None:
                reading.restart()
            action = reading.act(action)
        _tree.zip_leaves(_refuse_far_outside, self._action_spec, action)
        return action

    def _sampled_actions(self, noise: list[np.ndarray], player: Player) -> list[Value]:
        answers = self._answers(player, [Noise(as_tensor(row)) for row in noise])
        pairs = zip(answers, self._moments, strict=True)
        return [self._received(as_array(scores[-1])[0], moment) for scores, moment in pairs]

    def _predicted_scores(self, player: Player) -> list[Value]:
        noise = [Noise() if self._options.is_stochastic else None for _ in self._moments]
        return [part for scores in self._answers(player, noise) for part in scores]

    def _answers(self, player: Player, noise: Sequence[Noise | None]) -> Iterator[list[Tensor]]:
        """For each moment, the scores of the untraced actor, and last its action."""
        actor = player.actor()
        memory = blank = tuple(torch.zeros(1, *shape) for shape in actor.memory_shapes)
        for moment, numbers in zip(self._moments, noise, strict=True):
            allowed = self._mask_argument(moment)
            _, memory, scores = actor.with_scores(
                actor.as_tensors(moment.seen),
                blank if moment.is_first else memory,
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

    It lets a choice of padding pass, since the masks are drawn without regard to the elements.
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
