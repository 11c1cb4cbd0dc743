"""What SpecPolicy and the policies of FactorizedDQN both do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import torch
from gymnasium import Space
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from gym_specs import _config, specs
from gym_specs._arrays import Array
from gym_specs._host._masks import MASK_KEY
from gym_specs.convert import from_space, to_space
from gym_specs.nn._internal import ActionLayout, ForNewModel


def layout_of(
    observation_space: Space, action_space: Space, extractor_kwargs: Mapping[str, Any] | None
) -> ActionLayout:
    """The layout of a policy's action, with the tags that policy_kwargs has stated."""
    leaves = (extractor_kwargs or {}).get("leaves")
    return ActionLayout(
        observation_space, action_space, leaves if isinstance(leaves, dict) else None
    )


class TaggedMask(nn.Module):
    """Keeps among the weights whether a leaf that the user tagged MASK is obeyed.

    Weights of 0.2.0 lack that. They were trained without obeying it, and go on acting so.
    """

    is_obeyed: Tensor

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__()
        self._layout = layout
        self.register_buffer("is_obeyed", torch.tensor(True))

    @staticmethod
    def of(layout: ActionLayout) -> TaggedMask | None:
        """The record for a layout that obeys such a leaf, or else None."""
        return TaggedMask(layout) if layout.is_masked and not layout.has_mask_leaf else None

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self._layout.is_masked = bool(self.is_obeyed)
        if not self._layout.is_masked:
            _config.warn(
                f"In this saved model, the leaf {self._layout.key!r} is hidden but not obeyed, as "
                "in its training. A new model obeys it."
            )


class WithTaggedMask(nn.Module):
    """A network that may have a :class:`TaggedMask`, as ``tagged_mask``."""

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Only weights that lack nothing but that record are those of 0.2.0."""
        if "tagged_mask" in self._modules:
            weights = self.named_parameters(prefix.removesuffix("."))
            if all(key in state and state[key].shape == weight.shape for key, weight in weights):
                state.setdefault(f"{prefix}tagged_mask.is_obeyed", torch.tensor(False))
        super()._load_from_state_dict(state, prefix, *args)


def make_extractor(
    policy: BaseModel, layout: ActionLayout, options: Mapping[str, Any]
) -> BaseFeaturesExtractor:
    """A policy's extractor. It is not shown the mask, unless policy_kwargs describes it."""
    kind, space = policy.features_extractor_class, policy.observation_space
    if layout.has_mask_leaf and not options.get("leaves"):
        space = to_space(cast(specs.Composite, from_space(space)).exclude(MASK_KEY))
    if isinstance(options.get("encoders"), ForNewModel):  # This policy obeys a tagged mask.
        options = {**options, "encoders": ForNewModel(options["encoders"])}
    return kind(space, **options)


def as_actions(flat: Array, space: Space) -> Array:
    """A batch of flat actions in the shape of their space."""
    return flat.reshape(flat.shape[0], *space.shape)  # type: ignore[misc]
