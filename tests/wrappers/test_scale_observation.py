import copy
import pickle
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box
from stable_baselines3 import DQN

import gym_specs as gs
from gym_specs import ScaleObservation
from gym_specs import StandardObservationScaler as Standard
from gym_specs.wrappers import vector
from tests.helpers import SpaceEnv, fields, needs_autoreset_modes

FREE = Box(-np.inf, np.inf, (1,), np.float64)
MIXED = spaces.Dict(
    image=Box(0, 255, (4, 4, 3), np.uint8),
    more=spaces.Tuple([Box(-3, 7, (2,), np.int16), FREE, Box(0.1, 0.7, ()), spaces.Discrete(3)]),
    words=spaces.Text(4),
)


def run(env, steps=3):
    return [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(steps))]


def test_learning_starts_from_a_count_of_zero():
    pressures = np.random.default_rng(0).normal(101325, 10, (1000, 1))
    env = ScaleObservation(SpaceEnv(FREE))
    last = [env.observation(row) for row in pressures][-1]
    assert env.scaler.count == 1000
    assert env.scaler.std.item() == pytest.approx(pressures.std(), rel=1e-10)
    assert last == env.scaler.transform_numpy(pressures[-1])
    assert env.scaler(torch.tensor(pressures[-1])).item() == pytest.approx(last.item())


def test_late_samples_still_count():
    env = ScaleObservation(SpaceEnv(FREE), Standard().fit(np.full((2**20, 1), 100.0)), update=True)
    sample = np.float32([102])
    for _ in range(50_000):
        env.observation(sample)
    assert env.scaler.mean.item() == pytest.approx(100.091, abs=1e-4)


@pytest.mark.parametrize("bad", [[np.nan], [np.inf], [1.0, 2.0], "one", None])
@pytest.mark.parametrize("seen", [0, 3])
def test_a_bad_observation_changes_no_leaf(bad, seen):
    env = ScaleObservation(SpaceEnv(spaces.Dict(a=FREE, b=FREE, c=Box(0, 1, (1,)))))
    for _ in range(seen):
        env.reset()
    before, good = env.scaler.to_config(), {"a": np.ones(1), "b": np.ones(1), "c": np.ones(1)}
    with pytest.raises((ValueError, TypeError), match="At 'b'"):
        env.observation({**good, "b": bad} if bad else {"a": good["a"], "c": good["c"]})
    with pytest.raises(ValueError, match="At 'c'"):
        env.observation({**good, "c": np.ones(2)})
    assert env.scaler.to_config() == before


@pytest.mark.parametrize("option", ["auto", "standard", gs.scaler_for(MIXED, "standard", clip=0.5)])
def test_the_space_holds_every_output_and_keeps_the_tags(option):
    inner = gs.TagObservation(SpaceEnv(copy.deepcopy(MIXED)), {"more/1": "action"})
    before = fields(inner.observation_space)
    env = ScaleObservation(inner, option)
    space = fields(env.observation_space)
    for scaled, raw in zip(run(env, 30), env.unwrapped.observations, strict=True):
        assert scaled in env.observation_space
        assert (scaled["more"][3], scaled["words"]) == (raw["more"][3], raw["words"])
    spec = gs.observation_spec(env)
    assert spec["image"] == gs.Bounded(0, 1, (4, 4, 3))
    assert {spec["more", n].dtype for n in range(3)} == {torch.float32}
    assert (spec.paths("pixels"), spec.paths("action")) == ([("image",)], [("more", 1)])
    assert (fields(inner.observation_space), fields(env.observation_space)) == (before, space)


def test_who_learns(tmp_path):
    def learns(scaler, **options):
        env = ScaleObservation(SpaceEnv(FREE), scaler, **options)
        count = int(scaler.count)
        run(env)
        return int(scaler.count) > count

    shared = Standard()
    evaluation = ScaleObservation(SpaceEnv(FREE), shared, update=False)
    assert learns(shared)
    assert learns(shared)
    assert evaluation.scaler is shared
    assert not learns(shared, update=False)
    shared.save(tmp_path / "s.json")
    for fixed in (
        Standard(0, 1),
        Standard().fit(np.eye(2, 1)),
        gs.load_scaler(tmp_path / "s.json"),
    ):
        assert not learns(fixed)
    assert not learns(shared.freeze())
    assert learns(shared, update=True)
    with pytest.raises(ValueError, match="count="):
        learns(Standard(0, 1), update=True)


