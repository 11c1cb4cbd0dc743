"""What is fitted, and on what: shared axes, overrides, fields and awkward sources."""

import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

import gym_specs as gs
from gym_specs import MinMaxObservationScaler as MinMax
from gym_specs import QuantileObservationScaler as Quantile
from gym_specs import StandardObservationScaler as Standard
from tests.helpers import SpaceEnv, needs_autoreset_modes, record_minari

RNG = np.random.default_rng(0)
IMAGES = RNG.integers([0, 100, 7], [256, 140, 8], (300, 4, 5, 3)).astype(np.uint8)
each_kind = pytest.mark.parametrize("kind", [Standard, MinMax, Quantile])


@each_kind
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(("axes", "kept"), [((0, 1), 3), ((-3, -2), 3), ([2, 0], 2)])
def test_shared_axes_pool_their_values(kind, dtype, axes, kept, tmp_path):
    images = IMAGES.astype(dtype)
    last = np.moveaxis(images, kept, -1)
    plain = kind().fit(last.reshape(-1, last.shape[-1]))
    expected = np.moveaxis(plain.transform_numpy(last), -1, kept)
    whole = kind(shared_axes=axes).fit(images)
    whole.save(tmp_path / "s.json")
    pieces = kind(shared_axes=axes).partial_fit(torch.tensor(images[:1]))
    pieces.merge(kind(shared_axes=axes).fit(images[1:])).sync()
    from_state = kind()
    from_state.load_state_dict(whole.state_dict())
    for scaler in (whole, pieces, from_state, gs.load_scaler(tmp_path / "s.json")):
        assert scaler.count == plain.count
        np.testing.assert_allclose(scaler.transform_numpy(images), expected, atol=1e-6)
        np.testing.assert_allclose(scaler(images[0]), expected[0], atol=1e-6)


def test_channels_of_bytes_are_exact():
    bright = np.full((600, 30, 30, 2), 255, np.uint8)
    bright[0, 0, 0, 0] = 254
    scaler = Standard(shared_axes=(0, 1)).fit(bright)
    np.testing.assert_allclose(scaler.std.ravel(), bright.std((0, 1, 2)), rtol=1e-9)


@pytest.mark.parametrize("kind", [Standard, MinMax])
def test_channels_are_fitted_in_bounded_memory(kind):
    frames = np.broadcast_to(np.zeros((48, 48, 3), np.uint8), (2000, 48, 48, 3))
    tracemalloc.start()
    kind(shared_axes=(0, 1)).fit(frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.size / 8


def test_a_list_of_cars_may_have_another_length():
    scaler = Standard(eps=0, shared_axes=0).fit(np.float32([[[0, 10], [2, 30]]]))
    assert scaler.transform_numpy(np.float32([[1, 0]] * 3)).tolist() == [[0, -2]] * 3
    env = gs.ScaleObservation(SpaceEnv(Box(0, 9, (5, 2))), scaler, update=True)
    env.reset(seed=0)
    rows = np.concatenate([[[0, 10], [2, 30]], *env.unwrapped.observations])
    np.testing.assert_allclose(scaler.mean[0], rows.mean(0))


def test_given_statistics_may_leave_the_shared_axes_out():
    assert Standard(1, 2, eps=0, shared_axes=1).transform_numpy([[5]]) == 2
    scaler = Standard([1, 2], [1, 1], eps=0, shared_axes=(1, 2))
    assert scaler.transform_numpy(np.ones((2, 2, 2)))[:, 0, 0].tolist() == [0, -1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Standard(shared_axes=3).fit(IMAGES), r"shape \(4, 5, 3\)"),
        (lambda: Standard(shared_axes=(0, -3)).fit(IMAGES), "different axes"),
        (lambda: Standard(shared_axes=(0, 0)), "twice"),
        (lambda: Standard([1, 2], [1, 1], shared_axes=5), "does not go with"),
        (lambda: Standard(shared_axes="rows"), "integers"),
        (lambda: MinMax(shared_axes=0).merge(MinMax()), "do not merge"),
        (lambda: MinMax(shared_axes=0).fit(IMAGES)(IMAGES[..., :2]), r"\(1, 5, 3\)"),
        (lambda: gs.ScaleObservation(SpaceEnv(), Standard(shared_axes=1)), r"shape \(2,\)"),
        (lambda: Standard().fit(IMAGES, field="action"), "field must be"),
    ],
)
def test_bad_options_are_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


