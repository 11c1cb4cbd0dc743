import zlib

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

import gym_specs as gs
from tests.helpers import SpaceEnv
from tests.made import Goals

GRID = "minigrid:MiniGrid-Empty-5x5-v0"


def checksum(text):
    return zlib.crc32(text.encode())


def test_tags_leave_the_inner_space_alone_and_are_recorded():
    inner = gym.make("Blackjack-v1")
    env = gs.TagObservation(inner, {1: gs.SpecMetadata.ACTION})
    again = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert gs.observation_spec(again).paths("action") == [(1,)]
    assert gs.observation_spec(inner).paths("action") == []


def test_hashing_text_needs_no_space():
    env = gs.MapObservation(gym.make(GRID), f"{__name__}:checksum", key="mission")
    observation, _ = gym.make(EnvSpec.from_json(env.spec.to_json())).reset(seed=0)
    assert observation["mission"] == checksum("get to the green goal square")
    assert observation in env.observation_space


def test_a_mapped_grid_keeps_its_tag():
    env = gs.MapObservation(gs.TagObservation(gym.make(GRID), "state"), lambda x: x[:5], "image")
    assert gs.observation_spec(env)["image"].check_metadata("state")
    assert env.reset()[0]["image"].shape == (5, 7, 3)


def test_a_result_that_leaves_the_space_is_an_error():
    inner = SpaceEnv(spaces.Tuple([spaces.Text(9, min_length=2)]))
    env = gs.MapObservation(inner, lambda text: np.zeros(len(text)), key=0)
    with pytest.raises(ValueError, match=r"At '0': Expected the shape \(2,\), got \(3,\)"):
        env.observation(("abc",))


@pytest.mark.parametrize(
    ("dtype", "top", "fn"),
    [
        (np.float32, 255, lambda x: x),
        (np.uint8, 255, lambda x: x.mean(-1, keepdims=True)),
        (np.uint8, 255, lambda x: x / 255),
        (np.uint16, 1000, lambda x: x[:4]),
    ],
)
def test_white_stays_white_through_a_map(dtype, top, fn):
    inner = gs.TagObservation(SpaceEnv(spaces.Box(0, top, (8, 8, 3), dtype)), "pixels")
    env = gs.MapObservation(inner, fn)
    white = env.observation(np.full((8, 8, 3), top, dtype))
    assert gs.preprocess_obs(white, env.observation_space).max() == 1
    assert gs.ScaleObservation(env).observation(white).max() == 1


def grey(image):
    return (image @ [0.2989, 0.587, 0.114])[..., None]


@pytest.mark.parametrize(
    ("fn", "divisor"),
    [
        (lambda x: (grey(x) - grey(x).mean()) / (grey(x).std() + 1e-8), 1),
        (lambda x: 1 - grey(x) / 255, 1),
        (lambda x: x / 510, 1),
        (lambda x: 255.0 - x, 255),
        (lambda x: abs(np.diff(x.astype(float), axis=0)), 255),
    ],
)
def test_a_map_need_not_be_brightest_on_white(fn, divisor):
    env = gs.MapObservation(SpaceEnv(spaces.Box(0, 255, (40, 40, 3), np.uint8)), fn)
    image = env.reset(seed=0)[0]
    np.testing.assert_allclose(
        gs.preprocess_obs(image, env.observation_space), image / divisor, 1e-6
    )


def test_a_map_can_scale_an_image_or_undo_that():
    inner = SpaceEnv(spaces.Box(0, 255, (8, 8, 3), np.uint8))
    signed = gs.MapObservation(inner, lambda x: x / 51 - 2)
    assert gs.preprocess_obs(np.full((8, 8, 3), 3.0), signed.observation_space).max() == 3
    again = gs.MapObservation(gs.ScaleObservation(inner), lambda x: np.uint8(x * 255))
    assert gs.preprocess_obs(np.full((8, 8, 3), 255), again.observation_space).max() == 1


def test_moved_leaves_keep_their_meaning():
    inner = gs.TagObservation(gym.make(GRID), {"image": "state"})
    env = gs.MapObservation(inner, lambda x: (x["image"][:5], x["direction"]))
    grid, direction = gs.observation_spec(env)
    assert (grid.check_metadata("state"), direction) == (True, gs.Categorical(4))
    assert env.reset()[0] in env.observation_space


def test_a_function_of_changing_dtype_is_told_the_fix():
    env = gs.MapObservation(SpaceEnv(), lambda x: max(0, x[0]))
    with pytest.raises(ValueError, match="got 0.5.*one NumPy dtype"):
        env.observation(np.float32([0.5, 0]))
    with pytest.raises(TypeError, match="fn must be a function"):
        gs.MapObservation(SpaceEnv(), 3)


def test_her_gets_no_reward_for_a_goal_that_was_mapped():
    def reward(fn, key):
        env = gs.MapObservation(Goals(), fn, key)
        env.reset(seed=0)
        return env.get_wrapper_attr("compute_reward")(np.array([3.0]), np.array([1.0]), {})

    assert reward(lambda x: 100 * x, "observation") == -2
    assert reward(lambda seen: {key: x.astype(float) for key, x in seen.items()}, None) == -2
    with pytest.raises(ValueError, match="has changed a goal"):
        reward(lambda x: 100 * x, "desired_goal")


@pytest.mark.parametrize(
    ("fn", "tag"), [(np.float64, "angle"), (lambda x: x[:1], "angle"), (np.degrees, "state")]
)
def test_a_mapped_angle_keeps_its_tag_only_in_radians(fn, tag):
    env = gs.MapObservation(gs.TagObservation(SpaceEnv(spaces.Box(-3, 3, (2,))), "angle"), fn)
    assert gs.observation_spec(env).paths(tag) == [()]
