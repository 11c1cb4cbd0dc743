"""The scaler inside a policy: learning it, reading it, and bringing statistics along."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EventCallback
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from gym_specs import _tree
from gym_specs._arrays import as_array, as_tensor
from gym_specs._tree import Value
from gym_specs.nn._internal import Input
from gym_specs.sb3._policies._extractor import SpecFeaturesExtractor
from gym_specs.scalers import (
    DictObservationScaler,
    IdentityObservationScaler,
    NullableObservationScaler,
    ObservationScaler,
    StandardObservationScaler,
)
from gym_specs.scalers._internal import (
    as_clip,
    collect,
    is_learning,
    keep_constraints,
    publish,
    refuse_if_too_fine,
    share_statistics,
)
from gym_specs.wrappers._internal import GOALS

# The callback keeps up to this many numbers before it summarizes them.
_MOST_WAITING_NUMBERS = 2**14


def link_scalers(model: BaseAlgorithm | nn.Module) -> list[SpecFeaturesExtractor]:
    """Make critics and targets use the actor's statistics. Returns the extractors, actor first."""
    extractors: list[SpecFeaturesExtractor] = []
    actors_scaler = None
    policy: Any = getattr(model, "policy", model)
    for module in policy.modules():
        if isinstance(module, SpecFeaturesExtractor) and module.scaler is not None:
            if actors_scaler is None:
                actors_scaler = module.scaler
            share_statistics(actors_scaler, module.scaler)
            extractors.append(module)
    if not extractors:
        raise ValueError("This policy has no scaler. Use sb3.policy_kwargs(env, scaler=...).")
    return extractors


class UpdateScalerCallback(BaseCallback):
    """Learns the leaves of the in-policy scaler that :func:`policy_kwargs` got unbuilt.

    The statistics change only when a rollout starts, in actor, critics and targets alike, since
    a change between a rollout and its update would shift PPO's ratios. Until the first change a
    leaf is not scaled.

    :param clip: after the first change, results stay within ``[-clip, clip]``, unless the leaf has
        its own: a feature that was constant at first would otherwise reach thousands.
    :raises ValueError: from ``learn``, if the policy has no scaler, or if this callback stands
        inside an event callback such as ``EveryNTimesteps``, which hides the start of a rollout.
        Also for values that the policy's float32 cannot tell apart, such as timestamps.
    """

    def __init__(self, clip: float | None = 10.0) -> None:
        super().__init__()
        self._clip = as_clip(clip)
        self._waiting: dict[Input, list[np.ndarray]] = {}
        self._waiting_numbers = 0

    def _init_callback(self) -> None:
        self._extractors = link_scalers(self.model)
        # With critic_only=, the critic's extractor alone has every leaf.
        self._reader = max(self._extractors, key=lambda extractor: len(extractor._inputs))
        # HER puts achieved goals in the place of desired ones, so each learns from both.
        uses_her = isinstance(getattr(self.model, "replay_buffer", None), HerReplayBuffer)
        self._goals: list[_tree.Path] = list(GOALS) if uses_her else []

    def _refuse_a_parent(self) -> None:
        if isinstance(self.parent, EventCallback):
            raise ValueError(
                f"Inside {type(self.parent).__name__}, UpdateScalerCallback is not told when a "
                "rollout starts, and would never learn. Pass it to learn() itself, or in a list."
            )

    def _on_training_start(self) -> None:
        self._refuse_a_parent()
        for extractor in self._extractors:
            extractor._has_callback = True

    def _on_training_end(self) -> None:
        self._collect_waiting()
        for extractor in self._extractors:
            extractor._has_callback = False

    def _on_step(self) -> bool:
        self._refuse_a_parent()  # Some parents do not pass on the start of training either.
        new, batch = {}, self._reader._real_rows(self.locals["new_obs"])
        for leaf in self._reader._inputs:
            if is_learning(leaf.scaler):
                rows = new[leaf] = as_array(
                    leaf.for_statistics(self._with_both_goals(batch, leaf.path))
                )
                if _has_bad_values(leaf, rows):
                    with _tree.at(leaf.path):
                        collect(leaf.scaler, rows, None)  # For the error, which names the value.
        # One summary of many steps costs little more than that of one.
        for leaf, rows in new.items():
            self._waiting.setdefault(leaf, []).append(rows.copy())
            self._waiting_numbers += max(rows.size, 1)
        if self._waiting_numbers > _MOST_WAITING_NUMBERS:
            self._collect_waiting()
        return True

    def _collect_waiting(self) -> None:
        waiting, self._waiting, self._waiting_numbers = self._waiting, {}, 0
        self._collect({leaf: np.concatenate(parts) for leaf, parts in waiting.items()})

    def _collect(self, batches: dict[Input, np.ndarray]) -> None:
        """Add rows to what waits for the next rollout: for every leaf, or for none."""
        totals = []
        for leaf, rows in batches.items():
            with _tree.at(leaf.path):
                totals.append((leaf, collect(leaf.scaler, rows, leaf.pending)))
        # Kept with the model, since the next learn() may have a new callback.
        for leaf, total in totals:
            leaf.pending = total

    def _with_both_goals(self, batch: Value, path: _tree.Path) -> Value:
        """The new observations, as the leaf at a path learns from them."""
        if path not in self._goals:
            return batch
        return {path[0]: torch.cat([as_tensor(_tree.get(batch, goal)) for goal in self._goals])}

    def _on_rollout_start(self) -> None:
        self._collect_waiting()
        inputs = self._reader._inputs
        for leaf in inputs:
            if leaf.pending is not None:
                with _tree.at(leaf.path):
                    refuse_if_too_fine(leaf.scaler, leaf.spec, leaf.pending)
        publish({leaf.path: (leaf.scaler, leaf.pending) for leaf in inputs}, self._clip)
        for leaf in inputs:
            leaf.pending = None