def test_a_copy_learns_on_its_own():
    env = ScaleObservation(SpaceEnv(FREE))
    run(env)
    clone = pickle.loads(pickle.dumps(env))
    run(clone)
    assert (env.scaler.count, clone.scaler.count) == (4, 8)
    assert clone.scaler.mean.tolist() == clone.scaler.to_config()["params"]["mean"]


def test_a_model_loads_with_the_loaded_scaler(tmp_path):
    env = ScaleObservation(gym.make("CartPole-v1"))
    DQN("MlpPolicy", env).learn(50).save(tmp_path / "model")
    env.scaler.save(tmp_path / "s.json")
    again = ScaleObservation(gym.make("CartPole-v1"), gs.load_scaler(tmp_path / "s.json"))
    assert DQN.load(tmp_path / "model", env=again).observation_space == env.observation_space


def test_the_spec_records_the_scaler_as_of_construction():
    env = ScaleObservation(gym.make("CartPole-v1"), Standard(eps=0.5))
    first = run(env)
    np.testing.assert_array_equal(run(gym.make(EnvSpec.from_json(env.spec.to_json()))), first)


@pytest.mark.parametrize(
    ("space", "scaler", "message"),
    [
        (FREE, "min_max", "unbounded"),
        (MIXED, Standard(), "one Box"),
        (MIXED, gs.DictObservationScaler({"img": "pixel"}), "At 'img'"),
        (MIXED, gs.DictObservationScaler({"words": "pixel"}), "At 'words'"),
        (FREE, Standard().fit(np.eye(3)), r"\(3,\)"),
    ],
)
def test_a_scaler_that_does_not_fit_is_refused(space, scaler, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ScaleObservation(SpaceEnv(space), scaler)


def test_scaling_twice_warns():
    for inner in (ScaleObservation, gym.wrappers.NormalizeObservation):
        with pytest.warns(UserWarning, match="already scaled"):
            ScaleObservation(inner(gym.make("Pendulum-v1")))
    first = ScaleObservation(SpaceEnv(MIXED), gs.DictObservationScaler({"image": "pixel"}))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ScaleObservation(first, gs.DictObservationScaler({"more": gs.scaler_for(MIXED["more"])}))


def test_every_tensor_leaf_arrives_on_the_device(device):
    space = spaces.Dict({**MIXED.spaces, "graph": spaces.Graph(FREE, spaces.Discrete(2))})
    env, arrived = ScaleObservation(SpaceEnv(space), device=device, elements=False), []
    pixels = env.scaler["image"]
    pixels.transform = lambda x, original=pixels.transform: arrived.append(x) or original(x)
    value = run(env)[-1]
    assert (arrived[0].dtype, arrived[0].device.type) == (torch.uint8, device)
    assert {x.device.type for x in (value["image"], *value["more"], value["graph"].nodes)} == {
        device
    }
    assert isinstance(value["words"], str)
    if device != "meta":
        expected = run(ScaleObservation(SpaceEnv(space), elements=False))[-1]
        np.testing.assert_allclose(value["more"][1].cpu(), expected["more"][1], atol=1e-6)


@pytest.mark.parametrize(
    "mode",
    [None, *(pytest.param(m, marks=needs_autoreset_modes) for m in ["SameStep", "Disabled"])],
)
@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_vector_form_counts_each_observation_once(mode, kind):
    space = spaces.Dict(x=FREE, n=spaces.Discrete(2))
    makers = [partial(SpaceEnv, copy.deepcopy(space), length=length) for length in (2, 3)]
    envs = vector.ScaleObservation(kind(makers, **({"autoreset_mode": mode} if mode else {})))
    envs.reset(seed=0)
    for _ in range(9):
        scaled, _, ended, _, info = envs.step(np.zeros(2, int))
        assert scaled in envs.observation_space
        raw = envs.unwrapped.get_attr("observations")
        if mode == "SameStep" and ended[0]:
            assert info["final_obs"][0]["x"] == envs.scaler.transform_numpy(raw[0][-2])["x"]
        if mode == "Disabled" and ended.any():
            options = {"reset_mask": ended}
            envs.reset(options=options)
            assert list(options) == ["reset_mask"]
    seen = [value["x"] for history in envs.unwrapped.get_attr("observations") for value in history]
    assert envs.scaler["x"].count == len(seen)
    assert envs.scaler["x"].std.item() == pytest.approx(np.std(seen))
    envs.close()


def test_many_environments_go_on_from_transposed_statistics():
    envs = gym.vector.SyncVectorEnv([lambda: SpaceEnv(spaces.Box(0, 9, (2, 3)))] * 2)
    scaler = gs.StandardObservationScaler(np.zeros((3, 2)).T, np.zeros((3, 2)).T, count=2)
    gs.wrappers.vector.ScaleObservation(envs, scaler, update=True).observations(
        np.full((2, 2, 3), 4)
    )
    assert scaler.mean.tolist() == scaler.std.tolist() == [[2] * 3] * 2


def test_infos_as_a_list_are_refused():
    envs = gym.wrappers.vector.DictInfoToList(gym.make_vec("CartPole-v1", 2, "sync"))
    with pytest.raises(TypeError, match="DictInfoToList outside"):
        gs.wrappers.vector.ScaleObservation(envs).reset()


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_the_scalers_of_workers_merge(mode):
    envs = gym.make_vec("gym_specs:gym_specs/DiscretePendulum-v1", 2, mode, scaler="standard")
    envs.reset(seed=0)
    first, second = envs.call("get_wrapper_attr", "scaler")
    envs.close()
    assert first.merge(second).count == 2


def test_buffers_follow_the_steps_wherever_their_memory_goes():
    env = ScaleObservation(SpaceEnv(FREE))
    network, rows = (
        torch.nn.Sequential(env.scaler),
        np.random.default_rng(0).normal(size=(8, *FREE.shape)),
    )
    readers = [
        lambda: env.scaler.mean,
        lambda: network.state_dict()["0.mean"],
        lambda: dict(network.named_buffers())["0.mean"],
        lambda: copy.deepcopy(env.scaler).mean,
    ]
    for count, (row, read) in enumerate(zip(rows, readers * 2, strict=True), 1):
        env.observation(row)
        # Sending a tensor to another process moves its memory like this.
        np.testing.assert_allclose(read().share_memory_(), rows[:count].mean(0))
    env.observation(rows[0])
    x = torch.tensor(rows)
    program = torch.export.export(network, (x,)).module()
    torch.testing.assert_close(program(x), env.scaler(x))


@pytest.mark.parametrize("scaler", ["auto", "pixel", Standard(0, 1)])
@pytest.mark.parametrize("method", ["reset", "step"])
def test_a_batch_from_the_environment_is_refused(scaler, method):
    env = ScaleObservation(SpaceEnv(Box(0, 1, (3,))), scaler)
    env.reset()
    assert env.observation(np.zeros((5, 3))).shape == (5, 3)
    env.unwrapped.observation_space = Box(0, 1, (5, 3))
    with pytest.raises(ValueError, match=r"\(3,\), got \(5, 3\)"):
        env.step(0) if method == "step" else env.reset()


def test_a_scaler_that_will_not_learn_is_refused_by_reset():
    with pytest.raises(ValueError, match="not built.*fit"):
        ScaleObservation(SpaceEnv(), "quantile").reset()


def test_an_image_that_a_function_has_shifted_warns():
    env = gs.TagObservation(SpaceEnv(MIXED["image"]), "pixels")
    with pytest.warns(UserWarning, match="-128 to 127"):
        ScaleObservation(gs.MapObservation(env, lambda x: x.astype(np.float32) - 128))


@needs_autoreset_modes
@pytest.mark.parametrize("scaler", [gs.PixelObservationScaler(), Standard(shared_axes=(0, 1, 2))])
def test_final_observations_of_ale(scaler):
    ale = pytest.importorskip("ale_py.vector_env")

    def last_step(wrap):
        options = {"autoreset_mode": "SameStep", "max_num_frames_per_episode": 8, "noop_max": 0}
        envs = wrap(ale.AtariVectorEnv("pong", 1, num_threads=1, **options))
        envs.reset(seed=0)
        for steps in range(1, 9):
            if "final_obs" in (info := envs.step(np.zeros(1, int))[-1]):
                return steps, info["final_obs"]

    _, raw = last_step(lambda envs: envs)
    steps, scaled = last_step(lambda envs: vector.ScaleObservation(envs, scaler))
    np.testing.assert_array_equal(scaled, scaler.transform_numpy(raw), strict=True)
    assert scaler.get_type() == "pixel" or scaler.count == (steps + 2) * raw.size