CAMERA = Box(0, 255, (4, 5, 3), np.uint8)
ROBOT = spaces.Dict(
    top=CAMERA,
    wrist=CAMERA,
    arm=spaces.Dict(joints=Box(-2, 2, (2,)), force=Box(0, 9), mode=spaces.Discrete(2)),
    speed=Box(0, 4),
)


def test_overrides_go_by_path_and_by_tag():
    force, per_channel = Standard(), Standard(shared_axes=(0, 1))
    overrides = {
        "arm/force": force,
        "arm": "quantile",
        "pixels": per_channel,
        gs.SpecMetadata.STATE: {"type": "min_max", "params": {"clip": 0.5}},
    }
    scaler = gs.scaler_for(ROBOT, overrides=overrides, clip=3)
    assert scaler["arm/force"] is force
    assert (scaler["arm/joints"].get_type(), scaler["arm/joints"].clip) == ("quantile", 3)
    assert scaler["arm/mode"].get_type() == "identity"
    assert scaler["top"].shared_axes == scaler["wrist"].shared_axes == (0, 1)
    assert scaler["speed"].transform_numpy([[2], [4]]).tolist() == [[0], [0.5]]
    scaler.fit_with_env(SpaceEnv(ROBOT), steps=3)
    assert not per_channel.built
    scaler = gs.scaler_for(ROBOT, overrides={"pixels": "identity", "top": "pixel"})
    assert (scaler["top"].maximum, scaler["wrist"].get_type()) == (255, "identity")


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"hand": "standard"}, KeyError, "arm/joints"),
        ({"arm/mode": "standard"}, TypeError, "At 'arm/mode'.*one Box"),
        ({"text": "normal"}, ValueError, "At 'text'.*Unknown"),
        ({"speed": Standard().fit(np.eye(2))}, ValueError, r"At 'speed'.*\(2,\)"),
        (["standard"], TypeError, "path or tag"),
    ],
)
def test_bad_overrides_are_refused(overrides, error, message):
    with pytest.raises(error, match=message):
        gs.scaler_for(ROBOT, overrides=overrides)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "box", [Box(0, 1e10), Box(0, sys.maxsize), Box(0, 2**31 - 1, (1,), np.int64)]
)
def test_huge_finite_bounds_count_as_none(box):
    values = np.array([[0], [50], [100]], box.dtype)
    scaled = gs.scaler_for({"x": box})["x"].fit(values).transform_numpy(values)
    assert scaled.ravel() == pytest.approx([-(1.5**0.5), 0, 1.5**0.5], abs=1e-4)
    assert not gs.scaler_for(box).built
    assert gs.scaler_for(box, "min_max").transform_numpy([5]) == -1


@pytest.mark.parametrize("kind", [MinMax, Quantile])
def test_a_range_within_rounding_counts_as_a_constant(kind, tmp_path):
    rest = np.float32(0.04)
    gripper = RNG.choice([np.nextafter(rest, 0), rest, np.nextafter(rest, 1)], 1000)
    if kind is Quantile:
        gripper[:5] = 0
    scaler, from_state = kind().fit(gripper), kind()
    scaler.save(tmp_path / "s.json")
    from_state.load_state_dict(scaler.state_dict())
    for each in (scaler, from_state, gs.load_scaler(tmp_path / "s.json")):
        np.testing.assert_allclose(each.transform_numpy([0.04, 0]), [0, -0.04], atol=1e-6)
    stored = scaler.to_config()
    del stored["params"]["resolution"]  # As 0.1.0 wrote it.
    for stretched in (gs.scaler_from_config(stored), kind().fit(gripper.astype(np.float64))):
        assert stretched.transform_numpy(0.0) < -1e7


def test_statistics_with_the_batch_axis_of_d3rlpy_1():
    entry = {"type": "standard", "params": {"mean": [[1, 2, 3]], "std": [[1, 1, 2]], "eps": 0}}
    env = gs.ScaleObservation(SpaceEnv(Box(0, 9, (3,))), entry)
    assert env.observation(np.ones(3)).tolist() == [0, -1, -1]
    assert env.reset()[0].shape == (3,)
    assert MinMax([[0, 0]], [[1, 1]]).partial_fit(np.full((1, 2), 5)).maximum.tolist() == [5, 5]