def _has_bad_values(leaf: Input, rows: np.ndarray) -> bool:
    if np.count_nonzero(np.isfinite(rows)) == rows.size:
        return False
    return not isinstance(leaf.scaler, NullableObservationScaler) or bool(np.isinf(rows).any())


def get_scaler(model: BaseAlgorithm | nn.Module) -> ObservationScaler:
    """The scaler inside a model's policy, in the environment's own nesting.

    :param model: a model, or its policy.
    :returns: the scaler itself. Any change of it reaches actor, critics and targets alike.
    :raises ValueError: if the policy has no scaler.
    """
    scaler = cast(ObservationScaler, link_scalers(model)[0].scaler)
    keep_constraints(scaler)
    return scaler


def scaler_from_vec_normalize(vec_normalize: VecNormalize) -> ObservationScaler:
    """A fixed scaler that gives what a ``VecNormalize`` gives for observations.

    :param vec_normalize: the wrapper, with the statistics that it has learned.
    :returns: a standard scaler, or a dict of them for the keys that it normalizes.
    :raises TypeError: if it is no ``VecNormalize``.
    """
    if not isinstance(vec_normalize, VecNormalize):
        raise TypeError(f"Expected a VecNormalize, got {type(vec_normalize).__name__}.")
    if not vec_normalize.norm_obs:
        return IdentityObservationScaler()

    def convert(moments: RunningMeanStd) -> ObservationScaler:
        # SB3 adds its epsilon under the root, and starts its count at a fraction.
        std, count = np.sqrt(moments.var + vec_normalize.epsilon), max(round(moments.count), 1)
        clip = vec_normalize.clip_obs if np.isfinite(vec_normalize.clip_obs) else None
        return StandardObservationScaler(moments.mean, std, eps=0, clip=clip, count=count)

    moments = vec_normalize.obs_rms
    if isinstance(moments, dict):
        return DictObservationScaler(_tree.each(convert, moments))
    return convert(moments)
