"""Writes the manifest that ``agent/_manifest.py`` reads."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gym_specs import _tree
from gym_specs._host._spaces import Config
from gym_specs._tensors import NUMPY_DTYPES
from gym_specs.agent._internal import FORMAT, VERSION, Port
from gym_specs.convert._internal import spec_to_config
from gym_specs.pipeline import Leafwise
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

    def to_config(self) -> Config:
        tensors = []
        for name, leaf in self.tensor_specs().items():
            port = Port(name, leaf._shape, NUMPY_DTYPES[leaf._dtype])
            tensors.append({**port.to_config(), "path": self.tensors[name]})
        host = [{"path": path, "step": step.to_config()} for path, step in self.host.steps.items()]
        return {"spec": spec_to_config(self.spec), "host": host, "tensors": tensors}


def manifest_text(
    observation: SpecSide,
    action: SpecSide,
    mask: Config | None,
    states: Sequence[Port],
    info: Config,
) -> str:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "observation": observation.to_config(),
        "action": action.to_config(),
        "mask": mask,
        "states": [state.to_config() for state in states],
        "info": info,
    }
    return json.dumps(content)
