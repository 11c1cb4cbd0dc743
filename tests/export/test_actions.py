"""Exported agents of every form of action, with and without masks."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, MultiBinary
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import gym_specs as gs
from gym_specs import sb3
from tests.action_helpers import (
    QUICK_PPO,
    QUICK_Q,
    MaskedEnv,
    MaskInObservation,
    always,
    branches,
    choices,
    hybrid,
)
from tests.agent_helpers import HAS_ONNX
from tests.helpers import acting
from tests.step_laws import assert_close

pytestmark = pytest.mark.slow
FactorizedDQN, SpecPolicy = sb3.FactorizedDQN, sb3.SpecPolicy
MASK = {"mask": "legal"}


def make_model(algorithm, policy, env, **options):
    """With weights large enough for the actions to vary with the observation."""
    settings = QUICK_PPO if algorithm in (PPO, MaskablePPO) else QUICK_Q
    options = sb3.policy_kwargs(env, algorithm=algorithm) | {"net_arch": [16]} | options
    model = algorithm(policy, env, policy_kwargs=options, **settings)
    for parameter in model.policy.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return model


def assert_acts_as_the_model(agent, model, gives_mask):
    """Plays the model through its wrappers, and asks the agent at each of the bare steps."""
    env = model.get_env()
    bare, observation = env.envs[0].unwrapped, env.reset()
    for _ in range(20):
        ours = agent(bare.observations[-1], mask=bare.mask if gives_mask else None)
        masks = {}
        if isinstance(model, MaskablePPO):
            masks["action_masks"] = env.env_method("action_masks")[0]
        observation, _, (is_last,), _ = env.step(
            model.predict(observation, deterministic=True, **masks)[0]
        )
        assert ours in bare.action_space
        assert_close(ours, bare.actions[-1], 1e-4)
        if is_last:
            agent.reset()
    assert len({str(action) for action in bare.actions}) > 1


def exported(model, path):
    sb3.export_agent(model, path)
    return gs.load_agent(path)


@pytest.mark.parametrize(
    ("algorithm", "policy", "space", "options", "suffix"),
    [
        (PPO, "MlpPolicy", hybrid(), {}, ".pt2"),
        (PPO, SpecPolicy, MultiBinary((2, 2)), {}, ".pt2"),
        (
            PPO,
            SpecPolicy,
            Dict(a=Box(0, np.inf), b=Box(-1, 1, ())),
            {"action_bounds": (0, 2)},
            ".pt2",
        ),
        (PPO, SpecPolicy, branches(), MASK, ".onnx"),
        (PPO, "MultiInputPolicy", hybrid(), MASK, ".pt2"),
        (SAC, "MultiInputPolicy", choices(), MASK, ".pt2"),
        (DQN, "MlpPolicy", hybrid(), {}, ".onnx"),
        (FactorizedDQN, "MlpPolicy", branches(), {"num_intervals": 4}, ".pt2"),
        (FactorizedDQN, "MultiInputPolicy", hybrid(), MASK, ".onnx"),
        (FactorizedDQN, "MultiInputPolicy", choices(), {**MASK, "algorithm": "DQN"}, ".pt2"),
        (MaskablePPO, "MultiInputPolicy", hybrid(), MASK, ".pt2"),
        (MaskablePPO, "MlpPolicy", choices(), {}, ".pt2"),
    ],
)
def test_an_agent_acts_as_its_model(algorithm, policy, space, options, suffix, tmp_path):
    if suffix == ".onnx" and not HAS_ONNX:
        pytest.skip("the extra onnx is not installed")
    is_masked = "mask" in options or algorithm is MaskablePPO
    bare = MaskedEnv(space) if is_masked else acting(space)
    model = make_model(algorithm, policy, sb3.adapt(bare, **{"algorithm": algorithm} | options))
    assert_acts_as_the_model(exported(model, tmp_path / f"agent{suffix}"), model, is_masked)


def test_an_ordinal_policy_keeps_its_mask_behind_vector_wrappers(tmp_path):
    env = DummyVecEnv([lambda: sb3.adapt(MaskedEnv(choices()), **MASK)])
    env = VecNormalize(VecFrameStack(env, 2))
    model = make_model(PPO, SpecPolicy, env, ordinal=True).learn(16)
    env.training = False
    assert_acts_as_the_model(exported(model, tmp_path / "agent.pt2"), model, True)


def test_an_agent_finds_the_mask_in_the_observation(tmp_path):
    model = make_model(PPO, SpecPolicy, sb3.adapt(MaskInObservation(), mask="rules"))
    assert_acts_as_the_model(exported(model, tmp_path / "agent.pt2"), model, False)


def test_an_agent_takes_a_flat_mask_and_refuses_a_bad_one(tmp_path):
    model = make_model(PPO, SpecPolicy, sb3.adapt(always(hybrid(), None), **MASK))
    agent, observation = exported(model, tmp_path / "agent.pt2"), np.zeros(2, np.float32)
    assert [agent(observation, mask=row)[1] for row in np.eye(3)] == [5, 6, 7]
    for mask, message in ((None, "mask="), ([0, 0, 0], "allows nothing"), ([1, 1], "3 flags")):
        with pytest.raises((TypeError, ValueError), match=message):
            agent(observation, mask=mask)


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"] if HAS_ONNX else [".pt2"])
def test_an_agent_clips_the_rounding_as_the_wrapper_does(suffix, tmp_path):
    env = sb3.adapt(acting(Box(-1, 0.1)), algorithm=SAC)
    model = make_model(SAC, "MlpPolicy", env)
    torch.nn.init.constant_(model.actor.mu.bias, 100)
    observation = env.reset()[0]
    action = model.predict(observation, deterministic=True)[0]
    assert action > np.float32(0.1)
    agent = exported(model, tmp_path / f"agent{suffix}")
    assert agent(observation) == env.action(action) == np.float32(0.1)
