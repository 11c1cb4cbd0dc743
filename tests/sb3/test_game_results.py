"""Games with sudden ends, late players and empty masks: each is played right, or refused."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Sequence
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from gym_specs import sb3
from tests.action_helpers import QUICK_PPO

pytest.importorskip("pettingzoo")
from pettingzoo import ParallelEnv
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.utils.conversions import turn_based_aec_to_parallel

from tests.games import InTurns, Together


class First:
    """A policy that plays the first option that is allowed."""

    def predict(self, observations, state, episode_start, deterministic):
        if isinstance(observations, dict) and "action_mask" in observations:
            return observations["action_mask"].argmax(1), None
        return np.zeros(len(episode_start), int), None


def games_of(env):
    return env.batch.simulator.base


class Sudden(InTurns):
    """p0 moves first, and that ends the game. It gets 1, and the other -1."""

    def _begin(self, seed, options):
        super()._begin(seed, options)
        self.agents = self.possible_agents[:]

    def _pass_on(self):
        super()._pass_on()
        self.agent_selection = "p0"

    def _mask(self, name):
        return np.int8([not self.terminations[name]] * 4)

    def _move(self, moves):
        self.episodes[-1][1].append(moves)
        return {"p0": 1, "p1": -1}, *(dict.fromkeys(self.agents, end) for end in (True, False))


@pytest.mark.parametrize("masks", ["info", "key"])
def test_a_game_that_ends_before_the_learners_move_counts_and_seats_alternate(masks):
    env = sb3.adapt_agents(partial(Sudden, 2, masks), 2)
    games_of(env).begin_evaluation()
    for _ in range(2):
        returns, lengths = evaluate_policy(First(), env, 6, return_episode_rewards=True)
        assert (returns, lengths) == ([1, -1, -1, 1, 1, -1], [1] * 6)
    assert max(len(moves) for game in games_of(env).games for _, moves in game.episodes) == 1


class Shifts(ParallelEnv):
    """Each player is there during its own range of steps, and gets 1 for each."""

    metadata, render_mode = {}, None

    def __init__(self, shows_last=True, **shifts):
        self.shifts, self.possible_agents, self.shows_last = shifts, list(shifts), shows_last
        self.moves = []

    def observation_space(self, name):
        return Box(0, 1)

    def action_space(self, name):
        return Discrete(4)

    def observe(self, name):
        return np.zeros(1, np.float32)

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = [name for name, shift in self.shifts.items() if 0 in shift]
        return {name: self.observe(name) for name in self.agents}, {}

    def step(self, moves):
        self.time += 1
        self.moves.append(moves)
        self.agents = [name for name, shift in self.shifts.items() if self.time in shift]
        shown = {name: self.observe(name) for name in (*self.agents, *moves)}
        if not self.shows_last:
            shown = {name: shown[name] for name in self.agents}
        truncated = {name: name not in self.agents for name in moves}
        return shown, dict.fromkeys(moves, 1), dict.fromkeys(moves, False), truncated, {}


def test_a_learner_that_joins_after_the_others_have_ended_plays():
    make = partial(Shifts, early=range(2), late=range(4, 7), opponent=range(99))
    env = sb3.adapt_agents(make, 1, learners=["early", "late"])
    assert evaluate_policy(First(), env, 4, return_episode_rewards=True)[0] == [2, 3, 2, 3]
    assert len(games_of(env).games[0].moves) == 14


@pytest.mark.parametrize(("end", "wait"), [(1, "1,000 games"), (10**9, "10,000 steps")])
def test_a_learner_that_never_appears_ends_an_evaluation(end, wait):
    make = partial(Shifts, early=range(1), never=(), opponent=range(end))
    env = sb3.adapt_agents(make, 1, learners=["early", "never"])
    with pytest.raises(ValueError, match=rf"\['never'\] did not appear in {wait}.* learners="):
        evaluate_policy(First(), env, 2)


def test_a_truncation_without_a_last_observation():
    env = sb3.adapt_agents(partial(Shifts, False, one=range(2)), 1)
    with pytest.raises(ValueError, match="Let it give one, or terminate that player"):
        evaluate_policy(First(), env, 1)


@pytest.mark.parametrize("learners", [None, "player_2"])
def test_a_living_player_with_an_empty_mask_plays_on(learners):
    def first(observation, mask):
        return np.flatnonzero(mask)[0]

    others = {} if learners is None else {"player_1": first}
    env = sb3.adapt_agents(
        lambda: turn_based_aec_to_parallel(tictactoe.raw_env()), 1, learners=learners, others=others
    )
    # The first player completes a diagonal with the seventh move, while the second waits.
    expected = ([1, -1], [7, 7]) if learners is None else ([-1, -1], [7, 7])
    assert evaluate_policy(First(), env, 2, return_episode_rewards=True) == expected


@pytest.mark.parametrize("kind", [InTurns, Together])
def test_no_step_follows_one_that_an_opponent_broke_off(kind):
    def fragile(observation, mask):
        return moves.pop()

    moves = [1] * 20
    env = sb3.adapt_agents(partial(kind, 2, None), 2, learners="p0", others=fragile, seed=0)
    with pytest.raises(IndexError):
        evaluate_policy(First(), env, 99)
    moves += [1] * 999
    with pytest.raises(ValueError, match=r"Call reset\(\)"):
        env.step(np.zeros(2, int))
    assert len(evaluate_policy(First(), env, 2, return_episode_rewards=True)[0]) == 2


def test_random_moves_select_elements_that_exist():
    class Picking(Shifts):
        def observation_space(self, name):
            return Sequence(Box(0, 1))

        def observe(self, name):
            return (np.zeros(1, np.float32),) * 2

    make = partial(Picking, one=range(40), other=range(40))
    env = sb3.adapt_agents(make, 1, learners="one", max_length=4, selects="", seed=0)
    evaluate_policy(First(), env, 1)
    assert {moves["other"] for moves in games_of(env).games[0].moves} == {0, 1}

    model, game = sb3.make(PPO, make, learners="one", max_length=4, selects=""), make()
    sb3.evaluate(model, lambda: game, episodes=1, seed=0)
    assert {moves["other"] for moves in game.moves} == {0, 1}


def test_an_agent_that_samples_draws_anew_in_each_game_and_seat(tmp_path):
    make = partial(Shifts, one=range(30), other=range(30))
    model = PPO("MultiInputPolicy", sb3.adapt_agents(make, 1), **QUICK_PPO)
    sb3.export_agent(model, tmp_path / "agent.pt2", stochastic=True)

    def moves(seed):
        game = make()
        options = {"episodes": 2, "deterministic": False, "seed": seed}
        sb3.evaluate(tmp_path / "agent.pt2", lambda: game, **options)
        return [[int(joint[name]) for joint in game.moves] for name in ("one", "other")]

    one, other = moves(0)
    assert one != other
    assert moves(0) == moves(0) != moves(1)
