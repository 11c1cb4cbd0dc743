"""The whole way from the bare observation to the bare action, as one module of named tensors."""

from __future__ import annotations

import functools
import operator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true

from gym_specs import _tree
from gym_specs._arrays import FLOAT32, Constants, broadcast_mask, clip
from gym_specs._host._branches import expanded_spaces
from gym_specs._host._spaces import Config
from gym_specs._tensors import NUMPY_DTYPES, select
from gym_specs._tree import Value
from gym_specs.agent._internal import (
    CHOOSES_PADDING,
    EPISODE_START,
    MASK,
    NOISE,
    Manifest,
    Port,
    no_action,
)
from gym_specs.export._manifest import exact_inputs, manifest_text, mask_config, port_config
from gym_specs.export._noise import Noise
from gym_specs.export._pipelines import Pipelines
from gym_specs.export._policy import Actor
from gym_specs.export._tensors import TensorPipeline
from gym_specs.export._tracing import EXAMPLE_BATCH, traceable
from gym_specs.pipeline import Context, StatefulStep
from gym_specs.pipeline.actions import is_continuous
from gym_specs.pretrained._internal import models_in
from gym_specs.stack import MaskRoute

_SCORES = "scores"


class Form(NamedTuple):
    """The options ``portable=`` and ``stochastic=`` of an export."""

    is_portable: bool
    is_stochastic: bool


