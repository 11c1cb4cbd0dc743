"""The agent that a file holds."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from gymnasium import Space

from gym_specs import _tree
from gym_specs._arrays import require
from gym_specs._tree import Value
from gym_specs.agent._checks import observation_reader
from gym_specs.agent._manifest import EPISODE_START, MASK, Manifest, Side
from gym_specs.agent._runtimes import RUNTIMES, Runtime, suffix_of
from gym_specs.convert import to_space
from gym_specs.pipeline.actions import MaskLayout
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase


def load_agent(path: str | os.PathLike[str], device: torch.device | str = "cpu") -> Agent:
    """Open a file of :func:`gym_specs.sb3.export_agent`, without Stable-Baselines3.

    torch may unpickle parts of a ``.pt2``, so load only one that you trust. An ``.onnx`` holds
    no pickle.

    :param path: a ``.pt2`` or an ``.onnx`` file.
    :param device: where the networks run. Observations and actions stay in NumPy.
    :returns: an agent at the start of an episode.
    :raises ValueError: for another suffix, a truncated or foreign file, or a newer format.
    :raises ImportError: for an ``.onnx`` file, if onnxruntime is not installed.
    :raises OSError: if the file cannot be read.
    """
    file = Path(path).expanduser()
    runtime = RUNTIMES[suffix_of(file)]
    try:
        return Agent(runtime(file.read_bytes(), torch.device(device)))
    except ValueError as error:
        raise ValueError(f"Cannot load the agent {str(file)!r}. {error}") from error


class Agent:
    """Takes what the bare environment shows, and returns what it accepts.

    :func:`load_agent` makes one. It is deterministic, and plays one episode at a time: call
    :meth:`reset` whenever the environment is reset.

    :ivar observation_space: the bare environment's observations.
    :ivar action_space: the bare environment's actions.
    """

    __module__ = "gym_specs.agent"

    def __init__(self, runtime: Runtime) -> None:
        manifest = Manifest.from_json(runtime.manifest)
        self.observation_space: Space = to_space(manifest.observation.spec)
        self.action_space: Space = to_space(manifest.action.spec)
        self._runtime, self._manifest = runtime, manifest
        self._read_observation = observation_reader(manifest.observation)
        self._inputs = list(manifest.observation.tensors.items())
        self._outputs = [*manifest.action.tensors, *manifest.state_outputs]
        self._build_action = _action_builder(manifest.action)
        self._mask_layout = None if manifest.mask is None else MaskLayout(manifest.mask.spec)
        self.reset()

    def reset(self) -> None:
        """Forget the frame history and the recurrent state, as a new episode starts."""
        self._remember([state[None] for state in self._manifest.states], is_start=True)

    def __call__(self, observation: Value, mask: Value = None) -> Value:
        """The action for one observation. A call that fails leaves the agent as it was.

        :param observation: one observation of the bare environment, with no batch axis.
        :param mask: for an agent that was trained with masks, this step's mask, as the
            environment gives it. One that is a key of the observation need not be passed.
        :returns: a member of ``action_space``.
        :raises ValueError: for a wrong key, shape or index, a NaN or an inf, and for a mask that
            is missing, is not expected or allows nothing. The bounds of a Box are not checked.
        :raises TypeError: for the wrong kind of object, such as a string in the place of numbers.
        """
        arrays = self._read_observation(observation)
        inputs = {name: _tree.get(arrays, path) for name, path in self._inputs}
        if mask is not None or self._mask_layout is not None:
            inputs[MASK] = self._flat_mask(observation, mask)[None]
        inputs.update(self._memory)  # Last, since torch may insist on the order of its trace.
        outputs = self._runtime.run(self._outputs, inputs)
        action = self._build_action(outputs)
        if self._memory:
            self._remember(outputs[-len(self._manifest.states) :], is_start=False)
        return action

    def _remember(self, states: list[np.ndarray], is_start: bool) -> None:
        self._memory = dict(zip(self._manifest.state_inputs, states, strict=True))
        if states:
            self._memory[EPISODE_START] = np.array([is_start])

    def _flat_mask(self, observation: Value, mask: Value) -> np.ndarray:
        if self._manifest.mask is None or self._mask_layout is None:
            raise ValueError(
                "This agent was trained without masks, and would not obey one. Leave mask= out, "
                "or train on sb3.adapt(env, mask=...)."
            )
        if mask is not None:
            return self._mask_layout.read(mask)
        key = self._manifest.mask.key
        if key is None:
            raise ValueError(
                "This agent was trained with masks. Pass the environment's own at each step, as "
                'in agent(observation, mask=info["action_mask"]).'
            )
        with _tree.at(key):
            if _tree.find_by_keys(observation, key) is None:
                raise ValueError("This key is missing. Give the mask there, or as mask=.")
            return self._mask_layout.read(_tree.get(observation, key))

    def __repr__(self) -> str:
        return f"Agent({self.observation_space} -> {self.action_space})"


def _action_builder(side: Side) -> Callable[[list[np.ndarray]], Value]:
    """A function from the program's outputs to one action."""
    positions = {path: position for position, path in enumerate(side.tensors.values())}
    form = side.host.output_spec(side.spec)

    def take(path: _tree.Path, leaf: Spec) -> Callable[[list[np.ndarray]], Value]:
        if isinstance(leaf, CategoricalBase):
            return partial(_indices, positions[path], leaf._numpy_dtype)
        return partial(_numbers, positions[path])

    takers = _tree.build(take, form)
    if not side.host.steps and _tree.members(takers) is None:
        return takers
    return lambda outputs: side.host.decode(_tree.build(lambda _, leaf: leaf(outputs), takers))


def _indices(position: int, dtype: np.dtype, outputs: list[np.ndarray]) -> np.ndarray:
    return outputs[position].view(dtype)[0]  # onnxruntime's int64 is np.longlong.


def _numbers(position: int, outputs: list[np.ndarray]) -> np.ndarray:
    x = outputs[position][0, ...]  # A Box of shape () holds arrays, not scalars.
    if np.count_nonzero(np.isfinite(x)) != x.size:
        require(np.isfinite(x), x, "a finite action, but the observation overflows the network")
    return x
