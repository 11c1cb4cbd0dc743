"""The whole way from the bare observation to the bare action, as one module of named tensors."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import takewhile

import numpy as np
import torch
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn

from gym_specs import _tree
from gym_specs._arrays import FLOAT32, as_array, select, spread
from gym_specs._tree import Value
from gym_specs.agent._internal import EPISODE_START, MASK, Manifest, Side
from gym_specs.export._files import EXAMPLE_BATCH
from gym_specs.export._masks import MaskWays
from gym_specs.export._players._sb3 import Actor, traceable
from gym_specs.export._stack import Stack
from gym_specs.export._steps._frames import StackFrames
from gym_specs.export._steps._masks import AddMask, ObeyMask
from gym_specs.pipeline import Leafwise, Pipeline, Regroup, Step, unchained
from gym_specs.pipeline.padding import Pad
from gym_specs.specs import Spec

_SCORES = "scores"


class Program(nn.Module):
    """Computes ``actions.decode(policy(observations.encode(x)))`` for a batch.

    It takes and gives a dict of tensors, which ``manifest`` describes. A leaf that the pipeline
    drops is no input, and goes through the steps as None.
    """

    def __init__(self, policy: BasePolicy, stack: Stack, masks: MaskWays | None) -> None:
        super().__init__()
        self.actor, self._shows_scores = Actor(policy), False
        self._action_steps = stack.actions.steps
        self._to_observation = None if masks is None else masks.to_observation
        self._to_policy = None if masks is None else masks.to_policy
        self._stages = list(_with_specs(stack.observations))
        observation = _side("observation", stack.observations)
        action = _side("action", stack.actions)
        self._input_form = _tree.nesting_of(observation.host.output_spec(observation.spec))
        self._input_names = {path: name for name, path in observation.tensors.items()}
        self._output_specs = action.tensor_specs()
        self._example = {
            name: leaf.zero((EXAMPLE_BATCH,)) for name, leaf in observation.tensor_specs().items()
        }
        if masks is not None:
            self._example[MASK] = torch.ones(EXAMPLE_BATCH, masks.start.width, dtype=torch.bool)
        states = [np.zeros_like(as_array(frames[0])) for frames in self._first_frames()]
        states += [np.zeros(shape, FLOAT32) for shape in self.actor.memory_shapes]
        mask = None if masks is None else masks.describe(stack)
        self.manifest = Manifest(observation, action, mask, tuple(states))

    def example(self) -> dict[str, Tensor]:
        """Valid inputs, from which to trace."""
        inputs = dict(self._example)
        for name, state in zip(self.manifest.state_inputs, self.manifest.states, strict=True):
            inputs[name] = torch.from_numpy(np.stack([state] * EXAMPLE_BATCH))
        if self.manifest.states:
            inputs[EPISODE_START] = torch.ones(EXAMPLE_BATCH, dtype=torch.bool)
        return inputs

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        states = [inputs[name] for name in self.manifest.state_inputs]
        history = _History(states, inputs.get(EPISODE_START))
        observation = self._encode(inputs, history)
        memory = tuple(history.recall() for _ in self.actor.memory_shapes)
        allowed = None if self._to_policy is None else self._to_policy.translate(inputs[MASK])
        action, memory, scores = self.actor.with_scores(observation, memory, allowed)
        action = self._decode(action, inputs)
        outputs = {
            name: _tree.get(action, path).to(self._output_specs[name].dtype)
            for name, path in self.manifest.action.tensors.items()
        }
        next_states = [*history.stacks, *memory]
        outputs.update(zip(self.manifest.state_outputs, next_states, strict=True))
        if self._shows_scores:
            # Copies, since ONNX cannot give one value two names.
            outputs.update({f"{_SCORES}/{i}": part.clone() for i, part in enumerate(scores)})
        return outputs

    def show_scores(self) -> list[str]:
        """From now on, also give the scores behind the action, under the names that it returns."""
        self._shows_scores = True
        with traceable():
            return [name for name in self(self.example()) if name.startswith(_SCORES)]

    def _first_frames(self) -> list[Tensor]:
        history = _History([], None)
        self._encode(self._example, history)
        return history.stacks

    def _encode(self, inputs: dict[str, Tensor], history: _History) -> Value:
        names = self._input_names
        x = _tree.build(
            lambda path, _: inputs[names[path]] if path in names else None, self._input_form
        )
        for spec, step in self._stages:
            if isinstance(step, Leafwise):
                functions = {
                    path: partial(_encode_leaf, own, _tree.get(spec, path), history)
                    for path, own in step.steps.items()
                }
                x = _tree.at_paths(functions)(x)
            elif isinstance(step, AddMask) and self._to_observation is not None:
                x = step.with_mask(x, self._to_observation.translate(inputs[MASK]))
            else:
                x = step.encode(x)
        return x

    def _decode(self, action: Value, inputs: dict[str, Tensor]) -> Value:
        way = self._to_observation
        for step in reversed(self._action_steps):
            if isinstance(step, ObeyMask) and way is not None:
                action = way.restrict(action, way.translate(inputs[MASK]))
            else:
                action = step.decode(action)
        return action


def _encode_leaf(step: Step, spec: Spec, history: _History, x: Value) -> Value:
    if x is None:
        return _tree.nesting_of(step.output_spec(spec))
    for inner in unchained(step):
        x = history.stack(inner, x) if isinstance(inner, StackFrames) else inner.encode(x)
    return x


class _History:
    """Hands out the states of one call in their order, and collects the new stacks of frames."""

    def __init__(self, states: list[Tensor], is_start: Tensor | None) -> None:
        self._states, self._is_start = iter(states), is_start
        self.stacks: list[Tensor] = []

    def stack(self, step: StackFrames, frame: Tensor) -> Tensor:
        """The stack of frames that ends with this one."""
        stack = step.encode(frame)
        if self._is_start is not None:
            stack = self._at_start(stack, step.advance(next(self._states), frame))
        self.stacks.append(stack)
        return stack

    def recall(self) -> Tensor:
        """The next recurrent state, which is zero where an episode starts."""
        state = next(self._states)
        return self._at_start(torch.zeros_like(state), state)

    def _at_start(self, first: Tensor, later: Tensor) -> Tensor:
        assert self._is_start is not None
        return select(spread(self._is_start, first), first, later)


def _with_specs(pipeline: Pipeline) -> Iterator[tuple[Spec, Step]]:
    """Each step, with the spec that it is given."""
    spec = pipeline.source
    for step in pipeline.steps:
        yield spec, step
        spec = step.output_spec(spec)


def _side(prefix: str, pipeline: Pipeline) -> Side:
    """The tensors for the leaves of the source that reach the target."""
    used = _used_leaves(pipeline)
    host = Leafwise({path: step for path, step in _host_steps(pipeline).items() if path in used})
    tensors: dict[str, _tree.Path] = {}
    for path, leaf in _tree.leaves(host.output_spec(pipeline.source)):
        if host.step_above(path)[0] not in used:
            continue
        name = _tree.text((prefix, *path))
        if name in tensors:
            raise ValueError(
                f"The paths {tensors[name]} and {path} would both be the tensor {name!r}. Rename "
                "or drop one."
            )
        if leaf.dtype is None:
            with _tree.at(path):
                raise TypeError(f"No wrapper makes numbers of {leaf!r}. Use sb3.adapt(env).")
        tensors[name] = path
    return Side(pipeline.source, host, tensors)


def _used_leaves(pipeline: Pipeline) -> set[_tree.Path]:
    """The leaves of the source that reach the target, or a step that needs the whole value."""
    by_leaf = takewhile(lambda step: isinstance(step, (Leafwise, Regroup, AddMask)), pipeline.steps)
    origins = Pipeline(pipeline.source, by_leaf).origins()
    return {path for sources in origins.values() for path in sources}


def _host_steps(pipeline: Pipeline) -> dict[_tree.Path, Step]:
    """For each leaf of the source that is no array, the first step that makes arrays of it."""
    found: dict[_tree.Path, Step] = {}
    for position, step in enumerate(pipeline.steps):
        if not isinstance(step, Leafwise):
            continue
        for path, own in step.steps.items():
            first = next((inner for inner in unchained(own) if inner.runs_on_host), None)
            if first is not None:
                (source,) = Pipeline(pipeline.source, pipeline.steps[:position]).origins()[path]
                if isinstance(first, Pad):  # Its elements may have been scaled on the way.
                    first = first.for_spec(_tree.get(pipeline.source, source))
                found.setdefault(source, first)
    return found
