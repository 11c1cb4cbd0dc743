"""What an agent's file holds. Only its manifest is read."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from gym_specs._host._spaces import Config
from gym_specs.agent._internal import Manifest, manifest_of

_FLAGS = {"needs_mask": "Needs a mask", "stochastic": "Can sample", "portable": "Portable"}
_LISTS = {
    "reproduced": "Wrappers in the file",
    "outside": "Wrappers that the environment needs",
    "ignored": "Wrappers that were ignored",
    "pretrained": "Pretrained models in the file",
}


def describe_file(path: Path) -> Config:
    """The agent's ``info``, its spaces and its tensors, as JSON data."""
    try:
        manifest = Manifest.from_json(manifest_of(path))
    except ValueError as error:
        raise ValueError(f"Cannot read the agent {str(path)!r}. {error}") from error
    return {
        **manifest.info,
        "observation_space": " ".join(str(manifest.observation.space).split()),
        "action_space": " ".join(str(manifest.action.space).split()),
        "needs_mask": manifest.mask is not None,
        "stochastic": manifest.noise is not None,
        "portable": manifest.is_portable,
        "inputs": [port.to_config() for port in manifest.inputs],
        "outputs": [port.to_config() for port in manifest.outputs],
    }


def lines_of(report: Config) -> Iterator[str]:
    """The report for people."""
    arguments = ", with arguments of its own" if report["env_had_arguments"] else ""
    yield f"Environment: {report['env_id'] or 'unknown'}{arguments}"
    yield f"Algorithm: {report['algorithm'] or 'unknown'}"
    yield f"Observation: {report['observation_space']}"
    yield f"Action: {report['action_space']}"
    for key, title in _FLAGS.items():
        yield f"{title}: {'yes' if report[key] else 'no'}"
    for key, title in _LISTS.items():
        if report.get(key):
            yield f"{title}: {', '.join(report[key])}"
    for key in ("inputs", "outputs"):
        yield f"{key.capitalize()}, after the batch axis:"
        for port in report[key]:
            yield f"  {port['name']}: {port['dtype']} {tuple(port['shape'])}"
    if report["versions"]:
        yield f"Written with: {', '.join(f'{name} {n}' for name, n in report['versions'].items())}"
