"""One leaf's way from what SB3 hands over to what its encoder takes."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from gym_specs import _tree, specs
from gym_specs._arrays import Array, check_batch, is_tracing, require
from gym_specs._indices import Indices
from gym_specs._tree import Key, Value
from gym_specs.nn._networks._leaf_encoders import is_text
from gym_specs.pipeline import (
    CHANNELS_TO_FRONT,
    Chain,
    Route,
    Step,
    axes_undone,
    is_flat,
    route_of_notes,
    rule_for,
)
from gym_specs.preprocessing._internal import doubled, sines_and_cosines, with_missing_flags
from gym_specs.scalers._internal import Summary
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import (
    as_channels_first,
    brightest,
    channels_first,
    holds_indices,
    ids_of,
    is_image,
    meaning_of,
)
from gym_specs.stack import FRAMES_IN_WIDTH

_NO_STEP = Chain(())
_UNSCALED_IDS = "whole ids of text, so leave them out of the norm_obs_keys of any VecNormalize"


def check_adapted(spec: Spec) -> None:
    if not is_flat(spec) or not all(_can_be_read(leaf) for _, leaf in _tree.leaves(spec)):
        raise TypeError(f"SB3 cannot read this observation. Use sb3.adapt(env) first.\n{spec!r}")


def _can_be_read(leaf: Spec) -> bool:
    rule = rule_for(leaf)
    return leaf.dtype is not None and not (rule and rule.is_required)


def flat_key(key: Key) -> Key:
    """What a key or a path of the environment's own nesting is called in the adapted spec."""
    is_path = isinstance(key, (tuple, list)) and len(key) > 0
    return _tree.key_text(key) if is_path or type(key) is int else key


def call(module: nn.Module, x: Value) -> Value:
    """``module(x)``. The defaults for a vector do nothing, and to call them would slow DQN."""
    kind = type(module)
    is_idle = kind is nn.Identity or (kind is nn.Flatten and x.ndim == 2)
    if is_idle and not (module._forward_hooks or module._forward_pre_hooks):
        return x
    return module(x)


