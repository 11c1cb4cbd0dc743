"""The buffers of a standard or a min-max scaler are its statistics. Other kinds have none."""

import copy
import pickle

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv
from stable_baselines3 import DQN, SAC
from torch import nn
from torch.func import functional_call, stack_module_state, vmap
from torch.optim.swa_utils import AveragedModel

import gym_specs as gs
from gym_specs import MinMaxObservationScaler as MinMax
from gym_specs import QuantileObservationScaler as Quantile
from gym_specs import StandardObservationScaler as Standard
from gym_specs import sb3
from tests.helpers import SpaceEnv

DATA = np.random.default_rng(0).normal([0, 5, -300], [1, 0.1, 20], (40, 3))
X = torch.tensor(DATA, dtype=torch.float32)
each_kind = pytest.mark.parametrize("kind", [Standard, MinMax])


def free(size):
    return Box(-np.inf, np.inf, (size,), np.float64)


def unit(kind, size):
    """A scaler that changes no value, and the names of the buffers that shift its centre."""
    if kind is Standard:
        return Standard(np.zeros(size), np.ones(size), eps=0, count=2), ["mean"]
    return MinMax(-np.ones(size), np.ones(size), count=2), ["minimum", "maximum"]


def add_in_place(buffer):
    buffer[-1] += 3


def add_through_data(buffer):
    buffer.data[-1] += 3


def add_through_numpy(buffer):
    buffer.numpy()[-1] += 3


def add_in_shared_memory(buffer):
    add_through_data(buffer.share_memory_())


def add_in_new_data(buffer):
    buffer.data = buffer.clone()
    add_through_data(buffer)


@each_kind
@pytest.mark.parametrize("size", [2, 5000])
@pytest.mark.parametrize(
    "write",
    [add_in_place, add_through_data, add_through_numpy, add_in_shared_memory, add_in_new_data],
)
@pytest.mark.parametrize("use", ["wrapper", "array", "tensor", "reverse", "file", "copy", "step"])
def test_every_use_follows_a_write(kind, size, write, use):
    scaler, names = unit(kind, size)
    env, x = gs.ScaleObservation(SpaceEnv(free(size)), scaler), np.zeros(size)
    scale = {
        "wrapper": lambda: env.observation(x),
        "array": lambda: scaler.transform_numpy(x),
        "tensor": lambda: scaler(torch.zeros(size)),
        "reverse": lambda: -scaler.reverse_transform_numpy(x),
        "file": lambda: gs.scaler_from_config(scaler.to_config()).transform_numpy(x),
        "copy": lambda: pickle.loads(pickle.dumps(scaler)).transform_numpy(x),
        "step": lambda: gs.conversion_of(env).encode_observations(x[None])[0],
    }[use]
    for expected in (0, -3, -6):
        assert scale()[[0, -1]].tolist() == [0, expected]
        for name in names:
            write(getattr(scaler, name))


def test_partial_fit_merge_and_save_go_on_from_a_write(tmp_path):
    scaler = Standard().fit(np.array([[-1.0], [1.0]]))
    mean = scaler.mean
    mean.data[0] = 3
    scaler.partial_fit(np.array([[6.0]]))
    assert (mean.item(), scaler.count) == (4, 3)
    mean.numpy()[0] = 8
    assert Standard().fit(np.zeros((1, 1))).merge(scaler).mean == 6
    mean.numpy()[0] = 4
    assert scaler.merge(Standard().fit(np.zeros((1, 1)))).mean == 3
    scaler.std.data[0] = 7
    scaler.save(tmp_path / "s.json")
    assert gs.load_scaler(tmp_path / "s.json").std == 7

    ranged = MinMax().fit(np.array([[0.0], [1.0]]))
    ranged.minimum.data[0] = -5
    ranged.partial_fit(np.array([[5.0]]))
    assert ranged.transform_numpy([[-5], [0], [5]]).tolist() == [[-1], [0], [1]]


