"""What SpecPolicy and the policies of FactorizedDQN both do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from gymnasium import Space
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from gym_specs import specs
from gym_specs._arrays import Array
from gym_specs.convert import from_space, to_space
from gym_specs.nn._internal import ActionLayout
from gym_specs.pipeline.actions import MASK_KEY


def layout_of(
    observation_space: Space, action_space: Space, extractor_kwargs: Mapping[str, Any] | None
) -> ActionLayout:
    """The layout of a policy's action, with the tags that policy_kwargs has stated."""
    leaves = (extractor_kwargs or {}).get("leaves")
    return ActionLayout(
        observation_space, action_space, leaves if isinstance(leaves, dict) else None
    )


def make_extractor(policy: BaseModel, layout: ActionLayout) -> BaseFeaturesExtractor:
    """A policy's extractor. It is not shown the mask, unless policy_kwargs describes it."""
    kind, space = policy.features_extractor_class, policy.observation_space
    if layout.has_mask_leaf and not policy.features_extractor_kwargs.get("leaves"):
        space = to_space(cast(specs.Composite, from_space(space)).exclude(MASK_KEY))
    return kind(space, **policy.features_extractor_kwargs)


def as_actions(flat: Array, space: Space) -> Array:
    """A batch of flat actions in the shape of their space."""
    return flat.reshape(flat.shape[0], *space.shape)  # type: ignore[misc]
