"""The JSON inside an agent's file, which says what its tensors are. It is a stored format."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from reprlib import repr as brief
from typing import Any

import numpy as np

from gym_specs import _tree
from gym_specs._arrays import NUMPY_DTYPES
from gym_specs._files import refuse_newer
from gym_specs._tree import Key
from gym_specs.convert._internal import Config, spec_from_config, spec_to_config
from gym_specs.pipeline import Leafwise, Step
from gym_specs.specs import Spec

FORMAT = "gym-specs-agent"
VERSION = 1

MASK, EPISODE_START = "mask", "episode_start"


@dataclass(frozen=True)
class Side:
    """The observation or the action, and the tensors that stand for it in the file.

    :ivar spec: the environment's own values.
    :ivar host: the step of each leaf that is no array, which is done outside the graph.
    :ivar tensors: by name, the path of each tensor in the value that ``host`` encodes.
    """

    spec: Spec
    host: Leafwise
    tensors: Mapping[str, _tree.Path]

    def tensor_specs(self) -> dict[str, Spec]:
        """The spec of each tensor, without the batch axis."""
        form = self.host.output_spec(self.spec)
        return {name: _tree.get(form, path) for name, path in self.tensors.items()}

    def to_config(self) -> Config:
        tensors = [
            {**_layout(name, leaf.shape, NUMPY_DTYPES[leaf._dtype]), "path": self.tensors[name]}
            for name, leaf in self.tensor_specs().items()
        ]
        host = [{"path": path, "step": step.to_config()} for path, step in self.host.steps.items()]
        return {"spec": spec_to_config(self.spec), "host": host, "tensors": tensors}

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> Side:
        host = {_path(entry["path"]): Step.from_config(entry["step"]) for entry in config["host"]}
        tensors = {entry["name"]: _path(entry["path"]) for entry in config["tensors"]}
        return Side(spec_from_config(config["spec"]), Leafwise(host), tensors)


@dataclass(frozen=True)
class Mask:
    """The action mask of an agent that obeys one.

    :ivar spec: the actions for which the environment gives its masks.
    :ivar width: the number of flags in the flat form.
    :ivar key: the path at which the observation holds the mask, or None.
    """

    spec: Spec
    width: int
    key: _tree.Path | None

    def to_config(self) -> Config:
        layout = _layout(MASK, (self.width,), np.dtype(bool))
        return {**layout, "spec": spec_to_config(self.spec), "key": self.key}

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> Mask:
        key = None if config["key"] is None else _path(config["key"])
        return Mask(spec_from_config(config["spec"]), config["shape"][0], key)


@dataclass(frozen=True)
class Manifest:
    """All that a caller must know about an agent's program.

    :ivar states: for one environment, each ``state/i`` filled with zeros.
    """

    observation: Side
    action: Side
    mask: Mask | None
    states: tuple[np.ndarray, ...]

    @property
    def state_inputs(self) -> list[str]:
        return [f"state/{i}" for i in range(len(self.states))]

    @property
    def state_outputs(self) -> list[str]:
        return [f"next_state/{i}" for i in range(len(self.states))]

    def to_json(self) -> str:
        states = zip(self.state_inputs, self.states, strict=True)
        content = {
            "format": FORMAT,
            "version": VERSION,
            "observation": self.observation.to_config(),
            "action": self.action.to_config(),
            "mask": None if self.mask is None else self.mask.to_config(),
            "states": [_layout(name, state.shape, state.dtype) for name, state in states],
        }
        return json.dumps(content)

    @staticmethod
    def from_json(text: str | None) -> Manifest:
        """The manifest in a file's text, which is None if the file has none."""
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
                tuple(np.zeros(state["shape"], state["dtype"]) for state in content["states"]),
            )
        except (json.JSONDecodeError, LookupError, TypeError) as error:
            raise ValueError(f"Its manifest is damaged: {error!r}. Export it again.") from error


def _check_version(kind: object, version: object) -> None:
    if kind != FORMAT or type(version) is not int or version < 1:
        raise ValueError(
            f"Its manifest must have the format {FORMAT!r} and a version from 1 up, got "
            f"{brief(kind)} and {brief(version)}."
        )
    refuse_newer(version, VERSION)


def _layout(name: str, shape: tuple[int, ...], dtype: np.dtype) -> Config:
    return {"name": name, "shape": list(shape), "dtype": dtype.name}


def _path(keys: list[Key]) -> _tree.Path:
    return tuple(_path(key) if isinstance(key, list) else key for key in keys)
