"""The features extractor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn
from torch.compiler import is_compiling

from gym_specs import _config, _tree
from gym_specs._arrays import require
from gym_specs.preprocessing._shapes import probe
from gym_specs.sb3._encoders import default_encoder, is_text
from gym_specs.sb3._inputs import Input, flat_path, read_inputs
from gym_specs.sb3._ownership import Modules, own_modules
from gym_specs.sb3._placing import Placement
from gym_specs.scalers import ObservationScaler
from gym_specs.scalers._choosing import take_bounds
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._images import is_image
from gym_specs.specs._metadata import as_tag


def factories(spec: Spec, given: Mapping[Any, Any] | None) -> dict[Any, Any]:
    """``encoders=`` or ``adapters=``, checked, by tag and by path in the adapted spec."""
    result: dict[Any, Any] = {}
    for key, factory in (given or {}).items():
        factory = _config.function(factory)
        if isinstance(factory, nn.Module) or not callable(factory):
            raise TypeError(
                f"For {key!r}, give a factory such as lambda spec: nn.Flatten(), got an instance "
                f"of {type(factory).__name__}. Actor, critic and targets each need their own."
            )
        is_name = isinstance(key, str) and key.upper() in SpecMetadata.__members__
        is_tag = isinstance(key, SpecMetadata) or (is_name and _tree.find(spec, key) is None)
        result[as_tag(key) if is_tag else flat_path(spec, key)] = factory
    return result


def _zeros(spec: Spec, size: int, device: torch.device | None) -> Tensor:
    dtype = torch.int64 if is_text(spec) else torch.float32
    return torch.zeros((size, *spec.shape), dtype=dtype, device=device)


def _width(leaf: Input, adapter: nn.Module, encoder: nn.Module) -> int:
    zeros, expected = partial(_zeros, leaf.encoded), leaf.encoded._shape
    with _tree.at(leaf.path):
        try:
            adapted, shape = probe(adapter, zeros), None
            if adapted == expected:
                shape = probe(nn.Sequential(adapter, encoder), zeros)
        except RuntimeError as error:
            raise ValueError(
                f"The adapter and the encoder must take (B, *{expected}): {error}"
            ) from error
        if shape is None:
            raise ValueError(f"An adapter must keep the shape {expected}, got {adapted}.")
        if len(shape) != 1:
            raise ValueError(f"An encoder must give (B, k), got (B, *{shape}). Add nn.Flatten().")
    return shape[0]


class SpecFeaturesExtractor(BaseFeaturesExtractor):
    """One encoder for each leaf, chosen by its meaning. Set it up with :func:`policy_kwargs`.

    PIXELS get a CNN that fits their size, TEXT an embedding, and the rest is flattened. Used
    without :func:`policy_kwargs`, it needs SB3's default ``normalize_images=True``.
    """

    __module__ = "gym_specs.sb3"  # Saved models name this class.

    def __init__(
        self,
        observation_space: Any,
        *,
        leaves: Mapping[str, Any] | None = None,
        scaler: Any = None,
        encoders: Mapping[Any, Any] | None = None,
        adapters: Mapping[Any, Any] | None = None,
        check_finite: bool = False,
    ) -> None:
        super().__init__(observation_space, features_dim=1)
        self._spec, self._inputs = read_inputs(observation_space, leaves)
        self._check_finite = check_finite
        self._has_callback = False
        self.scaler: ObservationScaler | None = None
        if scaler is not None:
            # From plain data, so that no two extractors share it.
            plain = scaler.to_config() if isinstance(scaler, ObservationScaler) else scaler
            placement = Placement.of(self._inputs)
            self.scaler = placement.scaler_from_option(plain)
            scaled = placement.attach(self.scaler, self._inputs)
            take_bounds(scaled, only_finite=True)
            for part, spec in scaled.values():
                if part._is_fitted:
                    part._required_shape = spec._shape
        # Lists, since a user's key may be no valid name for a module.
        self.adapters, self.encoders = nn.ModuleList(), nn.ModuleList()
        adapter_of, encoder_of = factories(self._spec, adapters), factories(self._spec, encoders)
        self._given: list[nn.Module] = []
        for leaf in self._inputs:
            with _tree.at(leaf.path):
                self.adapters.append(self._make(adapter_of, leaf, lambda _: nn.Identity()))
                self.encoders.append(self._make(encoder_of, leaf, default_encoder))
        modules = Modules(self.adapters, self.encoders, self._given)
        self.adapters, self.encoders, self._given = own_modules(modules, (adapters, encoders))
        self._features_dim = sum(map(_width, self._inputs, self.adapters, self.encoders))

    def _make(self, by_key: dict[Any, Any], leaf: Input, default: Any) -> nn.Module:
        spec = leaf.encoded
        meaning = "pixels" if is_image(spec) else "text" if is_text(spec) else "state"
        keys = (leaf.path, *({SpecMetadata.ACTION} & set(spec.metadata)), as_tag(meaning))
        factory = next((by_key[key] for key in keys if key in by_key), default)
        module = factory(spec.clone())
        if not isinstance(module, nn.Module):
            raise TypeError(f"A factory must return an nn.Module, got {module!r}.")
        if factory is not default:
            self._given.append(module)
        return module

    def apply(self, fn: Callable[[nn.Module], None]) -> Any:
        """As torch's, but PPO's and A2C's ``ortho_init`` leaves the factories' weights alone."""
        if getattr(fn, "func", None) is not BasePolicy.init_weights:
            return super().apply(fn)
        for module in (*self.adapters, *self.encoders):
            if module not in self._given:
                module.apply(fn)
        return self

    def adapter(self, path: Any = ()) -> nn.Module:
        """The adapter of a leaf in this extractor. Targets and critics have their own."""
        paths = [leaf.path for leaf in self._inputs]
        return self.adapters[paths.index(flat_path(self._spec, path))]

    def forward(self, observations: Any) -> Tensor:
        """The features of all leaves, side by side in the order of their names."""
        features = []
        for leaf, adapter, encoder in zip(self._inputs, self.adapters, self.encoders, strict=True):
            x = _tree.get(observations, leaf.path)
            if self._check_finite:
                _check_finite(leaf.path, x)
            if leaf.scaler is not None and not leaf.scaler.built:
                self._refuse_to_train(leaf.path)
            features.append(encoder(adapter(leaf.prepare(x))))
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)

    def _refuse_to_train(self, path: _tree.Path) -> None:
        if self.training and torch.is_grad_enabled() and not self._has_callback:
            with _tree.at(path):
                raise ValueError(
                    "This scaler has no statistics. Pass callback=sb3.UpdateScalerCallback() to "
                    "learn(), or fit the scaler before policy_kwargs."
                )


def _check_finite(path: _tree.Path, x: Tensor) -> None:
    if is_compiling():
        require(x.isfinite(), x, f"finite values at {_tree.text(path)!r}")
        return
    with _tree.at(path):
        require(x.isfinite().cpu(), x, "finite values")


def extractors_of(model: Any) -> list[SpecFeaturesExtractor]:
    """Those of actor, critics and targets, where they have a scaler. The first leads the rest."""
    modules = getattr(model, "policy", model).modules()
    found = [m for m in modules if isinstance(m, SpecFeaturesExtractor) and m.scaler is not None]
    if not found:
        raise ValueError("This policy has no scaler. Use sb3.policy_kwargs(env, scaler=...).")
    first, *others = (extractor.scaler._fitted() for extractor in found)  # type: ignore[union-attr]
    for path, leaf in first.items():
        leaf._followers = [other[path] for other in others]
    return found
