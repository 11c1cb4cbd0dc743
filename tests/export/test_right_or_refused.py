"""Agents at the edges: they act as the model does, or they raise."""

import gzip
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize
from torch import nn

import gym_specs as gs
from gym_specs import sb3
from tests.agent_helpers import make_lively, needs_onnx
from tests.helpers import ROOT, SpaceEnv, acting

RELEASED = ROOT / "tests/releases/v0_3_0/agents"
WIDE = spaces.Box(-np.inf, np.inf, (2,))
ONNX = pytest.param(".onnx", marks=[needs_onnx, pytest.mark.long])


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(actor, path, env, **options):
    gs.export_agent(
        actor if isinstance(actor, nn.Module) else Function(actor), path, env, **options
    )
    return gs.load_agent(path)


def released(name, folder):
    (folder / name).write_bytes(gzip.decompress((RELEASED / f"{name}.gz").read_bytes()))
    return folder / name


class Counting(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.calls, self.sums = 0, {"seen": np.zeros(2)}

    def observation(self, observation):
        self.calls += 1
        self.sums["seen"] += observation
        return observation / 2


class Filling(gym.ObservationWrapper):
    def observation(self, observation):
        return np.where(np.isnan(observation), np.float32(0.5), observation)


class Elapsed(gym.ObservationWrapper):
    def observation(self, observation):
        return observation - observation[::-1]


gs.register_wrapper(Counting, observation=lambda _, x: x / 2)
gs.register_wrapper(Filling, observation=lambda _, x: torch.where(x.isnan(), 0.5, x))
gs.register_wrapper(Elapsed, observation=lambda _, x: x - x.flip(1))


def test_a_registered_wrapper_keeps_its_counts(tmp_path):
    env = Counting(SpaceEnv(WIDE, WIDE))
    agent = exported(nn.Identity(), tmp_path / "a.pt2", env)
    assert agent([1, 4]).tolist() == [0.5, 2]
    assert (env.calls, env.sums["seen"].tolist()) == (0, [0, 0])
    with pytest.raises(ValueError, match="finite numbers"):
        agent([np.nan, 4])


@pytest.mark.parametrize("suffix", [".pt2", ONNX])
def test_a_registered_wrapper_fills_in_nan(suffix, tmp_path):
    env = Filling(SpaceEnv(WIDE, WIDE))
    agent = exported(nn.Identity(), tmp_path / f"a{suffix}", env)
    assert agent([np.nan, 4]).tolist() == [0.5, 4]
    assert agent.predict([[1, np.nan], [2, 3]])[0].tolist() == [[1, 0.5], [2, 3]]
    assert gs.conversion_of(env).encode_observations([[np.nan, 1]]).tolist() == [[0.5, 1]]
    with pytest.raises(ValueError, match="finite numbers"):
        agent([np.inf, 4])


@needs_onnx
@pytest.mark.long
def test_portable_refuses_timestamps_in_a_registered_wrapper(tmp_path):
    def export(high):
        env = Elapsed(SpaceEnv(spaces.Box(-high, high, (2,), np.float64), WIDE))
        return exported(lambda x: x.float(), tmp_path / "a.onnx", env, portable=True)

    with pytest.raises(ValueError, match="no float64, which Elapsed needs"):
        export(np.inf)
    assert export(100)([7, 4]).tolist() == [3, -3]


@needs_onnx
@pytest.mark.long
def test_portable_keeps_an_option_that_is_always_allowed(tmp_path):
    bare = SpaceEnv(WIDE, spaces.Discrete(3))
    bare.action_masks = lambda: np.array([False, True, True])
    env = VecNormalize(DummyVecEnv([lambda: sb3.adapt(bare, mask="action_masks")]))
    for moments in env.obs_rms.values():
        moments.update(np.ones((100_000, *moments.mean.shape)) * (moments.mean.size == 3))
    env.obs_rms[next(key for key, one in env.obs_rms.items() if one.mean.size == 2)].var[:] = 1
    model = make_lively(PPO(sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env)))
    sb3.export_agent(model, tmp_path / "a.onnx", portable=True)
    agent = gs.load_agent(tmp_path / "a.onnx")
    assert [agent([0, 0], mask) for mask in np.eye(3, dtype=bool)] == [0, 1, 2]


@needs_onnx
@pytest.mark.long
def test_portable_with_circular_padding(tmp_path):
    def wrapped(x):
        return nn.functional.pad(x[:, None], (1, 0), "circular")[:, 0, :2]

    with pytest.raises(ValueError, match="allows no circular padding"):
        exported(wrapped, tmp_path / "a.onnx", SpaceEnv(WIDE, WIDE), portable=True)


