"""Where our parts meet other wrappers."""

import copy
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import FilterObservation, TimeAwareObservation
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecExtractDictObs,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)
from torch import nn

import gym_specs as gs
from gym_specs import sb3
from tests.helpers import SpaceEnv
from tests.sb3.helpers import features, flatten, ppo


def vectorized(env):
    return DummyVecEnv([lambda: env])


@pytest.mark.parametrize("scaler", ["auto", "min_max", gs.MinMaxObservationScaler()])
def test_each_stacked_frame_is_scaled_by_its_own_bounds(scaler):
    env = VecFrameStack(vectorized(gym.make("Pendulum-v1")), 2)
    frames = np.array([1, 1, 8, 1, 1, 8], np.float32)
    assert features(ppo(env, scaler), frames).tolist() == [[1] * 6]
    assert not getattr(scaler, "built", False)


def test_the_true_bounds_of_frames_survive_more_wrappers():
    space = spaces.Dict(x=Box(0, np.array([[1, 2], [3, 4]], np.float32)))
    env = VecMonitor(VecFrameStack(vectorized(SpaceEnv(space)), 2, "first"))
    env = VecFrameStack(VecExtractDictObs(env, "x"), 2, "last")
    assert gs.observation_spec(env).high.tolist() == [[1, 2, 1, 2], [3, 4, 3, 4]] * 2
    scaler = gs.MinMaxObservationScaler().fit_with_env(env)
    assert scaler.transform_numpy(gs.observation_spec(env).high.numpy()).tolist() == [[1] * 4] * 4


def camera_env(shape=(3, 40, 40), tags=None):
    space = spaces.Dict(camera=Box(0, 255, shape, np.uint8), speed=Box(-1, 1, (2,)))
    return SpaceEnv(space) if tags is None else gs.TagObservation(SpaceEnv(space), tags)


@pytest.mark.parametrize(
    "make",
    [
        lambda: vectorized(camera_env()),
        lambda: vectorized(camera_env((40, 40, 3))),
        lambda: vectorized(camera_env(tags={"camera": "pixels"})),
        lambda: vectorized(sb3.adapt(camera_env((40, 40, 3)))),
        lambda: VecTransposeImage(vectorized(camera_env((40, 40, 3)))),
        lambda: SubprocVecEnv([camera_env], "fork"),
    ],
)
def test_an_image_in_a_dict_keeps_its_cnn_behind_vec_normalize(make):
    env, given = VecNormalize(make()), []
    assert ppo(env).policy.features_extractor.features_dim == 256 + 2
    model = ppo(env, encoders={"pixels": lambda spec: given.append(spec.shape) or nn.Flatten()})
    assert given == [(3, 40, 40)]
    observation = {key: np.full(box.shape, 5.0) for key, box in env.observation_space.items()}
    assert features(model, observation).unique().tolist() == [5]
    env.close()


def test_what_is_no_image_stays_flat_behind_vec_normalize():
    grid = camera_env((3, 7, 7), {"camera": "state"})
    floats = SpaceEnv(spaces.Dict(field=Box(-10, 10, (3, 7, 7)), speed=Box(-1, 1, (2,))))
    for env in (grid, floats):
        model = ppo(VecNormalize(vectorized(env)), algorithm=PPO)
        assert model.policy.features_extractor.features_dim == 149


@pytest.mark.parametrize(
    ("shape", "dtype", "tags"), [((3, 8, 8), np.uint8, None), ((8, 8), np.float32, "pixels")]
)
def test_a_bare_image_is_not_scaled_twice_behind_vec_normalize(shape, dtype, tags):
    env = VecNormalize(vectorized(SpaceEnv(Box(0, 255, shape, dtype))))
    model = ppo(env, algorithm=PPO, tags=tags, encoders={"pixels": flatten})
    assert features(model, np.full(shape, 5.0)).unique().tolist() == [5]


def split(observation):
    joints = observation["arm/joints"]
    return {"left": joints[:2], "right": joints[2:]}


