"""A policy and all its wrappers as one file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import GrayscaleObservation
from torch import nn

from gym_specs import _config, _tree
from gym_specs._files import write_atomically
from gym_specs.agent._internal import MANIFEST, OnnxRuntime, TorchRuntime, require_extra, suffix_of
from gym_specs.convert import from_space
from gym_specs.convert._internal import AnyEnv, is_sb3, single_action_space
from gym_specs.export._fit import (
    check_as_trained,
    check_parts_fit,
    check_scaling_is_kept,
    fitted_to,
)
from gym_specs.export._manifest import info_of
from gym_specs.export._meanings import meanings_in_network
from gym_specs.export._pipelines import Pipelines
from gym_specs.export._policy import ModulePredictor, Predictor
from gym_specs.export._program import Form, Program
from gym_specs.export._reading import StrictReader
from gym_specs.export._registered import MapObservations
from gym_specs.export._sb3_policy import Sb3Predictor
from gym_specs.export._self_check import EagerRuntime, SelfCheck
from gym_specs.export._tracing import as_archive, trace, uncompiled
from gym_specs.specs._internal import CRITIC_ONLY, CategoricalBase, Numeric
from gym_specs.stack import Stack, Training


def export_agent(
    actor: nn.Module,
    path: str | os.PathLike[str],
    env: AnyEnv,
    *,
    outside: type | None = None,
    ignore: Iterable[type] = (),
    portable: bool = False,
    stochastic: bool = False,
    as_trained: bool = True,
) -> None:
    """Write any torch module and all the wrappers of its environment as one file.

    :func:`load_agent` opens it. The agent takes the bare environment's observation and gives its
    action. Before the file appears, the loaded agent must agree with the module and the wrappers
    on sampled observations. The environment is never stepped or reset, and no statistics change.

    :param actor: a module that takes a batch of what ``env`` shows, as tensors in the dtypes of its
        space. It returns a batch of actions, or a ``Distribution`` whose mode is taken. A Box
        action is clipped to its bounds. A copy is exported, in evaluation mode. A bare policy of
        SB3 works too.
    :param path: ends in ``.pt2`` for ``torch.export``, or in ``.onnx``.
    :param env: the whole stack of wrappers that the actor was trained behind, with their
        statistics: a ``gymnasium.Env``, a batch, or a ``VecEnv`` of SB3. The agent takes one
        environment's observation.
    :param outside: a wrapper class. The agent takes what that wrapper shows, and so reproduces
        only the wrappers outside it.
    :param ignore: wrapper classes that change neither observations nor actions.
    :param portable: write an ``.onnx`` that old runtimes and compilers take: opset 18, one row at a
        time, static shapes and no float64.
    :param stochastic: add the input ``noise``, with which the agent can sample its actions.
    :param as_trained: for a policy of SB3, as in :func:`gym_specs.sb3.export_agent`.
    :raises TypeError: for a wrapper that an agent cannot reproduce, or an actor that returns
        something else.
    :raises ValueError: for another suffix, actions that are not those of ``env``, a module that
        torch cannot trace, or a failed self-check. An older file at ``path`` is then as it was.
    :raises ImportError: for ``.onnx``, if the extra ``onnx`` is not installed.
    """
    target = Target.checked(path, portable, stochastic)
    if not isinstance(actor, nn.Module):
        is_model = is_sb3(actor, "BaseAlgorithm")
        advice = "Use sb3.export_agent." if is_model else "Make it the forward of one."
        raise TypeError(f"The actor must be an nn.Module, got {type(actor).__name__}. {advice}")
    reader = StrictReader(outside, ignore)
    stack = reader.read(env)
    if is_sb3(uncompiled(actor), "BasePolicy"):
        policy: Any = uncompiled(actor)
        check_action_space(policy.action_space)
        predictor: Predictor = Sb3Predictor(policy)
        pipelines = fitted_to(policy, stack, predictor.takes_mask)
        check_scaling_is_kept(policy.observation_space, stack)
        if _config.flag("as_trained", as_trained):
            check_as_trained(Training.noted_in(vars(policy)), stack, reader.ignore)
    else:
        check_parts_fit(actor, stack)
        predictor, pipelines = ModulePredictor(actor, single_action_space(env)), Pipelines.of(stack)
    write_agent(predictor, stack, pipelines, target)


class Target(NamedTuple):
    """Where an agent goes, and in which form."""

    file: Path
    form: Form

    @staticmethod
    def checked(path: str | os.PathLike[str], portable: bool, stochastic: bool) -> Target:
        """The target, if such a file can be written here."""
        form = Form(_config.flag("portable", portable), _config.flag("stochastic", stochastic))
        target = Target(Path(path).expanduser(), form)
        if target.is_onnx:
            require_extra("onnx", "onnxscript", "onnxruntime")
        elif portable:
            raise ValueError(f"portable=True writes an .onnx, got {target.file.name!r}. Rename it.")
        return target

    @property
    def is_onnx(self) -> bool:
        return suffix_of(self.file) == ".onnx"


def write_agent(predictor: Predictor, stack: Stack, pipelines: Pipelines, target: Target) -> None:
    """Trace, check and write."""
    pipelines = pipelines.with_meanings(meanings_in_network(predictor.network))
    pipelines = pipelines.without_keys(predictor.unread_keys)
    if any(leaf.meta.get(CRITIC_ONLY) for _, leaf in _tree.leaves(pipelines.observations.target)):
        raise ValueError(
            "This policy acts on the game's state, which an agent is not given. With state=True, "
            "train sb3.SpecPolicy, which shows that to its critic alone."
        )
    if target.form.is_portable and any(
        isinstance(w.env, GrayscaleObservation) for w in stack.wrappers
    ):
        raise ValueError(
            "portable=True has no float64, whose rounding decides the grey levels of "
            "GrayscaleObservation. Pass outside=GrayscaleObservation, or leave that option out."
        )
    for step in pipelines.observations.steps if target.form.is_portable else ():
        if isinstance(step, MapObservations):
            step.check_in_float32()
    check, info = SelfCheck(predictor, pipelines, target.form), info_of(stack, predictor.name)
    program = Program(predictor.actor(), pipelines, check.first_observation, target.form, info)
    if target.is_onnx:
        write_atomically(target.file, _checked_onnx(program, check, target.form.is_portable))
    else:
        write_atomically(target.file, _checked_archive(program, check))


def check_action_space(space: gym.Space) -> None:
    """Refuse a space whose members a policy of SB3 does not give."""
    spec = from_space(space)
    is_shifted = isinstance(spec, CategoricalBase) and spec._low.any()
    if is_shifted or (isinstance(spec, Numeric) and spec.domain == "discrete"):
        raise ValueError(
            f"SB3 gives actions that are not in {space}: it counts from 0, and takes a Box for "
            "floats. Train on sb3.adapt(env)."
        )


def _checked_archive(program: Program, check: SelfCheck) -> bytes:
    traced = trace(program, program.example())
    content = as_archive(traced, {MANIFEST: program.manifest_text})
    check.check_actions(TorchRuntime(content, "cpu"))
    check.check_scores(EagerRuntime(program), program.show_scores())
    return content


def _checked_onnx(program: Program, check: SelfCheck, is_portable: bool) -> bytes:
    from gym_specs.export._onnx import as_model, finished  # They need the extra.

    example, scores = program.example(), program.show_scores()
    outputs = [*(port.name for port in program.manifest.outputs), *scores]
    traced = trace(program, example, is_static=is_portable)
    with_scores = as_model(traced, list(example), outputs, program.manifest_text, is_portable)
    content = finished(with_scores, scores, is_portable)
    try:
        check.check_actions(_opened(content))
        check.check_scores(_opened(with_scores), scores)
    except ValueError as error:
        ports = (*program.manifest.inputs, *program.manifest.outputs)
        if halves := [port.name for port in ports if port.dtype == np.float16]:
            raise ValueError(
                f"The self-check failed, so no file was written: {halves} are float16, which "
                "onnxruntime rounds otherwise. Export to .pt2, or declare them as float32."
            ) from error
        raise
    return content


def _opened(content: bytes) -> OnnxRuntime:
    try:
        return OnnxRuntime(content, "cpu")
    except ValueError as error:
        raise ValueError(
            f"onnxruntime cannot run this policy, so no file was written: {error.__cause__}\n"
            "Export to .pt2, or replace that operation."
        ) from error