class Program(nn.Module):
    """Computes ``actions.decode(policy(observations.encode(x)))`` for a batch.

    It takes and gives a dict of tensors, which ``manifest`` describes.

    :param sample: an observation for which the policy is defined.
    """

    def __init__(
        self,
        actor: Actor,
        pipelines: Pipelines,
        sample: Value,
        form: Form,
        info: Config,
    ) -> None:
        super().__init__()
        self.actor, self._pipelines, self._shows_scores = actor, pipelines, False
        # As submodules, they are traced as weights, and a model of two leaves is saved once.
        networks = (model.network() for model in models_in(pipelines.observations.steps))
        self.pretrained = nn.ModuleList(dict.fromkeys(networks))
        self.observations = TensorPipeline("observation", pipelines.observations)
        self.actions = TensorPipeline("action", pipelines.actions)
        self._bounds = {
            name: Constants(low=leaf._low, high=leaf._high)
            for name, leaf in self.actions.side.tensor_specs().items()
            if is_continuous(leaf)
        }
        self._example = self._first_inputs(sample, 1 if form.is_portable else EXAMPLE_BATCH)
        noise, history = Noise() if form.is_stochastic else None, self._history(self._example)
        with traceable():
            self._first_run(history, noise)
        self.manifest_text = manifest_text({**self._describe(history, noise, form), "info": info})
        self.manifest = Manifest.from_json(self.manifest_text)

    def _first_inputs(self, sample: Value, rows: int) -> dict[str, Tensor]:
        arrays = self.observations.side.reader().one(sample)
        inputs = {name: torch.from_numpy(x.repeat(rows, 0)) for name, x in arrays.items()}
        if (mask := self._pipelines.mask) is not None:
            inputs[MASK] = torch.ones(rows, mask.width, dtype=torch.bool)
        return inputs

    def _first_run(self, history: _History, noise: Noise | None) -> None:
        """Find the states and the noise by running it, and add them to the example."""
        self._play(self._example, history, noise)
        rows = len(next(iter(self._example.values())))
        if noise is not None:
            self._example[NOISE] = torch.zeros(rows, noise.width)
        for position, state in enumerate(history.next_states):
            self._example[f"state/{position}"] = torch.zeros(state.shape, dtype=state.dtype)
        if history.next_states:
            self._example[EPISODE_START] = torch.ones(rows, dtype=torch.bool)

    def _describe(self, history: _History, noise: Noise | None, form: Form) -> Config:
        states = [
            Port(f"state/{position}", tuple(state.shape[1:]), NUMPY_DTYPES[state.dtype])
            for position, state in enumerate(history.next_states)
        ]
        content: Config = {
            "observation": self.observations.side.to_config(form.is_portable),
            "action": self.actions.side.to_config(form.is_portable),
            "mask": mask_config(self._pipelines),
            "states": [port_config(state, form.is_portable) for state in states],
        }
        if exact := exact_inputs(self.observations.side, self._pipelines):
            content["observation"]["exact"] = exact
        if noise is not None:
            content[NOISE] = Port(NOISE, (noise.width,), FLOAT32).to_config()
        if history.illegal_flags:
            content[CHOOSES_PADDING] = True
        if self._pipelines.structure is not None:
            content["structure"] = self._pipelines.structure.to_config()
        if self._pipelines.weights is not None:
            content["weights"] = self._pipelines.weights
        if form.is_portable:
            content["portable"] = True
        return content

    def example(self) -> dict[str, Tensor]:
        """Valid inputs, from which to trace."""
        return dict(self._example)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        history = self._history(inputs)
        noise = None if self.manifest.noise is None else Noise(inputs[NOISE])
        outputs, scores = self._play(inputs, history, noise)
        outputs = self._marked(outputs, _has_overflowed(scores))
        more = list(history.next_states)
        if history.illegal_flags:
            more.append(functools.reduce(operator.or_, history.illegal_flags))
        names = [port.name for port in self.manifest.outputs[len(outputs) :]]
        # Copies, since ONNX cannot give one value two names.
        outputs.update((name, x.clone()) for name, x in zip(names, more, strict=True))
        if self._shows_scores:
            outputs.update({f"{_SCORES}/{i}": part.clone() for i, part in enumerate(scores)})
        return outputs

    def _marked(self, outputs: dict[str, Tensor], rows: Tensor | None) -> dict[str, Tensor]:
        """A choice would hide an overflow, so those rows get a value that is no action."""
        side, marked = self.manifest.action, dict(outputs)
        leaves = expanded_spaces(side.space)
        for path, port in side.ports.items():
            mark, x = no_action(port.dtype, _tree.get(leaves, path)), outputs[port.name]
            if rows is not None and mark is not None:
                marked[port.name] = select(broadcast_mask(rows, x), x.new_full((), mark), x)
        return marked

    def _history(self, inputs: dict[str, Tensor]) -> _History:
        count = sum(name.startswith("state/") for name in inputs)
        states = [inputs[f"state/{position}"] for position in range(count)]
        allowed = _flags(self._pipelines.shown_mask, inputs)
        return _History(allowed, states, inputs.get(EPISODE_START))

    def _play(
        self, inputs: dict[str, Tensor], history: _History, noise: Noise | None
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The action's tensors, and the scores behind it."""
        observation = self.observations.encode(inputs, history)
        first = inputs[next(iter(self._example))]
        shapes = [(first.shape[0], *shape) for shape in self.actor.memory_shapes]
        memory = tuple(history.recall(first.new_zeros(s, dtype=torch.float32)) for s in shapes)
        allowed = _flags(self._pipelines.policy_mask, inputs)
        action, memory, scores = self.actor.with_scores(observation, memory, allowed, noise)
        history.next_states += memory
        outputs = self.actions.decode(action, history)
        for name, bounds in self._bounds.items():  # Rounding may have led just past one.
            fixed = bounds.like(outputs[name])
            outputs[name] = clip(outputs[name], fixed.low, fixed.high)
        return outputs, scores

    def show_scores(self) -> list[str]:
        """From now on, also give the scores behind the action, under the names that it returns."""
        self._shows_scores = True
        with traceable():
            return [name for name in self(self.example()) if name.startswith(_SCORES)]


class _History(Context):
    """Hands out the states of one call in their order, and collects the next ones.

    Without ``is_start`` there are no states, and every row starts an episode.
    """

    def __init__(
        self, allowed: Tensor | None, states: list[Tensor], is_start: Tensor | None
    ) -> None:
        super().__init__(allowed)
        self._states, self._is_start = iter(states), is_start
        self.next_states: list[Tensor] = []
        self.illegal_flags = []
        # The positions of the next states that are actions, and still to come.
        self._awaited: list[int] = []

    def state_of(self, step: StatefulStep, x: Tensor) -> Tensor:
        state = step.first_state(x)
        if self._is_start is not None:
            later = step.next_state(next(self._states), x)
            state = select(broadcast_mask(self._is_start, state), state, later)
        self.next_states.append(state)
        return state

    def recall(self, blank: Tensor) -> Tensor:
        """The next of the states as it is, and ``blank`` where an episode starts."""
        if self._is_start is None:
            return blank
        return select(broadcast_mask(self._is_start, blank), blank, next(self._states))

    def last_action(self, blank: Tensor, wrapper: str) -> Tensor:
        self._awaited.append(len(self.next_states))
        self.next_states.append(blank)
        return self.recall(blank)

    def note_action(self, action: Tensor) -> None:
        self.next_states[self._awaited.pop()] = action


def _has_overflowed(scores: list[Tensor]) -> Tensor | None:
    """The rows whose scores or action, which comes last, hold NaN, +inf or nothing but -inf."""
    rows, gaps = scores[-1].shape[0], []
    for part in scores:
        has_rows = part.ndim > 0 and statically_known_true(part.shape[0] == rows)
        if has_rows and part.is_floating_point() and 0 not in part.shape[1:]:
            lines = part.unsqueeze(-1) if part.ndim == 1 else part
            gaps.append((lines - lines.amax(-1, keepdim=True)).flatten(1).sum(1))
    return functools.reduce(operator.add, gaps).isnan() if gaps else None


def _flags(route: MaskRoute | None, inputs: dict[str, Tensor]) -> Tensor | None:
    return None if route is None else route.translate(inputs[MASK])
