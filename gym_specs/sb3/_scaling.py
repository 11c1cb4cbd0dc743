"""The scaler inside a policy: learning it, reading it, and bringing statistics along."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecNormalize

from gym_specs import _tree
from gym_specs._arrays import as_tensor
from gym_specs.sb3._extractor import extractors_of
from gym_specs.scalers import (
    DictObservationScaler,
    IdentityObservationScaler,
    ObservationScaler,
    StandardObservationScaler,
)
from gym_specs.scalers._fitted import as_clip
from gym_specs.scalers._sources import summarize
from gym_specs.scalers._statistics import combine
from gym_specs.wrappers._leaves import GOALS


class UpdateScalerCallback(BaseCallback):
    """Learns the leaves of the in-policy scaler that :func:`policy_kwargs` got unbuilt.

    The statistics change only when a rollout starts, in actor, critics and targets alike, since
    a change between a rollout and its update would shift PPO's ratios. Until the first change a
    leaf is not scaled. After it, results stay within ``clip``, unless the leaf has its own: a
    feature that was constant at first would otherwise reach thousands.
    """

    def __init__(self, clip: float | None = 10.0) -> None:
        super().__init__()
        self._clip = as_clip(clip)

    def _init_callback(self) -> None:
        self._extractors = extractors_of(self.model)
        # HER puts achieved goals in the place of desired ones, so each learns from both.
        uses_her = isinstance(getattr(self.model, "replay_buffer", None), HerReplayBuffer)
        self._goals: list[_tree.Path] = list(GOALS) if uses_her else []

    def _on_training_start(self) -> None:
        for extractor in self._extractors:
            extractor._has_callback = True

    def _on_training_end(self) -> None:
        for extractor in self._extractors:
            extractor._has_callback = False

    def _on_step(self) -> bool:
        totals = []
        for leaf in self._extractors[0]._inputs:
            if leaf.scaler is not None and leaf.scaler._is_fitted and not leaf.scaler._frozen:
                paths = self._goals if leaf.path in self._goals else [leaf.path]
                x = torch.cat([as_tensor(_tree.get(self.locals["new_obs"], p)) for p in paths])
                with _tree.at(leaf.path):
                    new = summarize(
                        leaf.scaler._summary_type, leaf.as_in_environment(leaf.restore(x))
                    )
                totals.append((leaf, combine(leaf.pending, new)))
        # Kept with the model, since the next learn() may have a new callback.
        for leaf, total in totals:
            leaf.pending = total
        return True

    def _on_rollout_start(self) -> None:
        for leaf in self._extractors[0]._inputs:
            addition, leaf.pending, scaler = leaf.pending, None, leaf.scaler
            if addition is not None and not scaler._frozen:
                if not scaler.built and scaler.clip is None:
                    scaler._clip = self._clip
                scaler._update(*scaler._plus(addition))


def get_scaler(model: Any) -> ObservationScaler:
    """The scaler inside a model's policy, in the environment's own nesting.

    Fitting or freezing it changes the statistics of actor, critics and targets alike.
    """
    return extractors_of(model)[0].scaler  # type: ignore[return-value]


def scaler_from_vec_normalize(vec_normalize: VecNormalize) -> ObservationScaler:
    """A fixed scaler that gives what a ``VecNormalize`` gives for observations."""
    if not isinstance(vec_normalize, VecNormalize):
        raise TypeError(f"Expected a VecNormalize, got {type(vec_normalize).__name__}.")
    if not vec_normalize.norm_obs:
        return IdentityObservationScaler()

    def convert(moments: Any) -> ObservationScaler:
        # SB3 adds its epsilon under the root, and starts its count at a fraction.
        std, count = np.sqrt(moments.var + vec_normalize.epsilon), max(round(moments.count), 1)
        clip = vec_normalize.clip_obs if np.isfinite(vec_normalize.clip_obs) else None
        return StandardObservationScaler(moments.mean, std, eps=0, clip=clip, count=count)

    moments = vec_normalize.obs_rms
    if isinstance(moments, dict):
        return DictObservationScaler(_tree.each(convert, moments))
    return convert(moments)
