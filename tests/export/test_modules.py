"""gym_specs.export_agent, for any torch module."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Sequence, Text
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from torch import distributions, nn

import gym_specs as gs
from gym_specs import _tree
from tests.action_helpers import MaskedEnv, hybrid
from tests.agent_helpers import Tape, assert_repeats, both_formats, make_lively, needs_onnx, record
from tests.helpers import SpaceEnv, acting


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Actor(nn.Module):
    def __init__(self, env, scaler=None):
        super().__init__()
        self.encoder, self.dropout = gs.nn.Encoder(env, scaler), nn.Dropout()
        self.head = gs.nn.ActionHead(env, self.encoder.features_dim, encoder=self.encoder)
        nn.init.normal_(self.head.linear.weight, std=0.3)

    def forward(self, observations):
        features, embeddings = self.encoder.with_embeddings(observations)
        return self.head(self.dropout(features), observations, embeddings)


def play(actor, env, episodes=3):
    for seed in range(episodes):
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            batch = _tree.build(lambda _, leaf: np.asarray(leaf)[None], observation)
            with torch.no_grad():
                observation, _, is_over, _, _ = env.step(actor(batch).mode[0].numpy())


def agent_of(actor, path, env, **options):
    gs.export_agent(actor, path, env, **options)
    return gs.load_agent(path)


@needs_onnx
def test_the_agent_repeats_a_masked_actor_behind_its_wrappers(tmp_path):
    space = Dict(a=Dict(x=Box(100, 200, (2,)), n=Discrete(3, start=4)), word=Text(3))
    tape = Tape(MaskedEnv(hybrid(), space), lambda _, info: info["legal"])
    env = gs.adapt(gym.wrappers.FrameStackObservation(tape, 2), mask="legal")
    actor = Actor(env, "auto")
    agent = agent_of(actor, tmp_path / "a.onnx", env, ignore=[Tape])
    assert actor.training
    play(actor.eval(), env)
    assert assert_repeats(agent, tape.episodes) > 3


@both_formats
def test_the_agent_selects_elements(suffix, tmp_path):
    bare = SpaceEnv(Dict(jobs=Sequence(Box(0, 9, (2,)))), Discrete(30))
    env = gs.adapt(tape := Tape(bare), max_length=30, selects="jobs")
    actor = Actor(env).eval()
    play(actor, env)
    agent = agent_of(actor, tmp_path / f"a{suffix}", env, ignore=[Tape])
    assert assert_repeats(agent, tape.episodes) > 1


@pytest.mark.parametrize(
    ("function", "space", "expected"),
    [
        (lambda x: 10 * x, Box(-3, 2, (2,)), [2, -2.5]),
        (lambda x: distributions.Normal(x, 1), Box(0, 1, (2,), np.float64), [0.5, 0]),
        (lambda x: distributions.Categorical(logits=-x), Discrete(2), 1),
        (lambda x: x.argmax(1) + 7, Discrete(2, start=7), 7),
        (lambda x: distributions.Bernoulli(logits=x), gym.spaces.MultiBinary(2), [1, 0]),
    ],
)
def test_an_action_or_the_mode_of_a_distribution(function, space, expected, tmp_path):
    action = agent_of(Function(function), tmp_path / "a.pt2", acting(space))([0.5, -0.25])
    assert (action.tolist(), action in space) == (expected, True)


def test_a_bare_policy_of_sb3_behind_vector_wrappers(tmp_path):
    venv = VecFrameStack(DummyVecEnv([lambda: Tape(acting(Box(2, 5, (2,))))]), 2)
    model = make_lively(SAC("MlpPolicy", venv, buffer_size=8, device="cpu"))
    agent = agent_of(model.policy, tmp_path / "a.pt2", venv, ignore=[Tape])
    assert assert_repeats(agent, record(model, 12)) > 5
    with pytest.raises(ValueError, match="The environment shows"):
        gs.export_agent(model.policy, tmp_path / "a.pt2", acting(Box(2, 5, (2,))))


def squashed(x):
    normal = distributions.Normal(x, 1)
    return distributions.TransformedDistribution(normal, distributions.TanhTransform())


@pytest.mark.parametrize(
    ("function", "space", "kind", "message"),
    [
        (lambda x: x, Discrete(2), ValueError, r"the shape \(2,\), .* gives \(2, 2\).* argmax"),
        (lambda x: (x, x), Box(0, 1, (2,)), TypeError, "a tensor of actions or a Distribution"),
        (squashed, Box(0, 1, (2,)), TypeError, "has no mode"),
        (lambda x: x[:, 0], Discrete(2), ValueError, "At 'action': Expected a whole number"),
        (lambda x: x.argmax(1) + 1, Discrete(2), ValueError, "from 0 to 1, got 2"),
        (lambda x: x + torch.randn_like(x), Box(-9, 9, (2,)), ValueError, "self-check failed"),
        (lambda x: x, Dict(a=Box(0, 1, (2,))), TypeError, "Use gym_specs.adapt"),
    ],
)
def test_an_actor_that_gives_no_action_leaves_no_file(function, space, kind, message, tmp_path):
    with pytest.raises(kind, match=message):
        gs.export_agent(Function(function), tmp_path / "a.pt2", acting(space))
    assert not list(tmp_path.iterdir())


def test_what_else_is_refused(tmp_path):
    path, first = tmp_path / "a.pt2", Function(lambda x: x["observation"].argmax(1))
    with pytest.raises(ValueError, match="forbids the action .* nn.ActionHead"):
        gs.export_agent(first, path, gs.adapt(MaskedEnv(Discrete(2)), mask="legal"))
    with pytest.raises(TypeError, match="got PPO. Use sb3.export_agent"):
        gs.export_agent(PPO("MlpPolicy", SpaceEnv()), path, SpaceEnv())
    with pytest.raises(TypeError, match="No wrapper makes numbers"):
        gs.export_agent(first, path, SpaceEnv(Text(3)))
    with pytest.raises(ValueError, match="trained behind ScaleObservation"):
        gs.export_agent(Actor(gs.ScaleObservation(SpaceEnv(), "min_max")), path, SpaceEnv())


def test_the_environment_must_be_the_one_that_the_parts_were_built_for(tmp_path):
    def levels(count):
        return gs.adapt(acting(Box(0, 1)), algorithm="DQN", num_intervals=count)

    with pytest.raises(
        ValueError, match=r"ActionHead was built for Discrete\(5\), .* Discrete\(9\)"
    ):
        gs.export_agent(Actor(levels(5)), tmp_path / "a.pt2", levels(9))
    rescaled = gym.wrappers.RescaleObservation(SpaceEnv(), np.float32(0), np.float32(1))
    with pytest.raises(ValueError, match="Encoder was built for"):
        gs.export_agent(Actor(rescaled), tmp_path / "a.pt2", SpaceEnv())