@pytest.mark.parametrize("is_vector", [False, True])
def test_a_wrapper_learns_on_from_a_write_and_into_the_same_tensors(is_vector):
    scaler = Standard([0.0], [1.0], count=2)
    if is_vector:
        envs = SyncVectorEnv([lambda: SpaceEnv(free(1))])
        learn = gs.wrappers.vector.ScaleObservation(envs, scaler, update=True).observations
    else:
        learn = gs.ScaleObservation(SpaceEnv(free(1)), scaler, update=True).observation
    shape, mean = (1, 1) if is_vector else (1,), scaler.mean
    mean.data[0] = 3
    learn(np.full(shape, 6.0))
    assert (mean.item(), scaler.count) == (pytest.approx(4), 3)
    scaler.count.data = torch.tensor(1)
    learn(np.full(shape, 6.0))
    assert (mean.item(), scaler.count) == (pytest.approx(5), 2)


def test_an_assignment_reaches_a_wrapper():
    env = gs.ScaleObservation(SpaceEnv(free(3)), unit(Standard, 3)[0])
    env.scaler.mean = torch.tensor([1.0, 2, 3])
    assert env.observation(np.ones(3)).tolist() == [0, -1, -2]


class Calling(nn.Module):
    """Calls one method of a scaler, since ``functional_call`` reaches only ``forward``."""

    def __init__(self, scaler, method):
        super().__init__()
        self.scaler, self.method = scaler, method

    def forward(self, x):
        return getattr(self.scaler, self.method)(x)


@each_kind
@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize(
    "method", ["transform", "reverse_transform", "transform_numpy", "reverse_transform_numpy"]
)
def test_functional_call_scales_by_the_given_buffers(kind, is_built, method):
    scaler = kind().fit(DATA) if is_built else kind()
    before, x = scaler.to_config(), DATA if "numpy" in method else X
    other = Calling(kind(clip=0.7).fit(DATA * 2), method)
    result = functional_call(Calling(scaler, method), other.state_dict(), x)
    torch.testing.assert_close(result, other(x))
    assert scaler.to_config() == before


def test_partial_fit_under_functional_call_updates_the_given_buffers():
    scaler = Standard([0.0], [1.0], count=2)
    given = Calling(Standard([3.0], [1.0], count=2), "partial_fit").state_dict()
    functional_call(Calling(scaler, "partial_fit"), given, np.array([[6.0]]))
    assert (given["scaler.mean"], given["scaler.count"]) == (4, 3)
    assert (scaler.mean, scaler.count) == (0, 2)


@each_kind
def test_an_ensemble_under_vmap(kind):
    scalers = [kind().fit(DATA * factor) for factor in (1, 2, 3)]
    _, buffers = stack_module_state(scalers)
    results = vmap(lambda own: functional_call(scalers[0], own, X))(buffers)
    torch.testing.assert_close(results, torch.stack([scaler(X) for scaler in scalers]))


def test_gradients_reach_the_buffers():
    scaler, mean = Standard([0.0], [4.0], eps=0), torch.zeros(1, requires_grad=True)
    functional_call(scaler, {"mean": mean}, torch.ones(2, 1)).sum().backward()
    scaler.std.requires_grad_()
    scaler(torch.ones(1)).backward()
    assert (mean.grad, scaler.std.grad) == (-0.5, -1 / 16)


@each_kind
@pytest.mark.parametrize("how", ["compile", "compile_numpy", "export", "trace"])
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_graph_follows_the_buffers(kind, how):
    (scaler, names), x = unit(kind, 2), torch.zeros(1, 2)
    torch.compiler.reset()
    if how == "compile":
        graph = torch.compile(scaler, backend="aot_eager", fullgraph=True)
    elif how == "compile_numpy":
        graph, x = torch.compile(scaler.transform_numpy, backend="eager"), x.numpy()
    elif how == "export":
        graph = torch.export.export(scaler, (x,)).module()
    else:
        graph = torch.jit.trace(scaler, x)
    for expected in (0, -3, -6):
        assert graph(x).tolist() == [[0, expected]]
        for name in names:
            add_through_data(getattr(scaler, name))


@pytest.mark.parametrize(
    "scaler",
    [
        Standard([[1.0, 2]], [[0.0, 4]], eps=0),
        Standard(1e9, 2, clip=1.5),
        MinMax([0, 3], [8, 3]),
        MinMax().fit(np.float32([[0, 1], [8, 1 + 2**-23]])),
        gs.scaler_from_config(
            {"type": "lerobot_range", "params": {"minimum": [0, 3], "maximum": [8, 3]}}
        ),
    ],
)
@pytest.mark.parametrize("method", ["transform", "reverse_transform"])
def test_the_formula_in_torch_equals_the_cached_one(scaler, method):
    module, x = Calling(scaler, method), torch.tensor([1e9 + 1, 5], dtype=torch.float64)
    result = functional_call(module, copy.deepcopy(module.state_dict()), x)
    assert result.tolist() == getattr(scaler, method + "_numpy")(x.numpy()).tolist()
    with pytest.raises(ValueError, match="shape"):
        functional_call(Standard(), Standard().fit(DATA).state_dict(), x)


