"""A policy and all its wrappers as one file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium as gym
from torch import nn

from gym_specs._files import write_whole
from gym_specs.agent._internal import MANIFEST, OnnxRuntime, TorchRuntime, require_extra, suffix_of
from gym_specs.convert import from_space
from gym_specs.convert._internal import AnyEnv, is_sb3, single_action_space
from gym_specs.export._checks._rehearsal import EagerRuntime, Rehearsal
from gym_specs.export._files import as_archive, trace
from gym_specs.export._fit import check_parts_fit, check_scaling_is_kept
from gym_specs.export._info import info_of
from gym_specs.export._masks import MaskWays
from gym_specs.export._players._module import ModulePlayer
from gym_specs.export._players._player import Player
from gym_specs.export._players._sb3 import Sb3Player
from gym_specs.export._players._tracing import uncompiled
from gym_specs.export._program import Program
from gym_specs.export._stack import Stack, StackReader, fitted_to, without_keys
from gym_specs.specs._internal import CategoricalBase, Numeric


def export_agent(
    actor: nn.Module,
    path: str | os.PathLike[str],
    env: AnyEnv,
    *,
    outside: type | None = None,
    ignore: Iterable[type] = (),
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
    :raises TypeError: for a wrapper that an agent cannot reproduce, or an actor that returns
        something else.
    :raises ValueError: for another suffix, actions that are not those of ``env``, a module that
        torch cannot trace, or a failed self-check. An older file at ``path`` is then as it was.
    :raises ImportError: for ``.onnx``, if the extra ``onnx`` is not installed.
    """
    file = agent_file(path)
    if not isinstance(actor, nn.Module):
        is_model = is_sb3(actor, "BaseAlgorithm")
        advice = "Use sb3.export_agent." if is_model else "Make it the forward of one."
        raise TypeError(f"The actor must be an nn.Module, got {type(actor).__name__}. {advice}")
    reader = StackReader(outside, ignore)
    stack = reader.read(env)
    if is_sb3(uncompiled(actor), "BasePolicy"):
        policy: Any = uncompiled(actor)
        check_action_space(policy.action_space)
        stack = fitted_to(policy, stack)
        check_scaling_is_kept(policy.observation_space, stack.layers)
        write_agent(Sb3Player(policy), stack, file, reader.ignore)
        return
    check_parts_fit(actor, stack.layers)
    write_agent(ModulePlayer(actor, single_action_space(env)), stack, file, reader.ignore)


def agent_file(path: str | os.PathLike[str]) -> Path:
    """The path of an agent, if its format is one that can be written here."""
    file = Path(path).expanduser()
    if suffix_of(file) == ".onnx":
        require_extra("onnx", "onnxscript", "onnxruntime")
    return file


def write_agent(player: Player, stack: Stack, file: Path, ignore: tuple[type, ...]) -> None:
    """Trace, check and write."""
    stack = without_keys(stack, player.unread_keys)
    masks = MaskWays.of(stack, player.takes_mask)
    program = Program(player.actor(), stack, masks, info_of(stack, player.name, ignore))
    player.check_answer(stack.observations.target)
    rehearsal = Rehearsal(player, stack, masks, program.observation_side)
    as_file = _checked_onnx if suffix_of(file) == ".onnx" else _checked_archive
    write_whole(file, as_file(program, rehearsal))


def check_action_space(space: gym.Space) -> None:
    """Refuse a space whose members a policy of SB3 does not give."""
    spec = from_space(space)
    is_shifted = isinstance(spec, CategoricalBase) and spec._low.any()
    if is_shifted or (isinstance(spec, Numeric) and spec.domain == "discrete"):
        raise ValueError(
            f"SB3 gives actions that are not in {space}: it counts from 0, and takes a Box for "
            "floats. Train on sb3.adapt(env)."
        )


def _checked_archive(program: Program, rehearsal: Rehearsal) -> bytes:
    traced = trace(program, program.example())
    content = as_archive(traced, {MANIFEST: program.manifest_text})
    rehearsal.check_actions(TorchRuntime(content, "cpu"))
    rehearsal.check_scores(EagerRuntime(program), program.show_scores())
    return content


def _checked_onnx(program: Program, rehearsal: Rehearsal) -> bytes:
    from gym_specs.export._onnx import as_model, without_outputs  # They need the extra.

    example, scores = program.example(), program.show_scores()
    outputs = [*(port.name for port in program.manifest.outputs), *scores]
    notes = {MANIFEST: program.manifest_text}
    with_scores = as_model(trace(program, example), list(example), outputs, notes)
    content = without_outputs(with_scores, scores)
    rehearsal.check_actions(_opened(content))
    rehearsal.check_scores(_opened(with_scores), scores)
    return content


def _opened(content: bytes) -> OnnxRuntime:
    try:
        return OnnxRuntime(content, "cpu")
    except ValueError as error:
        raise ValueError(
            f"onnxruntime cannot run this policy, so no file was written: {error.__cause__}\n"
            "Export to .pt2, or replace that operation."
        ) from error
