"""An actor-critic policy for any action."""

from __future__ import annotations

from typing import Any, cast

import torch
from gymnasium import Space
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import ActorCriticPolicy, BaseModel
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, MlpExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn

from gym_specs import _tree
from gym_specs.convert import from_space
from gym_specs.nn import Factors
from gym_specs.nn._internal import Selection, Selector
from gym_specs.pipeline.actions import SELECTED_BY
from gym_specs.sb3._policies._extractor import SpecFeaturesExtractor
from gym_specs.sb3._policies._shared import TaggedMask, as_actions, layout_of, make_extractor
from gym_specs.specs._internal import CRITIC_ONLY


class SpecDistribution(CategoricalDistribution):
    """:class:`Factors`, with the methods that SB3 calls."""

    distribution: Factors  # type: ignore[assignment]

    def __init__(self, factors: Factors) -> None:
        super().__init__(factors.segments.width)
        self.distribution = factors

    def mode(self) -> Tensor:
        """The likeliest action."""
        return self.distribution.mode


class SpecPolicy(ActorCriticPolicy):
    """A policy for PPO, A2C and TRPO, with a categorical on each choice and a Gaussian on the rest.

    It takes every action space that :func:`adapt` gives. In a score Box it writes a one-hot into
    each choice's slots. It never chooses what the mask of ``adapt(env, mask=...)`` forbids.
    With ``selects=``, it scores each element from its own embedding, and never chooses padding.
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

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        lr_schedule: Schedule,
        *,
        ordinal: bool = False,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("use_sde"):
            raise ValueError(
                "SpecPolicy has no state-dependent exploration. Leave out use_sde=True, or use "
                "one of SB3's policies."
            )
        self._head = layout_of(
            observation_space, action_space, kwargs.get("features_extractor_kwargs")
        )
        self.ordinal = self._head.checked_ordinal(ordinal)
        leaves = _tree.leaves(from_space(observation_space))
        marked = [_tree.text(path) for path, leaf in leaves if leaf.meta.get(CRITIC_ONLY)]
        if marked and "features_extractor_class" not in kwargs:  # Without policy_kwargs.
            given = kwargs.get("features_extractor_kwargs") or {}
            kwargs["features_extractor_kwargs"] = {"critic_only": marked, **given}
        if (kwargs.get("features_extractor_kwargs") or {}).get("critic_only"):
            kwargs["share_features_extractor"] = False
        kwargs.setdefault("features_extractor_class", SpecFeaturesExtractor)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        """A new extractor, to which the mask is no feature. The first one is the actor's."""
        options = dict(self.features_extractor_kwargs)
        if (names := options.pop("critic_only", ())) and self.features_extractor is None:
            options["_unread"] = names
        return make_extractor(self, self._head, options)

    def _build(self, lr_schedule: Schedule) -> None:
        segments, self.tagged_mask = self._head.segments, TaggedMask.of(self._head)
        if segments.numbers:  # SB3 logs it if it exists.
            self.log_std = nn.Parameter(torch.full((segments.numbers,), float(self.log_std_init)))
        # From this, SB3 builds and initializes an action_net. A layer needs at least one output.
        columns = Selector.other_columns(segments, self._selections())
        self.action_dist = CategoricalDistribution(max(columns, 1))
        super()._build(lr_schedule)

    def _build_mlp_extractor(self) -> None:
        super()._build_mlp_extractor()
        width = self.vf_features_extractor.features_dim
        if self.features_extractor_kwargs.get("critic_only"):  # SB3 gives both the actor's width.
            critic = MlpExtractor(width, self.net_arch, self.activation_fn, self.device)
            self.mlp_extractor.value_net = critic.value_net
            self.mlp_extractor.latent_dim_vf = critic.latent_dim_vf
        self.selector: Selector | None = None
        if selections := self._selections():
            latent_width = self.mlp_extractor.latent_dim_pi
            self.selector = Selector(self._head.segments, selections, latent_width)

    def _selections(self) -> list[Selection]:
        if isinstance(self.pi_features_extractor, SpecFeaturesExtractor):
            return self.pi_features_extractor._selections()
        leaves = _tree.leaves(from_space(self.observation_space))
        if any(SELECTED_BY in leaf.meta for _, leaf in leaves):
            raise TypeError(
                "selects= needs the embeddings of a SpecFeaturesExtractor, got a "
                f"{type(self.pi_features_extractor).__name__}. Bring your network as encoders= of "
                "sb3.policy_kwargs."
            )
        return []

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {"ordinal": self.ordinal, "share_features_extractor": self.share_features_extractor}
        return super()._get_constructor_parameters() | own

    def _actor_outputs(self, obs: PyTorchObs) -> tuple[Tensor, Tensor]:
        """The actor's features, and its row of logits and means."""
        if self.selector is None:
            features = BaseModel.extract_features(self, obs, self.pi_features_extractor)
            return features, self.action_net(self.mlp_extractor.forward_actor(features))
        extractor = cast(SpecFeaturesExtractor, self.pi_features_extractor)
        floats = preprocess_obs(obs, self.observation_space, self.normalize_images)
        encoded = extractor._encode(floats)
        features = extractor._joined(floats, encoded)
        latent = self.mlp_extractor.forward_actor(features)
        return features, self.selector(self.action_net(latent), latent, encoded, self.ordinal)

    def _allowed(self, obs: PyTorchObs) -> Tensor | None:
        """The flags of the slots, or None if all are allowed."""
        allowed = self._head.allowed(obs)
        return allowed if self.selector is None else self.selector.restrict(obs, allowed)

    def _distribution(self, obs: PyTorchObs, outputs: Tensor) -> SpecDistribution:
        log_std = self.log_std if self._head.segments.numbers else None
        factors = self._head.distribution(outputs, log_std, self._allowed(obs), self.ordinal)
        return SpecDistribution(factors)

    def _distribution_and_values(self, obs: PyTorchObs) -> tuple[SpecDistribution, Tensor]:
        features, outputs = self._actor_outputs(obs)
        if not self.share_features_extractor:
            features = BaseModel.extract_features(self, obs, self.vf_features_extractor)
        values = self.value_net(self.mlp_extractor.forward_critic(features))
        return self._distribution(obs, outputs), values

    def get_distribution(self, obs: PyTorchObs) -> SpecDistribution:
        """The distribution of the actions for a batch of observations, under their masks."""
        return self._distribution(obs, self._actor_outputs(obs)[1])

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """The actions for a batch of observations, the values, and the log-probabilities."""
        self._head.require_obeyed()  # Only a rollout gets here, so a saved model still predicts.
        distribution, values = self._distribution_and_values(obs)
        actions = distribution.get_actions(deterministic)
        # These actions were just sampled, so they need no check.
        log_probs = distribution.distribution._log_prob_of_rows(actions)
        return as_actions(actions, self.action_space), values, log_probs

    def evaluate_actions(self, obs: PyTorchObs, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The values of a batch of observations, the actions' log-probabilities, and entropies."""
        distribution, values = self._distribution_and_values(obs)
        return values, distribution.log_prob(actions), distribution.entropy()

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        actions = self.get_distribution(observation).get_actions(deterministic)
        return as_actions(actions, self.action_space)
