"""The callbacks that a model of ``make`` runs by itself."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ProgressBarCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from gym_specs.nn._internal import Input
from gym_specs.sb3._batches._vec_env import BatchVecEnv
from gym_specs.sb3._games._self_play import SelfPlayCallback, _games_of, _Snapshot
from gym_specs.sb3._make._file import Weights
from gym_specs.sb3._policies._extractor import SpecFeaturesExtractor
from gym_specs.sb3._policies._scaler import UpdateScalerCallback

# The statistics change once the new rows are this share of all rows, or this many.
_NEW_SHARE, _MOST_NEW_ROWS = 1 / 16, 1024


class CountRealSteps(BaseCallback):
    """Takes idle rows out of the model's counts, and out of the ``dones`` of later callbacks."""

    def __init__(self, env: BatchVecEnv) -> None:
        super().__init__()
        self._env = env

    def _on_step(self) -> bool:
        were_idle = self._env.were_idle
        self.model.num_timesteps -= int(were_idle.sum())
        if isinstance(self.model, OffPolicyAlgorithm):
            # It counts episodes from this very array, and stores no idle row.
            self.locals["dones"][were_idle] = False
        else:  # Its own array tells the rollout buffer where episodes start.
            self.locals["dones"] = self.locals["dones"] & ~were_idle
        return True


class LearnScaler(UpdateScalerCallback):
    """Updates the statistics. An off-policy rollout may be one step, so there it waits for more."""

    def __init__(self) -> None:
        super().__init__()
        self._counted_rows = self._new_rows = 0

    def _on_step(self) -> bool:
        self._new_rows += self.model.n_envs
        return super()._on_step()

    def _on_rollout_start(self) -> None:
        is_due = self._new_rows >= min(_NEW_SHARE * self._counted_rows, _MOST_NEW_ROWS)
        if is_due or not isinstance(self.model, OffPolicyAlgorithm):
            self._counted_rows, self._new_rows = self._counted_rows + self._new_rows, 0
            super()._on_rollout_start()


def scaled_inputs(model: BaseAlgorithm) -> list[Input]:
    """The leaves for which a callback collects rows, if the policy has a scaler."""
    extractors = (m for m in model.policy.modules() if isinstance(m, SpecFeaturesExtractor))
    # With critic_only=, the critic's extractor alone has every leaf.
    return max((m._inputs for m in extractors if m.scaler is not None), key=len, default=[])


class SavedSelfPlay(SelfPlayCallback):
    """Self-play whose snapshots are saved with the model. It checks the games at once."""

    def __init__(self, model: BaseAlgorithm, snapshots: list[Weights], **arguments: Any) -> None:
        super().__init__(**arguments)
        env, _ = _games_of(model)
        self._steps = model.num_timesteps % self._every
        for weights in snapshots:
            self._snapshots.append(_Snapshot(model, env, self._slips))
            self._snapshots[-1]._policy.load_state_dict(weights)

    def weights(self) -> list[Weights]:
        """Those of each snapshot, the oldest first."""
        return [snapshot._policy.state_dict() for snapshot in self._snapshots]


class RealProgress(ProgressBarCallback):
    """Goes by the model's own count, in which there is no idle row."""

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self._first_step = self.model.num_timesteps

    def _on_step(self) -> bool:
        self.pbar.update(min(self.num_timesteps - self._first_step, self.pbar.total) - self.pbar.n)
        return True


def members_of(callback: BaseCallback) -> Iterator[BaseCallback]:
    """The callbacks in lists of any depth, or else the callback itself."""
    if not isinstance(callback, CallbackList):
        yield callback
        return
    for member in callback.callbacks:
        yield from members_of(member)
