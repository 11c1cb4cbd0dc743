"""A model and all its wrappers as one file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from gym_specs._files import write_whole
from gym_specs.agent._internal import MANIFEST, OnnxRuntime, TorchRuntime, require_extra, suffix_of
from gym_specs.convert import from_space
from gym_specs.export._internal import (
    EagerRuntime,
    MaskWays,
    Program,
    Rehearsal,
    as_archive,
    policy_of,
    read_stack,
    trace,
)
from gym_specs.specs._internal import CPU, CategoricalBase, Numeric


def export_agent(
    model: BaseAlgorithm,
    path: str | os.PathLike[str],
    env: gym.Env | VecEnv | None = None,
    *,
    outside: type | None = None,
    ignore: Iterable[type] = (),
) -> None:
    """Write the deterministic policy and all its wrappers as one file, for ``load_agent``.

    The agent takes the bare environment's observation and gives its action. Before the file
    appears, the loaded agent must agree with ``predict`` and the wrappers on sampled observations.
    The environment is never stepped or reset, and no statistics change.

    :param model: a model of SB3 or sb3-contrib.
    :param path: ends in ``.pt2`` for ``torch.export``, or in ``.onnx``.
    :param env: the whole stack of wrappers, by default the model's. A plain ``gymnasium.Env``
        takes the place of those inside the model's ``VecEnv``, as ``SubprocVecEnv`` needs it.
    :param outside: a wrapper class. The agent takes what that wrapper shows, and so reproduces
        only the wrappers outside it.
    :param ignore: wrapper classes that change neither observations nor actions.
    :raises TypeError: for a wrapper that an agent cannot reproduce.
    :raises ValueError: for another suffix, an ``env`` that does not fit the model or has other
        wrappers than its own, statistics that are not those of the training, a policy that torch
        cannot trace, or a failed self-check. After any error, an older file at ``path`` is as it
        was.
    :raises ImportError: for ``.onnx``, if the extra ``onnx`` is not installed.
    """
    file = Path(path).expanduser()
    suffix = suffix_of(file)
    if suffix == ".onnx":
        require_extra("onnx", "onnxscript", "onnxruntime")
    policy = policy_of(model)
    _check_action_space(model.action_space)
    stack = read_stack(model, env, outside, ignore)
    masks = MaskWays.of(policy, stack)
    program = Program(policy, stack, masks)
    rehearsal = Rehearsal(model, stack, masks, program.manifest.observation)
    as_file = _checked_onnx if suffix == ".onnx" else _checked_archive
    write_whole(file, as_file(program, rehearsal))


def _check_action_space(space: gym.Space) -> None:
    spec = from_space(space)
    is_shifted = isinstance(spec, CategoricalBase) and spec._low.any()
    if is_shifted or (isinstance(spec, Numeric) and spec.domain == "discrete"):
        raise ValueError(
            f"SB3 gives actions that are not in {space}: it counts from 0, and takes a Box for "
            "floats. Train on sb3.adapt(env)."
        )


def _checked_archive(program: Program, rehearsal: Rehearsal) -> bytes:
    traced = trace(program, program.example())
    content = as_archive(traced, {MANIFEST: program.manifest.to_json()})
    rehearsal.check_actions(TorchRuntime(content, CPU))
    rehearsal.check_scores(EagerRuntime(program), program.show_scores())
    return content


def _checked_onnx(program: Program, rehearsal: Rehearsal) -> bytes:
    from gym_specs.export._internal import as_model, without_outputs  # They need the extra.

    manifest, example, scores = program.manifest, program.example(), program.show_scores()
    outputs = [*manifest.action.tensors, *manifest.state_outputs, *scores]
    notes = {MANIFEST: manifest.to_json()}
    with_scores = as_model(trace(program, example), list(example), outputs, notes)
    content = without_outputs(with_scores, scores)
    rehearsal.check_actions(_opened(content))
    rehearsal.check_scores(_opened(with_scores), scores)
    return content


def _opened(content: bytes) -> OnnxRuntime:
    try:
        return OnnxRuntime(content, CPU)
    except ValueError as error:
        raise ValueError(
            f"onnxruntime cannot run this policy, so no file was written: {error.__cause__}\n"
            "Export to .pt2, or replace that operation."
        ) from error
