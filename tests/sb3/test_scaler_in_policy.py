"""The scaler inside a policy, and the ways in which it could silently stop being right."""

import copy
import gc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import CallbackList, EveryNTimesteps
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

import gym_specs as gs
from gym_specs import sb3
from tests.helpers import SpaceEnv

FREE = Box(-np.inf, np.inf, (3,))
CAMERA = Box(0, 255, (5, 6, 3), np.uint8)


def ppo(env, scaler="auto"):
    options = sb3.policy_kwargs(env, scaler)
    return PPO("MultiInputPolicy", env, n_steps=4, batch_size=4, n_epochs=1, policy_kwargs=options)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(
    "space", [CAMERA, spaces.Dict(arm=spaces.Tuple([FREE, Box(0, 9, ())]), camera=CAMERA)]
)
def test_fitting_with_the_adapted_environment(space, vectorized):
    def blank():
        per_channel = gs.StandardObservationScaler(shared_axes=(0, 1))
        return gs.scaler_for(space, overrides={"pixels": per_channel})

    env = sb3.adapt(
        SpaceEnv(space, length=99), "pixels" if space is CAMERA else {"camera": "pixels"}
    )
    model = ppo(env, blank())
    scaler = sb3.get_scaler(model).fit_with_env(model.get_env() if vectorized else env, steps=9)
    expected, x = blank().fit_with_env(env.unwrapped, steps=9), space.sample()
    np.testing.assert_allclose(
        *(spaces.flatten(space, s.reverse_transform_numpy(x)) for s in (scaler, expected)),
        rtol=1e-6,
    )


def test_the_callback_learns_shared_axes():
    env = sb3.adapt(SpaceEnv(CAMERA, length=99), "pixels")
    model = ppo(env, gs.StandardObservationScaler(shared_axes=(0, 1)))
    model.learn(8, sb3.UpdateScalerCallback())
    expected = np.mean(env.unwrapped.observations[1:5], (0, 1, 2))
    np.testing.assert_allclose(sb3.get_scaler(model).mean.cpu().ravel(), expected)


@pytest.mark.parametrize("wrap", [lambda callback: callback, lambda one: CallbackList([one])])
def test_the_callback_refuses_to_be_an_event(wrap):
    with pytest.raises(ValueError, match="Inside EveryNTimesteps"):
        ppo(SpaceEnv(FREE)).learn(8, EveryNTimesteps(4, wrap(sb3.UpdateScalerCallback())))


class Goals(SpaceEnv):
    def __init__(self):
        keys = ("observation", "achieved_goal", "desired_goal")
        super().__init__(spaces.Dict({key: Box(0, 9) for key in keys}), Box(-1, 1), length=2)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -abs(achieved_goal - desired_goal).sum(-1)


def test_her_behind_a_learning_wrapper_is_refused():
    options = {"buffer_size": 20, "learning_starts": 4, "batch_size": 8}
    env = gs.ScaleObservation(Goals(), "standard")
    with pytest.raises(ValueError, match="still learns.*HER.*sb3.make"):
        SAC("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, **options).learn(5)


@pytest.mark.filterwarnings("error:.*UpdateScalerCallback")
def test_training_on_without_the_callback_warns(tmp_path):
    ppo(SpaceEnv(FREE)).learn(8, sb3.UpdateScalerCallback()).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="UpdateScalerCallback"):
        PPO.load(tmp_path / "model", SpaceEnv(FREE)).learn(4)
    model = PPO.load(tmp_path / "model", SpaceEnv(FREE))
    sb3.get_scaler(model).freeze()
    assert sb3.get_scaler(model.learn(4)).count == 4


def test_the_scaler_of_a_model_keeps_its_shape_and_a_copy_is_free():
    scaler = sb3.get_scaler(ppo(SpaceEnv(FREE)))
    gc.collect()
    with pytest.raises(ValueError, match=r"shape \(3,\), got \(2,\)"):
        scaler.fit(np.eye(2))
    assert copy.copy(scaler).fit(np.eye(2)).count == 2


class Masked(SpaceEnv):
    """Allows one option of each choice, and another one at each step."""

    def __init__(self):
        arm = spaces.Tuple([FREE, Box(0, 9, ())])
        super().__init__(spaces.Dict(arm=arm), spaces.MultiDiscrete([3, 2], start=[5, 0]))

    def legal(self):
        return np.concatenate([np.arange(n) == self.steps % n for n in (3, 2)])


@pytest.mark.parametrize(
    ("wrap", "width"),
    [
        (lambda env: env, 3),
        (lambda env: gym.vector.SyncVectorEnv([lambda: env]), 3),
        (lambda env: VecFrameStack(DummyVecEnv([lambda: env]), 2), 6),
    ],
)
def test_fitting_obeys_masks_and_sees_through_a_frame_stack(wrap, width):
    env = sb3.adapt(Masked(), mask="legal")
    outer = wrap(env)
    scaler = sb3.get_scaler(ppo(outer if width == 6 else env)).fit_with_env(outer, steps=9)
    assert [action.tolist() for action in env.unwrapped.actions[:3]] == [[5, 0], [6, 1], [7, 0]]
    assert scaler["arm/0"].mean.shape == (width,)
    assert set(scaler["arm/1"].maximum.ravel().tolist()) == {9}