class Input:
    """One leaf of the observation. :meth:`prepare` makes a batch of it a batch of ``encoded``.

    On that way it undoes what SB3 did to the leaf, and scales it in the axes that the scaler
    knows. Images end up channels first, and text and ids as int64.

    :param path: where the leaf is in the model's observation.
    :param spec: the leaf before SB3 had it, with its labels.
    :param route: where it came from. Only the construction of an encoder reads it.
    :param is_divided: whether SB3 has divided it by 255.
    :param is_transposed: whether SB3 has moved its last axis to the front.
    """

    # Whether it holds ids, angles or nullable numbers. Older pickles lack these two.
    meaning: SpecMetadata | None = None
    _ids: Indices | None = None

    def __init__(
        self, path: _tree.Path, spec: Spec, route: Route, is_divided: bool, is_transposed: bool
    ) -> None:
        self.path, self.spec, self.route = path, spec, route
        self._is_divided = is_divided
        self._transposition: Step = CHANNELS_TO_FRONT if is_transposed else _NO_STEP
        self._is_image, self._is_text = is_image(spec), is_text(spec)
        self._brightest = brightest(spec) if is_image(spec) else 1.0
        self._moves_channels = self._is_image and spec.ndim > 2 and not channels_first(spec)
        self._frames = 1 if self._moves_channels else spec.meta.get(FRAMES_IN_WIDTH, 1)
        self.meaning = meaning_of(spec)
        if self.meaning is SpecMetadata.ID:
            self._ids = self._handed_ids()
        self.encoded = self._encoded_spec()
        self.scaler: Any = None
        # From the axes that the scaler knows to those of ``spec``.
        self.from_scaler: Step = _NO_STEP
        # What UpdateScalerCallback has collected since the statistics last changed.
        self.pending: Summary | None = None

    def _handed_ids(self) -> Indices:
        """The ids as they reach the network."""
        if holds_indices(self.spec):
            with _tree.at(self.path):
                raise ValueError(
                    'SB3 makes a one-hot of this before a network sees it. Give the tag "id" to '
                    "sb3.adapt, which makes it a Box."
                )
        return ids_of(self.spec)

    def _encoded_spec(self) -> Spec:
        """What the adapter and the encoder take, without the batch axis."""
        spec = self.spec
        if self._is_image:
            channels, height, width = as_channels_first(spec)
            shape = (channels * self._frames, height, width // self._frames)
            image = specs.Unbounded(shape)._labelled_as(spec)
            image.meta["channels"] = "first"
            return image
        if self._ids is not None:
            highest = self._ids.sizes.reshape(spec._shape or (1,)) - 1
            return specs.Bounded(0, highest, highest.shape, dtype=torch.int64)._labelled_as(spec)
        if self.meaning is not None:
            return specs.Unbounded(doubled(spec._shape))._labelled_as(spec)
        if holds_indices(spec):
            return spec.to_one_hot_spec().to(torch.float32)
        return spec.clone() if spec.ndim else spec.unsqueeze(0)

    def restore(self, x: Tensor) -> Tensor:
        """Undo SB3's transposition."""
        return self._transposition.decode(x)

    def as_in_environment(self, x: Tensor) -> Tensor:
        """A restored batch in the axes that the scaler knows."""
        return self.from_scaler.decode(x)

    def for_statistics(self, batch: Value) -> Array:
        """What the scaler learns from in a batch of whole observations, as a VecEnv gives it."""
        return self.as_in_environment(self.restore(_tree.get(batch, self.path)))

    def for_encoder(self, batch: Value, adapter: nn.Module) -> Tensor:
        """What the encoder takes of a batch of whole observations, as SB3 hands it over."""
        return call(adapter, self.prepare(_tree.get(batch, self.path)))

    def prepare(self, x: Tensor) -> Tensor:
        """A batch as SB3 hands it over, as the adapter takes it."""
        if self._is_divided and x.is_floating_point():  # Bytes have not been through SB3.
            x = (x * 255).round()
        if self._transposition is not _NO_STEP:
            x = self.restore(x)
        if self.meaning is not None:
            with _tree.at(self.path):
                return self._by_meaning(x)
        if self.scaler is not None and self.scaler.built:
            x = self._scaled(x)
        elif self._brightest != 1:
            x = x / self._brightest
        if self._moves_channels:
            x = CHANNELS_TO_FRONT.encode(x)
        elif self._is_image and self._frames > 1:
            x = x.unflatten(-1, (self._frames, -1)).movedim(-2, 1)
        if x.ndim != 2 or self.encoded._shape != (x.shape[1],):  # A vector is in shape already.
            x = self._reshaped(x)
        return self._as_ids(x) if self._is_text else x

    def _scaled(self, x: Tensor) -> Tensor:
        return self.from_scaler.encode(self.scaler(self.from_scaler.decode(x)))

    def _by_meaning(self, x: Tensor) -> Tensor:
        check_batch(x.shape, self.spec._shape)
        if self._ids is not None:
            return self._ids.checked(x).reshape(x.shape[0], *self.encoded._shape)
        rows = (x.shape[0], *(self.spec._shape or (1,)))
        if self.meaning is SpecMetadata.ANGLE:
            return sines_and_cosines(x.reshape(rows))
        is_missing = x.isnan()
        if self.scaler is not None and self.scaler.built:
            x = self._scaled(torch.where(is_missing, 0.0, x))  # NaN would reach gradients.
        return with_missing_flags(x.reshape(rows), is_missing.reshape(rows))

    def _reshaped(self, x: Tensor) -> Tensor:
        if not x.ndim or math.prod(x.shape[1:]) != math.prod(self.encoded._shape):
            with _tree.at(self.path):
                raise ValueError(
                    f"Expected a batch of {self.encoded._shape} as SB3 prepares it, with indices "
                    f"as one-hots, got {tuple(x.shape)}. For raw observations, use nn.Encoder."
                )
        return x.reshape(x.shape[0], *self.encoded._shape)

    def _as_ids(self, x: Tensor) -> Tensor:
        ids = x.long()
        if not (is_tracing() or x.is_meta):
            with _tree.at(self.path):
                require(ids == x, x, _UNSCALED_IDS)
        return ids

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "route" not in state:  # A pickle of 0.1.0.
            self.route = route_of_notes(vars(self).pop("_source"))
            self.from_scaler = axes_undone(self.spec, self.route)[1]
            is_transposed = vars(self).pop("_is_transposed")
            self._transposition = CHANNELS_TO_FRONT if is_transposed else _NO_STEP
