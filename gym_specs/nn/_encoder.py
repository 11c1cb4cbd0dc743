"""The features of an observation, for a training loop of your own."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import (
    FLOAT32,
    Array,
    as_array,
    as_numbers,
    check_batch,
    common_size,
    to_device,
)
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import AnyEnv, single_observation_space
from gym_specs.nn._features import LeafEncoders
from gym_specs.nn._inputs._arguments import encoder_arguments
from gym_specs.nn._inputs._leaf import Input
from gym_specs.nn._inputs._padded import ElementInput
from gym_specs.nn._networks._factories import FactoriesByKey
from gym_specs.nn._networks._rows import Encoded
from gym_specs.scalers._internal import ScalerLike, as_clip, collect, is_learning, publish
from gym_specs.specs import Spec
from gym_specs.specs._internal import TagsOption, holds_indices
from gym_specs.stack import Learner


class Encoder(LeafEncoders):
    """One encoder for each leaf of an adapted environment's observation, chosen by its meaning.

    PIXELS get a CNN that fits their size, TEXT an embedding, a Sequence attention, a Graph message
    passing, indices are one-hot, and the rest is flattened. An action mask is no feature. The
    weights are named as those of ``sb3.SpecFeaturesExtractor``.

    :param env: an environment from :func:`~gym_specs.adapt`, or a vector environment of them.
    :param scaler: a scaler in the environment's own nesting, the name of a type, or "auto". The
        encoder holds a copy, whose statistics are part of its ``state_dict``.
    :param tags: what leaves mean, as for :func:`~gym_specs.from_space`.
    :param encoders: for a path or a tag, a factory ``f(spec)`` of a module that gives ``(B, k)``,
        as for :func:`~gym_specs.sb3.policy_kwargs`.
    :param adapters: likewise, for a module in front of the encoder that keeps its input's shape.
    :param check_finite: name the leaf that holds a NaN or an inf. On a GPU it waits for the check.
    :ivar observation_space: the space of one observation.
    :ivar scaler: the encoder's own scaler, or None.
    :raises TypeError: if the environment needs :func:`~gym_specs.adapt`.
    :raises KeyError: if an argument names a path that the observation lacks.
    :raises ValueError: if the scaler or a module does not fit the observation.

    >>> encoder = nn.Encoder(adapt(gym.make("Blackjack-v1")))
    >>> encoder({"0": [14, 20], "1": [10, 3], "2": [0, 1]}).shape, encoder.features_dim
    (torch.Size([2, 45]), 45)
    """

    __module__ = "gym_specs.nn"  # Pickles name this class.
    _anchor: Tensor

    def __init__(
        self,
        env: AnyEnv,
        scaler: ScalerLike | None = None,
        *,
        tags: TagsOption = None,
        encoders: FactoriesByKey | None = None,
        adapters: FactoriesByKey | None = None,
        check_finite: bool = False,
    ) -> None:
        super().__init__()
        learner = Learner(has_rollout_buffer=False, has_replay_buffer=False)
        arguments = encoder_arguments(env, scaler, tags, encoders, adapters, check_finite, learner)
        self.observation_space = single_observation_space(env)
        self._flat, self._was_updated = from_space(self.observation_space), False
        self._build(self.observation_space, **arguments)
        # It follows ``to``, and so tells the device of an encoder that has no weights.
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @property
    def features_dim(self) -> int:
        """The number of features of one observation."""
        return self._features_dim

    def forward(self, observations: Value) -> Tensor:
        """The features of all leaves, side by side in the order of their names.

        :param observations: a batch of what the environment shows, as arrays or tensors with one
            leading axis. They are moved to the encoder's device.
        :returns: ``(B, features_dim)``.
        :raises ValueError: for a wrong key, shape or index, with its path.
        """
        return self.with_embeddings(observations)[0]

    def with_embeddings(self, observations: Value) -> tuple[Tensor, list[Encoded]]:
        """The features, and the ``embeddings`` that :class:`ActionHead` needs for ``selects=``."""
        if self._anchor.dtype is not torch.float32:
            raise TypeError(
                f"An Encoder works in float32, and this one is {self._anchor.dtype}. Call "
                "encoder.float(), and cast its features or use torch.autocast."
            )
        batch = checked_batch(self._flat, observations)
        floats = as_floats(self._flat, batch, self._anchor.device)
        encoded = self._encode(floats)
        return self._joined(floats, encoded), encoded

    def update_scaler(self, observations: Value, clip: float | None = 10.0) -> None:
        """Add a batch to the statistics of those leaves that came unbuilt, and are not frozen.

        Call it after an update and before the next rollout. In between, it would shift PPO's
        ratios. A leaf is not scaled until its first call.

        :param observations: as for :meth:`forward`. Padding is not counted.
        :param clip: results stay within ``[-clip, clip]``, unless the leaf has its own: a feature
            that was constant at first would otherwise reach thousands. Only the first call sets it.
        :raises ValueError: without a scaler, or for a NaN or an inf. No statistic has then changed.
        """
        if self.scaler is None:
            raise ValueError('This encoder has no scaler. Use Encoder(env, scaler="auto").')
        clip, batch = as_clip(clip), checked_batch(self._flat, observations)
        batch, additions = self._real_rows(_tree.map_plain(as_array, batch)), {}
        for leaf in self._inputs:
            if is_learning(leaf.scaler):
                with _tree.at(leaf.path):
                    summary = collect(leaf.scaler, as_array(leaf.for_statistics(batch)), None)
                additions[leaf.path] = (leaf.scaler, summary)
        publish(additions, clip)
        self._was_updated = True

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._was_updated = True  # Its statistics are now those of another encoder.
        super()._load_from_state_dict(*args, **kwargs)

    def _check_statistics(self, leaf: Input) -> None:
        # The elements of a Sequence stay unbuilt for as long as it is empty.
        may_be_unbuilt = self._was_updated and isinstance(leaf, ElementInput)
        if not (leaf.scaler.built or may_be_unbuilt):
            with _tree.at(leaf.path):
                raise ValueError(
                    "This scaler has no statistics to train with. Call "
                    "encoder.update_scaler(observations) first, or give a fitted scaler."
                )


def checked_batch(spec: Spec, observations: Value) -> Value:
    """The arrays or tensors of a flat spec, each with the same one leading axis."""
    batch = _tree.zip_leaves(_checked_leaf, spec, observations)
    if isinstance(batch, dict):
        common_size(batch)
    return batch


def _checked_leaf(leaf: Spec, value: Value) -> Array:
    x = as_numbers(value)
    check_batch(x.shape, leaf._shape)
    return x


def as_floats(spec: Spec, batch: Value, device: torch.device) -> Value:
    """A checked batch as float32 on a device, with indices as one-hots."""

    def convert(leaf: Spec, x: Array) -> Tensor:
        if holds_indices(leaf):
            return leaf._indices.one_hot(to_device(leaf._indices.checked(x), device), FLOAT32)
        return to_device(x, device).float()

    return _tree.zip_leaves(convert, spec, batch)
