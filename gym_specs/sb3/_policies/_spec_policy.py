"""An actor-critic policy for any action."""

from __future__ import annotations

from stable_baselines3.common.torch_layers import MlpExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor

from gym_specs.sb3._policies._actor_critic import SpecActorCritic, SpecDistribution


class SpecPolicy(SpecActorCritic):
    """A policy for PPO, A2C and TRPO, with a categorical on each choice and a Gaussian on the rest.

    It takes every action space that :func:`adapt` gives. In a score Box it writes a one-hot into
    each choice's slots. It never chooses what the mask of ``adapt(env, mask=...)`` forbids.
    With ``selects=``, it scores each element from its own embedding, and never chooses padding.
    It draws by ``depends=``, ``distinct=`` and ``each=``.
    With ``critic_only=`` of :func:`policy_kwargs`, actor and critic each have their own extractor.

    :param observation_space: given by SB3, as are ``action_space`` and ``lr_schedule``.
    :param ordinal: the choices are ordered levels. Their logits are then the cumulative sums of
        the network's outputs, so that neighbours learn together.
    :param kwargs: those of SB3's ``ActorCriticPolicy``. The default extractor is
        :class:`SpecFeaturesExtractor`.
    :raises TypeError: for an action space that needs :func:`adapt`.
    :raises ValueError: for ``use_sde=True``, for ``ordinal=True`` without a choice, or if a
        wrapper has removed the mask's leaf.

    >>> env = sb3.adapt(gym.make("CartPole-v1"))
    >>> model = PPO(sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env))
    """

    __module__ = "gym_specs.sb3"  # Saved models name this class.

    def _fit_the_critic(self) -> None:
        width = self.vf_features_extractor.features_dim
        if self.features_extractor_kwargs.get("critic_only"):  # SB3 gives both the actor's width.
            critic = MlpExtractor(width, self.net_arch, self.activation_fn, self.device)
            self.mlp_extractor.value_net = critic.value_net
            self.mlp_extractor.latent_dim_vf = critic.latent_dim_vf

    def _distribution_and_values(self, obs: PyTorchObs) -> tuple[SpecDistribution, Tensor]:
        features, encoded = self._actor_features(obs)
        distribution = self._distribution(obs, features, encoded)
        return distribution, self._values(self._critic_features(obs, features))

    def get_distribution(self, obs: PyTorchObs) -> SpecDistribution:
        """The distribution of the actions for a batch of observations, under their masks."""
        return self._distribution(obs, *self._actor_features(obs))

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """The actions for a batch of observations, the values, and the log-probabilities."""
        self._require_trainable()
        distribution, values = self._distribution_and_values(obs)
        actions, log_probs = distribution.distribution._drawn_with_log_prob(deterministic)
        return actions, values, log_probs

    def evaluate_actions(self, obs: PyTorchObs, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The values of a batch of observations, the actions' log-probabilities, and entropies."""
        distribution, values = self._distribution_and_values(obs)
        return values, *distribution.log_prob_and_entropy(actions)
