"""SpecPolicy with a memory. It needs sb3-contrib."""

from __future__ import annotations

from functools import partial
from typing import Any

from gymnasium import Space
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from gym_specs import _tree
from gym_specs._tree import Value
from gym_specs.nn._internal import Input
from gym_specs.sb3._policies._actor_critic import SpecActorCritic, SpecDistribution

States = tuple[Tensor, Tensor]


class RecurrentSpecPolicy(SpecActorCritic, RecurrentActorCriticPolicy):
    """:class:`SpecPolicy` for RecurrentPPO: the same heads, behind an LSTM.

    It takes the arguments of ``SpecPolicy``, and those of sb3-contrib's recurrent policies, such as
    ``lstm_hidden_size``.

    >>> model = sb3.make("RecurrentPPO", "CartPole-v1", n_steps=32)
    >>> type(model.policy).__name__
    'RecurrentSpecPolicy'
    """

    # sb3-contrib's own annotations of its states disagree with each other.
    _process_sequence: Any

    __module__ = "gym_specs.sb3"  # Saved models name this class.

    def __init__(
        self, observation_space: Space, action_space: Space, lr_schedule: Schedule, **kwargs: Any
    ) -> None:
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)
        width, size = self.vf_features_extractor.features_dim, self.lstm_output_dim
        if width == self.features_dim:
            return
        # The critic sees more than the actor, and sb3-contrib has given both the actor's width.
        if self.lstm_critic is None:
            self.critic = nn.Linear(width, size)
        else:
            layers = self.lstm_critic.num_layers
            self.lstm_critic = nn.LSTM(width, size, num_layers=layers, **self.lstm_kwargs)
        options = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **options)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "lstm_hidden_size": self.lstm_output_dim,
            "n_lstm_layers": self.lstm_actor.num_layers,
            "shared_lstm": self.shared_lstm,
            "enable_critic_lstm": self.enable_critic_lstm,
            "lstm_kwargs": self.lstm_kwargs,
        }

    def _distribution_and_values(
        self, obs: Tensor, states: RNNStates, starts: Tensor
    ) -> tuple[SpecDistribution, Tensor, RNNStates]:
        features, encoded = self._actor_features(obs)
        recalled, of_actor = self._process_sequence(features, states.pi, starts, self.lstm_actor)
        seen = self._critic_features(obs, features)
        if self.lstm_critic is not None:
            seen, of_critic = self._process_sequence(seen, states.vf, starts, self.lstm_critic)
        elif self.critic is not None:
            seen, of_critic = self.critic(seen), of_actor
        else:  # It shares the actor's LSTM, which only the actor trains.
            seen, of_critic = recalled.detach(), (of_actor[0].detach(), of_actor[1].detach())
        distribution = self._distribution(obs, recalled, encoded)
        return distribution, self._values(seen), RNNStates(of_actor, of_critic)

    def get_distribution(  # type: ignore[override]
        self, obs: Tensor, lstm_states: States, episode_starts: Tensor
    ) -> tuple[SpecDistribution, States]:
        """The distribution of the actions under their masks, and the actor's next state."""
        features, encoded = self._actor_features(obs)
        recalled, states = self._process_sequence(
            features, lstm_states, episode_starts, self.lstm_actor
        )
        return self._distribution(obs, recalled, encoded), states

    def forward(  # type: ignore[override]
        self,
        obs: Tensor,
        lstm_states: RNNStates,
        episode_starts: Tensor,
        deterministic: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor, RNNStates]:
        """The actions, the values, the log-probabilities, and the next states."""
        self._require_trainable()
        distribution, values, states = self._distribution_and_values(
            obs, lstm_states, episode_starts
        )
        actions, log_probs = distribution.distribution._drawn_with_log_prob(deterministic)
        return actions, values, log_probs, states

    def evaluate_actions(  # type: ignore[override]
        self, obs: Tensor, actions: Tensor, lstm_states: RNNStates, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The values of some sequences, the actions' log-probabilities, and entropies."""
        obs = self._with_ids_in_padding(obs)
        distribution, values, _ = self._distribution_and_values(obs, lstm_states, episode_starts)
        return values, *distribution.log_prob_and_entropy(actions)

    def _with_ids_in_padding(self, obs: Value) -> Value:
        """Sequences are padded with 0, which may be no id. The rollout has checked the rest."""
        for leaf in getattr(self.vf_features_extractor, "_inputs", ()):
            if type(leaf) is Input and leaf._ids is not None:
                bounds = leaf._ids.constants.like(_tree.get(obs, leaf.path))
                obs = _tree.replace(obs, leaf.path, partial(_within, bounds.start, bounds.sizes))
        return obs


def _within(start: Tensor, sizes: Tensor, ids: Tensor) -> Tensor:
    return ids.clamp(start.to(ids.dtype), (start + sizes - 1).to(ids.dtype))