@pytest.mark.parametrize(
    ("algorithm", "suffix"), [(PPO, ".pt2"), pytest.param(DQN, ".onnx", marks=needs_onnx)]
)
def test_scores_that_overflow_are_an_error(algorithm, suffix, tmp_path):
    model = algorithm(
        "MlpPolicy", SpaceEnv(WIDE, spaces.Discrete(3)), policy_kwargs={"net_arch": []}
    )
    for weight in model.policy.parameters():
        weight.data.copy_(torch.arange(1.0, weight.numel() + 1).reshape(weight.shape))
    sb3.export_agent(model, tmp_path / f"a{suffix}")
    agent = gs.load_agent(tmp_path / f"a{suffix}")
    assert agent([1, 1]) == 2
    for huge in (3e38, -3e38):
        with pytest.raises(ValueError, match="overflows the network"):
            agent([huge, huge])
    with pytest.raises(ValueError, match="(?i)row 1.*overflows the network"):
        agent.predict([[1, 1], [3e38, 3e38]])


def test_an_option_without_probability_is_never_drawn(tmp_path):
    def certain(x):
        return torch.distributions.Categorical(probs=0 * x + torch.tensor([1.0, 0.0]))

    exported(certain, tmp_path / "a.pt2", SpaceEnv(WIDE, spaces.Discrete(2)), stochastic=True)
    inputs = {"observation": torch.zeros(1, 2), "noise": torch.tensor([[-9.0, 9.0]])}
    assert torch.export.load(tmp_path / "a.pt2").module()(inputs)["action"].tolist() == [0]


@pytest.mark.parametrize("offset", [6, 8, 10], ids=["version", "flags", "compression"])
def test_a_pt2_with_a_damaged_directory(offset, tmp_path):
    content = bytearray(released("stacked.pt2", tmp_path).read_bytes())
    content[content.rindex(b"PK\x01\x02") + offset] ^= 0xC1
    (tmp_path / "a.pt2").write_bytes(content)
    with pytest.raises(ValueError, match="a.pt2.*no torch archive"):
        gs.load_agent(tmp_path / "a.pt2")


@needs_onnx
def test_a_released_onnx_that_was_changed_on_purpose_still_opens(tmp_path):
    import onnx

    file = released("stacked.onnx", tmp_path)
    model = onnx.load(file)
    model.doc_string = "Reviewed."
    onnx.save(model, tmp_path / "a.onnx")
    with pytest.raises(ValueError, match="verify=False"):
        gs.load_agent(tmp_path / "a.onnx")
    agent = pickle.loads(pickle.dumps(gs.load_agent(tmp_path / "a.onnx", verify=False)))
    assert repr(agent) == repr(gs.load_agent(file))


@needs_onnx
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_listed_device_that_does_not_start(monkeypatch, tmp_path):
    import onnxruntime

    if "CUDAExecutionProvider" in (listed := onnxruntime.get_available_providers()):
        pytest.skip("This build may really start it.")
    # As onnxruntime-gpu lists it without CUDA's libraries. The fall back itself is the real one.
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: [*listed, "CUDAExecutionProvider"]
    )
    with pytest.raises(ValueError, match="would run on the CPU"):
        gs.load_agent(released("stacked.onnx", tmp_path), "cuda")


def test_the_workers_are_asked_for_their_settings(tmp_path):
    def make(sampler="median"):
        return gs.DiscretizeAction(acting(spaces.Box(0, 8)), 4, sampler=sampler)

    env = SubprocVecEnv([make, make], start_method="fork")
    try:
        model = PPO("MlpPolicy", env)
        with pytest.raises(ValueError, match="worker 0 has other wrappers.*other settings"):
            sb3.export_agent(model, tmp_path / "a.pt2", make("low"))
        sb3.export_agent(model, tmp_path / "a.pt2", make())
        assert len(env.reset()) == 2
    finally:
        env.close()


class Scaled(gym.ObservationWrapper):
    def __init__(self, env, factor=1.0):
        super().__init__(env)
        self.factor = factor

    def observation(self, observation):
        return self.factor * observation


gs.register_wrapper(Scaled, observation=lambda wrapper, x: wrapper.factor * x)


def test_what_set_attr_changed_in_the_workers_is_reproduced():
    def make():  # Gymnasium 1.0 sets no attribute of the outermost wrapper.
        return gym.Wrapper(Scaled(SpaceEnv(WIDE, WIDE)))

    envs = gym.vector.AsyncVectorEnv([make, make], context="fork")
    try:
        envs.set_attr("factor", 3.0)
        assert gs.conversion_of(envs).encode_observations([[1, 2]]).tolist() == [[3, 6]]
        envs.set_attr("factor", [3.0, 4.0])
        with pytest.raises(ValueError, match="environments 0 and 1 disagree"):
            gs.conversion_of(envs)
    finally:
        envs.close()
