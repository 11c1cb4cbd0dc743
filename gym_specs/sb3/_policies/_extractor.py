"""The features extractor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from gymnasium import Space
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn
from torch.compiler import is_compiling

from gym_specs import _config, _tree
from gym_specs._arrays import require
from gym_specs._tree import Key, Value
from gym_specs.nn._internal import (
    Encoded,
    FactoriesByKey,
    Feature,
    Input,
    Modules,
    Names,
    Networks,
    PaddedInput,
    Placement,
    Selection,
    StructureInput,
    call,
    check_adapter,
    features_of,
    output_shapes,
    own_modules,
    read_inputs,
)
from gym_specs.pipeline.actions import SELECTED_BY
from gym_specs.scalers import ObservationScaler
from gym_specs.scalers._internal import ScalerLike, claim_shapes, is_learning, take_bounds


class SpecFeaturesExtractor(BaseFeaturesExtractor):
    """One encoder for each leaf, chosen by its meaning. Set it up with :func:`policy_kwargs`.

    PIXELS get a CNN that fits their size, TEXT an embedding, a Sequence attention, a Graph message
    passing, and the rest is flattened. Used without :func:`policy_kwargs`, it needs SB3's default
    ``normalize_images=True``.

    :param observation_space: given by SB3.
    :param leaves: what :func:`policy_kwargs` knows of each leaf. By default the space tells.
    :param scaler: as for :func:`policy_kwargs`, and so are ``encoders``, ``adapters`` and
        ``check_finite``.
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
    ) -> None:
        super().__init__(observation_space, features_dim=1)
        self._spec, features = read_inputs(observation_space, leaves)
        self._names = Names(self._spec, {leaf.path: leaf.route for leaf in features})
        self._padded = [leaf for leaf in features if isinstance(leaf, PaddedInput)]
        self._check_finite = check_finite
        self._has_callback = False
        self.scaler: ObservationScaler | None = None
        if scaler is not None:
            self.scaler = self._attach_scaler(scaler, features)
        built = Networks(features, self._names, encoders, adapters)
        self._inputs, self._paths, self._feeds = built.inputs, built.paths, built.feeds
        modules = Modules(built.adapters, built.encoders, built.given)
        self.adapters, self.encoders, self._given = own_modules(modules, (adapters, encoders))
        for leaf, adapter in zip(self._inputs, self.adapters, strict=True):
            with _tree.at(leaf.path):
                check_adapter(adapter, leaf.encoded)
        self._features_dim = 0
        for (path, spec), encoder in zip(built.sources, self.encoders, strict=True):
            with _tree.at(path if _tree.text(path) else ()):
                self._features_dim += output_shapes(encoder, spec)[0]

    def _attach_scaler(self, option: ScalerLike, features: list[Feature]) -> ObservationScaler:
        # From plain data, so that no two extractors share it.
        plain = option.to_config() if isinstance(option, ObservationScaler) else option
        placement = Placement.of(features)
        scaler = placement.scaler_from_option(plain)
        scaled = placement.attach(scaler, features)
        take_bounds(scaled, only_finite=True)
        self._claims = claim_shapes(scaled)
        return scaler

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_feeds" not in state:  # A pickle of 0.1.0, which has an encoder for each leaf.
            self._feeds, self._padded = list(self._inputs), []
            self._paths = [leaf.path for leaf in self._inputs]
            self._names = Names(self._spec, {})

    def apply(self, fn: Callable[[nn.Module], None]) -> SpecFeaturesExtractor:
        """As torch's, but PPO's and A2C's ``ortho_init`` leaves the factories' weights alone.

        It also leaves the encoders of padded values, whose residual layers it does not suit.
        """
        if getattr(fn, "func", None) is not BasePolicy.init_weights:
            return super().apply(fn)
        pairs = zip(self._feeds, self.encoders, strict=True)
        of_leaves = [encoder for feed, encoder in pairs if isinstance(feed, Input)]
        for module in (*self.adapters, *of_leaves):
            if module not in self._given:
                module.apply(fn)
        return self

    def train(self, mode: bool = True) -> SpecFeaturesExtractor:
        """As torch's. SB3 calls this at every step, and the default modules need it only once."""
        if mode is self.training and not self._given:
            return self
        return super().train(mode)

    def adapter(self, path: Key = ()) -> nn.Module:
        """The adapter of a leaf in this extractor. Targets and critics have their own.

        :param path: the leaf's key or path, or none for a bare observation.
        :raises KeyError: if the observation has no such path.
        """
        return self.adapters[self._paths.index(self._names.paths(path)[0])]

    def forward(self, observations: Value) -> Tensor:
        """The features of all leaves, side by side in the order of their names."""
        return join_features(self._encode(observations))

    def _encode(self, observations: Value) -> list[Encoded]:
        """What each encoder gives."""
        is_unattended = self.training and torch.is_grad_enabled() and not self._has_callback
        adapted = {}
        for leaf, adapter in zip(self._inputs, self.adapters, strict=True):
            if self._check_finite:
                _check_finite(leaf.path, _tree.get(observations, leaf.path))
            if leaf.scaler is not None and is_unattended:
                self._check_statistics(leaf)
            adapted[leaf.path] = leaf.for_encoder(observations, adapter)

        def fetch(source: Input | StructureInput | None) -> Tensor | None:
            if isinstance(source, StructureInput):
                return source.for_encoder(observations)
            return None if source is None else adapted[source.path]

        outputs = []
        for feed, encoder in zip(self._feeds, self.encoders, strict=True):
            x = adapted[feed.path] if isinstance(feed, Input) else _tree.map_plain(fetch, feed)
            outputs.append(call(encoder, x))
        return outputs

    def _selections(self) -> list[Selection]:
        """What ``adapt(env, selects=...)`` has named."""
        selections = []
        for value in self._padded:
            if SELECTED_BY in value.meta and value.rows_mask:
                with _tree.at(value.path if _tree.text(value.path) else ()):
                    selections.append(self._selection(value, value.rows_mask))
        return selections

    def _selection(self, value: PaddedInput, mask: str) -> Selection:
        position = next((n for n, feed in enumerate(self._feeds) if feed is value.feed), None)
        if position is None:
            raise ValueError(
                "selects= needs an embedding of each row of this, and the encoder of a container "
                "takes it whole. Give it an encoder of its own."
            )
        _, shape = output_shapes(self.encoders[position], value.encoded)
        (length,) = value.encoded["mask" if "mask" in value.encoded else "node_mask"].shape
        if shape is None or len(shape) != 2 or shape[0] != length:
            got = "the features alone" if shape is None else f"embeddings of (B, *{shape})"
            raise ValueError(
                "selects= needs an embedding of each row of this. Let its encoder return "
                f"(features, embeddings), of the shapes (B, k) and (B, {length}, d). It gave {got}."
            )
        return Selection(value.meta[SELECTED_BY], value.meta, mask, length, position, shape[1])

    def _check_statistics(self, leaf: Input) -> None:
        """For training without UpdateScalerCallback."""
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


def join_features(outputs: list[Encoded]) -> Tensor:
    """The features in the outputs of several encoders, side by side."""
    if len(outputs) == 1:
        return features_of(outputs[0])
    return torch.cat([features_of(output) for output in outputs], dim=1)


def _check_finite(path: _tree.Path, x: Tensor) -> None:
    if is_compiling():
        require(x.isfinite(), x, f"finite values at {_tree.text(path)!r}")
        return
    with _tree.at(path):
        require(x.isfinite().cpu(), x, "finite values")
