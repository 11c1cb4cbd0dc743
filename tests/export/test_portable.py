"""``portable=True``. ``python -m tests.runtimes`` runs these files in other runtimes."""

import json

import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict
from stable_baselines3 import PPO

import gym_specs as gs
from gym_specs import sb3
from tests.agent_helpers import assert_repeats, assert_repeats_without_torch, exported, record
from tests.helpers import SpaceEnv
from tests.portable_models import MODELS, masked

onnx = pytest.importorskip("onnx")


@pytest.mark.parametrize("make", MODELS)
def test_a_portable_onnx_is_plain_and_acts_as_the_model(make, tmp_path):
    model, path = make(), tmp_path / "a.onnx"
    agent, episodes = exported(model, path, portable=True, stochastic=True), record(model, 15)
    assert assert_repeats(agent, episodes) > 1
    assert_repeats_without_torch(path, episodes)
    agent.reset()
    assert agent(*episodes[0][0][:2], deterministic=False) in agent.action_space

    file = onnx.load(path)
    onnx.checker.check_model(file, full_check=True)
    opsets = [(opset.domain, opset.version) for opset in file.opset_import]
    assert (file.ir_version, opsets, len(file.functions)) == (8, [("", 18)], 0)
    graph = file.graph
    values = {v.name: v.type.tensor_type for v in (*graph.input, *graph.value_info, *graph.output)}
    assert {name for node in graph.node for name in node.output} <= values.keys()
    assert all(d.HasField("dim_value") for value in values.values() for d in value.shape.dim)
    assert {values[v.name].shape.dim[0].dim_value for v in (*graph.input, *graph.output)} == {1}
    kinds = {v.elem_type for v in values.values()} | {t.data_type for t in graph.initializer}
    assert onnx.TensorProto.DOUBLE not in kinds
    assert not [n.op_type for n in graph.node if "Sequence" in n.op_type or "Random" in n.op_type]


@pytest.mark.parametrize(
    ("options", "version"), [({}, 1), ({"stochastic": True}, 2), ({"portable": True}, 2)]
)
def test_only_a_file_that_uses_something_new_has_version_2(options, version, tmp_path):
    agent = exported(
        masked(), tmp_path / ("a.onnx" if "portable" in options else "a.pt2"), **options
    )
    assert json.loads(agent._runtime.manifest)["version"] == version


def with_timestamps(dtype):
    space = Dict(time=Box(0, 2e9, (1,), dtype), x=Box(0, 1, (1,), np.float64))
    scalers = {
        "time": gs.StandardObservationScaler(1.7e9, 30),
        "x": gs.StandardObservationScaler(0, 1),
    }
    return PPO(
        "MultiInputPolicy", gs.ScaleObservation(SpaceEnv(space), gs.DictObservationScaler(scalers))
    )


def test_onnx_timestamps_need_float64(tmp_path):
    with pytest.raises(ValueError, match=r"no float64, and \['observation/time'\] lie near 1.7e"):
        sb3.export_agent(with_timestamps(np.float64), tmp_path / "a.onnx", portable=True)
    with pytest.raises(ValueError, match=r"writes an \.onnx, got 'a\.pt2'"):
        sb3.export_agent(masked(), tmp_path / "a.pt2", portable=True)
    assert not list(tmp_path.iterdir())


def test_a_float32_box_that_shows_float64_timestamps(tmp_path):
    agent = exported(with_timestamps(np.float32), tmp_path / "a.pt2")
    assert agent({"time": [1.7e9], "x": [0.1]}) in (0, 1)
    with pytest.raises(ValueError, match="At 'time': .* declare that and export again"):
        agent({"time": [1.7e9 + 20], "x": [0.1]})
    with pytest.raises(ValueError, match="At 'time': In row 1: .* export again"):
        agent.predict({"time": [[1.7e9], [1.7e9 + 20]], "x": [[0.1]] * 2})


# With a spread of 30, policy_kwargs refuses float64 before any export.
@pytest.mark.parametrize(("dtype", "spread"), [(np.int64, 30), (np.int64, 1e8), (np.float64, 1e8)])
def test_onnx_timestamps_inside_the_policy_and_as_integers(dtype, spread, tmp_path):
    env, scaler = (
        SpaceEnv(Box(0, 2e9, (1,), dtype)),
        gs.StandardObservationScaler(1.7e9 + 9, spread),
    )
    if dtype is np.int64:
        model = PPO("MlpPolicy", gs.ScaleObservation(env, scaler))
    else:
        model = PPO("MlpPolicy", env, policy_kwargs=sb3.policy_kwargs(env, scaler))
    if spread == 1e8:
        assert exported(model, tmp_path / "a.onnx", portable=True)([10**9]) in (0, 1)
        return
    with pytest.raises(ValueError, match="too far from 0 for float32"):
        sb3.export_agent(model, tmp_path / "a.onnx", portable=True)


def test_onnx_grey_levels_need_float64(tmp_path):
    env = wrappers.GrayscaleObservation(SpaceEnv(Box(0, 255, (2, 2, 3), np.uint8)))
    with pytest.raises(ValueError, match="outside=GrayscaleObservation"):
        sb3.export_agent(PPO("MlpPolicy", env), tmp_path / "a.onnx", portable=True)


def test_rounding_is_refused_behind_gymnasiums_wrappers_and_not_for_a_constant(tmp_path):
    ends = np.float32(-1), np.float32(1)
    env = wrappers.RescaleObservation(SpaceEnv(Box(1.7e9 - 128, 1.7e9 + 128)), *ends)
    with pytest.raises(ValueError, match="declare that and export again"):
        exported(PPO("MlpPolicy", env), tmp_path / "a.pt2")([1.7e9 + 20])
    env = gs.ScaleObservation(SpaceEnv(Box(0, 999)), gs.StandardObservationScaler(300.15, 0))
    assert exported(PPO("MlpPolicy", env), tmp_path / "a.pt2")([300.15]) in (0, 1)


def test_onnx_gives_a_member_of_a_float64_box_at_its_bound(tmp_path):
    model = PPO("MlpPolicy", SpaceEnv(action_space=Box(-0.3, 0.1, (1,), np.float64)))
    model.policy.action_net.bias.data += 9
    agent = exported(model, tmp_path / "a.onnx", portable=True)
    assert agent([0, 0]).tolist() == agent.predict([[0, 0]])[0][0].tolist() == [0.1]
