import zlib

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

import gym_specs as gs
from tests.helpers import SpaceEnv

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
