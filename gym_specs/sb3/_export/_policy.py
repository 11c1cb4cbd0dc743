"""A policy as one program that runs with torch alone."""

from __future__ import annotations

import copy
import io
import os
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecFrameStack
from torch import Tensor, nn

from gym_specs import _config, _tree, specs
from gym_specs._arrays import Array, as_array, as_tensor, library, stack_rows
from gym_specs._files import write_whole
from gym_specs._tree import Function, Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import layers
from gym_specs.discretize import ActionDiscretizer
from gym_specs.discretize._internal import draws_at_random
from gym_specs.export._internal import (
    EXAMPLE_BATCH,
    Player,
    Question,
    Sb3Player,
    as_archive,
    check_against_predict,
    draw_where_defined,
    sample,
    stackers_of,
    trace,
)
from gym_specs.nn._internal import without_dropped
from gym_specs.pipeline import take_routes
from gym_specs.sb3._export._agent import player_of
from gym_specs.sb3._export._warnings import refuse_scaling_twice, warn_of_what_is_left_out
from gym_specs.scalers import DictObservationScaler, ObservationScaler
from gym_specs.specs import Spec
from gym_specs.wrappers._internal import action_pipeline

_SAMPLES = 24


def export_policy(
    model: BaseAlgorithm,
    path: str | os.PathLike[str] | IO[bytes],
    discretizer: ActionDiscretizer | None = None,
    *,
    scaler: ObservationScaler | None = None,
) -> None:
    """Write the deterministic policy alone as a ``torch.export`` program.

    ``torch.export.load(path).module()`` takes a batch of any size on the CPU, as tensors of the
    shapes and dtypes of ``model.observation_space``, and gives what ``predict`` gives. That is
    checked before the file appears. :func:`export_agent` includes the wrappers too.

    It warns if it leaves out ``ScaleObservation``, ``NormalizeObservation``,
    ``RescaleObservation``, ``VecNormalize``, the wrapper with which :func:`adapt` obeys a mask, or
    any ``gymnasium.ActionWrapper``, and of no other wrapper. For that the model needs its
    environment: without one, only the marks that our own wrappers leave on its spaces are seen.

    :param model: a model of SB3 or sb3-contrib.
    :param path: where to write the ``.pt2`` file.
    :param discretizer: makes the program give the environment's continuous action. With
        ``sampler="random"`` it draws anew from the chosen interval at each call, as the wrapper
        does, from torch's global generator.
    :param scaler: a scaler that stood in front of the model in training, in a wrapper. The
        program then takes the unscaled values, as float32. If ``VecFrameStack`` came after it,
        each frame is scaled, for which a saved model must be loaded with ``env=``. An in-policy
        scaler needs no mention.
    :raises TypeError: for a policy that takes a recurrent state or a mask.
    :raises ValueError: for the policy's own scaler, a scaler or a discretizer that does not fit,
        a policy that torch cannot trace, or a failed self-check. An older file then stays as it
        was.
    """
    player = player_of(model)
    if player.is_recurrent or player.takes_mask:
        needs = "A recurrent policy has a state" if player.is_recurrent else "It takes a mask"
        raise TypeError(f"{needs}, which this program cannot carry. Use sb3.export_agent.")
    refuse_scaling_twice(model, scaler)
    spec = from_space(model.observation_space)
    scaling = None if scaler is None else _Scaling(scaler, spec, model)
    program = _Program(player, discretizer, scaling)
    warn_of_what_is_left_out(model, path, discretizer, scaler)
    if scaling is not None and scaling.scales_frames:
        _config.warn(
            "The program also scales the zeros that VecFrameStack shows before an episode's start, "
            "which the training saw unscaled, so its first actions differ. Use sb3.export_agent."
        )
    with torch.random.fork_rng(devices=[]):  # The "random" sampler draws.
        content = as_archive(trace(program, spec.zero((EXAMPLE_BATCH,))))
        _check(torch.export.load(io.BytesIO(content)).module(), program, player, spec)
    if isinstance(path, (str, os.PathLike)):
        write_whole(Path(path), content)
    else:
        path.write(content)


