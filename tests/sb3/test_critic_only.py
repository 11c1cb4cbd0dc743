"""Leaves that only the value function sees."""

import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Sequence
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import CombinedExtractor

import gym_specs as gs
from gym_specs import sb3
from tests.action_helpers import QUICK_PPO
from tests.agent_helpers import both_formats, make_lively
from tests.batches import batch_of
from tests.helpers import SpaceEnv


def bare():
    secret = Dict(x=Box(5, 9, (3,)), jobs=Sequence(Box(0, 1)))
    return SpaceEnv(Dict(seen=Box(0, 1, (2,)), critic=secret), Box(-9, 9))


def model_of(env, policy=sb3.SpecPolicy, critic_only=("critic",), **options):
    kwargs = sb3.policy_kwargs(env, critic_only=critic_only, **options)
    return PPO(policy, env, policy_kwargs=kwargs, device="cpu", **QUICK_PPO)


def test_they_move_the_value_and_not_the_action(tmp_path):
    env = sb3.adapt(bare(), max_length=40)
    encoders = {"critic/x": lambda spec: torch.nn.Linear(3, 4)}
    model_of(env, scaler="standard", encoders=encoders).learn(32, sb3.UpdateScalerCallback()).save(
        tmp_path / "m"
    )
    model = PPO.load(tmp_path / "m", device="cpu")
    first, second = env.reset(seed=0)[0], env.reset(seed=1)[0]
    batches = [
        model.policy.obs_to_tensor({**one, "seen": first["seen"]})[0] for one in (first, second)
    ]
    (action, value, _), (other_action, other_value, _) = (model.policy(b, True) for b in batches)
    assert (action == other_action, value == other_value) == (True, False)
    assert model.policy.predict_values(batches[0]) == value
    assert sb3.get_scaler(model)["critic/x"].count == 16


@both_formats
def test_an_agent_accepts_them_and_does_not_need_them(suffix, tmp_path):
    venv = sb3.adapt(batch_of(bare), max_length=40)
    model = make_lively(model_of(venv))
    sb3.export_agent(model, tmp_path / f"a{suffix}")
    agent, expected = (
        gs.load_agent(tmp_path / f"a{suffix}"),
        model.predict(venv.reset(), deterministic=True)[0][0],
    )
    observation = venv.get_attr("observations")[0][-1]
    assert (
        agent(observation)
        == agent({"seen": observation["seen"]})
        == pytest.approx(expected, abs=1e-5)
    )
    with pytest.raises(ValueError, match="At 'seen': This key is missing"):
        agent({"critic": observation["critic"]})


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"policy": "MultiInputPolicy"}, TypeError, r"'critic/x'\] needs sb3.SpecPolicy"),
        ({"critic_only": "crit"}, KeyError, "There is no path 'crit'"),
        ({"critic_only": ["critic", "seen"]}, ValueError, "leaves the actor nothing"),
    ],
)
def test_what_is_refused(options, kind, message):
    with pytest.raises(kind, match=message):
        model_of(sb3.adapt(bare(), max_length=40), **options)


def test_the_actor_must_see_what_it_selects():
    env = SpaceEnv(Dict(x=Box(0, 1), jobs=Sequence(Box(0, 1))), Discrete(9))
    with pytest.raises(ValueError, match=r"chooses from \['jobs'\]"):
        model_of(sb3.adapt(env, max_length=9, selects="jobs"), critic_only="jobs")


@pytest.mark.parametrize("extractor", [CombinedExtractor, sb3.SpecFeaturesExtractor])
def test_no_named_extractor_shows_a_games_state_to_the_actor(extractor):
    parallel_env = pytest.importorskip("mpe2.simple_spread_v4").parallel_env
    options = {"state": True, "policy_kwargs": {"features_extractor_class": extractor}}
    with pytest.raises(ValueError, match=r"\['state'\] is for the critic alone"):
        sb3.make(PPO, parallel_env, **options).learn(8)
