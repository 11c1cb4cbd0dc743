import collections
import copy
import itertools
import math
import pickle
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv
from torch.utils.data import DataLoader, TensorDataset

import gym_specs as gs
from gym_specs import DictObservationScaler as Dict
from gym_specs import MinMaxObservationScaler as MinMax
from gym_specs import PixelObservationScaler as Pixel
from gym_specs import QuantileObservationScaler as Quantile
from gym_specs import StandardObservationScaler as Standard
from gym_specs import TupleObservationScaler as Tuple
from tests.helpers import SpaceEnv, record_minari, run_python

DATA = np.random.default_rng(0).normal([0, 5, -300], [1, 0.1, 20], (400, 3)).astype(np.float32)
each_kind = pytest.mark.parametrize("kind", [Standard, MinMax, Quantile])


def both(scaler, x, reverse=False):
    """The result on the NumPy path, once it is certain that torch agrees."""
    name = "reverse_transform" if reverse else "transform"
    array, tensor = getattr(scaler, name + "_numpy")(x), getattr(scaler, name)(torch.as_tensor(x))
    np.testing.assert_allclose(tensor.numpy(), array, rtol=1e-6, atol=1e-6, strict=True)
    return array.tolist()


def test_formulas():
    wide = DATA.astype(float)
    low, high = np.quantile(wide, [0.1, 0.8], axis=0)
    expected = {
        Standard(): (wide - wide.mean(0)) / (wide.std(0) + 1e-3),
        Standard(clip=1): ((wide - wide.mean(0)) / (wide.std(0) + 1e-3)).clip(-1, 1),
        MinMax(): (wide - wide.min(0)) / np.ptp(wide, axis=0) * 2 - 1,
        Quantile(0.1, 0.8): (wide - low) / (high - low) * 2 - 1,
    }
    for scaler, scaled in expected.items():
        np.testing.assert_allclose(both(scaler.fit(DATA), DATA), scaled, atol=1e-6)
        assert scaler.transform_numpy(wide).dtype == np.float32
        if scaler.clip is None:
            np.testing.assert_allclose(
                both(scaler, scaled, reverse=True), DATA, rtol=1e-6, atol=1e-6
            )


@pytest.mark.parametrize(
    ("data", "std"),
    [
        (np.uint8([0, 255]), 127.5),
        (np.float16([300, -300]), 300),
        (np.float32([1e20, -1e20]), 1e20),
    ],
)
def test_statistics_are_taken_in_float64(data, std):
    assert Standard().fit(data).std.item() == pytest.approx(std, rel=1e-7)


def test_min_max_edge_cases():
    constant = MinMax().fit(np.full((3, 1), 5.0))
    assert (both(constant, np.array([5.0])), both(constant, np.zeros(1), reverse=True)) == (
        [0],
        [5],
    )
    assert both(gs.scaler_for(Box(-100, 100, (1,), np.int8)), np.int8([0])) == [0]
    assert both(MinMax().fit(np.uint8([10, 20])), np.uint8([5])) == [-2]
    large = np.array([1e9, 1e9 + 10])
    assert both(MinMax().fit(large), large) == [-1, 1]
    assert both(Standard(eps=0).fit(np.full(9, 0.1)), np.array(0.1)) == 0