@pytest.mark.parametrize("other", [np.zeros(2), np.int64(1)])
@pytest.mark.parametrize("container", [list, iter])
def test_single_dict_observations_are_not_taken_for_batches(other, container):
    scaler = gs.DictObservationScaler({"grid": "standard", "other": "identity"})
    with pytest.raises(ValueError, match="np.stack"):
        scaler.fit(container([{"grid": np.zeros((5, 3)), "other": other}] * 4))
    scaler = gs.DictObservationScaler({"grid": "standard", "other": "standard"})
    assert scaler.fit([{"grid": np.eye(5), "other": np.ones(5)}] * 2)["other"].count == 10


def test_fields_of_a_minari_dataset():
    dataset = record_minari(SpaceEnv(Box(0, 1, (2,)), Box(5, 9, (2,))))
    for field in ("observations", "actions", "rewards"):
        rows = np.concatenate([getattr(episode, field) for episode in dataset.iterate_episodes()])
        for data in (dataset, list(dataset.iterate_episodes()), {field: rows, "other": None}):
            np.testing.assert_allclose(Standard().fit(data, field=field).mean, rows.mean(0, float))
    scaler = gs.scaler_for(dataset.action_space)
    with pytest.raises(ValueError, match='field="actions"'):
        scaler.fit(dataset)
    assert scaler.fit(dataset, field="actions").minimum.min() > 5


def test_fields_of_sb3s_buffers():
    env = SpaceEnv(action_space=Box(5, 9, (2,)))
    buffer = SAC("MlpPolicy", env, buffer_size=50).learn(20).replay_buffer
    rewards = Standard().fit(buffer, field="rewards")
    assert rewards.mean.item() == pytest.approx(buffer.rewards[:20].mean())
    actions = Standard().fit(buffer, field="actions")
    np.testing.assert_allclose(actions.mean, np.mean(env.actions, 0), rtol=1e-5)
    np.testing.assert_allclose(actions.std, np.std(env.actions, 0), rtol=1e-5)
    buffer.actions[:20] = 6  # As a user adds them by hand.
    assert Standard().fit(buffer, field="actions").mean.tolist() == [6, 6]
    rollouts = PPO("MlpPolicy", env, n_steps=4, batch_size=4).learn(4).rollout_buffer
    assert MinMax().fit(rollouts, field="actions").maximum.tolist() == (
        rollouts.actions.max(0).tolist()
    )


@pytest.mark.parametrize(
    "outside",
    [lambda env: env, gym.wrappers.RecordEpisodeStatistics, lambda env: DummyVecEnv([lambda: env])],
)
def test_fitting_with_its_own_wrapper_reads_the_inner_observations(outside):
    env = gs.ScaleObservation(gym.make("CartPole-v1"))
    env.scaler.fit_with_env(outside(env), steps=50)
    expected = Standard().fit_with_env(gym.make("CartPole-v1"), steps=50)
    assert env.scaler.to_config() == expected.to_config()


def test_fitting_on_scaled_observations_warns():
    with pytest.warns(UserWarning, match="already scaled"):
        Standard().fit_with_env(gs.ScaleObservation(SpaceEnv()), steps=1)


def test_bounds_behind_a_frame_stack():
    envs = VecFrameStack(DummyVecEnv([lambda: gym.make("Pendulum-v1")]), 2)
    assert MinMax().fit_with_env(envs).transform_numpy([1, 1, 8] * 2).tolist() == [1] * 6


@needs_autoreset_modes
def test_fit_with_a_vector_environment_that_does_not_reset_itself():
    makers = [lambda: SpaceEnv(length=2), lambda: SpaceEnv(length=3)]
    envs = gym.vector.SyncVectorEnv(makers, autoreset_mode="Disabled")
    scaler = Standard().fit_with_env(envs, steps=7)
    seen = np.concatenate(envs.get_attr("observations"))
    assert scaler.count == len(seen) == 21
    np.testing.assert_allclose(scaler.mean, seen.mean(0, float))
