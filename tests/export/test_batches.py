"""An agent from a batch takes one environment's observation."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AsyncVectorEnv
from gymnasium.wrappers import vector
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import gym_specs as gs
from gym_specs import _tree, sb3
from tests.action_helpers import QUICK_PPO, hybrid
from tests.agent_helpers import Tape, assert_repeats, both_formats, exported, make_lively, record
from tests.batches import Fickle, Tensors, batch_of
from tests.helpers import SpaceEnv, acting

ours = gs.wrappers.vector


def ppo(venv):
    kwargs = {**sb3.policy_kwargs(venv), "net_arch": [16]}
    return make_lively(PPO(sb3.SpecPolicy, venv, policy_kwargs=kwargs, device="cpu", **QUICK_PPO))


def test_masks_our_scaler_and_sb3s_wrappers(tmp_path):
    def make():
        bare = Fickle(hybrid(), Dict(arm=Dict(x=Box(-np.inf, np.inf, (2,)))))
        return Tape(bare, lambda _, info: info["legal"])

    scaling = ours.ScaleObservation(batch_of(make))
    venv = VecNormalize(VecFrameStack(sb3.adapt(scaling, mask="legal", algorithm=PPO), 2))
    model = ppo(venv).learn(48)
    scaling.update = venv.training = False
    assert assert_repeats(exported(model, tmp_path / "a.pt2"), record(model, 20)) > 3


def frozen(batch):
    normalizing = vector.NormalizeObservation(batch)
    normalizing.reset(seed=0)
    normalizing.update_running_mean = False
    return normalizing


@pytest.mark.parametrize(
    "wrap",
    [
        lambda batch: frozen(vector.FlattenObservation(vector.FilterObservation(batch, ["x"]))),
        lambda batch: vector.RescaleObservation(
            vector.FlattenObservation(batch), np.float32(-1), np.float32(1)
        ),
        lambda batch: vector.RescaleAction(
            vector.NormalizeReward(batch), np.float32(-1), np.float32(1)
        ),
        lambda batch: ours.ScaleAction(vector.RecordEpisodeStatistics(batch)),
        lambda batch: ours.DiscretizeAction(vector.ClipReward(batch, 0, 1), 4),
    ],
)
def test_vector_wrappers(wrap, tmp_path):
    def make():
        return Tape(SpaceEnv(Dict(x=Box(-3, 9, (2,)), y=Box(0, 1)), Box(0, 8, (2,))))

    model = ppo(sb3.adapt(wrap(batch_of(make)), algorithm=PPO))
    episodes = record(model, 20)
    assert assert_repeats(exported(model, tmp_path / "a.pt2"), episodes) > 1
    observations, _, received = zip(*episodes[0], strict=True)
    conversion = gs.conversion_of(model.get_env(), ignore=[Tape])
    seen = conversion.encode_observations({k: np.stack([o[k] for o in observations]) for k in "xy"})
    decoded = conversion.decode_actions(model.predict(seen, deterministic=True)[0])
    np.testing.assert_allclose(decoded, received, atol=1e-4)


def repeats_predict(venv, path, bare_of):
    model = ppo(venv).learn(32)
    sb3.export_agent(model, path)
    agent, batch, actions = gs.load_agent(path), venv.reset(), []
    for _ in range(12):
        chosen = model.predict(batch, deterministic=True)[0]
        row = _tree.build(lambda _, leaf: leaf[0], batch)
        if not (isinstance(row, dict) and row["idle"]):
            actions.append((agent(bare_of(row)), chosen[0]))
        batch = venv.step(chosen)[0]
    venv.close()
    return len(actions) > 8 and all(ours == theirs for ours, theirs in actions)


@both_formats
def test_native_cart_pole(suffix, tmp_path):
    venv = sb3.adapt(gym.make_vec("CartPole-v1", 8))
    assert repeats_predict(venv, tmp_path / f"a{suffix}", lambda row: row["observation"])


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_atari(mode, tmp_path, monkeypatch):
    if not hasattr(gym.vector, "AutoresetMode"):
        pytest.skip("ALE's vector environment needs a newer Gymnasium")
    monkeypatch.setattr(gym.vector.VectorEnv, "metadata", {})  # ALE writes into it.
    atari = pytest.importorskip("ale_py.vector_env").AtariVectorEnv
    venv = sb3.adapt(
        atari("pong", 2, autoreset_mode=mode, max_num_frames_per_episode=80, noop_max=1)
    )
    assert repeats_predict(
        venv, tmp_path / "a.pt2", lambda x: x["observation"] if mode == "NextStep" else x
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_envpool(tmp_path):
    venv = sb3.adapt(pytest.importorskip("envpool").make_gymnasium("CartPole-v1", num_envs=8))
    assert repeats_predict(venv, tmp_path / "a.pt2", lambda row: row["observation"])


def test_the_wrappers_of_worker_processes_are_read_from_a_twin(tmp_path):
    batch = batch_of(lambda: gs.DiscretizeAction(acting(Box(0, 4)), 2), kind=AsyncVectorEnv)
    assert gs.conversion_of(batch).decode_actions([0, 1]).tolist() == [[1], [3]]
    batch.close()
    batch = batch_of(lambda: gym.wrappers.NormalizeObservation(SpaceEnv()), kind=AsyncVectorEnv)
    with pytest.raises(ValueError, match="inside the worker processes"):
        gs.conversion_of(batch)
    batch.close()


def test_a_module_on_a_simulator_of_tensors(tmp_path):
    class Lowest(torch.nn.Module):
        def forward(self, observations):
            return observations["action_mask"].argmax(1)

    gs.export_agent(Lowest(), tmp_path / "a.pt2", gs.adapt(Tensors(), mask="legal"))
    observation = {"policy": [0, 0], "critic": [0, 0], "legal": [0, 1, 1]}
    assert gs.load_agent(tmp_path / "a.pt2")(observation) == 2


def test_an_unknown_vector_wrapper_is_named_and_a_forgotten_one_too(tmp_path):
    batch = vector.TransformObservation(batch_of(SpaceEnv), abs)
    with pytest.raises(TypeError, match="cannot reproduce TransformObservation"):
        gs.conversion_of(batch)
    conversion = gs.conversion_of(ours.ScaleObservation(batch), outside=vector.TransformObservation)
    assert conversion.encode_observations([[0.5, -1]]).tolist() == [[0.5, -1]]
    model = ppo(sb3.adapt(ours.ScaleAction(batch_of(lambda: acting(Box(-1, 1))))))
    with pytest.raises(ValueError, match=r"converts with \['ScaleAction'\], but env= with \[\]"):
        sb3.export_agent(model, tmp_path / "a.pt2", sb3.adapt(batch_of(lambda: acting(Box(-1, 1)))))
