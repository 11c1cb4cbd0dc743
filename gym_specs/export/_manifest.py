"""Writes the manifest that ``agent/_manifest.py`` reads."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile

import torch

from gym_specs import _tree
from gym_specs._arrays import FLOAT32, FLOAT64
from gym_specs._host._spaces import Config
from gym_specs._tensors import NUMPY_DTYPES
from gym_specs.agent._internal import FORMAT, NOISE, VERSION, ObservationReader, Port, Side
from gym_specs.convert._internal import spec_to_config
from gym_specs.export._precision import coarse_leaves
from gym_specs.export._stack import Stack
from gym_specs.pipeline import Leafwise, Pipeline
from gym_specs.specs import Spec


@dataclass(frozen=True)
class SpecSide:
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

    def reader(self) -> ObservationReader:
        """What an agent would check and convert these values with."""
        return ObservationReader(Side.from_config(self.to_config()))

    def to_config(self, is_portable: bool = False) -> Config:
        tensors = []
        for name, leaf in self.tensor_specs().items():
            port = Port(name, leaf._shape, NUMPY_DTYPES[leaf._dtype])
            tensors.append({**port_config(port, is_portable), "path": self.tensors[name]})
        host = [{"path": path, "step": step.to_config()} for path, step in self.host.steps.items()]
        return {"spec": spec_to_config(self.spec), "host": host, "tensors": tensors}


def port_config(port: Port, is_portable: bool) -> Config:
    """A portable file has float32 in the place of float64."""
    return (
        port._replace(dtype=FLOAT32) if is_portable and port.dtype == FLOAT64 else port
    ).to_config()


def exact_inputs(side: SpecSide, stack: Stack) -> list[str]:
    """The float32 inputs that a wrapper would have got as float64, with another result."""
    inside = takewhile(lambda reading: not reading.narrows, stack.readings)
    steps = [step for reading in inside for step in reading.observation_steps]
    coarse, leaves = coarse_leaves(Pipeline(side.spec, steps)), side.tensor_specs()
    return [
        n for n, path in side.tensors.items() if path in coarse and leaves[n].dtype is torch.float32
    ]


def manifest_text(content: Config) -> str:
    """The lowest version that can hold this content."""
    is_new = NOISE in content or "portable" in content
    return json.dumps({"format": FORMAT, "version": VERSION if is_new else 1, **content})
