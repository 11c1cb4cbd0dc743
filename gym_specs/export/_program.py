"""The whole way from the bare observation to the bare action, as one module of named tensors."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from gym_specs._arrays import FLOAT32, as_array, spread
from gym_specs._host._spaces import Config
from gym_specs._tensors import select
from gym_specs.agent._internal import EPISODE_START, MASK, Manifest, Port
from gym_specs.export._files import EXAMPLE_BATCH
from gym_specs.export._manifest import manifest_text
from gym_specs.export._masks import Masking, MaskWays
from gym_specs.export._players._player import Actor
from gym_specs.export._players._tracing import traceable
from gym_specs.export._stack import Stack
from gym_specs.export._tensors import TensorPipeline
from gym_specs.pipeline import Context, StatefulStep

_SCORES = "scores"


class Program(nn.Module):
    """Computes ``actions.decode(policy(observations.encode(x)))`` for a batch.

    It takes and gives a dict of tensors, which ``manifest`` describes.
    """

    def __init__(self, actor: Actor, stack: Stack, masks: MaskWays | None, info: Config) -> None:
        super().__init__()
        self.actor, self._shows_scores = actor, False
        self._to_observation = None if masks is None else masks.to_observation
        self._to_policy = None if masks is None else masks.to_policy
        self._observations = TensorPipeline("observation", stack.observations)
        self._actions = TensorPipeline("action", stack.actions)
        observation, action = self._observations.side, self._actions.side
        self.observation_side = observation
        self._example = {
            name: leaf.zero((EXAMPLE_BATCH,)) for name, leaf in observation.tensor_specs().items()
        }
        if masks is not None:
            self._example[MASK] = torch.ones(EXAMPLE_BATCH, masks.start.width, dtype=torch.bool)
        layouts = [(x.shape[1:], x.dtype) for x in map(as_array, self._first_states())]
        layouts += [(shape, FLOAT32) for shape in self.actor.memory_shapes]
        states = [Port(f"state/{n}", *layout) for n, layout in enumerate(layouts)]
        mask = None if masks is None else masks.describe(stack)
        self.manifest_text = manifest_text(observation, action, mask, states, info)
        self.manifest = Manifest.from_json(self.manifest_text)

    def example(self) -> dict[str, Tensor]:
        """Valid inputs, from which to trace."""
        inputs = dict(self._example)
        for state in self.manifest.states:
            inputs[state.name] = torch.from_numpy(state.zeros(EXAMPLE_BATCH))
        if self.manifest.states:
            inputs[EPISODE_START] = torch.ones(EXAMPLE_BATCH, dtype=torch.bool)
        return inputs

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        states = [inputs[state.name] for state in self.manifest.states]
        history = _History(_flags(self._to_observation, inputs), states, inputs.get(EPISODE_START))
        observation = self._observations.encode(inputs, history)
        memory = tuple(history.recall() for _ in self.actor.memory_shapes)
        allowed = _flags(self._to_policy, inputs)
        action, memory, scores = self.actor.with_scores(observation, memory, allowed)
        outputs = self._actions.decode(action, history)
        names = [port.name for port in self.manifest.outputs[len(outputs) :]]
        outputs.update(zip(names, [*history.next_states, *memory], strict=True))
        if self._shows_scores:
            # Copies, since ONNX cannot give one value two names.
            outputs.update({f"{_SCORES}/{i}": part.clone() for i, part in enumerate(scores)})
        return outputs

    def show_scores(self) -> list[str]:
        """From now on, also give the scores behind the action, under the names that it returns."""
        self._shows_scores = True
        with traceable():
            return [name for name in self(self.example()) if name.startswith(_SCORES)]

    def _first_states(self) -> list[Tensor]:
        history = _History(_flags(self._to_observation, self._example), [], None)
        self._observations.encode(self._example, history)
        return history.next_states


class _History(Context):
    """Hands out the states of one call in their order, and collects the steps' next ones."""

    def __init__(
        self, allowed: Tensor | None, states: list[Tensor], is_start: Tensor | None
    ) -> None:
        super().__init__(allowed)
        self._states, self._is_start = iter(states), is_start
        self.next_states: list[Tensor] = []

    def state_of(self, step: StatefulStep, x: Tensor) -> Tensor:
        state = step.first_state(x)
        if self._is_start is not None:
            state = self._at_start(state, step.next_state(next(self._states), x))
        self.next_states.append(state)
        return state

    def recall(self) -> Tensor:
        """The next recurrent state, which is zero where an episode starts."""
        state = next(self._states)
        return self._at_start(torch.zeros_like(state), state)

    def _at_start(self, first: Tensor, later: Tensor) -> Tensor:
        assert self._is_start is not None
        return select(spread(self._is_start, first), first, later)


def _flags(way: Masking | None, inputs: dict[str, Tensor]) -> Tensor | None:
    return None if way is None else way.translate(inputs[MASK])
