"""The features extractor."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from gymnasium import Space
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn
from torch.compiler import is_compiling

from gym_specs import _config, _tree
from gym_specs._tree import Value
from gym_specs.nn._internal import (
    FactoriesByKey,
    ForNewModel,
    Input,
    LeafEncoders,
    Names,
)
from gym_specs.pipeline.actions import SELECTED_BY
from gym_specs.scalers._internal import ScalerLike, is_learning


class SpecFeaturesExtractor(BaseFeaturesExtractor, LeafEncoders):
    """One encoder for each leaf, chosen by its meaning. Set it up with :func:`policy_kwargs`.

    PIXELS get a CNN that fits their size, TEXT an embedding, a Sequence attention, a Graph message
    passing, and the rest is flattened. Used without :func:`policy_kwargs`, it needs SB3's default
    ``normalize_images=True``.

    :param observation_space: given by SB3.
    :param leaves: what :func:`policy_kwargs` knows of each leaf. By default the space tells.
    :param scaler: as for :func:`policy_kwargs`, and so are ``encoders``, ``adapters`` and
        ``check_finite``.
    :param critic_only: an error here. :class:`SpecPolicy` takes it out, and builds two extractors.
    :raises TypeError: if the space needs :func:`adapt`, or a factory gives no module.
    :raises ValueError: if ``leaves``, the scaler or a module does not fit the space.
    """

    __module__ = "gym_specs.sb3"  # Saved models name this class.
    _has_warned = False

    def __init__(
        self,
        observation_space: Space,
        *,
        leaves: Mapping[str, Any] | None = None,
        scaler: ScalerLike | None = None,
        encoders: FactoriesByKey | None = None,
        adapters: FactoriesByKey | None = None,
        check_finite: bool = False,
        critic_only: Collection[str] = (),
        _unread: Collection[str] = (),
    ) -> None:
        if critic_only:
            raise TypeError(
                f"critic_only={list(critic_only)} needs sb3.SpecPolicy, since other policies would "
                "show those leaves to its actor. Use PPO(sb3.SpecPolicy, ...), or leave out "
                "critic_only= and state=True."
            )
        if isinstance(encoders, ForNewModel) and (key := encoders.tagged_mask):
            raise ValueError(
                f"The leaf {key!r} is tagged MASK, and this policy would not obey it. Use "
                f"sb3.SpecPolicy or sb3.FactorizedDQN, or sb3.adapt(env, mask={key!r}). For "
                "MaskablePPO with action_masks(), pass algorithm=MaskablePPO to policy_kwargs."
            )
        super().__init__(observation_space, features_dim=1)
        self._has_callback = False
        self._build(observation_space, leaves, scaler, encoders, adapters, check_finite, _unread)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_feeds" not in state:  # A pickle of 0.1.0, which has an encoder for each leaf.
            self._feeds, self._padded = list(self._inputs), []
            self._paths = [leaf.path for leaf in self._inputs]
            self._names = Names(self._spec, {})

    def apply(self, fn: Callable[[nn.Module], None]) -> SpecFeaturesExtractor:
        """As torch's, but PPO's and A2C's ``ortho_init`` leaves the factories' weights alone.

        It also leaves the encoders of elements, whose residual layers it does not suit.
        """
        if getattr(fn, "func", None) is not BasePolicy.init_weights:
            return super().apply(fn)
        pairs = zip(self._feeds, self.encoders, strict=True)
        of_leaves = [
            encoder
            for feed, encoder in pairs
            if isinstance(feed, Input) and SELECTED_BY not in feed.spec.meta
        ]
        for module in (*self.adapters, *of_leaves):
            if module not in self._given:
                module.apply(fn)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> SpecFeaturesExtractor:
        super()._apply(fn, recurse)
        weights = (weight for module in self._given for weight in module.parameters())
        if self._has_borrowed and any(not (weight.is_cpu or weight.is_meta) for weight in weights):
            self._has_borrowed = False
            _config.warn(
                "A factory still holds a module that now lies on a device. SB3 saves the factory, "
                "so the model would load only where there is such a device. Keep your module on "
                "the CPU, and write lambda spec: copy.deepcopy(module)."
            )
        return self

    def train(self, mode: bool = True) -> SpecFeaturesExtractor:
        """As torch's. SB3 calls this at every step, and the default modules need it only once."""
        if mode is self.training and not self._given:
            return self
        return super().train(mode)

    def forward(self, observations: Value) -> Tensor:
        """The features of all leaves, side by side in the order of their names."""
        return self._joined(observations, self._encode(observations))

    def _check_statistics(self, leaf: Input) -> None:
        if self._has_callback:
            return
        if not leaf.scaler.built:
            with _tree.at(leaf.path):
                raise ValueError(
                    "This scaler has no statistics. Pass callback=sb3.UpdateScalerCallback() to "
                    "learn(), or fit the scaler before policy_kwargs."
                )
        if not (self._has_warned or is_compiling()) and is_learning(leaf.scaler):
            self._has_warned = True
            _config.warn(
                "This policy's scaler was learning, and its statistics now stand still. Pass "
                "callback=sb3.UpdateScalerCallback() to learn(), or call "
                "sb3.get_scaler(model).freeze()."
            )
