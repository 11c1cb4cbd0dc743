"""The encoder for a loop of one's own."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence, Text, Tuple
from stable_baselines3 import PPO

import gym_specs as gs
from gym_specs import nn, sb3
from tests.action_helpers import MaskedEnv
from tests.helpers import SpaceEnv

EVERYTHING = Dict(
    camera=Box(0, 255, (10, 12, 3), np.uint8),
    body=Tuple(
        [Box(100, 900, (3,)), Discrete(3, start=-1), MultiDiscrete([[2, 3]]), Box(0, 9, ())]
    ),
    order=Text(5),
    jobs=Sequence(Box(5, 9, (2,))),
)


def everything():
    env = MaskedEnv(Discrete(3), copy.deepcopy(EVERYTHING))
    return gs.adapt(env, {"camera": "pixels"}, mask="legal", max_length=40)


def small():
    return gs.adapt(SpaceEnv(Dict(a=Dict(x=Box(-np.inf, np.inf, (2,))), n=Discrete(3, start=1))))


def batch_of(env, size=4):
    rows = [env.reset(seed=seed)[0] for seed in range(size)]
    return {key: np.stack([row[key] for row in rows]) for key in rows[0]}


@pytest.mark.parametrize("scaler", [None, "auto"])
def test_it_has_the_weights_and_the_features_of_sb3s_extractor(scaler):
    env = everything()
    encoder, batch = nn.Encoder(env, scaler), batch_of(env)
    if scaler:
        encoder.update_scaler(batch)
    policy = PPO(
        sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env, scaler), device="cpu"
    ).policy
    policy.features_extractor.load_state_dict(encoder.state_dict())
    expected = policy.extract_features(policy.obs_to_tensor(batch)[0])
    assert expected.shape == (4, encoder.features_dim)
    assert torch.equal(encoder(batch), expected)
    assert torch.equal(encoder({key: torch.tensor(x) for key, x in batch.items()}), expected)
    assert torch.equal(pickle.loads(pickle.dumps(encoder))(batch), expected)


def test_raw_values_need_no_preprocessing():
    assert nn.Encoder(small())({"a/x": [[5, 6]], "n": [2.0]}).tolist() == [[5, 6, 0, 0, 1]]
    env = gs.adapt(SpaceEnv(Box(0, 255, (2, 2, 1), np.uint8)), "pixels")
    encoder = nn.Encoder(env, encoders={"pixels": lambda spec: torch.nn.Flatten()})
    assert encoder(np.full((1, 1, 2, 2), 51, np.uint8)).tolist() == [[np.float32(0.2)] * 4]


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_a_vector_environment_tells_what_one_does(kind):
    envs = kind([small] * 2)
    batch = envs.reset(seed=0)[0]
    encoder = nn.Encoder(envs, "standard")
    envs.close()
    encoder.update_scaler(batch)
    assert encoder.scaler["a"]["x"].mean.tolist() == pytest.approx(batch["a/x"].mean(0))
    assert encoder(batch).shape == (2, 5)


@pytest.mark.parametrize(
    ("batch", "kind", "message"),
    [
        ({"a/x": [[5, 6]]}, ValueError, "At 'n': This key is missing"),
        ({"a/x": [5, 6], "n": 2}, ValueError, r"At 'a/x': .* shape \(B, 2\), got \(2,\)"),
        ({"a/x": [[5, 6]], "n": [3]}, ValueError, "At 'n': Expected a whole number from 0 to 2"),
        ({"a/x": [[5, 6]], "n": torch.tensor([0.5])}, ValueError, "At 'n': Expected a whole"),
        ({"a/x": [[5, 6]], "n": [0, 1]}, ValueError, "'a/x' has 1 rows, and 'n' has 2"),
        ({"a/x": [["5", "6"]], "n": [0]}, TypeError, "At 'a/x': Expected real numbers"),
        (np.zeros((1, 5)), TypeError, "Expected a dict with the keys"),
    ],
)
def test_a_batch_that_does_not_fit_names_the_path(batch, kind, message):
    with pytest.raises(kind, match=message):
        nn.Encoder(small())(batch)


def test_the_scaler_learns_and_is_saved_with_the_weights():
    encoder, batch = nn.Encoder(small(), "standard"), {"a/x": [[1, 10], [3, 10]], "n": [0, 1]}
    with pytest.raises(ValueError, match="At 'a/x': .* encoder.update_scaler"):
        encoder(batch)
    with torch.no_grad():
        assert encoder(batch)[:, :2].tolist() == batch["a/x"]
    encoder.update_scaler(batch)
    with pytest.raises(ValueError, match="At 'a/x': Expected finite"):
        encoder.update_scaler({"a/x": [[np.nan, 1]], "n": [0]})
    loaded = nn.Encoder(small(), "standard")
    loaded.load_state_dict(encoder.state_dict())
    assert loaded({"a/x": [[4, 11]], "n": [0]})[0, :2].tolist() == pytest.approx([2, 10], 1e-2)
    loaded.scaler.freeze()
    loaded.update_scaler({"a/x": [[50, 50]], "n": [0]})
    assert loaded.scaler["a"]["x"].mean.tolist() == [2, 10]
    with pytest.raises(ValueError, match="has no scaler"):
        nn.Encoder(small()).update_scaler(batch)


def test_padding_reaches_no_statistic():
    encoder = nn.Encoder(gs.adapt(SpaceEnv(Sequence(Box(5, 9, (1,)))), max_length=3), "standard")
    batch = {"elements": np.float32([[[6], [8], [0]]]), "mask": np.float32([[1, 1, 0]])}
    encoder.update_scaler(batch)
    assert [value.tolist() for key, value in encoder.state_dict().items() if "mean" in key] == [[7]]


def test_arrays_follow_it_to_its_device(device):
    features = nn.Encoder(small()).to(device)({"a/x": [[5, 6]], "n": [2]})
    assert (features.device.type, features.shape) == (device, (1, 5))


def test_an_environment_must_be_adapted():
    with pytest.raises(TypeError, match="adapt"):
        nn.Encoder(gym.make("Blackjack-v1"))


def test_a_resumed_encoder_may_have_seen_no_element():
    env = gs.adapt(SpaceEnv(Sequence(Box(5, 9, (1,)))), max_length=3)
    first, resumed = nn.Encoder(env, "standard"), nn.Encoder(env, "standard")
    empty = {"elements": np.zeros((2, 3, 1)), "mask": np.zeros((2, 3))}
    first.update_scaler(empty)
    resumed.load_state_dict(first.state_dict())
    assert torch.equal(resumed(empty), first(empty))
    with pytest.raises(TypeError, match="works in float32"):
        resumed.double()(empty)
