"""A scaler, an adapter and an encoder for each leaf, and their features side by side."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import torch
from gymnasium import Space
from torch import Tensor, nn
from torch.compiler import is_compiling

from gym_specs import _tree
from gym_specs._arrays import require
from gym_specs._tree import Key, Value
from gym_specs.nn._actions._selector import Selection
from gym_specs.nn._inputs._leaf import Input, call
from gym_specs.nn._inputs._observation import Description, Feature, read_inputs
from gym_specs.nn._inputs._padded import PaddedInput, StructureInput
from gym_specs.nn._inputs._scaler_placement import Placement
from gym_specs.nn._networks._building import (
    Modules,
    Networks,
    check_adapter,
    frozen_parts,
    is_trainable,
    own_modules,
)
from gym_specs.nn._networks._factories import FactoriesByKey, ForNewModel, Names
from gym_specs.nn._networks._rows import Encoded, features_of, output_shapes
from gym_specs.pipeline import idle_rows, without_idle_rows
from gym_specs.pipeline.actions import SELECTED_BY
from gym_specs.scalers import ObservationScaler
from gym_specs.scalers._internal import ScalerLike, constrain_shapes, take_bounds
from gym_specs.specs import SpecMetadata

Encoders = TypeVar("Encoders", bound="LeafEncoders")


class LeafEncoders(nn.Module):
    """All that ``Encoder`` and SB3's extractor have in common, down to their ``state_dict``."""

    _idle_key: str | None = None
    # Whether it trains a module in place that its factory still holds.
    _has_borrowed = False
    # The keys of the observation that it was told not to read.
    _unread_keys: tuple[str, ...] = ()
    # The parts of the factories' modules that came frozen and in eval mode.
    _frozen: tuple[nn.Module, ...] = ()

    def _build(
        self,
        observation_space: Space,
        leaves: Mapping[str, Description] | None,
        scaler: ScalerLike | None,
        encoders: FactoriesByKey | None,
        adapters: FactoriesByKey | None,
        check_finite: bool,
        unread: Collection[str] = (),
    ) -> None:
        self._spec, features, self._idle_key = read_inputs(observation_space, leaves)
        self._names = Names(self._spec, {leaf.path: leaf.route for leaf in features})
        self._check_finite = check_finite
        self.scaler: ObservationScaler | None = None
        if scaler is not None:
            self.scaler = self._attach_scaler(scaler, features)
        left_out = [leaf for leaf in features if _tree.text(leaf.path) in unread]
        self._unread_keys = tuple(key for leaf in left_out for key in _keys_of(leaf))
        features = [leaf for leaf in features if leaf not in left_out]
        self._padded = [leaf for leaf in features if isinstance(leaf, PaddedInput)]
        built = Networks(features, self._names, encoders, adapters)
        if not unread:  # Otherwise a factory may be for a leaf that another network reads.
            built.refuse_unused_factories()
        self._inputs, self._paths, self._feeds = built.inputs, built.paths, built.feeds
        modules = Modules(built.adapters, built.encoders, built.given)
        is_new = isinstance(encoders, ForNewModel)
        self.adapters, self.encoders, self._given = own_modules(modules, is_new)
        self._frozen = frozen_parts(self._given)
        self._has_borrowed = built.has_borrowed and self.encoders is built.encoders
        for leaf, adapter in zip(self._inputs, self.adapters, strict=True):
            with _tree.at(leaf.path):
                check_adapter(adapter, leaf.encoded)
        self._features_dim = 0 if self._idle_key is None else 1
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
        self._constraints = constrain_shapes(scaled)
        return scaler

    def train(self: Encoders, mode: bool = True) -> Encoders:
        """As torch's, but a module that came frozen and in eval mode stays in eval mode."""
        super().train(mode)
        for module in self._frozen if mode else ():
            if not is_trainable(module):  # The user may have thawed it since.
                module.eval()
        return self

    def adapter(self, path: Key = ()) -> nn.Module:
        """The adapter of a leaf in this module. Targets and critics have their own.

        :param path: the leaf's key or path, or none for a bare observation.
        :raises KeyError: if the observation has no such path.
        """
        return self.adapters[self._paths.index(self._names.paths(path)[0])]

    def _encode(self, observations: Value) -> list[Encoded]:
        """What each encoder gives for floats, with indices as one-hots."""
        learns = self.training and torch.is_grad_enabled()
        adapted = {}
        for leaf, adapter in zip(self._inputs, self.adapters, strict=True):
            if self._check_finite and 0 not in leaf.spec._shape:
                _check_finite(leaf, _tree.get(observations, leaf.path))
            if leaf.scaler is not None and learns:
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

    def _joined(self, observations: Value, outputs: list[Encoded]) -> Tensor:
        """The features in the encoders' outputs, side by side. An idle row has only its flag."""
        if len(outputs) == 1:
            features = features_of(outputs[0])
        else:
            features = torch.cat([features_of(output) for output in outputs], dim=1)
        if self._idle_key is None:
            return features
        is_idle = idle_rows(observations[self._idle_key])[:, None]
        return torch.cat([torch.where(is_idle, 0, features), is_idle.to(features.dtype)], dim=1)

    def _real_rows(self, batch: Value) -> Value:
        """A batch of arrays without its idle rows, which no statistic may count."""
        return batch if self._idle_key is None else without_idle_rows(batch, self._idle_key)

    def _selections(self) -> list[Selection]:
        """What ``selects=`` and ``each=`` have named."""
        selections = []
        for value in self._padded:
            if SELECTED_BY in value.meta and value.rows_mask:
                (length,) = value.encoded["mask" if "mask" in value.encoded else "node_mask"].shape
                selections.append(self._selection(value, value.meta, value.rows_mask, length))
        for box in self._inputs:
            if SELECTED_BY in box.spec.meta:
                selections.append(self._selection(box, box.spec.meta, None, box.spec.shape[0]))
        return selections

    def _selection(
        self, value: Feature, meta: Mapping[str, Any], mask: str | None, length: int
    ) -> Selection:
        own = value.feed if isinstance(value, PaddedInput) else value
        position = next((n for n, feed in enumerate(self._feeds) if feed is own), None)
        need = (
            f"{'selects=' if meta[SELECTED_BY] else 'each='} needs an embedding of each row of this"
        )
        with _tree.at(value.path if _tree.text(value.path) else ()):
            if position is None:
                raise ValueError(
                    f"{need}, and the encoder of a container takes it whole. Give it an encoder of "
                    "its own."
                )
            _, shape = output_shapes(self.encoders[position], value.encoded)
            if shape is None or len(shape) != 2 or shape[0] != length:
                got = "the features alone" if shape is None else f"embeddings of (B, *{shape})"
                raise ValueError(
                    f"{need}. Let its encoder return (features, embeddings), of the shapes (B, k) "
                    f"and (B, {length}, d). It gave {got}."
                )
        return Selection(meta[SELECTED_BY], meta, mask, length, position, shape[1])

    @abstractmethod
    def _check_statistics(self, leaf: Input) -> None:
        """Called before a scaled leaf is trained on, in case nobody lets its scaler learn."""


def _keys_of(feature: Feature) -> list[str]:
    """Where a feature lies in the observation. A padded value has several keys."""
    inputs = feature.feed if isinstance(feature, PaddedInput) else feature
    return [str(leaf.path[0]) for _, leaf in _tree.leaves(inputs)]


def _check_finite(leaf: Input, x: Tensor) -> None:
    is_allowed = ~x.isinf() if leaf.meaning is SpecMetadata.NULLABLE else x.isfinite()
    if is_compiling():
        require(is_allowed, x, f"finite values at {_tree.text(leaf.path)!r}")
        return
    with _tree.at(leaf.path):
        require(is_allowed.cpu(), x, "finite values")
