"""What ``export_policy`` leaves out, and ``export_agent`` would not."""

from __future__ import annotations

import os

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from gym_specs import _config, _tree, wrappers
from gym_specs.convert import from_space
from gym_specs.convert._internal import AnyEnv, normalizes, spec_through_wrappers, visible_layers
from gym_specs.discretize import ActionDiscretizer
from gym_specs.export._internal import classes_in_workers
from gym_specs.sb3._policies._extractor import SpecFeaturesExtractor
from gym_specs.sb3._policies._scaler import scaler_from_vec_normalize
from gym_specs.scalers import ObservationScaler
from gym_specs.specs._internal import is_scaled
from gym_specs.wrappers import ObserveMask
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


def warn_of_what_is_left_out(
    model: BaseAlgorithm,
    path: object,
    discretizer: ActionDiscretizer | None,
    scaler: ObservationScaler | None,
) -> None:
    kinds = _wrapper_classes(model)
    if isinstance(path, (str, os.PathLike)) and os.fspath(path).lower().endswith(".onnx"):
        _config.warn(
            f"export_policy writes a torch archive, although {os.fspath(path)!r} is named like "
            "an ONNX model. sb3.export_agent writes ONNX."
        )
    scaling = [kind.__name__ for kind in kinds if issubclass(kind, _SCALING)]
    names = ", ".join(scaling)
    if scaler is not None and len(scaling) > 1:
        _config.warn(
            f"Several wrappers scaled this model's observations ({names}). scaler= stands for one, "
            f"so for each other the program would lack that step. {_WAY_ON}"
        )
    if scaler is None and _is_scaled(model, kinds):
        _config.warn(
            f"This model saw observations that a wrapper had scaled{f' ({names})' if names else ''}"
            ", and the program would lack that step. Pass the wrapper's scaler, or "
            f"scaler_from_vec_normalize(), as scaler=. {_WAY_ON}"
        )
    if left_out := _action_wrappers_left_out(model, kinds, discretizer is not None):
        _config.warn(
            "The program gives the model's action, which is not the environment's: it lacks "
            f"{' and '.join(left_out)}. {_WAY_ON}"
        )


def refuse_scaling_twice(model: BaseAlgorithm, scaler: ObservationScaler | None) -> None:
    """Raise if ``scaler`` is the one inside the policy, or a copy that no wrapper had too."""
    if scaler is None:
        return
    extractors = (m for m in model.policy.modules() if isinstance(m, SpecFeaturesExtractor))
    own = [extractor.scaler for extractor in extractors if extractor.scaler is not None]
    is_own = any(scaler is other for other in own)
    if is_own or (_is_among(scaler, own) and not _may_be_a_wrappers(scaler, model)):
        raise ValueError(
            "This scaler is inside the policy already, and the program would scale twice. Leave "
            "scaler= out: it is for the scaler of a wrapper."
        )


def _is_among(scaler: ObservationScaler, others: list[ObservationScaler]) -> bool:
    return any(type(o) is type(scaler) and o.to_config() == scaler.to_config() for o in others)


def _may_be_a_wrappers(scaler: ObservationScaler, model: BaseAlgorithm) -> bool:
    """Whether a wrapper of the model has an equal scaler, or has one that cannot be seen."""
    env = model.get_env()
    if env is None:
        return _has_scaling_wrapper(model)
    found = visible_layers(env)
    scalers = [w.scaler for w in found if isinstance(w, wrappers.ScaleObservation)]
    scalers += [scaler_from_vec_normalize(w) for w in found if isinstance(w, VecNormalize)]
    in_workers = classes_in_workers(found[-1])
    is_hidden = isinstance(found[-1], VecEnv) and (
        in_workers is None or wrappers.ScaleObservation in in_workers
    )
    return is_hidden or _is_among(scaler, scalers)


def _is_scaled(model: BaseAlgorithm, kinds: list[type]) -> bool:
    env = model.get_env()  # A model that was loaded without one has only its space to tell.
    is_listed = any(issubclass(kind, _SCALING) for kind in kinds)
    return is_listed or _has_scaling_wrapper(model if env is None else env)


def _action_wrappers_left_out(
    model: BaseAlgorithm, kinds: list[type], has_discretizer: bool
) -> list[str]:
    if model.get_env() is None:
        leaves = _tree.leaves(from_space(model.action_space))
        is_ours = any(leaf.check_metadata("action") for _, leaf in leaves)
        return ["DiscretizeAction or adapt"] if is_ours and not has_discretizer else []
    covered = (
        (wrappers.DiscretizeAction, wrappers.vector.DiscretizeAction, PackingShell)
        if has_discretizer
        else ()
    )
    changing = (
        kind
        for kind in kinds
        if issubclass(kind, (gym.ActionWrapper, gym.vector.VectorActionWrapper, ObserveMask))
    )
    return [kind.__name__ for kind in changing if not issubclass(kind, covered)]


def _wrapper_classes(model: BaseAlgorithm) -> list[type]:
    """Those of the model's wrappers that can be seen from this process, and are switched on."""
    env = model.get_env()
    if env is None:
        return []
    found = visible_layers(env)
    kinds: list[type] = [type(w) for w in found if not isinstance(w, VecNormalize) or w.norm_obs]
    inner = classes_in_workers(found[-1]) or []
    # A base class counts only where no class that is known explains it.
    return kinds + [k for k in inner if not any(o is not k and issubclass(o, k) for o in inner)]


def _has_scaling_wrapper(env: AnyEnv) -> bool:
    """Whether a wrapper is seen to scale what an environment or a ``VecEnv`` shows."""
    return normalizes(env) or is_scaled(spec_through_wrappers(env))
