"""export_policy warns of all that it leaves out."""

import copy
import io
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import gym_specs as gs
from gym_specs import sb3
from tests.agent_helpers import make_lively
from tests.helpers import SpaceEnv, acting

ONE = np.float32([1])


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: sb3.adapt(acting(spaces.Discrete(2, start=10))), "FlattenAction"),
        (lambda: wrappers.RescaleAction(acting(spaces.Box(0, 50)), -ONE, ONE), "RescaleAction"),
        (lambda: gs.DiscretizeAction(acting(spaces.Box(0, 50)), 3), "DiscretizeAction"),
        (lambda: wrappers.FlattenObservation(gs.ScaleObservation(SpaceEnv())), "ScaleObservation"),
    ],
)
def test_a_wrapper_that_is_left_out_is_named(make, name, tmp_path):
    with pytest.warns(UserWarning, match=f"{name}.*export_agent"):
        sb3.export_policy(PPO("MlpPolicy", make()), tmp_path / "policy.pt2")


def test_a_model_without_its_environment_and_a_misleading_name(tmp_path):
    PPO("MlpPolicy", gs.DiscretizeAction(acting(spaces.Box(0, 50)), 3)).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="export_agent") as caught:
        sb3.export_policy(PPO.load(tmp_path / "model"), tmp_path / "policy.onnx")
    misnamed, left_out = (str(warning.message) for warning in caught)
    assert "writes a torch archive" in misnamed
    assert "lacks DiscretizeAction" in left_out


def test_the_policys_own_scaler_is_refused(tmp_path):
    env = gym.make("Pendulum-v1")
    model = PPO("MlpPolicy", env, policy_kwargs=sb3.policy_kwargs(env, "auto"))
    for scaler in (sb3.get_scaler(model), copy.deepcopy(sb3.get_scaler(model))):
        with pytest.raises(ValueError, match="scale twice"):
            sb3.export_policy(model, tmp_path / "policy.pt2", scaler=scaler)
    assert not list(tmp_path.iterdir())


def run(model, batch, *args, **options):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        sb3.export_policy(model, file, *args, **options)
    return torch.export.load(io.BytesIO(file.getvalue())).module()(torch.tensor(batch)).numpy()


def test_each_frame_is_scaled_if_the_stack_is_outside_the_scaling():
    inner = gs.ScaleObservation(gym.make("Pendulum-v1"))
    model = make_lively(PPO("MlpPolicy", VecFrameStack(DummyVecEnv([lambda: inner]), 2)))
    action = run(model, np.float32([[1, 0, 8, 0, -1, 4]]), scaler=inner.scaler)
    expected = model.predict(np.float32([[1, 0, 1, 0, -1, 0.5]]), deterministic=True)[0]
    np.testing.assert_allclose(action, expected, atol=1e-5)


def test_the_stack_is_scaled_whole_if_it_is_inside_the_scaling():
    env = VecNormalize(VecFrameStack(DummyVecEnv([lambda: gym.make("Pendulum-v1")]), 2))
    env.obs_rms.mean = np.arange(6.0)
    model, batch = make_lively(PPO("MlpPolicy", env)), np.float32([[1, 0, 3, 2, 4, 4]])
    action = run(model, batch, scaler=sb3.scaler_from_vec_normalize(env))
    expected = model.predict(env.normalize_obs(batch), deterministic=True)[0]
    np.testing.assert_allclose(action, expected, atol=1e-5)


def test_a_random_sampler_draws_from_the_chosen_interval():
    env = gs.DiscretizeAction(acting(spaces.Box(0, 8)), 4, sampler="random")
    model, batch = PPO("MlpPolicy", env), np.ones((50, 2), np.float32)
    actions = run(model, batch, env.discretizer)
    assert (actions // 2 == model.predict(batch[0], deterministic=True)[0]).all()
    assert len(np.unique(actions)) == 50
