"""The agent that a file holds, and how its outputs become actions."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from reprlib import repr as brief
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space, spaces

from gym_specs import _config, _tree
from gym_specs._arrays import BOOL, as_array, check_shape, convert
from gym_specs._host._branches import expanded_spaces, select_branches
from gym_specs._host._checks import require_finite
from gym_specs._host._spaces import as_tree
from gym_specs._tree import Value
from gym_specs.agent._inputs import MASK_NOT_EXPECTED, Inputs, MaskReader, ObservationReader
from gym_specs.agent._manifest import EPISODE_START, MASK, Manifest, Side, no_action
from gym_specs.agent._runtimes import RUNTIMES, Runtime, suffix_of

if TYPE_CHECKING:
    import torch

# The frame history and the recurrent state of some episodes, with one row for each.
State = tuple[np.ndarray, ...]


_FINITE = "a finite action, but the observation overflows the network"


def load_agent(
    path: str | os.PathLike[str], device: torch.device | str = "cpu", *, verify: bool = True
) -> Agent:
    """Open a file of :func:`export_agent`. An ``.onnx`` needs neither torch nor Stable-Baselines3.

    torch may unpickle parts of a ``.pt2``, so load only one that you trust. An ``.onnx`` holds
    no pickle.

    :param path: a ``.pt2`` or an ``.onnx`` file.
    :param device: where the networks run. Observations and actions stay in NumPy.
    :param verify: False opens an ``.onnx`` that you changed on purpose, as by quantizing it.
    :returns: an agent at the start of an episode.
    :raises ValueError: for another suffix, a damaged or foreign file, a newer format, or a device
        that the runtime cannot use.
    :raises ImportError: if the file's runtime, onnxruntime or torch, is not installed.
    :raises OSError: if the file cannot be read.
    """
    file = Path(path).expanduser()
    kind, verify = RUNTIMES[suffix_of(file)], _config.flag("verify", verify)
    try:
        runtime = kind(file.read_bytes(), str(device))
        if verify and runtime.has_changed:
            raise ValueError(
                "It has changed since its export. Copy or export it again. If you changed it on "
                "purpose, as by quantizing it, pass verify=False to load_agent, or --no-verify."
            )
        return Agent(runtime)
    except ValueError as error:
        raise ValueError(f"Cannot load the agent {str(file)!r}. {error}") from error


class Agent:
    """A trained policy that takes the unwrapped environment's observations and gives its actions.

    :func:`load_agent` makes one. Calling it plays one episode at a time: call :meth:`reset`
    whenever the environment is reset. :meth:`predict` serves any number of episodes at once.

    :ivar observation_space: the bare environment's observations.
    :ivar action_space: the bare environment's actions.
    """

    __module__ = "gym_specs.agent"

    def __init__(self, runtime: Runtime) -> None:
        manifest = Manifest.from_json(runtime.manifest)
        self.observation_space: Space = manifest.observation.space
        self.action_space: Space = manifest.action.space
        self._runtime, self._manifest = runtime, manifest
        self._outputs = [port.name for port in manifest.outputs]
        self._observations = ObservationReader(manifest.observation)
        self._masks = (
            None if manifest.mask is None else MaskReader(manifest.mask, manifest.structure)
        )
        self._actions = ActionBuilder(manifest.action)
        self._state: State | None = None
        self._rng = np.random.default_rng()

    @property
    def info(self) -> dict[str, Any]:
        """Where the agent comes from. :doc:`deploying` lists the keys."""
        return copy.deepcopy(self._manifest.info)

    def reset(self) -> None:
        """Forget the frame history and the recurrent state, as a new episode starts."""
        self._state = None

    def seed(self, seed: int | None = None) -> None:
        """Make the samples of ``deterministic=False`` repeatable. None takes a fresh seed."""
        self._rng = np.random.default_rng(seed)

    def __call__(
        self, observation: Value, mask: Value = None, *, deterministic: bool = True
    ) -> Value:
        """The action for one observation. A call that fails leaves the agent as it was.

        :param observation: one observation of the bare environment, with no batch axis.
        :param mask: for an agent that was trained with masks, this step's mask, as the
            environment gives it. One that is a key of the observation need not be passed.
        :param deterministic: False samples the action, for a file of ``stochastic=True``.
        :returns: a member of ``action_space``.
        :raises ValueError: for a wrong key, shape or index, a NaN or an inf, and for a mask that
            is missing, is not expected or allows nothing, or leaves ``selects=`` no element. The
            bounds of a Box are not checked.
        :raises TypeError: for the wrong kind of object, such as a string in the place of numbers.
        """
        inputs = self._inputs_of_one(observation, mask)
        outputs, state = self._run(inputs, 1, self._state, None, deterministic)
        action = self._actions.one(outputs)
        self._state = state
        return action

    def predict(
        self,
        observation: Value,
        state: Sequence[np.ndarray] | None = None,
        episode_start: Value = None,
        deterministic: bool = True,
        *,
        action_masks: Value = None,
    ) -> tuple[Value, State | None]:
        """The actions for one observation or a batch, as an SB3 model's ``predict`` gives them.

        It keeps no state in the agent, so threads may share one.

        :param observation: one observation, or a batch as Gymnasium lays it out. With a string, a
            Sequence, a Graph or a OneOf in it, it is always a batch.
        :param state: what the last call returned. None starts every row's episode.
        :param episode_start: for each row, whether its episode starts with this observation.
        :param deterministic: False samples the actions, for a file of ``stochastic=True``.
        :param action_masks: as ``mask`` of a call, and for a batch one for each row.
        :returns: the action or the batch of them, and the next state, or None if there is none.
        :raises ValueError: as a call does, with the row, and for a state of another batch.
        """
        is_one = self._observations.is_one(observation)
        if is_one:
            inputs, size = self._inputs_of_one(observation, action_masks), 1
        else:
            inputs, size = self._inputs_of_batch(observation, action_masks)
        if not self._manifest.states:
            state = episode_start = None
        elif state is not None:
            state, episode_start = (
                self._checked_state(state, size),
                _checked_episode_starts(episode_start, size),
            )
        outputs, next_state = self._run(inputs, size, state, episode_start, deterministic)
        actions = self._actions.one(outputs) if is_one else self._actions.batch(outputs)
        return actions, next_state

    def _inputs_of_one(self, observation: Value, mask: Value) -> Inputs:
        inputs = self._observations.one(observation)
        if self._masks is not None:
            inputs[MASK] = self._masks.one(observation, mask)
        elif mask is not None:
            raise ValueError(MASK_NOT_EXPECTED)
        return inputs

    def _inputs_of_batch(self, observations: Value, masks: Value) -> tuple[Inputs, int]:
        inputs, size = self._observations.batch(observations)
        if self._masks is not None:
            inputs[MASK] = self._masks.batch(observations, masks, size)
        elif masks is not None:
            raise ValueError(MASK_NOT_EXPECTED)
        return inputs, size

    def _checked_state(self, state: Sequence[np.ndarray], size: int) -> State:
        ports = self._manifest.states
        if not isinstance(state, (tuple, list)) or len(state) != len(ports):
            raise TypeError(f"state= must be None or what predict returned, got {brief(state)}.")
        checked = []
        for port, part in zip(ports, state, strict=True):
            with _tree.at((port.name,)):
                checked.append(convert(as_array(part), port.dtype))
                check_shape(checked[-1].shape, (size, *port.shape))
                require_finite(checked[-1])
        return tuple(checked)

    def _run(
        self,
        inputs: Inputs,
        size: int,
        state: Sequence[np.ndarray] | None,
        starts: np.ndarray | None,
        deterministic: bool,
    ) -> tuple[list[np.ndarray], State | None]:
        """Run the program, and return its outputs and the next state.

        The inputs are added in the manifest's order, which torch may insist on.
        """
        manifest, ports = self._manifest, self._manifest.states
        if manifest.noise is not None or deterministic is not True:
            inputs.update(self._noise(size, _config.flag("deterministic", deterministic)))
        if ports:
            if state is None:
                state, starts = [port.zeros(size) for port in ports], np.ones(size, bool)
            inputs.update((port.name, part) for port, part in zip(ports, state, strict=True))
            inputs[EPISODE_START] = np.zeros(size, bool) if starts is None else starts
        if manifest.is_portable and size > 1:
            outputs = self._run_row_by_row(inputs, size)
        else:
            outputs = self._runtime.run(self._outputs, inputs)
        if manifest.checks_padding:
            _refuse_illegal(outputs.pop(), manifest.structure is not None)
        next_state = tuple(outputs[-len(ports) :]) if ports else None
        return outputs, next_state

    def _noise(self, size: int, is_deterministic: bool) -> Inputs:
        """The noise input, if the program has one: zeros, or standard normal draws to sample."""
        port = self._manifest.noise
        if is_deterministic:
            return {} if port is None else {port.name: port.zeros(size)}
        if port is None:
            raise ValueError("This agent cannot sample. Export it with stochastic=True.")
        return {port.name: self._rng.standard_normal((size, *port.shape), np.float32)}

    def _run_row_by_row(self, inputs: Inputs, size: int) -> list[np.ndarray]:
        rows = [
            self._runtime.run(self._outputs, {name: x[row : row + 1] for name, x in inputs.items()})
            for row in range(size)
        ]
        return [np.concatenate(column) for column in zip(*rows, strict=True)]

    def _for_a_new_game(self) -> Agent:
        """It shares the generator, since with a copy every game would draw the same numbers."""
        player = copy.copy(self)
        player._state, player._rng = None, self._rng
        return player

    def __getstate__(self) -> dict[str, Any]:
        return {"runtime": self._runtime, "state": self._state, "rng": copy.deepcopy(self._rng)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Agent.__init__(self, state["runtime"])
        self._state, self._rng = state["state"], state["rng"]

    def __repr__(self) -> str:
        needs = [] if self._masks is None else ["needs a mask"]
        if outside := self._manifest.info["outside"]:
            needs.append(f"needs the wrappers {outside}")
        text = ", ".join([f"{self.observation_space} -> {self.action_space}", *needs])
        return f"Agent({_config.printable(' '.join(text.split()))})"


def _refuse_illegal(flags: np.ndarray, has_structure: bool) -> None:
    if not flags.any():
        return
    row = f"In row {flags.argmax()}: " if len(flags) > 1 else ""
    if has_structure:
        raise ValueError(
            f"{row}The policy has found no legal action. The mask and the elements must leave each "
            "choice an option, and distinct= one for each of its choices. The mask of a Sequence "
            "needs a row for each element."
        )
    raise ValueError(
        f"{row}The policy chooses an element that does not exist. A mask must leave selects= an "
        "element, and only SpecPolicy and ActionHead know to avoid padding."
    )


def _checked_episode_starts(given: object, size: int) -> np.ndarray | None:
    if given is None:
        return None
    with _tree.at((EPISODE_START,)):
        starts = np.atleast_1d(as_array(given))
        check_shape(starts.shape, (size,))
        return convert(starts, BOOL, "flags of 0 and 1")


class ActionBuilder:
    """Builds the environment's actions from a program's outputs, in the manifest's order."""

    def __init__(self, side: Side) -> None:
        self._space, self._has_branches = side.space, bool(side.host)
        self._expanded = expanded_spaces(side.space)
        self._ports = {path: (n, port.dtype) for n, (path, port) in enumerate(side.ports.items())}
        # The outputs of whole numbers, with the value by which each says that there is no action.
        self._no_action = {
            path: mark
            for path, port in side.ports.items()
            if (mark := no_action(port.dtype, _tree.get(self._expanded, path))) is not None
            and port.dtype.kind != "f"
        }
        self._boxes = {
            path for path, leaf in _tree.leaves(self._expanded) if isinstance(leaf, spaces.Box)
        }
        # The Boxes whose dtype is wider than their output, as a portable file has no float64.
        self._wider_boxes = {
            path: leaf
            for path, leaf in _tree.leaves(self._expanded)
            if path in self._boxes and leaf.dtype != side.ports[path].dtype
        }

    def one(self, outputs: Sequence[np.ndarray], row: int = 0) -> Value:
        """The action in one row."""
        if () in self._ports:
            return self._leaf(outputs, row, ())
        action = _tree.build(lambda path, _: self._leaf(outputs, row, path), self._expanded)
        return select_branches(self._space, action) if self._has_branches else action

    def batch(self, outputs: Sequence[np.ndarray]) -> Value:
        """All actions as a Gymnasium batch: arrays, and a tuple for a OneOf or a Sequence."""
        rows: list[Value] = []
        are_finite = all(np.isfinite(outputs[n]).all() for n, _ in self._ports.values())
        marks = self._no_action.items()
        are_finite &= not any((outputs[self._ports[path][0]] == x).any() for path, x in marks)
        if self._has_branches or not are_finite:  # Row by row, an error names its row.
            rows = _tree.each_row(lambda row: self.one(outputs, row), [*range(len(outputs[0]))])

        def column(path: _tree.Path, leaf: Space) -> Value:
            if isinstance(leaf, (spaces.OneOf, spaces.Sequence)):
                return tuple(_tree.get(action, path) for action in rows)
            position, dtype = self._ports[path]
            return self._to_box_dtype(path, outputs[position].view(dtype))

        return _tree.build(column, as_tree(self._space))

    def _leaf(
        self, outputs: Sequence[np.ndarray], row: int, path: _tree.Path
    ) -> np.ndarray | np.generic:
        position, dtype = self._ports[path]
        if path in self._no_action and self._is_marked(outputs[position], row, path):
            raise ValueError(f"Expected {_FINITE}.")
        if path not in self._boxes:
            return outputs[position].view(dtype)[row]  # onnxruntime's int64 is np.longlong.
        x = outputs[position][row, ...]  # A Box of shape () holds arrays, not scalars.
        require_finite(x, _FINITE)
        return self._to_box_dtype(path, x) if self._wider_boxes else x

    def _is_marked(self, output: np.ndarray, row: int, path: _tree.Path) -> bool:
        """A mark fills the whole row, so its first number tells."""
        width = output.size // len(output)
        return width > 0 and output.item(row * width) == self._no_action[path]

    def _to_box_dtype(self, path: _tree.Path, x: np.ndarray) -> np.ndarray:
        """Cast to the Box's dtype and clip, as a bound rounded to float32 may lie outside."""
        box = self._wider_boxes.get(path)
        return x if box is None else np.asarray(x.astype(box.dtype).clip(box.low, box.high))
