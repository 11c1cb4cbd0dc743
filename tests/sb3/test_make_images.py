"""Where SB3's guess at the channels of an image meets ``frames=`` and ``normalize_reward=``."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv

from gym_specs import sb3
from tests.helpers import SpaceEnv
from tests.made import made
from tests.replay import held


def image(*shape):
    return Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize("normalize_reward", [False, True])
@pytest.mark.parametrize(("shape", "frames"), [((8, 8, 3), 3), ((2, 8), 3)])
def test_a_stack_with_more_channels_than_pixels_is_not_transposed(shape, frames, normalize_reward):
    bare = SpaceEnv(Dict(small=image(*shape), large=image(10, 10, 3)))
    model = made(DQN, bare, tags="pixels", frames=frames, normalize_reward=normalize_reward)
    bare.observations.clear()
    last = held(model.learn(6).replay_buffer).next_observations["small"][4]
    seen = [np.moveaxis(np.atleast_3d(one["small"]), -1, 0) for one in bare.observations[3:6]]
    assert last.tolist() == np.stack(seen).tolist()
    (leaf,) = (x for x in model.q_net.features_extractor._inputs if x.path == ("small",))
    prepared = leaf.prepare(torch.tensor(last[None]).float())
    np.testing.assert_allclose(prepared[0], np.concatenate(seen) / 255, atol=1e-6)


def test_a_vec_env_of_images_takes_normalized_rewards(tmp_path):
    def camera():
        return DummyVecEnv([lambda: SpaceEnv(image(8, 10, 3))])

    made(DQN, camera, tags="pixels", normalize_reward=True).save(tmp_path / "model")
    model = sb3.load(tmp_path / "model", camera).learn(8)
    shown = model.env.get_attr("observations")[0]
    seen = np.moveaxis([*shown[-9:-4], *shown[-3:]], -1, 1)  # A reset lies between.
    assert held(model.replay_buffer).next_observations.tolist() == seen.tolist()
