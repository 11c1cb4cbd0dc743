"""export_policy warns of all that it leaves out."""

import copy
import io
import threading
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
    model = PPO.load(tmp_path / "model")
    with pytest.raises(ValueError, match="writes a torch archive"):
        sb3.export_policy(model, tmp_path / "policy.onnx")
    assert not (tmp_path / "policy.onnx").exists()
    with pytest.warns(UserWarning, match="lacks DiscretizeAction"):
        sb3.export_policy(model, tmp_path / "policy.pt2")


def test_the_policys_own_scaler_is_refused(tmp_path):
    env = gym.make("Pendulum-v1")
    model = PPO("MlpPolicy", env, policy_kwargs=sb3.policy_kwargs(env, "auto"))
    for scaler in (sb3.get_scaler(model), copy.deepcopy(sb3.get_scaler(model))):
        with pytest.raises(ValueError, match="scale twice"):
            sb3.export_policy(model, tmp_path / "policy.pt2", scaler=scaler)
    assert not list(tmp_path.iterdir())


def test_another_scaling_wrapper_does_not_excuse_the_policys_own_scaler():
    env = wrappers.RescaleObservation(gym.make("Pendulum-v1"), np.float32(0), np.float32(10))
    model = PPO("MlpPolicy", env, policy_kwargs=sb3.policy_kwargs(env, "auto"))
    for scaler in (sb3.get_scaler(model), copy.deepcopy(sb3.get_scaler(model))):
        with pytest.raises(ValueError, match="scale twice"):
            sb3.export_policy(model, io.BytesIO(), scaler=scaler)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_wrapper_may_have_a_scaler_that_equals_the_policys():
    scaler = gs.StandardObservationScaler([1.0, 1.0], [2.0, 2.0], eps=0)
    env = gs.ScaleObservation(acting(spaces.Box(-9, 9)), scaler)
    model = make_lively(PPO("MlpPolicy", env, policy_kwargs=sb3.policy_kwargs(env, scaler)))
    expected = model.predict(np.float32([[1, -1]]), deterministic=True)[0]
    np.testing.assert_allclose(run(model, np.float32([[3, -1]]), scaler=scaler), expected, 1e-4)
    with pytest.raises(ValueError, match="scale twice"):
        sb3.export_policy(model, io.BytesIO(), scaler=sb3.get_scaler(model))


def test_a_scaler_stands_for_one_of_two_wrappers():
    inner = wrappers.RescaleObservation(gym.make("Pendulum-v1"), np.float32(-1), np.float32(1))
    env = VecNormalize(DummyVecEnv([lambda: inner]))
    model, scaler = PPO("MlpPolicy", env), sb3.scaler_from_vec_normalize(env)
    with pytest.raises(ValueError, match=r"\(VecNormalize, RescaleObservation\).*stands for one"):
        sb3.export_policy(model, io.BytesIO(), scaler=scaler)


def test_a_factory_whose_owner_cannot_be_copied():
    class Trainer:
        def __init__(self):
            self.lock = threading.Lock()

        def encoder(self, spec):
            return torch.nn.Linear(2, 4)

    env, batch = acting(spaces.Box(-9, 9)), np.float32([[0.5, -0.2]])
    options = sb3.policy_kwargs(env, encoders={"state": Trainer().encoder})
    model = make_lively(PPO("MlpPolicy", env, policy_kwargs=options))
    expected = model.predict(batch, deterministic=True)[0]
    np.testing.assert_allclose(run(model, batch), expected, atol=1e-5)


def run(model, batch, *args, **options):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        sb3.export_policy(model, file, *args, **options)
    return torch.export.load(io.BytesIO(file.getvalue())).module()(torch.tensor(batch)).numpy()


@pytest.mark.parametrize(
    ("scaler", "message"),
    [("auto", "If VecFrameStack came after"), (gs.StandardObservationScaler(1, 2), "the zeros")],
)
def test_a_scaler_inside_a_frame_stack_is_refused(scaler, message, tmp_path):
    inner = gs.ScaleObservation(gym.make("Pendulum-v1"), scaler)
    model = PPO("MlpPolicy", VecFrameStack(DummyVecEnv([lambda: inner]), 2))
    with pytest.raises(ValueError, match=f"{message}.*export_agent"):
        sb3.export_policy(model, tmp_path / "policy.pt2", scaler=inner.scaler)
    assert not list(tmp_path.iterdir())


def test_a_loaded_model_knows_its_frame_stack_from_its_record(tmp_path):
    inner = gs.ScaleObservation(gym.make("Pendulum-v1"), gs.StandardObservationScaler(1, 2))
    env = VecFrameStack(DummyVecEnv([lambda: inner]), 2)
    PPO("MlpPolicy", env, policy_kwargs=sb3.policy_kwargs(env)).save(tmp_path / "model")
    with pytest.raises(ValueError, match="the zeros"):
        sb3.export_policy(PPO.load(tmp_path / "model"), io.BytesIO(), scaler=inner.scaler)


def test_a_scaler_that_keeps_zeros_may_lie_inside_a_frame_stack():
    inner = gs.ScaleObservation(gym.make("Pendulum-v1"), gs.StandardObservationScaler(0, 2, eps=0))
    model = make_lively(PPO("MlpPolicy", VecFrameStack(DummyVecEnv([lambda: inner]), 2)))
    batch = np.float32([[0, 0, 0, 0, -1, 4]])
    expected = model.predict(batch / 2, deterministic=True)[0]
    np.testing.assert_allclose(run(model, batch, scaler=inner.scaler), expected, atol=1e-5)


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


def test_a_loaded_model_names_a_recorded_action_wrapper(tmp_path):
    env = wrappers.RescaleAction(acting(spaces.Box(0, 50)), -ONE, ONE)
    PPO("MlpPolicy", env, policy_kwargs=sb3.policy_kwargs(env)).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="it lacks RescaleAction"):
        sb3.export_policy(PPO.load(tmp_path / "model"), tmp_path / "policy.pt2")


def test_other_statistics_than_the_models_own_are_refused(tmp_path):
    env = gs.ScaleObservation(SpaceEnv(spaces.Box(0, 50)))
    other = gs.StandardObservationScaler(100.0, 1.0)
    with pytest.raises(ValueError, match="not that of the model's ScaleObservation"):
        sb3.export_policy(PPO("MlpPolicy", env), tmp_path / "policy.pt2", scaler=other)

    def trained(steps):
        env = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]))
        return PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1).learn(steps)

    with pytest.raises(ValueError, match="VecNormalize of env= has other statistics"):
        sb3.export_agent(trained(8), tmp_path / "agent.pt2", trained(16).env)
