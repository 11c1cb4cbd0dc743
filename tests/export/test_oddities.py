"""Policies and environments that are unusual, and export all the same."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from gym_specs import load_agent, sb3
from gym_specs.export._sb3_policy import Sb3Predictor
from gym_specs.export._tracing import traceable
from tests.helpers import SpaceEnv, acting

OBSERVATION = np.float32([0.5, -0.25])


def exported_and_predicted(model, path):
    sb3.export_agent(model, path)
    return load_agent(path)(OBSERVATION), model.predict(OBSERVATION, deterministic=True)[0]


class Slopes(BaseFeaturesExtractor):
    """Its features are a gradient."""

    def __init__(self, space):
        super().__init__(space, 2)

    def forward(self, x):
        with torch.enable_grad():
            x = x.detach().requires_grad_(True)
            return torch.autograd.grad((x**3).sum(), x)[0]


def test_a_network_may_switch_gradients_on(tmp_path):
    options = {"features_extractor_class": Slopes}
    model = PPO("MlpPolicy", acting(spaces.Box(-1, 1)), policy_kwargs=options, seed=0)
    np.testing.assert_allclose(*exported_and_predicted(model, tmp_path / "a.pt2"), rtol=1e-4)


def test_distributions_leave_no_switch_of_gradients_in_a_trace():
    actor = Sb3Predictor(PPO("MlpPolicy", acting(spaces.MultiDiscrete([2, 3])))).actor()
    with traceable():
        program = torch.export.export(actor, (torch.zeros(2, 2),), strict=False)
    targets = [str(node.target) for node in program.graph.nodes]
    assert sum("argmax" in target for target in targets) == 2
    assert not any("set_grad" in target for target in targets)


def test_an_environment_may_have_an_attribute_called_venv(tmp_path):
    env = SpaceEnv(action_space=spaces.Box(-1, 1))
    env.venv = DummyVecEnv([lambda: gym.make("CartPole-v1")])
    model = PPO("MlpPolicy", DummyVecEnv([lambda: env]), seed=0)
    np.testing.assert_allclose(*exported_and_predicted(model, tmp_path / "a.pt2"), rtol=1e-4)


@pytest.mark.parametrize(("algorithm", "named", "suffix"), [(SAC, SAC, "onnx"), (PPO, None, "pt2")])
def test_a_float16_action(algorithm, named, suffix, tmp_path):
    if suffix == "onnx":
        pytest.importorskip("onnxruntime")
    env = sb3.adapt(acting(spaces.Box(-0.1, 1, (2,), np.float16)), algorithm=named)
    options = {"buffer_size": 8} if algorithm is SAC else {}
    model = algorithm("MlpPolicy", env, seed=0, **options)
    action, predicted = exported_and_predicted(model, tmp_path / f"a.{suffix}")
    assert action.dtype == np.float16
    np.testing.assert_allclose(action, predicted, rtol=1e-3)
