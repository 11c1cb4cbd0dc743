"""The policy's own past as its opponents."""

from __future__ import annotations

from collections import deque

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from gym_specs import _config, stack
from gym_specs._arrays import Array
from gym_specs._tree import Value
from gym_specs.export._internal import Sb3Predictor
from gym_specs.sb3._batches._vec_env import BatchVecEnv
from gym_specs.sb3._games._games import Games, Rival
from gym_specs.sb3._games._opponents import Opponent, Turn
from gym_specs.sb3._games._state import STATE_KEY, WithState


class SelfPlayCallback(BaseCallback):
    """Lets frozen snapshots of the policy play the other seats of :func:`adapt_agents`.

    They take the seats that have the learners' spaces. A game uses the newest with probability
    1/2, and otherwise any snapshot or ``others``. After ``learn``, only ``others`` plays. The log
    has the learner's mean return against each kind, under ``self_play/``.

    :param every: the number of steps between two snapshots.
    :param keep: how many are kept, on the CPU. Only a model of :func:`make` saves them.
    :param slips: the probability that a snapshot plays a random legal move. Otherwise it samples
        its action, or if it is a Q-policy takes the best.
    :raises ValueError: from ``learn``, if there is no such seat, for a recurrent policy, and behind
        a wrapper that changes what the learner sees, such as ``VecNormalize``.
    """

    __module__ = "gym_specs.sb3"

    def __init__(self, every: int = 16_384, keep: int = 8, slips: float = 0.2) -> None:
        super().__init__()
        self._every = _config.integer("every", every, 1)
        self._slips = _config.number("slips", slips, least=0)
        if self._slips > 1:
            raise ValueError(f"slips is a probability, from 0 to 1, got {slips}.")
        self._snapshots: deque[_Snapshot] = deque(maxlen=_config.integer("keep", keep, 1))
        self._steps = 0
        self._rng: np.random.Generator | None = None

    def _on_training_start(self) -> None:
        self._env, self._games = _games_of(self.model)
        self._rng = self._rng or np.random.default_rng(self.model.seed)
        for snapshot in self._snapshots:
            snapshot.env = self._env
        self._games.join(self)

    def _on_step(self) -> bool:
        self._games.join(self)
        self._steps += self._env.num_envs
        if self._steps >= self._every:
            self._steps %= self._every
            self._snapshots.append(_Snapshot(self.model, self._env, self._slips))
        return True

    def _on_training_end(self) -> None:
        self._games.join(None)

    def _draw(self) -> Rival:
        assert self._rng is not None
        count = len(self._snapshots)
        position = count - 1 if self._rng.random() < 0.5 else int(self._rng.integers(-1, count))
        if position < 0:
            return Rival()
        return Rival("newest" if position == count - 1 else "older", self._snapshots[position])

    def _report(self, rival: Rival, total: float) -> None:
        self.logger.record_mean(f"self_play/return_against_{rival.kind}", total)


def _games_of(model: BaseAlgorithm) -> tuple[BatchVecEnv, Games]:
    assert model.env is not None
    wrapped = stack.read(model.env, outside=(BatchVecEnv,))
    env, games = wrapped.find(BatchVecEnv), wrapped.find(Games)
    if env is None or games is None:
        raise TypeError("SelfPlayCallback needs the environment of sb3.adapt_agents.")
    if not games.rival_seats:
        raise ValueError(
            "SelfPlayCallback has no seat for a snapshot: no other player has the learners' "
            "spaces. Name fewer learners=, or leave the callback out."
        )
    predictor = Sb3Predictor(model)
    if predictor.is_recurrent:
        raise ValueError(
            "SelfPlayCallback cannot keep the state of a recurrent policy. Give an exported agent "
            "as others= instead."
        )
    for layer in wrapped.wrappers:
        is_unseen = isinstance(layer.env, WithState) and STATE_KEY in predictor.unread_keys
        if layer.converts and not (is_unseen or layer.entry.is_automatic):
            raise ValueError(
                f"Behind {layer.name}, a snapshot would see other values than the learner. "
                'Leave it out. To scale, use SpecPolicy and policy_kwargs(env, scaler="auto").'
            )
    return env, games


class _Snapshot(Opponent):
    """A frozen copy of the policy, behind the learner's own conversions."""

    def __init__(self, model: BaseAlgorithm, env: BatchVecEnv, slips: float) -> None:
        predictor = Sb3Predictor(model)
        self.env, self._slips, self._takes_mask = env, slips, predictor.takes_mask
        self._policy, self._unread = predictor.frozen_policy(), predictor.unread_keys

    def moves(self, turns: list[Turn], rng: np.random.Generator) -> list[Value]:
        observations, masks = [turn.observation for turn in turns], [turn.mask for turn in turns]
        moves = self.env.batch.answers(self._actions, observations, masks)
        for position in np.flatnonzero(rng.random(len(turns)) < self._slips):
            _, seat, observation, mask = turns[position]
            moves[position] = seat.random_move(observation, mask, rng)
        return moves

    def _actions(self, shown: Value, allowed: Array | None) -> np.ndarray:
        seen = self.env.seen(shown)
        for key in self._unread:  # Such as the state, which is added further out.
            space, size = self._policy.observation_space[key], len(next(iter(seen.values())))
            seen.setdefault(key, np.zeros((size, *space.shape), space.dtype))
        masks = {"action_masks": allowed} if self._takes_mask else {}
        return self._policy.predict(seen, deterministic=False, **masks)[0]