def test_pixels_round_trip():
    pixels = np.arange(256, dtype=np.uint8)
    assert both(Pixel(), Pixel().transform_numpy(pixels), reverse=True) == pixels.tolist()
    assert both(Pixel(), np.array([0.999, 1.01, -0.01]), reverse=True) == [255, 255, 0]
    assert Pixel().reverse_transform(torch.ones(1)).dtype == torch.uint8
    assert both(Pixel(65535), np.ones(1), reverse=True) == [65535]
    assert both(Pixel(1), np.array([0.25]), reverse=True) == [0.25]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Standard().transform(torch.zeros(3)), "not built"),
        (lambda: MinMax().reverse_transform_numpy(np.zeros(3)), "not built"),
        (lambda: Standard().fit([]), "no data"),
        (lambda: Quantile().fit(np.zeros((0, 3))), "no data"),
        (lambda: Standard().fit(list(DATA)), "np.stack"),
        (lambda: Dict({"a": "standard"}).fit([{"a": row} for row in DATA]), "np.stack"),
        (lambda: Standard().fit(np.array([1e300, -1e300])), "overflow"),
        (lambda: Standard().fit(DATA).transform(torch.zeros(4)), r"\(3,\).*\(4,\)"),
        (lambda: Standard().fit(DATA[:, :1]).transform_numpy(DATA), r"\(1,\).*\(400, 3\)"),
        (lambda: Standard([0, 0], [1, 1]).transform_numpy(np.zeros(1)), "broadcast"),
        (lambda: gs.scaler_for(Box(0, 1, (1,))).transform_numpy(np.zeros(3)), r"\(1,\)"),
        (lambda: Tuple([Pixel()]).transform((torch.zeros(1), torch.zeros(1))), "1 members"),
        (lambda: MinMax(2, 1), "does not exceed"),
        (lambda: MinMax(0, math.inf), "finite"),
        (lambda: Standard(0, -1), "not negative"),
        (lambda: Standard(mean=0), "std is missing"),
        (lambda: Standard(eps="small"), "eps must be"),
        (lambda: Standard(clip=0), "clip must be"),
        (lambda: Quantile(0.9, 0.1), "upper must be"),
        (lambda: Pixel(300, dtype="uint8"), "hold the maximum"),
        (lambda: Standard().fit(DATA).merge(Standard(0, 1)), "count="),
        (lambda: MinMax().fit_with_env(gym.make("CartPole-v1")), r"dimensions \[1, 3\]"),
        (lambda: gs.scaler_for(spaces.Discrete(2), "normal"), "Unknown scaler"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_given_statistics_broadcast():
    assert both(Standard(1, 2, eps=0), np.full((2, 2), 5.0)) == [[2, 2], [2, 2]]
    assert both(MinMax([[0], [2]], 4), np.full((2, 2), 2)) == [[0, 0], [-1, -1]]


@each_kind
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "bad", [{"b": (DATA * np.nan,)}, {"b": (DATA + np.inf,)}, {"b": (DATA[:, :2],)}, {"b": ()}, {}]
)
def test_bad_data_changes_no_leaf(kind, method, bad):
    good = {"a": DATA, "b": (DATA,)}
    scaler = Dict({"a": kind(), "b": Tuple([kind()])}).fit(good)
    before, batch = scaler.to_config(), {"a": DATA + 1, **bad}
    with pytest.raises(ValueError, match="At 'b"):
        getattr(scaler, method)([good, batch] if method == "fit" else batch)
    assert scaler.to_config() == before


@each_kind
def test_partial_fit_and_merge_equal_one_fit(kind):
    expected, pieces = both(kind().fit(DATA), DATA), np.split(DATA, [1, 1, 150])
    online, merged = kind(), kind().merge(kind())
    for piece in pieces:
        online.partial_fit(torch.from_numpy(piece))
        merged.merge(kind().partial_fit(piece))
    refitted = kind().fit(DATA * 9).fit(iter(pieces), progress=True)
    for scaler in (online, merged, refitted):
        assert scaler.count == len(DATA)
        np.testing.assert_allclose(both(scaler, DATA), expected, atol=1e-6)
    with pytest.raises(TypeError, match="one kind"):
        online.merge(Pixel())


@each_kind
def test_new_statistics_reach_arrays_and_tensors(kind):
    scaler, other = kind().fit(DATA), kind(clip=0.5).fit(DATA * 2)
    first = both(scaler, DATA)
    scaler.load_state_dict(other.state_dict())
    assert both(scaler, DATA) == both(other, DATA) != first
    assert scaler.half().to("meta").to_config() == other.to_config()
    assert {entry.dtype for entry in scaler.state_dict().values()} == {torch.float64, torch.int64}
    assert both(scaler.fit(DATA), DATA) == np.clip(first, -0.5, 0.5).tolist()


