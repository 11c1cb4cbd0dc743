"""A model and all its wrappers as one file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from gym_specs import _tree
from gym_specs.agent import Agent
from gym_specs.agent._manifest import Side
from gym_specs.agent._runtimes import MANIFEST, RUNTIMES, require_extra, suffix_of
from gym_specs.convert import from_space
from gym_specs.sb3._export_actor import policy_of
from gym_specs.sb3._export_check import check_against_predict, sample
from gym_specs.sb3._export_files import as_archive, trace, write
from gym_specs.sb3._export_masks import MaskWays
from gym_specs.sb3._export_program import Program
from gym_specs.sb3._stack import Stack, read_stack
from gym_specs.specs._categorical import CategoricalBase
from gym_specs.specs._numeric import Numeric

# The lengths of the episodes that the self-check makes up.
_EPISODES = (12, 8, 4)


def export_agent(
    model: BaseAlgorithm,
    path: str | os.PathLike[str],
    env: gym.Env[Any, Any] | VecEnv | None = None,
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
    :raises ValueError: for another suffix, an ``env`` that does not fit the model, statistics
        that are not those of the training, a policy that torch cannot trace, or a failed
        self-check. After any error, an older file at ``path`` is as it was.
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
    content = _as_file(program, suffix)
    agent = Agent(RUNTIMES[suffix](content, torch.device("cpu")))
    moments = _made_up_episodes(program.manifest.observation, masks)
    play_model = partial(_play_model, stack, masks, moments)
    check_against_predict(_play_agent(agent, moments), model, play_model)
    write(file, content)


def _check_action_space(space: gym.Space[Any]) -> None:
    spec = from_space(space)
    is_shifted = isinstance(spec, CategoricalBase) and spec._low.any()
    if is_shifted or (isinstance(spec, Numeric) and spec.domain == "discrete"):
        raise ValueError(
            f"SB3 gives actions that are not in {space}: it counts from 0, and takes a Box for "
            "floats. Train on sb3.adapt(env)."
        )


def _as_file(program: Program, suffix: str) -> bytes:
    example, manifest = program.example(), program.manifest
    traced, notes = trace(program, example), {MANIFEST: manifest.to_json()}
    if suffix == ".pt2":
        return as_archive(traced, notes)
    from gym_specs.sb3._export_onnx import as_model  # It needs the extra.

    outputs = [*manifest.action.tensors, *manifest.state_outputs]
    return as_model(traced, list(example), outputs, notes)


class _Moment(NamedTuple):
    """One step of a made-up episode."""

    observation: Any
    mask: np.ndarray | None
    is_first: bool


def _made_up_episodes(side: Side, masks: MaskWays | None) -> list[_Moment]:
    rng = np.random.default_rng(0)
    return [
        _Moment(
            sample(side.spec, rng, side.host.steps),
            None if masks is None else masks.start.sample(rng),
            step == 0,
        )
        for length in _EPISODES
        for step in range(length)
    ]


def _play_agent(agent: Agent, moments: list[_Moment]) -> list[Any]:
    actions = []
    for observation, mask, is_first in moments:
        if is_first:
            agent.reset()
        try:
            actions.append(agent(observation, mask))
        except Exception as error:
            raise ValueError(
                "The self-check failed, so no file was written: the export refuses a sampled "
                f"observation. Look for NaN in the weights and the statistics. The cause: {error}"
            ) from error
    return actions


def _play_model(
    stack: Stack, masks: MaskWays | None, moments: list[_Moment], model: BaseAlgorithm
) -> list[Any]:
    """The actions that the bare environment would get from the wrappers and ``predict``."""
    actions, state = [], None
    for observation, mask, is_first in moments:
        options: dict[str, Any] = {"deterministic": True}
        if masks is not None and masks.to_policy is not None:
            options["action_masks"] = masks.to_policy.translate(mask)[None]
        for reading in stack.readings:
            if masks is not None and reading.set_mask is not None:
                reading.set_mask(masks.start.translate(mask))
            observation = reading.observe(observation, is_first)
        batch = _tree.build(lambda _, leaf: np.asarray(leaf)[None], observation)
        chosen, state = model.predict(batch, state, np.array([is_first]), **options)
        action = chosen[0]
        for reading in reversed(stack.readings):
            action = reading.act(action)
        actions.append(action)
    return actions
