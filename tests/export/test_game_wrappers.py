"""The wrappers of a game are read as those of an environment are."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO

import gym_specs
from gym_specs import sb3
from gym_specs.stack import Record, read

pettingzoo = pytest.importorskip("pettingzoo")
utils = pytest.importorskip("pettingzoo.utils")

PLAYERS = ["a", "b"]


class Meeting(pettingzoo.ParallelEnv):
    metadata, render_mode, possible_agents = {"name": "meeting"}, None, PLAYERS
    seen, moves = spaces.Box(0, 10, (2,)), spaces.Box(-1, 1, (1,))

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        self.agents = [*PLAYERS]
        return {name: np.float32([2, 8]) for name in PLAYERS}, {name: {} for name in PLAYERS}

    def step(self, actions):
        observations, infos = self.reset()
        going = dict.fromkeys(PLAYERS, False)
        return observations, dict.fromkeys(PLAYERS, 0.0), going, going, infos


class Divided(utils.BaseWrapper):
    def __init__(self, env, divisor=10):
        super().__init__(env)
        self.divisor = divisor

    def observe(self, agent):
        return super().observe(agent) / self.divisor


class Counted(utils.BaseParallelWrapper):
    steps = 0

    def step(self, actions):
        self.steps += 1
        return super().step(actions)


def in_turns():
    return utils.ClipOutOfBoundsWrapper(utils.parallel_to_aec(Meeting()))


def trained(make_game):
    env = sb3.adapt_agents(make_game, 2, algorithm=PPO)
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    options = {"n_steps": 4, "batch_size": 8, "n_epochs": 1, "device": "cpu"}
    return PPO(policy, env, policy_kwargs=sb3.policy_kwargs(env), **options).learn(8)


def exported(model, tmp_path, **options):
    sb3.export_agent(model, tmp_path / "agent.pt2", **options)
    return gym_specs.load_agent(tmp_path / "agent.pt2")


def test_a_wrapper_that_rescales_is_refused_or_stays_outside(tmp_path):
    model = trained(lambda: utils.OrderEnforcingWrapper(Divided(in_turns())))
    with pytest.raises(TypeError, match=r"ignore=\[Divided\]. Otherwise pass outside=Divided"):
        exported(model, tmp_path)
    agent = exported(model, tmp_path, outside=Divided)
    assert agent.info["outside"] == ["Divided"]
    seen = np.float32([0.2, 0.8])
    np.testing.assert_allclose(agent(seen), model.predict(seen, deterministic=True)[0], atol=1e-6)


def test_pettingzoos_own_pass_and_others_can_be_ignored(tmp_path):
    model = trained(lambda: Counted(utils.aec_to_parallel(utils.BaseWrapper(in_turns()))))
    with pytest.raises(TypeError, match="cannot reproduce Counted"):
        exported(model, tmp_path)
    assert exported(model, tmp_path, ignore=[Counted]).info["ignored"] == ["Counted"]


def test_a_wrapper_under_a_conversion_is_seen():
    env = sb3.adapt_agents(lambda: utils.turn_based_aec_to_parallel(Divided(in_turns())), 1)
    assert "Divided" in [one.name for one in Record.of(read(env)).wrappers]


def test_a_record_tells_games_apart_by_their_wrappers():
    def stack_of(make_game):
        return read(sb3.adapt_agents(make_game, 1))

    record = Record.of(stack_of(lambda: Divided(in_turns())))
    assert record.difference(stack_of(lambda: Divided(utils.parallel_to_aec(Meeting())))) is None
    assert "wrappers were ['Divided'" in record.difference(stack_of(in_turns))
    assert "divisor was 10, and is now 5" in record.difference(
        stack_of(lambda: Divided(in_turns(), 5))
    )


def test_supersuit(tmp_path):
    supersuit = pytest.importorskip("supersuit")
    from supersuit.lambda_wrappers.observation_lambda import aec_observation_lambda

    model = trained(lambda: supersuit.normalize_obs_v0(Meeting()))
    with pytest.raises(TypeError, match="cannot reproduce aec_observation_lambda"):
        exported(model, tmp_path)
    agent = exported(model, tmp_path, outside=aec_observation_lambda)
    assert agent.observation_space == spaces.Box(0, 1, (2,))
    with pytest.raises(TypeError, match="cannot reproduce shared_wrapper_parr"):
        exported(trained(lambda: supersuit.frame_stack_v1(Meeting())), tmp_path)
