"""DQN for actions of many choices."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import Space, spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.dqn import policies
from torch import Tensor, nn

from gym_specs._tree import Value
from gym_specs.nn._internal import ActionLayout
from gym_specs.sb3._policies._shared import (
    TaggedMask,
    WithTaggedMask,
    as_actions,
    layout_of,
    make_extractor,
)

Observation = np.ndarray | dict[str, np.ndarray]


class FactorizedQNetwork(policies.QNetwork):
    """One Q for each option of each choice. An action's Q is the mean of those that it picks."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        head: ActionLayout | None = None,
        **kwargs: Any,
    ) -> None:
        self.head = head or ActionLayout(observation_space, action_space)
        slots = self.head.segments.slots
        super().__init__(observation_space, spaces.Discrete(slots), **kwargs)
        self.action_space = action_space  # type: ignore[assignment]
        layers = create_mlp(
            self.features_dim,
            slots,
            self.net_arch,
            self.activation_fn,
            post_linear_modules=[nn.LayerNorm],
        )
        self.q_net = nn.Sequential(*layers)

    def best(self, observation: PyTorchObs) -> Tensor:
        """``(B, choices)``: the allowed option with the highest Q, in each head."""
        return self.head.segments.best(self(observation), self.head.allowed(observation))

    def value(self, observation: PyTorchObs, actions: Tensor) -> Tensor:
        """``(B, 1)``: the Q of actions of the shape ``(B, choices)``."""
        offsets = self.head.segments.constants.like(actions).offsets
        return self(observation).gather(1, actions.long() + offsets).mean(1, keepdim=True)

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> Tensor:
        return as_actions(self.best(observation), self.action_space)


