"""A policy as one program that runs with torch alone."""

from __future__ import annotations

import os
from itertools import dropwhile
from pathlib import Path
from typing import IO

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from gym_specs import _config, _tree, specs, wrappers
from gym_specs._files import write_atomically
from gym_specs.convert import from_space
from gym_specs.discretize import ActionDiscretizer
from gym_specs.export._internal import bare_policy_archive
from gym_specs.nn._internal import without_dropped
from gym_specs.pipeline import Chain, Inverse, Leafwise, Route, Step, axes_undone, take_routes
from gym_specs.sb3._export_agent import predictor_of
from gym_specs.sb3._policies._extractor import SpecFeaturesExtractor
from gym_specs.sb3._policies._scaler import scaler_from_vec_normalize
from gym_specs.scalers import ObservationScaler
from gym_specs.scalers._internal import Scale
from gym_specs.specs import Spec
from gym_specs.specs._internal import is_scaled
from gym_specs.stack import Stack, Training, classes_in_workers, read, without_bases
from gym_specs.wrappers._internal import PackingShell

_SCALING = (
    wrappers.ScaleObservation,
    wrappers.vector.ScaleObservation,
    gym.wrappers.vector.NormalizeObservation,
    gym.wrappers.NormalizeObservation,
    gym.wrappers.RescaleObservation,
    VecNormalize,
)
_WAY_ON = "sb3.export_agent writes the policy with all its wrappers."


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

    A warning asks whether you keep ``ScaleObservation``, ``NormalizeObservation``,
    ``RescaleObservation``, ``VecNormalize``, the wrapper with which :func:`adapt` obeys a mask, or
    any ``gymnasium.ActionWrapper`` around the program. For a model without an environment, it
    goes by the record of :func:`policy_kwargs`, and by the marks of our wrappers on its spaces.

    :param model: a model of SB3 or sb3-contrib.
    :param path: where to write the ``.pt2`` file.
    :param discretizer: makes the program give the environment's continuous action. With
        ``sampler="random"`` it draws anew from the chosen interval at each call, as the wrapper
        does, from torch's global generator.
    :param scaler: a scaler that stood in front of the model in training, in a wrapper. The
        program then takes the unscaled values, as float32. An in-policy scaler needs no mention.
    :raises TypeError: for a policy that takes a recurrent state or a mask.
    :raises ValueError: for the policy's own scaler, a scaler or a discretizer that does not fit,
        a scaler inside ``VecFrameStack`` or beside another, a path in ``.onnx``, a policy that
        torch cannot trace, or a failed self-check. An older file then stays as it was.
    """
    if isinstance(path, (str, os.PathLike)) and os.fspath(path).lower().endswith(".onnx"):
        raise ValueError(
            f"export_policy writes a torch archive, and {os.fspath(path)!r} is named like an ONNX "
            "model. End it in .pt2, or use sb3.export_agent, which writes ONNX."
        )
    predictor = predictor_of(model)
    if predictor.is_recurrent or predictor.takes_mask:
        needs = "A recurrent policy has a state" if predictor.is_recurrent else "It takes a mask"
        raise TypeError(f"{needs}, which this program cannot carry. Use sb3.export_agent.")
    env = model.get_env()
    stack = None if env is None else read(env)
    kinds = _recorded_classes(model) if stack is None else _wrapper_classes(stack)
    scaling = None
    if scaler is not None:
        _refuse_scaling_twice(model, stack, scaler)
        scaling = _scaling(scaler, from_space(model.observation_space))
        _refuse_several_scalers(kinds)
        _refuse_another_scaler(stack, scaler)
        if _stacks_scaled_frames(kinds):
            _require_zeros_kept(scaling, from_space(model.observation_space))
    content = bare_policy_archive(predictor, scaling, discretizer)
    if scaler is None:
        _warn_of_scaling(model, stack, kinds)
    _warn_of_actions(model, stack, kinds, has_discretizer=discretizer is not None)
    if isinstance(path, (str, os.PathLike)):
        write_atomically(Path(path), content)
    else:
        path.write(content)


def _scaling(scaler: ObservationScaler, spec: Spec) -> Step:
    """The step of a scaler that may know the keys and the axes from before ``adapt``."""
    routes = take_routes(spec)
    scalers = dict(_tree.leaves(without_dropped(scaler, routes)))
    if isinstance(spec, specs.Composite):
        scalers = {(_tree.text(path),): leaf for path, leaf in scalers.items()}
    steps = {}
    for path, leaf in scalers.items():
        with _tree.at(path):
            if path not in routes:
                keys = [_tree.text(known) for known in routes]
                raise ValueError(f"The scaler has this key, and the model has only {keys}.")
            steps[path] = _in_fitting_axes(Scale(leaf), _tree.get(spec, path), routes[path])
    return Leafwise(steps)


def _in_fitting_axes(scale: Step, leaf: Spec, route: Route) -> Step:
    own, moves = axes_undone(leaf, route)
    for step in (scale, Chain((Inverse(moves, own), scale, moves))):
        try:
            step.output_spec(leaf)
        except ValueError as error:
            misfit = error
        else:
            return step
    raise ValueError(f"{misfit} If VecFrameStack came after the scaler, use sb3.export_agent.")


def _require_zeros_kept(scaling: Step, spec: Spec) -> None:
    zeros = _tree.build(lambda _, leaf: np.zeros(leaf._shape, np.float32), spec)
    if any(np.any(leaf) for _, leaf in _tree.leaves(scaling.encode(zeros))):
        raise ValueError(
            "The program would scale the zeros that VecFrameStack shows before an episode's start, "
            "which the training saw unscaled. Use sb3.export_agent."
        )


def _stacks_scaled_frames(kinds: list[type]) -> bool:
    inside = dropwhile(lambda kind: not issubclass(kind, VecFrameStack), kinds)
    return any(issubclass(kind, _SCALING) for kind in inside)


def _refuse_several_scalers(kinds: list[type]) -> None:
    if len(names := [kind.__name__ for kind in kinds if issubclass(kind, _SCALING)]) > 1:
        raise ValueError(
            f"Several wrappers scaled this model's observations ({', '.join(names)}), and scaler= "
            f"stands for one. {_WAY_ON}"
        )


def _refuse_another_scaler(stack: Stack | None, scaler: ObservationScaler) -> None:
    layers = () if stack is None else stack.layers
    found = [w.env.scaler for w in layers if isinstance(w.env, wrappers.ScaleObservation)]
    if found and found[0].built and not _is_among(scaler, found):
        raise ValueError(
            "This scaler is not that of the model's ScaleObservation, whose statistics or settings "
            f"differ. Pass that wrapper's scaler. {_WAY_ON}"
        )


def _refuse_scaling_twice(
    model: BaseAlgorithm, stack: Stack | None, scaler: ObservationScaler
) -> None:
    """Raise if ``scaler`` is the one inside the policy, or a copy that no wrapper had too."""
    extractors = (m for m in model.policy.modules() if isinstance(m, SpecFeaturesExtractor))
    own = [extractor.scaler for extractor in extractors if extractor.scaler is not None]
    is_own = any(scaler is other for other in own)
    if is_own or (_is_among(scaler, own) and not _may_be_a_wrappers(scaler, model, stack)):
        raise ValueError(
            "This scaler is inside the policy already, and the program would scale twice. Leave "
            "scaler= out: it is for the scaler of a wrapper."
        )


def _is_among(scaler: ObservationScaler, others: list[ObservationScaler]) -> bool:
    return any(type(o) is type(scaler) and o.to_config() == scaler.to_config() for o in others)


def _may_be_a_wrappers(
    scaler: ObservationScaler, model: BaseAlgorithm, stack: Stack | None
) -> bool:
    """Whether a wrapper of the model has an equal scaler, or has one that cannot be seen."""
    if stack is None:
        return is_scaled(from_space(model.observation_space))
    found = [layer.env for layer in stack.layers]
    scalers = [w.scaler for w in found if isinstance(w, wrappers.ScaleObservation)]
    scalers += [scaler_from_vec_normalize(w) for w in found if isinstance(w, VecNormalize)]
    in_workers = classes_in_workers(found[0], [wrappers.ScaleObservation])
    is_hidden = isinstance(found[0], VecEnv) and in_workers != []
    return is_hidden or _is_among(scaler, scalers)


def _wrapper_classes(stack: Stack) -> list[type]:
    """Those of the converting wrappers that can be seen, from the outside in."""
    kinds: list[type] = [type(layer.env) for layer in reversed(stack.layers) if layer.converts]
    return kinds + without_bases(classes_in_workers(stack.layers[0].env) or [])


def _recorded_classes(model: BaseAlgorithm) -> list[type]:
    """For a model without an environment: those that scale or stack, if it has a record."""
    training = Training.noted_in(model.policy_kwargs)
    known = {kind.__name__: kind for kind in (*_SCALING, VecFrameStack)}
    recorded = () if training is None else reversed(training.record.wrappers)
    return [known[one.name] for one in recorded if one.settings is not None and one.name in known]


def _warn_of_scaling(model: BaseAlgorithm, stack: Stack | None, kinds: list[type]) -> None:
    names = ", ".join(kind.__name__ for kind in kinds if issubclass(kind, _SCALING))
    if names or is_scaled(from_space(model.observation_space) if stack is None else stack.spec):
        _config.warn(
            f"This model saw observations that a wrapper had scaled{f' ({names})' if names else ''}"
            ", and the program would lack that step. Will you scale its input? If not, pass the "
            f"wrapper's scaler, or scaler_from_vec_normalize(), as scaler=. {_WAY_ON}"
        )


def _warn_of_actions(
    model: BaseAlgorithm, stack: Stack | None, kinds: list[type], has_discretizer: bool
) -> None:
    if stack is None:
        leaves = _tree.leaves(from_space(model.action_space))
        is_ours = any(leaf.check_metadata("action") for _, leaf in leaves)
        left_out = ["DiscretizeAction or adapt"] if is_ours and not has_discretizer else []
        training = Training.noted_in(model.policy_kwargs)
        if training is not None and not is_ours:
            recorded = training.record.wrappers
            left_out = [one.name for one in recorded if (one.settings or {}).get("action")]
    else:
        changing = (gym.ActionWrapper, gym.vector.VectorActionWrapper, wrappers.ObserveMask)
        discretizing = (wrappers.DiscretizeAction, wrappers.vector.DiscretizeAction, PackingShell)
        covered = discretizing if has_discretizer else ()
        left_out = [
            k.__name__ for k in kinds if issubclass(k, changing) and not issubclass(k, covered)
        ]
    if left_out:
        _config.warn(
            "The program gives the model's action, which is not the environment's: it lacks "
            f"{' and '.join(left_out)}. Will you convert its output? If not: {_WAY_ON}"
        )
