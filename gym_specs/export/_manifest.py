"""Writes the manifest that ``agent/_manifest.py`` reads."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile

import gymnasium as gym
import torch

from gym_specs import _tree
from gym_specs._arrays import BOOL, FLOAT32, FLOAT64
from gym_specs._host._spaces import Config
from gym_specs._tensors import NUMPY_DTYPES
from gym_specs.agent._internal import FORMAT, MASK, NOISE, VERSION, ObservationReader, Port, Side
from gym_specs.convert._internal import spec_to_config
from gym_specs.export._pipelines import Pipelines
from gym_specs.export._precision import coarse_leaves
from gym_specs.pipeline import Leafwise, Pipeline, Step
from gym_specs.pipeline.padding import Pad
from gym_specs.pretrained._internal import Tokenize, models_in
from gym_specs.specs import Spec
from gym_specs.stack import Stack

_LIBRARIES = ("gym_specs", "gymnasium", "numpy", "torch", "stable_baselines3", "sb3_contrib")


@dataclass(frozen=True)
class SpecSide:
    """The observation or the action, and the tensors that stand for it in the file.

    :ivar spec: the environment's own values.
    :ivar host: the step of each leaf that is no array, which is done outside the graph.
    :ivar tensors: by name, the path of each tensor in the value that ``host`` encodes.
    :ivar filled: by name, those of "nan", "inf" and "-inf" that a tensor may hold.
    """

    spec: Spec
    host: Leafwise
    tensors: Mapping[str, _tree.Path]
    # A default of the class, which pickles of 0.3.0 lack.
    filled: Mapping[str, list[str]] | None = None

    def tensor_specs(self) -> dict[str, Spec]:
        """The spec of each tensor, without the batch axis."""
        form = self.host.output_spec(self.spec)
        return {name: _tree.get(form, path) for name, path in self.tensors.items()}

    @property
    def padding(self) -> Leafwise:
        """The steps of ``host`` that pad, and so can be undone."""
        return Leafwise({p: step for p, step in self.host.steps.items() if isinstance(step, Pad)})

    def reader(self) -> ObservationReader:
        """What an agent would check and convert these values with."""
        return ObservationReader(Side.from_config(self.to_config()))

    def to_config(self, is_portable: bool = False) -> Config:
        tensors = []
        for name, leaf in self.tensor_specs().items():
            port = Port(name, leaf._shape, NUMPY_DTYPES[leaf._dtype])
            tensors.append({**port_config(port, is_portable), "path": self.tensors[name]})
        host = [
            {"path": path, "step": _host_config(step)} for path, step in self.host.steps.items()
        ]
        filled = {"filled": self.filled} if self.filled else {}
        return {"spec": spec_to_config(self.spec), "host": host, "tensors": tensors, **filled}


def _host_config(step: Step) -> Config:
    """An agent has no other file from which to read a tokenizer."""
    config = step.to_config()
    if isinstance(step, Tokenize):
        config["params"]["tokenizer"] = step.tokenizer
    return config


def port_config(port: Port, is_portable: bool) -> Config:
    """A portable file has float32 in the place of float64."""
    return (
        port._replace(dtype=FLOAT32) if is_portable and port.dtype == FLOAT64 else port
    ).to_config()


def exact_inputs(side: SpecSide, pipelines: Pipelines) -> list[str]:
    """The float32 inputs that a wrapper would have got as float64, with another result."""
    if pipelines.starts_narrow:
        return []
    inside = takewhile(lambda entry: not entry.narrows, pipelines.entries)
    steps = [step for entry in inside for step in entry.observation_steps]
    coarse, leaves = coarse_leaves(Pipeline(side.spec, steps)), side.tensor_specs()
    return [
        n for n, path in side.tensors.items() if path in coarse and leaves[n].dtype is torch.float32
    ]


def mask_config(pipelines: Pipelines) -> Config | None:
    """The form and the source of the mask that an agent takes, if it takes one."""
    if (mask := pipelines.mask) is None:
        return None
    return {
        **Port(MASK, (mask.width,), BOOL).to_config(),
        "spec": spec_to_config(mask.spec),
        "key": pipelines.mask_key,
        "source": mask.source,
        "loose": pipelines.shown_mask is None and not mask.is_checked,
    }


def info_of(stack: Stack, algorithm: str) -> Config:
    """Where an agent comes from, with no path and no argument. Wrappers go from the inside out."""
    loaded = {name: sys.modules.get(name) for name in _LIBRARIES}
    inside = stack.up_to(stack.start).layers
    steps = (step for layer in stack.wrappers for step in layer.entry.observation_steps)
    pretrained = sorted({model.name for model in models_in(steps)})
    return {
        **({"pretrained": pretrained} if pretrained else {}),
        **_environment(stack),
        "algorithm": algorithm,
        "versions": {name: str(module.__version__) for name, module in loaded.items() if module},
        "reproduced": [layer.name for layer in stack.wrappers if layer.converts],
        "outside": [w.name for w in inside if w.converts or (w.is_wrapper and w is stack.start)],
        "ignored": [layer.name for layer in stack.wrappers if layer.is_ignored],
    }


def _environment(stack: Stack) -> Config:
    bare, *wrappers = (layer.env for layer in stack.layers)
    spec = vars(bare).get("spec")
    if not isinstance(spec, gym.envs.registration.EnvSpec):
        return {"env_id": None, "env_had_arguments": False}
    given = {**spec.kwargs}
    env_id = spec.id
    # The agent holds the wrappers that these ids add, and so plays the id beneath.
    if str(spec.entry_point).startswith("gym_specs.registration:"):
        env_id = given.pop("base_id").rpartition(":")[2]
        given.pop("discretize", None)
        given.pop("scale", None)
    elif getattr(spec.entry_point, "__module__", None) == "rl_zoo3.import_envs":
        env_id = env_id.replace("NoVel", "")
    for name in ("render_mode", "num_envs", "vectorization_mode"):
        given.pop(name, None)
    limits = {vars(wrapper).get("_max_episode_steps") for wrapper in wrappers}
    limits.add(given.pop("max_episode_steps", None))  # make_vec hands it to a native batch.
    usual = gym.registry.get(env_id, spec)
    differs = any(repr(value) != repr(usual.kwargs.get(name)) for name, value in given.items())
    differs |= bool(limits - {None, usual.max_episode_steps})
    return {"env_id": env_id, "env_had_arguments": differs}


def manifest_text(content: Config) -> str:
    """The lowest version that can hold this content."""
    version = 2 if NOISE in content or "portable" in content else 1
    if content.keys() & {"structure", "weights"} or _needs_new_reader(content["observation"]):
        version = VERSION
    return json.dumps({"format": FORMAT, "version": version, **content})


def _needs_new_reader(observation: Config) -> bool:
    """Whether the agent has a tokenizer, or must let NaN into a padded value."""
    steps = {tuple(entry["path"]): entry["step"]["type"] for entry in observation["host"]}
    filled = (
        x["path"] for x in observation["tensors"] if x["name"] in observation.get("filled", ())
    )
    has_padded_gaps = any(tuple(path[: len(above)]) == above for path in filled for above in steps)
    return has_padded_gaps or Tokenize.__name__ in steps.values()
