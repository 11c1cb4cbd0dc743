"""A policy as one program that runs with torch alone."""

from __future__ import annotations

import copy
import os
from functools import partial
from typing import Any

import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor, nn

from gym_specs import _config, _tree, specs
from gym_specs._arrays import Constants
from gym_specs.convert import from_space
from gym_specs.discretize import ActionDiscretizer
from gym_specs.pipeline import take_routes
from gym_specs.sb3._placing import without_dropped
from gym_specs.sb3._policy_kwargs import has_scaling_wrapper
from gym_specs.scalers import DictObservationScaler, ObservationScaler
from gym_specs.specs._numeric import Numeric
from gym_specs.wrappers._flatten_action import Packing


def export_policy(
    model: Any,
    path: str | os.PathLike[str],
    discretizer: ActionDiscretizer | None = None,
    *,
    scaler: ObservationScaler | None = None,
) -> None:
    """Write the deterministic policy of PPO, A2C, DQN, SAC or TD3 as a ``torch.export`` program.

    ``torch.export.load(path).module()`` takes a batch of any size on the CPU, as tensors of the
    shapes and dtypes of ``model.observation_space``, and gives what ``predict`` gives.

    :param discretizer: makes the program give the environment's continuous action.
    :param scaler: a scaler that stood in front of the model in training, in a wrapper. The
        program then takes the unscaled values, as float32. An in-policy scaler needs no mention.
    """
    spec = from_space(model.observation_space)
    env = model.get_env()  # A model that was loaded without one has only its space to tell.
    if scaler is None and has_scaling_wrapper(model if env is None else env):
        _config.warn(
            "This model saw observations that a wrapper had scaled, and the program would lack "
            "that step. Pass the wrapper's scaler, or scaler_from_vec_normalize(), as scaler=."
        )
    if scaler is not None and isinstance(spec, specs.Composite) and _tree.members(scaler):
        leaves = _tree.leaves(
            without_dropped(scaler, take_routes(spec))
        )  # As adapt has flattened the keys.
        scaler = DictObservationScaler({_tree.text(path): leaf for path, leaf in leaves})
    program = _Program(model.policy, discretizer, scaler).cpu().eval().requires_grad_(False)
    example = spec.zero((2,))  # With a batch of 1, torch would fix that size.
    batch = torch.export.Dim("batch")
    shapes = _tree.build(lambda *_: {0: batch}, spec)
    torch.export.save(torch.export.export(program, (example,), dynamic_shapes=(shapes,)), path)


def _actor(policy: Any) -> tuple[nn.Module, bool]:
    """The layers from observation to scores or mean, and whether these are squashed to [-1, 1].

    SB3's own ``_predict`` builds distributions, which do not export.
    """
    if isinstance(policy, ActorCriticPolicy):
        layers = [policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net]
        layers += [nn.Tanh()] * policy.squash_output
    elif isinstance(policy, DQNPolicy):
        layers = [policy.q_net.features_extractor, policy.q_net.q_net]
    elif isinstance(policy, SACPolicy):
        layers = [
            policy.actor.features_extractor,
            policy.actor.latent_pi,
            policy.actor.mu,
            nn.Tanh(),
        ]
    elif isinstance(policy, TD3Policy):
        layers = [policy.actor.features_extractor, policy.actor.mu]
    else:
        raise TypeError(f"Expected a policy of PPO, A2C, DQN, SAC or TD3, got {type(policy)}.")
    return copy.deepcopy(nn.Sequential(*layers)), policy.squash_output


class _Program(nn.Module):
    def __init__(self, policy: Any, discretizer: ActionDiscretizer | None, scaler: Any) -> None:
        super().__init__()
        if hasattr(policy, "lstm_actor"):
            raise TypeError("A recurrent policy has a state, which this program cannot carry.")
        self.actor, self._is_squashed = _actor(policy)
        self.scaler, self.discretizer = copy.deepcopy(scaler), discretizer
        self._preprocess = partial(
            preprocess_obs,
            observation_space=policy.observation_space,
            normalize_images=policy.normalize_images,
        )
        self._action = from_space(policy.action_space)
        self._bounds = Constants(low=self._action._low, high=self._action._high)
        if discretizer is not None:
            self._packing = Packing(discretizer.spec)
            if self._packing.flat != self._action:
                raise ValueError(
                    f"The discretizer takes {discretizer.space}, but the model chooses from "
                    f"{policy.action_space}. Give the one that the model was trained with."
                )

    def forward(self, observation: Any) -> Any:
        if self.scaler is not None:
            observation = self.scaler(observation)
        # torch 2.9 loads weights that require gradients, whatever was saved.
        action = self._choose(self.actor(self._preprocess(observation)).detach())
        if self.discretizer is None:
            return action
        return self.discretizer.decode(self._packing.unpack(action))

    def _choose(self, output: Tensor) -> Tensor:
        spec = self._action
        if isinstance(spec, Numeric):
            fixed, mean = self._bounds.like(output), output.reshape(-1, *spec._shape)
            if self._is_squashed:
                return fixed.low + 0.5 * (mean + 1.0) * (fixed.high - fixed.low)
            return mean.to(torch.promote_types(mean.dtype, fixed.low.dtype)).clamp(
                fixed.low, fixed.high
            )
        if isinstance(spec, specs.Binary):
            return output.sigmoid().round()
        best = [scores.argmax(1) for scores in output.split(spec._sizes.ravel().tolist(), dim=1)]
        return torch.stack(best, dim=1) if spec.ndim else best[0]