def test_both_halves_of_a_split_leaf_are_scaled():
    space = spaces.Dict(arm=spaces.Dict(joints=Box(0, 100, (4,))))
    env = gs.MapObservation(sb3.adapt(SpaceEnv(space)), split)
    model = ppo(env, "standard")
    halves = {"left": [[0.0, 0], [2, 2]], "right": [[0.0, 0], [4, 4]]}
    sb3.get_scaler(model).fit({key: np.array(rows) for key, rows in halves.items()})
    result = features(model, {"left": np.full(2, 2.0), "right": np.full(2, 4.0)})
    assert result[0].tolist() == pytest.approx([1] * 4, abs=2e-3)
    with pytest.raises(ValueError, match=r"At 'arm/joints': .* split .* \['left', 'right'\]"):
        sb3.policy_kwargs(env, gs.scaler_for(space, "standard"))


def test_a_key_that_is_added_after_adapt_is_scaled():
    env = sb3.adapt(gym.make("Blackjack-v1", max_episode_steps=10))
    model = ppo(TimeAwareObservation(env, flatten=False), "auto")
    observation = {"0": 3, "1": 2, "2": 0, "time": np.array([10])}
    assert features(model, observation)[0, -1] == 1


def test_dropped_keys_stay_known_to_every_leaf():
    space = spaces.Dict(a=Box(0, 1), b=Box(0, 10), c=Box(0, 100))
    env = FilterObservation(sb3.adapt(SpaceEnv(space), drop="c"), ["b"])
    scaler = gs.scaler_for({"b": space["b"], "c": space["c"]})
    assert features(ppo(env, scaler), {"b": np.array([7.5])}).tolist() == [[0.5]]


@pytest.mark.parametrize("source", ["lidar", {"sensor": "lidar"}])
def test_meta_is_the_users(source):
    lidar = gs.Bounded(0, 10, (), meta={"source": source})
    env, seen = sb3.adapt(SpaceEnv(gs.to_space(gs.Composite(front={"range": lidar})))), []
    assert gs.observation_spec(env)["front/range"].meta == {"source": source}
    model = ppo(env, "auto", encoders={"state": lambda s: seen.append(s.meta) or nn.Flatten()})
    assert seen == [{"source": source}]
    assert sb3.get_scaler(model)["front", "range"].transform_numpy(7.5) == 0.5
    assert features(model, {"front/range": np.array([7.5])}).tolist() == [[0.5]]


def test_a_second_model_of_one_module_is_refused():
    pretrained = nn.Linear(2, 3)
    start, env = copy.deepcopy(pretrained), SpaceEnv()

    def dqn(factory):
        kwargs = sb3.policy_kwargs(env, encoders={"state": factory})
        options = {"learning_starts": 4, "buffer_size": 50, "device": "cpu"}
        return DQN("MlpPolicy", env, policy_kwargs=kwargs, **options)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        dqn(lambda _: pretrained).learn(16)
        for _ in range(2):
            dqn(lambda _: copy.deepcopy(start)).learn(8)
    assert not torch.equal(pretrained.weight, start.weight)
    with pytest.raises(ValueError, match=r"copy\.deepcopy"):
        dqn(lambda _: pretrained)


def test_adapt_names_pettingzoo():
    from pettingzoo import AECEnv, ParallelEnv

    for base in (AECEnv, ParallelEnv):
        with pytest.raises(TypeError, match="Game is a PettingZoo .* sb3.adapt_agents"):
            sb3.adapt(type("Game", (base,), {})())


@pytest.mark.parametrize(
    "space",
    [
        Box(0, 65535, (40, 40), np.uint16),
        Box(-32768, 32767, (128, 128, 1), np.int16),
        Box(0, 9, (40, 40)),
        Box(0, 9, (128, 64, 4)),
    ],
)
def test_numbers_shaped_like_an_image_need_a_tag(space):
    with pytest.warns(UserWarning, match="(?s)may be an image.*tags={'depth': 'pixels'}"):
        sb3.adapt(SpaceEnv(spaces.Dict(depth=space)))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        sb3.adapt(SpaceEnv(space), tags="state")
        sb3.adapt(SpaceEnv(spaces.Dict(cars=Box(0, 9, (50, 5)))))


def test_a_mask_is_no_feature():
    space = spaces.Dict(allowed=Box(0, 1, (2,)), x=Box(0, 10, (1,)), n=Discrete(2))
    env = sb3.adapt(SpaceEnv(space), tags={"allowed": "mask"})
    model = PPO(sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env, "auto"))
    observation = {"allowed": np.ones(2), "x": np.array([7.5]), "n": 0}
    assert features(model, observation).tolist() == [[1, 0, 0.5]]
