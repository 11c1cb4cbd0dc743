"""Algorithms by their names, their keywords, and the policy that each gets."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Mapping
from typing import Any

import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import recursive_getattr

from gym_specs import _tree
from gym_specs.convert._internal import class_name, packing_of
from gym_specs.pipeline.actions import SELECTED_BY
from gym_specs.sb3._policies._factorized_dqn import FactorizedDQN
from gym_specs.sb3._policies._spec_policy import SpecPolicy
from gym_specs.stack import Stack
from gym_specs.wrappers._internal import known_name, name_of

Algorithm = type[BaseAlgorithm]

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
_WITH_SPEC_POLICY = ("PPO", "A2C", "TRPO")
_READERS_OF_MASKS = ("MaskablePPO", "FactorizedDQN")


def algorithm_class(algorithm: Algorithm | str) -> Algorithm:
    """The class for a name, or a given class if it is one that ``make`` can set up."""
    classes = map(class_name, algorithm.__mro__) if isinstance(algorithm, type) else ()
    if "sb3_contrib.ARS" in classes or str(algorithm).upper() == "ARS":
        raise ValueError(
            "ARS takes no features extractor, so it can neither read nor scale an observation as "
            "its specs say. Use PPO, or give ARS sb3.adapt(env) yourself."
        )
    if not isinstance(algorithm, str):
        if name_of(algorithm) is None:
            raise TypeError("Name an algorithm, such as PPO or 'PPO'.")
        return vars(algorithm).get("_algorithm", algorithm)  # It may be the class of a model.
    name = known_name(algorithm)
    if name == "FactorizedDQN":
        return FactorizedDQN
    if hasattr(stable_baselines3, name):
        return getattr(stable_baselines3, name)
    try:
        return getattr(importlib.import_module("sb3_contrib"), name)
    except ModuleNotFoundError as error:
        raise ImportError(f"{name} is in sb3-contrib. Run 'pip install sb3-contrib'.") from error


def keywords_of(algorithm: Algorithm) -> dict[str, inspect.Parameter]:
    """Those of its constructor, and of a parent's that it passes ``**kwargs`` on to."""
    found: dict[str, inspect.Parameter] = {}
    for kind in algorithm.__mro__:
        if "__init__" not in vars(kind):
            continue
        parameters = inspect.signature(vars(kind)["__init__"]).parameters.values()
        named = (p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))
        found = {**{parameter.name: parameter for parameter in named}, **found}
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            break
    return {
        name: one for name, one in found.items() if name not in ("self", "env", "_init_setup_model")
    }


def default_policy(algorithm: Algorithm, stack: Stack, options: Mapping[str, Any]) -> type | str:
    """``SpecPolicy`` where it serves, and else the algorithm's own."""
    name, is_dict = name_of(algorithm), isinstance(stack.top.env.observation_space, spaces.Dict)
    if name in _WITH_SPEC_POLICY and not options.get("use_sde"):
        return SpecPolicy
    if name == "RecurrentPPO" and not options.get("use_sde"):
        from gym_specs.sb3._policies._recurrent import RecurrentSpecPolicy  # It needs sb3-contrib.

        return RecurrentSpecPolicy
    policy = f"{'MultiInput' if is_dict else 'Mlp'}{'Lstm' if name == 'RecurrentPPO' else ''}Policy"
    if policy not in algorithm.policy_aliases:
        raise ValueError(
            f"{name} takes no Dict, and this observation is one, with the keys "
            f"{list(map(_tree.text, stack.top.leaves))}. Use SAC or TQC."
        )
    return policy


def check_policy(algorithm: Algorithm, policy: type | str, stack: Stack) -> None:
    """Refuse one of SB3's own policies where it would choose what is forbidden, or padding."""
    is_stock = isinstance(policy, str) or class_name(policy).startswith(_LIBRARIES)
    if not is_stock:
        return
    name, action = name_of(algorithm), stack.top.env.action_space
    what = f"{name} with {policy if isinstance(policy, str) else policy.__name__}"
    is_masked = packing_of(action).get("masked") and not isinstance(action, spaces.Box)
    if is_masked and name not in _READERS_OF_MASKS:
        raise ValueError(
            f"{what} cannot obey the action mask. Use PPO with its default policy, MaskablePPO or "
            "FactorizedDQN. To train without the mask, pass mask=False."
        )
    if "structure" in packing_of(action):
        raise ValueError(
            f"{what} cannot obey depends=, distinct= or each=. Use PPO with its default policy."
        )
    selects = any(SELECTED_BY in leaf.meta for _, leaf in _tree.leaves(stack.spec))
    if selects and stack.structure is None:  # Otherwise the mask forbids the padding too.
        raise ValueError(f"{what} cannot obey selects=. Use PPO with its default policy.")


def fuse_optimizers(model: BaseAlgorithm) -> None:
    """Let each Adam update all its weights in one call. Its other settings stay SB3's."""
    if model.device.type not in ("cpu", "cuda"):
        return
    for name in model._get_torch_save_params()[0]:
        optimizer = recursive_getattr(model, name)
        for group in optimizer.param_groups if type(optimizer) is torch.optim.Adam else ():
            if group["fused"] is None and group["foreach"] is None and not group["differentiable"]:
                group["fused"] = True
