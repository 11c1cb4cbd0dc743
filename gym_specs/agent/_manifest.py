"""The JSON inside an agent's file, which says what its tensors are. It is a stored format."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from reprlib import repr as brief
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from gym_specs import _tree
from gym_specs._arrays import BOOL, Shape
from gym_specs._files import refuse_newer
from gym_specs._host._spaces import Config, key_from_config, space_from_config
from gym_specs._host._structure import Structure

FORMAT = "gym-specs-agent"
# A file has the lowest version that can hold it: 0.2.0 reads version 1, and 0.3.0 version 2.
VERSION = 3

MASK, NOISE, EPISODE_START, CHOOSES_PADDING = "mask", "noise", "episode_start", "chooses_padding"
_HOST_STEPS = ("TextIds", "Tokenize", "Pad", "OpenBranches", "OpenSequence")


class Port(NamedTuple):
    """An input or an output of the program, without its batch axis."""

    name: str
    shape: Shape
    dtype: np.dtype

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> Port:
        return Port(config["name"], tuple(config["shape"]), np.dtype(config["dtype"]))

    def to_config(self) -> Config:
        return {"name": self.name, "shape": list(self.shape), "dtype": self.dtype.name}

    def zeros(self, rows: int) -> np.ndarray:
        return np.zeros((rows, *self.shape), self.dtype)


class Side(NamedTuple):
    """The observation side or the action side of an agent: its space and its tensors.

    :ivar space: the environment's own space.
    :ivar host: for each leaf that is not an array, the parameters of the step that converts it.
    :ivar ports: the tensors, by their paths in the value after those steps.
    :ivar exact: the names of the ports whose values must fit float32 exactly, because the scaler
        would magnify a rounding error.
    :ivar filled: for the name of a port, those of "nan", "inf" and "-inf" that it may hold.
    """

    space: Space
    host: Mapping[_tree.Path, Config]
    ports: Mapping[_tree.Path, Port]
    exact: Sequence[str]
    filled: Mapping[str, Sequence[str]]

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> Side:
        host = {}
        for entry in config["host"]:
            if (kind := entry["step"]["type"]) not in _HOST_STEPS:
                raise ValueError(f"Unknown step {kind!r}. A newer gym-specs may have written it.")
            host[_path(entry["path"])] = entry["step"]["params"]
        ports = {_path(entry["path"]): Port.from_config(entry) for entry in config["tensors"]}
        space = space_from_config(config["spec"])
        return Side(space, host, ports, config.get("exact", ()), config.get("filled", {}))


def no_action(dtype: np.dtype, space: Space) -> float | None:
    """What fills an output whose scores have overflowed. None if its space has every value."""
    if dtype.kind not in "iu":
        return np.nan if dtype.kind == "f" else None
    limits = np.iinfo(dtype)
    mark = limits.min if dtype.kind == "i" else limits.max
    if isinstance(space, spaces.Box):
        ends = [space.low, space.high]
    elif isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        ends = [space.start, space.start + (sizes - 1)]
    else:
        ends = []
    return None if any(np.any(end == mark) for end in ends) else mark


class Mask(NamedTuple):
    """The action mask input of an agent that was trained with masks.

    :ivar space: the actions for which the environment gives its masks.
    :ivar key: the path at which the observation holds the mask, or None.
    :ivar source: the name of the method or of the key of ``info`` that gave it, if that is known.
    :ivar is_loose: whether it went straight to MaskablePPO, which takes any numbers in any shape.
    """

    port: Port
    space: Space
    key: _tree.Path | None
    source: str | None
    is_loose: bool

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> Mask:
        key = None if config["key"] is None else _path(config["key"])
        space = space_from_config(config["spec"])
        source, is_loose = config.get("source"), config.get("loose", False)
        return Mask(Port.from_config(config), space, key, source, is_loose)


class Manifest(NamedTuple):
    """Describes the inputs and outputs of an agent's program.

    :ivar noise: the input of random numbers, if the agent can sample.
    :ivar checks_padding: whether an extra output flags a choice of padding, or an action that its
        structure forbids.
    :ivar weights: the path of the action's Box that sums to 1, if it has one.
    :ivar is_portable: whether it takes one row at a time, and no float64.
    """

    observation: Side
    action: Side
    mask: Mask | None
    states: tuple[Port, ...]
    noise: Port | None
    checks_padding: bool
    is_portable: bool
    info: Config
    structure: Structure | None = None
    weights: _tree.Path | None = None

    @property
    def inputs(self) -> list[Port]:
        """The inputs in the order of the export, which torch may insist on."""
        ports = list(self.observation.ports.values())
        if self.mask is not None:
            ports.append(self.mask.port)
        if self.noise is not None:
            ports.append(self.noise)
        if self.states:
            ports += [*self.states, Port(EPISODE_START, (), BOOL)]
        return ports

    @property
    def outputs(self) -> list[Port]:
        """The action's tensors, then the next states, then the padding flag if there is one."""
        next_states = [state._replace(name=f"next_{state.name}") for state in self.states]
        flags = [Port(CHOOSES_PADDING, (), BOOL)] if self.checks_padding else []
        return [*self.action.ports.values(), *next_states, *flags]

    @staticmethod
    def from_json(text: str | None) -> Manifest:
        """Parse a manifest. ``text`` is None for a file without one, which is an error."""
        if text is None:
            raise ValueError(
                "It has no manifest, so sb3.export_agent did not write it. A file of "
                "export_policy opens with torch.export.load."
            )
        try:
            content = json.loads(text)
            _check_version(content["format"], content["version"])
            return Manifest(
                Side.from_config(content["observation"]),
                Side.from_config(content["action"]),
                None if content["mask"] is None else Mask.from_config(content["mask"]),
                tuple(map(Port.from_config, content["states"])),
                Port.from_config(content["noise"]) if "noise" in content else None,
                content.get(CHOOSES_PADDING, False),
                content.get("portable", False),
                _unknown_info() | content.get("info", {}),
                Structure.from_config(content["structure"]) if "structure" in content else None,
                _path(content["weights"]) if "weights" in content else None,
            )
        except (json.JSONDecodeError, LookupError, TypeError, AssertionError) as error:
            raise ValueError(f"Its manifest is damaged: {error!r}. Export it again.") from error


def _unknown_info() -> Config:
    """The defaults for keys that a file's ``info`` lacks."""
    return {
        "env_id": None,
        "env_had_arguments": False,
        "algorithm": None,
        "versions": {},
        "reproduced": [],
        "outside": [],
        "ignored": [],
    }


def _check_version(kind: object, version: object) -> None:
    if kind != FORMAT or type(version) is not int or version < 1:
        raise ValueError(
            f"Its manifest must have the format {FORMAT!r} and a version from 1 up, got "
            f"{brief(kind)} and {brief(version)}."
        )
    refuse_newer(version, VERSION)


def _path(keys: Sequence[Any]) -> _tree.Path:
    return tuple(map(key_from_config, keys))