class _Program(nn.Module):
    """The scaler, the policy and the discretizer, on the model's own observations."""

    def __init__(
        self, player: Sb3Player, discretizer: ActionDiscretizer | None, scaling: _Scaling | None
    ) -> None:
        super().__init__()
        self.actor, self.scaling, self.discretizer = player.actor(), scaling, discretizer
        space = player.network.action_space
        if discretizer is not None:
            self.packing = action_pipeline(discretizer.spec)
            if self.packing.target != from_space(space):
                raise ValueError(
                    f"The discretizer takes {discretizer.space}, but the model chooses from "
                    f"{space}. Give the one that the model was trained with."
                )

    def forward(self, observation: Value) -> Value:
        if self.scaling is not None:
            observation = self.scaling(observation)
        action, _ = self.actor(observation)
        if self.discretizer is None:
            return action
        return self.discretizer.decode(self.packing.decode(action))


class _Scaling(nn.Module):
    """A copy of a wrapper's scaler, for batches of the model's observations in either library."""

    def __init__(self, scaler: ObservationScaler, spec: Spec, model: BaseAlgorithm) -> None:
        super().__init__()
        scaler = copy.deepcopy(scaler).cpu().eval().requires_grad_(False)
        if isinstance(spec, specs.Composite) and _tree.members(scaler):
            # adapt has flattened the keys.
            kept = _tree.leaves(without_dropped(scaler, take_routes(spec)))
            scaler = DictObservationScaler({_tree.text(path): leaf for path, leaf in kept})
        self.scaler, self.scales_frames = scaler, False
        stacks, functions = _frame_stacks(model), {}
        for path, leaf in _tree.leaves(scaler):
            scale = partial(_scale, leaf)
            # A VecNormalize outside the stack has the statistics of all its frames.
            if path in stacks and _misfit(scale, _tree.get(spec, path)):
                scale, self.scales_frames = partial(_scale_each_frame, leaf, *stacks[path]), True
            elif model.get_env() is None and leaf.built and path in dict(_tree.leaves(spec)):
                with _tree.at(path):
                    _check_fit_without_env(scale, _tree.get(spec, path))
            functions[path] = scale
        self._scale = _tree.at_paths(functions)

    def forward(self, observation: Value) -> Value:
        return self._scale(observation)


def _scale(scaler: ObservationScaler, x: Array) -> Array:
    return scaler(x) if isinstance(x, Tensor) else scaler.transform_numpy(x)


def _scale_each_frame(scaler: ObservationScaler, count: int, axis: int, x: Array) -> Array:
    frames = x.chunk(count, axis) if isinstance(x, Tensor) else np.split(x, count, axis)
    return library(x).concatenate([_scale(scaler, frame) for frame in frames], axis)


def _misfit(scale: Function, leaf: Spec) -> ValueError | None:
    """Why a scaler's statistics are not those of a whole leaf, if they are not."""
    try:
        scale(as_array(leaf.zero((1,))))
    except ValueError as error:
        return error
    return None


def _check_fit_without_env(scale: Function, leaf: Spec) -> None:
    if error := _misfit(scale, leaf):
        raise ValueError(
            f"This model has no environment, and the scaler does not fit its space: {error} If "
            "VecFrameStack came after the scaler, load the model with env=, which shows the frames."
        ) from error


def _frame_stacks(model: BaseAlgorithm) -> dict[_tree.Path, tuple[int, int]]:
    """For each leaf that VecFrameStack has stacked: how many frames, along which axis."""
    env = model.get_env()
    for layer in [] if env is None else layers(env):
        if isinstance(layer, VecFrameStack):
            stackers = stackers_of(layer).items()
            return {path: (one.n_stack, one.stack_dimension) for path, one in stackers}
    return {}


def _check(loaded: nn.Module, program: _Program, player: Player, spec: Spec) -> None:
    rng, discretizer = np.random.default_rng(0), program.discretizer

    def as_seen(observations: Value) -> Value:
        return observations if program.scaling is None else program.scaling(observations)

    def questions(row: Value) -> list[Question]:
        return [(as_seen(stack_rows([row])), None)]

    draw = partial(sample, spec, rng, None)
    rows = [draw_where_defined(program.actor, draw, questions) for _ in range(_SAMPLES)]
    batch = stack_rows(rows)
    actions = loaded(_tree.build(lambda _, leaf: as_tensor(leaf), batch))
    compares_intervals = discretizer is not None and draws_at_random(discretizer)
    if discretizer is not None and compares_intervals:
        actions = discretizer.encode(actions)

    def play(one: Player) -> list[Value]:
        chosen = one.predict(as_seen(batch), None, True, None)[0]
        if discretizer is None:
            return [chosen]
        indices = program.packing.decode(chosen)
        return [indices if compares_intervals else discretizer.decode(indices)]

    check_against_predict([actions], player, play)