class FactorizedPolicy(WithTaggedMask, policies.DQNPolicy):
    """SB3's ``DQNPolicy``, with :class:`FactorizedQNetwork` as its two networks."""

    q_net: FactorizedQNetwork
    q_net_target: FactorizedQNetwork

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        """A new extractor, to which the mask is no feature."""
        return make_extractor(self, self._head, self.features_extractor_kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        self.tagged_mask = TaggedMask.of(self._head)
        super()._build(lr_schedule)

    def make_q_net(self) -> FactorizedQNetwork:
        """A new network with an extractor of its own."""
        arguments = self._update_features_extractor(self.net_args)
        return FactorizedQNetwork(head=self._head, **arguments).to(self.device)

    @cached_property
    def _head(self) -> ActionLayout:
        return layout_of(self.observation_space, self.action_space, self.features_extractor_kwargs)


class FactorizedCnnPolicy(FactorizedPolicy, policies.CnnPolicy):
    """With the default extractor of SB3's "CnnPolicy"."""


class FactorizedMultiInputPolicy(FactorizedPolicy, policies.MultiInputPolicy):
    """With the default extractor of SB3's "MultiInputPolicy"."""


class _AnyActionSpace(OffPolicyAlgorithm):
    """Stands between DQN and its base, where DQN passes on that it takes only a Discrete."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["supported_action_spaces"] = None
        super().__init__(*args, **kwargs)


class FactorizedDQN(DQN, _AnyActionSpace):
    """DQN with one head for each choice, so that its cost grows with their sum, not their product.

    The Q of an action is the mean over the heads, as in Seyde et al., "Solving Continuous Control
    via Q-learning". Targets use double Q-learning, hidden layers have a LayerNorm, and each head
    explores by itself. Warm-up, exploration and targets obey ``adapt(env, mask=...)``.

    It takes the arguments of SB3's ``DQN``, and an environment from
    ``adapt(env, algorithm=FactorizedDQN)``. The policy is "MlpPolicy", "CnnPolicy" or
    "MultiInputPolicy".

    :raises TypeError: for an action space that is not all choices, or one of DQN's own policies.
    :raises ValueError: for ``n_steps > 1`` with a Dict observation, which a mask makes.

    >>> env = sb3.adapt(gym.make("Pendulum-v1"), algorithm=sb3.FactorizedDQN, num_intervals=5)
    >>> sb3.FactorizedDQN("MlpPolicy", env, buffer_size=1000).action_space
    MultiDiscrete([5])
    """

    __module__ = "gym_specs.sb3"

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": FactorizedPolicy,
        "CnnPolicy": FactorizedCnnPolicy,
        "MultiInputPolicy": FactorizedMultiInputPolicy,
    }
    policy: FactorizedPolicy
    q_net: FactorizedQNetwork
    q_net_target: FactorizedQNetwork

    def _setup_model(self) -> None:
        if not issubclass(self.policy_class, FactorizedPolicy):
            raise TypeError(
                f"FactorizedDQN cannot train a {self.policy_class.__name__}. Name the policy, as "
                f"one of {list(self.policy_aliases)}."
            )
        if not isinstance(
            self.action_space, (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
        ):
            raise TypeError(
                f"FactorizedDQN takes only choices, got {self.action_space}. Use "
                "sb3.adapt(env, algorithm=sb3.FactorizedDQN)."
            )
        is_dict = isinstance(self.observation_space, spaces.Dict)
        if self.n_steps > 1 and is_dict and self.replay_buffer_class is None:
            raise ValueError(
                f"n_steps={self.n_steps} needs SB3's n-step buffer, which refuses Dict "
                "observations, and with mask= every observation is a Dict. Use sb3.make, or "
                "replay_buffer_class=sb3.SpecReplayBuffer."
            )
        super()._setup_model()

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Take ``gradient_steps`` steps, each on ``batch_size`` transitions from the buffer."""
        assert self.replay_buffer is not None
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        losses = []
        for _ in range(gradient_steps):
            batch = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
            discounts = self.gamma if batch.discounts is None else batch.discounts
            with torch.no_grad():
                next_actions = self.q_net.best(batch.next_observations)
                next_values = self.q_net_target.value(batch.next_observations, next_actions)
                targets = batch.rewards + (1 - batch.dones) * discounts * next_values
            values = self.q_net.value(batch.observations, batch.actions)
            loss = nn.functional.smooth_l1_loss(values, targets)
            losses.append(loss.item())
            if not math.isfinite(losses[-1]):
                raise ValueError(
                    "FactorizedDQN's loss is NaN or inf. Look for that in the observations and the "
                    "rewards, lower the learning rate, or scale."
                )
            self.policy.optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            self.policy.optimizer.step()
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", np.mean(losses))

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The best allowed action for an observation or a batch.

        :param observation: one observation of the adapted environment, or a batch of them.
        :param state: unused, and so is ``episode_start``.
        :param deterministic: unless True, each head draws an allowed option at the exploration
            rate.
        :returns: the actions, and ``state`` as it came.
        """
        best, state = self.policy.predict(observation, state, episode_start, deterministic)
        if deterministic:
            return best, state
        count = best.size // self.q_net.head.segments.choices
        drawn = self._draw(observation, count).reshape(best.shape)
        explores = np.random.random(best.shape) < self.exploration_rate
        return np.where(explores, drawn, best), state

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        self.q_net.head.require_obeyed()
        if self.num_timesteps >= learning_starts:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        actions = self._draw(self._last_obs, n_envs)
        return actions, actions

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Observation,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        if self._vec_normalize_env is not None and self.q_net.head.is_masked:
            infos = [
                _with_exact_mask(info, self.q_net.head.key, self._vec_normalize_env)
                for info in infos
            ]
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)

    def _draw(self, observation: Value, count: int) -> np.ndarray:
        """``count`` actions, uniform over what the masks of as many observations allow."""
        head = self.q_net.head
        allowed = None
        if head.is_masked:
            allowed = head.allowed({head.key: np.reshape(observation[head.key], (count, -1))})
        scores = np.random.random((count, head.segments.slots))
        return as_actions(head.segments.best(scores, allowed), self.action_space)


def _with_exact_mask(info: dict[str, Any], key: str, normalize: VecNormalize) -> dict[str, Any]:
    """SB3 stores a last observation by undoing VecNormalize, which has clipped its rare flags."""
    last = info.get("terminal_observation")
    if last is None or not normalize.norm_obs or key not in (normalize.norm_obs_keys or ()):
        return info
    assert isinstance(normalize.obs_rms, dict)
    moments = normalize.obs_rms[key]
    unclipped = ((last[key] > 0) - moments.mean) / np.sqrt(moments.var + normalize.epsilon)
    return {**info, "terminal_observation": {**last, key: unclipped}}
