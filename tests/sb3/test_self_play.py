"""``SelfPlayCallback``: who plays which game, what the log says, and what is refused."""

import collections
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from gym_specs import sb3
from tests.action_helpers import QUICK_PPO
from tests.helpers import SpaceEnv

pytest.importorskip("pettingzoo")
from tests.games import InTurns, Together


def fixed(env, option):
    """A model that always takes one option, and does not learn."""
    kwargs = {**sb3.policy_kwargs(env), "net_arch": []}
    model = PPO(sb3.SpecPolicy, env, policy_kwargs=kwargs, learning_rate=0, **QUICK_PPO)
    model.set_logger(Logger(None, []))
    prefer(model, option)
    return model


def prefer(model, option):
    torch.nn.init.zeros_(model.policy.action_net.weight)
    model.policy.action_net.bias.data = 99 * torch.eye(4, device=model.device)[option]


def moves_of_p1(env):
    """For each episode in which it moved, its moves. The record then starts anew."""
    found = []
    for game in env.batch.simulator.base.games:
        found += [[m["p1"] for m in moves if "p1" in m] for _, moves in game.episodes[1:]]
        game.episodes = [(None, [])]
    return [moves for moves in found if moves]


def duel(kind, **options):
    make = partial(kind, players=2, masks=None)
    return sb3.adapt_agents(make, 16, learners="p0", others=lambda *_: 4, algorithm=PPO, **options)


@pytest.mark.parametrize(("kind", "options"), [(InTurns, {}), (Together, {"state": True})])
def test_frozen_snapshots_play_their_share_and_only_while_it_learns(kind, options):
    env, callback = duel(kind, **options), sb3.SelfPlayCallback(every=256, keep=2, slips=0)
    model = fixed(env, 0)
    for option in (2, 0, 1):  # The first snapshot is not kept.
        prefer(model, option)
        model.learn(256, callback)
    callback._every = 10**9
    prefer(model, 2)
    moves_of_p1(env)
    model.learn(3000, callback)
    episodes = moves_of_p1(env)
    assert {len(set(moves)) for moves in episodes} == {1}
    counts = collections.Counter(moves[0] for moves in episodes)
    shares = [counts[move] / len(episodes) for move in (1, 2, 3, 4)]
    assert shares == pytest.approx([1 / 6, 2 / 3, 0, 1 / 6], abs=0.05)
    for _ in range(20):
        env.step(np.zeros(env.num_envs, int))
    assert {move for moves in moves_of_p1(env) for move in moves} == {4}


@pytest.mark.parametrize("resets", [True, False])
def test_no_snapshot_plays_after_an_interrupt(resets):
    def interrupt(*_):
        if model.num_timesteps > 200:
            raise KeyboardInterrupt
        return True

    env = duel(InTurns)
    model = fixed(env, 0)
    with pytest.raises(KeyboardInterrupt):
        model.learn(999, [sb3.SelfPlayCallback(every=16, slips=0), ConvertCallback(interrupt)])
    env.reset() if resets else env.step(np.zeros(16, int))
    assert 1 in {move for moves in moves_of_p1(env) for move in moves}
    for _ in range(20):
        env.step(np.zeros(16, int))
    assert {move for moves in moves_of_p1(env) for move in moves} == {4}


def test_slips():
    env = duel(InTurns)
    fixed(env, 0).learn(4000, sb3.SelfPlayCallback(every=16, slips=0.4))
    counts = collections.Counter(move for moves in moves_of_p1(env) for move in moves)
    assert counts[2] / counts[1] == pytest.approx(0.1 / 0.7, abs=0.04)


def test_the_log_counts_games_without_a_move_and_no_snapshot_is_saved(tmp_path):
    class Sudden(InTurns):
        """Ends at the first move, which pays the mover 1 and the other -1."""

        def _begin(self, seed, options):
            super()._begin(seed, options)
            self.agents = self.possible_agents[:]

        def _move(self, moves):
            rewards = {name: 1 if name in moves else -1 for name in self.agents}
            return rewards, dict.fromkeys(self.agents, True), dict.fromkeys(self.agents, False)

    model = fixed(duel(Sudden), 0)
    model.save(tmp_path / "before")
    model.learn(2000, sb3.SelfPlayCallback(every=64), log_interval=None).save(tmp_path / "after")
    log = model.logger.name_to_value
    for kind in ("newest", "older", "others"):
        assert abs(log[f"self_play/return_against_{kind}"]) < 0.2
    assert {episode["r"] for episode in model.ep_info_buffer} == {1, -1}
    assert b"Snapshot" not in (tmp_path / "after.zip").read_bytes()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: fixed(sb3.adapt_agents(Together, 1), 0), ValueError, "no seat for a snapshot"),
        (lambda: fixed(VecNormalize(duel(InTurns)), 0), ValueError, "Behind VecNormalize"),
        (lambda: fixed(VecFrameStack(duel(InTurns), 2), 0), ValueError, "Behind VecFrameStack"),
        (lambda: RecurrentPPO("MlpLstmPolicy", duel(InTurns)), ValueError, "recurrent policy"),
        (lambda: PPO("MlpPolicy", SpaceEnv()), TypeError, "adapt_agents"),
    ],
)
def test_what_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        make().learn(16, sb3.SelfPlayCallback())


def test_a_seat_with_other_spaces_stays_with_others():
    class Uneven(InTurns):
        def action_space(self, name):
            return Discrete(5, start=1) if name == "p1" else super().action_space(name)

    env = sb3.adapt_agents(partial(Uneven, masks=None), 4, learners="p0", others=lambda *_: 4)
    fixed(env, 0).learn(256, sb3.SelfPlayCallback(every=4, slips=0))
    assert {move for moves in moves_of_p1(env) for move in moves} == {4}