def test_state_dict_holds_everything():
    full = Dict(
        {"a.b": Standard(eps=0.5), 1: Quantile(0.2), "1": Pixel(1000), "keys": MinMax(clip=2)}
    )
    full.fit(dict.fromkeys(["a.b", 1, "1", "keys"], DATA))
    empty = Dict({"keys": "min_max", "1": "pixel", 1: "quantile", "a.b": "standard"})
    blank = copy.deepcopy(empty.state_dict())
    empty.load_state_dict(full.half().state_dict())
    for key in full.observation_scalers:
        assert empty[key].to_config() == full[key].to_config()
    empty.load_state_dict(blank)
    assert not empty.built
    with pytest.raises(RuntimeError, match="Unexpected key"):
        Standard().load_state_dict(MinMax(0, 1).state_dict())


@each_kind
def test_gradients_export_and_compile(kind):
    scaler, x = kind(clip=50).fit(DATA), torch.from_numpy(DATA[:4])
    with torch.inference_mode():
        expected = scaler(x)
    leaf = x.clone().requires_grad_()
    scaler(leaf).sum().backward()
    slope = (scaler.transform_numpy(DATA[0] + 1) - scaler.transform_numpy(DATA[0])).tolist()
    assert leaf.grad[0].tolist() == pytest.approx(slope, rel=1e-4)
    nested = Dict({"x": scaler, "p": Pixel()})
    value = {"x": x, "p": torch.tensor([51], dtype=torch.uint8)}
    compiled = torch.compile(nested, backend="aot_eager", fullgraph=True)
    assert torch.equal(torch.export.export(nested, (value,)).module()(value)["x"], expected)
    assert torch.equal(compiled(value)["x"], expected)
    scaler.fit(DATA * 2)
    assert torch.equal(compiled(value)["x"], scaler(x))


@each_kind
def test_any_device(kind, device):
    scaler = kind().fit(DATA)
    assert scaler(torch.tensor(DATA, device=device)).device.type == device
    devices = {buffer.device.type for buffer in scaler.to(device).buffers()}
    assert devices == (set() if kind is Quantile else {device})
    assert pickle.loads(pickle.dumps(scaler)).to_config() == kind().fit(DATA).to_config()


