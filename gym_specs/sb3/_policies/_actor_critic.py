"""What SpecPolicy and its recurrent form have in common."""

from __future__ import annotations

import math
from typing import Any, cast

import torch
from gymnasium import Space
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import ActorCriticPolicy, BaseModel
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn

from gym_specs import _tree
from gym_specs.convert import from_space
from gym_specs.nn import Factors
from gym_specs.nn._internal import Encoded, Heads, Selection
from gym_specs.pipeline.actions import SELECTED_BY
from gym_specs.sb3._policies._extractor import SpecFeaturesExtractor
from gym_specs.sb3._policies._shared import TaggedMask, WithTaggedMask, layout_of, make_extractor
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

    def log_prob(self, actions: Tensor) -> Tensor:
        """It takes an action for each row in any shape, as SB3's buffers give them."""
        return self.distribution.log_prob(self._shaped(actions))

    def log_prob_and_entropy(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The entropy is that along these actions."""
        return self.distribution._log_prob_and_entropy(self._shaped(actions))

    def _shaped(self, actions: Tensor) -> Tensor:
        batch, event = self.distribution.batch_shape, self.distribution.event_shape
        fits = actions.shape[:1] == batch and math.prod(actions.shape[1:]) == math.prod(event)
        return actions.reshape(*batch, *event) if fits else actions


class SpecActorCritic(WithTaggedMask, Heads, ActorCriticPolicy):
    """Builds SB3's networks around our heads. A subclass says how features reach those."""

    # Whether the heads need more of the extractor than its features.
    _needs_embeddings = False
    # The keys that are for the critic alone, and that a named extractor shows the actor too.
    _leaked_keys: tuple[str, ...] = ()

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
                f"{type(self).__name__} has no state-dependent exploration. Leave out "
                "use_sde=True, or use one of SB3's policies."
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
        else:
            self._leaked_keys = tuple(marked)
        kwargs.setdefault("features_extractor_class", SpecFeaturesExtractor)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def _require_trainable(self) -> None:
        """Only a rollout asks, so that a saved model with such a fault still predicts."""
        self._head.require_obeyed()
        if self._leaked_keys:
            raise ValueError(
                f"{list(self._leaked_keys)} is for the critic alone, and this features extractor "
                "shows it to the actor. Give your network as encoders=, or leave state=True out."
            )

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        """A new extractor, to which the mask is no feature. The first one is the actor's."""
        options = dict(self.features_extractor_kwargs)
        if (names := options.pop("critic_only", ())) and self.features_extractor is None:
            options["_unread"] = names
        return make_extractor(self, self._head, options)

    def _build(self, lr_schedule: Schedule) -> None:
        numbers, self.tagged_mask = self._head.free.segments.numbers, TaggedMask.of(self._head)
        if numbers:  # SB3 logs it if it exists.
            self.log_std = nn.Parameter(torch.full((numbers,), float(self.log_std_init)))
        # From this, SB3 builds and initializes an action_net. A layer needs at least one output.
        columns = self._plain_columns(self._head, self._selections())
        self.action_dist = CategoricalDistribution(max(columns, 1))
        super()._build(lr_schedule)

    def _build_mlp_extractor(self) -> None:
        super()._build_mlp_extractor()
        self._fit_the_critic()
        selections, width = self._selections(), self.mlp_extractor.latent_dim_pi
        self._add_heads(self._head, selections, width, float(self.log_std_init))
        self._needs_embeddings = bool(selections)

    def _fit_the_critic(self) -> None:
        """Mend the MLP of a critic that has more features than the actor."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_needs_embeddings" not in state:  # A pickle of 0.3.0 or before.
            self._needs_embeddings = self.selector is not None
            self._head.shape = self.action_space.shape or ()

    def _selections(self) -> list[Selection]:
        if isinstance(self.pi_features_extractor, SpecFeaturesExtractor):
            return self.pi_features_extractor._selections()
        leaves = _tree.leaves(from_space(self.observation_space))
        if any(SELECTED_BY in leaf.meta for _, leaf in leaves):
            raise TypeError(
                "selects= and each= need the embeddings of a SpecFeaturesExtractor, got a "
                f"{type(self.pi_features_extractor).__name__}. Bring your network as encoders= of "
                "sb3.policy_kwargs."
            )
        return []

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {"ordinal": self.ordinal, "share_features_extractor": self.share_features_extractor}
        return super()._get_constructor_parameters() | own

    def _actor_features(self, obs: PyTorchObs) -> tuple[Tensor, list[Encoded]]:
        """The actor's features, and the embeddings that its heads need."""
        if not self._needs_embeddings:
            return BaseModel.extract_features(self, obs, self.pi_features_extractor), []
        extractor = cast(SpecFeaturesExtractor, self.pi_features_extractor)
        floats = preprocess_obs(obs, self.observation_space, self.normalize_images)
        encoded = extractor._encode(floats)
        return extractor._joined(floats, encoded), encoded

    def _critic_features(self, obs: PyTorchObs, of_actor: Tensor) -> Tensor:
        if self.share_features_extractor:
            return of_actor
        return BaseModel.extract_features(self, obs, self.vf_features_extractor)

    def _distribution(
        self, obs: PyTorchObs, features: Tensor, encoded: list[Encoded]
    ) -> SpecDistribution:
        latent = self.mlp_extractor.forward_actor(features)
        return SpecDistribution(self._factors(self._head, self.action_net, latent, obs, encoded))

    def _values(self, features: Tensor) -> Tensor:
        return self.value_net(self.mlp_extractor.forward_critic(features))