@pytest.mark.parametrize("repair", ["write", "fit", "load"])
def test_invalid_buffers_are_refused_until_they_are_repaired(repair):
    scaler = MinMax([0.0], [1.0])
    scaler.minimum.fill_(10)
    for _ in range(2):
        with pytest.raises(ValueError, match="no valid statistics.*does not exceed"):
            scaler.transform_numpy([15])
    if repair == "write":
        scaler.maximum.fill_(20)
    elif repair == "fit":
        scaler.fit(np.array([[10.0], [20.0]]))
    else:
        scaler.load_state_dict(MinMax([10], [20]).state_dict())
    assert scaler.transform_numpy([15]) == 0


@each_kind
@pytest.mark.parametrize("use_buffers", [False, True])
def test_an_averaged_model_scales_by_its_buffers(kind, use_buffers):
    model = nn.Sequential(kind().fit(DATA), nn.Linear(3, 3))
    averaged = AveragedModel(model, use_buffers=use_buffers)
    averaged(X)
    model[0].fit(DATA * 2)
    for _ in range(2):
        averaged.update_parameters(model)
        torch.testing.assert_close(averaged(X), model(X))
    assert averaged.module[0].to_config() == model[0].to_config()


@each_kind
def test_half_and_a_move_keep_a_write(kind, device):
    scaler, names = unit(kind, 2)
    for name in names:
        getattr(scaler, name).data.add_(1e-9)
    scaler.half().to(device)
    assert getattr(scaler, names[0]).dtype is torch.float64
    assert scaler.transform_numpy(np.zeros(2)) == pytest.approx([-1e-9, -1e-9], rel=1e-5)


@pytest.mark.parametrize("algorithm", [DQN, SAC])
def test_target_networks_keep_the_statistics_through_polyak_updates(algorithm):
    env = SpaceEnv(free(3)) if algorithm is DQN else SpaceEnv(free(3), Box(-1, 1))
    options = {**sb3.policy_kwargs(env, Standard().fit(DATA)), "net_arch": []}
    settings = {"learning_starts": 2, "target_update_interval": 1, "tau": 0.5, "batch_size": 2}
    model = algorithm("MlpPolicy", env, policy_kwargs=options, device="cpu", **settings)
    sb3.get_scaler(model).mean.data.zero_()
    model.learn(8)
    target = model.q_net_target if algorithm is DQN else model.critic_target
    expected = DATA / (DATA.std(0) + 1e-3)
    np.testing.assert_allclose(target.features_extractor.eval()(X), expected, rtol=1e-5)


def test_a_quantile_scaler_changes_only_through_its_methods_and_a_load():
    scaler, other = Quantile(0, 1).fit(np.array([0.0, 2])), Quantile(0, 1).fit(np.array([0.0, 8]))
    assert list(scaler.state_dict()) == ["sketch", "level_sizes", "count", "settings"]
    assert not list(scaler.buffers())
    scaler.sketch.zero_()
    scaler.state_dict()["sketch"].zero_()
    assert (scaler.sketch.tolist(), scaler.transform_numpy(2)) == ([0, 2], 1)
    assert functional_call(scaler, scaler.state_dict(), torch.tensor(2)) == 1
    with pytest.raises(AttributeError, match="sketch cannot be set.*load_state_dict"):
        functional_call(scaler, other.state_dict(), torch.tensor(2))
    scaler.load_state_dict(other.state_dict())
    assert scaler.transform_numpy(2) == -0.5


def test_an_exported_program_with_scalers_without_buffers_is_saved(tmp_path):
    model = nn.Sequential(gs.PixelObservationScaler(2), Quantile(0, 1).fit(np.array([0.0, 8])))
    torch.export.save(torch.export.export(model, (torch.ones(1),)), tmp_path / "s.pt2")
    assert torch.export.load(tmp_path / "s.pt2").module()(torch.tensor([4.0])) == -0.5