@pytest.mark.parametrize("order", ["shuffled", "ascending", "descending"])
@pytest.mark.parametrize("batch", [997, 50_000])
def test_quantile_rank_error_is_small(order, batch):
    ranks = np.arange(600_000)
    data = {
        "shuffled": np.random.default_rng(0).permutation(ranks),
        "ascending": ranks,
        "descending": ranks[::-1],
    }[order]
    halves = [
        Quantile().fit(iter(np.array_split(half, len(half) // batch))) for half in np.split(data, 2)
    ]
    shares = np.linspace(0, 1, 101)
    sketch = halves[0].merge(halves[1])._state.summary
    assert abs(sketch.quantiles(shares) / len(ranks) - shares).max() < 0.004


@each_kind
def test_memory_does_not_grow_with_the_data(kind):
    def peak(batches):
        tracemalloc.start()
        kind().fit(itertools.repeat(np.tile(DATA, (10, 1)), batches))
        result = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return result

    assert peak(300) < 1.1 * peak(30) + 32_000  # Python's free lists refill by some kilobytes.


def test_scaler_for_chooses_by_meaning():
    expected = {
        "pixel": [Box(0, 255, (8, 8, 3), np.uint8)],
        "min_max": [Box(-1, 1), Box(0, 255, (3,), np.uint8), Box(0, 9, (1,), np.uint32)],
        "standard": [Box(0, np.inf), Box(-1e31, 1e31), Box(-np.inf, 5, (1,), np.int32)],
        "identity": [spaces.Discrete(2), spaces.MultiBinary(2), spaces.Text(2)],
    }
    for name, members in expected.items():
        scalers = gs.scaler_for(tuple(members)).observation_scalers
        assert {(s.get_type(), s.built) for s in scalers} == {(name, name != "standard")}
    forced = gs.scaler_for({name: members[0] for name, members in expected.items()}, "quantile")
    assert [forced[name].get_type() for name in expected] == [
        "pixel",
        "quantile",
        "quantile",
        "identity",
    ]


NESTED = spaces.Dict(a=Box(0, 9, (2,)), b=spaces.Tuple([Box(5, 6, ()), spaces.Discrete(2)]))


def test_fit_with_env_is_seeded_and_nested():
    def fitted(env):
        return Dict({"a": MinMax(), "b": Tuple(["standard", "identity"])}).fit_with_env(
            env, steps=100
        )

    env = SpaceEnv(NESTED)
    scaler = fitted(env)
    assert scaler["a"].maximum.tolist() == [9, 9]
    assert scaler["b", 0].mean.item() == pytest.approx(
        np.mean([o["b"][0] for o in env.observations])
    )
    assert fitted(SpaceEnv(NESTED)).to_config() == scaler.to_config()


def test_fit_on_a_minari_dataset():
    dataset = record_minari(SpaceEnv(NESTED))
    scaler = gs.scaler_for(NESTED, "standard").fit(dataset, progress=True)
    rows = np.concatenate([episode.observations["a"] for episode in dataset.iterate_episodes()])
    np.testing.assert_allclose(scaler["a"].std, rows.std(0, dtype=float))
    assert scaler["b/0"].count == len(rows)


@pytest.mark.parametrize("size", [12, 100])
@pytest.mark.parametrize("space", [NESTED["a"], spaces.Dict(a=NESTED["a"], b=spaces.Discrete(2))])
def test_fit_on_the_filled_part_of_a_replay_buffer(size, space):
    policy = "MlpPolicy" if isinstance(space, Box) else "MultiInputPolicy"
    buffer = DQN(policy, SpaceEnv(space), buffer_size=size).learn(20).replay_buffer
    scaler = gs.scaler_for(space, "min_max").fit(buffer)
    leaf = scaler if isinstance(space, Box) else scaler["a"]
    assert leaf.count == min(size, 20)
    assert leaf.minimum.min() > 0


@pytest.mark.slow
def test_sync_across_two_processes(tmp_path):
    assert run_python("-m", "tests.sync_workers", tmp_path, timeout=120).count("synced") == 2


def test_sync_in_a_single_process_changes_nothing(monkeypatch):
    scaler = Standard().fit(DATA)
    assert scaler.sync().sync().to_config() == Standard().fit(DATA).to_config()
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match="init_process_group"):
        scaler.sync()


def test_one_scaler_in_two_places_is_refused():
    with pytest.raises(ValueError, match="at '0' and '1/a'"):
        Tuple([shared := Standard(), Dict({"a": shared})])


def test_containers_that_would_give_the_wrong_feature_shape():
    with pytest.raises(TypeError, match="DataLoader"):
        Standard().fit(DataLoader(TensorDataset(torch.from_numpy(DATA)), 16))
    with pytest.raises(ValueError, match="np.stack"):
        Standard().fit(collections.deque(DATA))
    rows_as_observations = Standard().fit(list(DATA.reshape(100, 4, 3)))
    with pytest.raises(ValueError, match=r"fitted on observations of shape \(3,\)"):
        gs.ScaleObservation(SpaceEnv(Box(0, 1, (4, 3))), rows_as_observations)


def test_a_state_dict_that_one_leaf_refuses_changes_no_leaf():
    scaler = Tuple([Standard(0, 1), Standard(0, 1)])
    with pytest.raises(RuntimeError, match="minimum"):
        scaler.load_state_dict(Tuple([Standard(5, 1), MinMax(0, 1)]).state_dict())
    assert scaler[0].mean == 0


def test_compile_while_it_learns():
    env = gs.ScaleObservation(SpaceEnv(), "standard")
    env.reset(seed=0)
    compiled, x = torch.compile(env.scaler, backend="aot_eager", fullgraph=True), torch.ones(2)
    for _ in range(3):
        env.step(0)
        torch.testing.assert_close(compiled(x), copy.deepcopy(env.scaler)(x))


def test_a_pickled_scaler_follows_map_location(tmp_path):
    torch.save(Standard().fit(DATA), tmp_path / "scaler.pt")
    assert torch.load(tmp_path / "scaler.pt", "meta", weights_only=False).mean.is_meta


def test_null_in_statistics_is_refused():
    with pytest.raises(ValueError, match="mean must be an array of numbers"):
        Standard([None], [1])


def test_fit_with_a_vec_env_of_sb3():
    envs = DummyVecEnv([SpaceEnv] * 2)
    first, second = (Standard().fit_with_env(envs, steps=9).to_config() for _ in range(2))
    assert (first, first["params"]["count"]) == (second, 20)
