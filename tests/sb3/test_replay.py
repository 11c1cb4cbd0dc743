"""The room that SpecReplayBuffer takes, its files, and its place in ``make``."""

import copy
import itertools
import os
import pickle
import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import gym_specs as gs
from gym_specs import sb3
from gym_specs.sb3._replay import _buffer, _growing
from tests.helpers import ROOT, run_python
from tests.made import made
from tests.replay import Noise, assert_hold_the_same, assert_same_bits, held, play

SCREEN = Box(0, 255, (40, 40, 1), np.uint8)
FRAME_BYTES = 40 * 40


def buffer_for(env, size=100, **options):
    return sb3.SpecReplayBuffer(size, env.observation_space, env.action_space, "cpu", **options)


def stacked(**options):
    return FrameStackObservation(Noise(SCREEN, **options), 4)


def collected(env, steps, size, **options):
    """The buffer of a stock model that never trains."""
    model = DQN(
        "MultiInputPolicy" if isinstance(env.observation_space, Dict) else "MlpPolicy",
        env,
        buffer_size=size,
        learning_starts=steps + 9,
        policy_kwargs={"net_arch": []},
        replay_buffer_class=sb3.SpecReplayBuffer,
        replay_buffer_kwargs=options,
        seed=0,
    )
    return model.learn(steps).replay_buffer


def screens(count=2, space=SCREEN):
    return DummyVecEnv([lambda seed=seed: Noise(space, 0.01, seed=seed) for seed in range(count)])


BUFFERS_OF_FRAMES = {
    "one frame": lambda: collected(screens(), 600, 300),
    "VecFrameStack": lambda: collected(VecFrameStack(screens(), 4), 600, 300),
    "last axis": lambda: collected(VecFrameStack(screens(2, Box(0, 1, (400,))), 3), 600, 300),
    "FrameStackObservation": lambda: collected(stacked(end=0.01), 600, 300),
    "frames=": lambda: (
        made(DQN, lambda: Noise(SCREEN, 0.01), frames=4, buffer_size=300, learning_starts=2000)
        .learn(600)
        .replay_buffer
    ),
}


@pytest.mark.parametrize("name", BUFFERS_OF_FRAMES)
def test_a_step_takes_about_one_frame_after_the_ring_has_turned(name):
    buffer = BUFFERS_OF_FRAMES[name]()
    assert buffer.count == 300
    assert FRAME_BYTES < buffer.nbytes / 300 < 1.25 * FRAME_BYTES


def test_it_holds_buffer_size_transitions_of_episodes_of_one_step():
    env = stacked(end=1)
    buffer = buffer_for(env, 50)
    before, after = zip(*play([buffer], env, 170)[-50:], strict=True)
    assert_same_bits(held(buffer).observations, np.stack(before))
    assert_same_bits(held(buffer).next_observations, np.stack(after))


def test_a_stack_is_found_after_a_still_beginning_and_what_stands_still_is_stored_once():
    env = stacked(end=0, repeat=1)
    buffer = buffer_for(env, 400)
    added = play([buffer], env, 200)
    assert buffer.nbytes < 12 * FRAME_BYTES
    env.unwrapped.repeat = 0
    added += play([buffer], env, 200)
    assert buffer.nbytes < 270 * FRAME_BYTES
    assert_same_bits(held(buffer).next_observations, np.stack([after for _, after in added]))


def test_padding_takes_no_room_and_a_flag_one_bit():
    space = Dict(jobs=Sequence(Box(1, 2, (8,))), seen=MultiBinary(4000))
    env = sb3.adapt(Noise(space, 0), max_length=200)
    buffer = buffer_for(env, 300)
    play([buffer], env, 900)
    jobs = held(buffer).observations["jobs/mask"].sum() / 300
    needed = 32 * jobs + 200 / 8 + 4000 / 8
    assert needed < buffer.nbytes / 300 < 1.15 * needed + 400


def test_a_mask_that_turns_out_to_be_soft_is_kept_exactly():
    env = gs.TagObservation(Noise(Box(0, 1, (40,))), "mask")
    buffer, values = buffer_for(env), np.float32([[1] * 40, [0, 1] * 20, [0.25] * 40, [-0.0] * 40])
    for before, after in itertools.pairwise(values):
        buffer.add(before, after, [0], [0], [False], [{}])
    assert_same_bits(held(buffer).observations, values[:-1])
    assert_same_bits(held(buffer).next_observations, values[1:])
    buffer, last = buffer_for(env), np.full(40, 0.3)
    buffer.add(values[0], last, [0], [0], [True], [{"terminal_observation": last}])
    assert_same_bits(held(buffer).next_observations, np.float32([last]))


def test_nan_and_the_sign_of_zero_are_kept():
    buffer = buffer_for(Noise(Box(-1, 1, (9,))), n_steps=3, gamma=1)
    zero, nan = np.zeros(9, np.float32), np.full(9, np.nan, np.float32)
    steps = [(zero, nan), (nan, zero), (-zero, zero)]
    for before, after in steps:
        buffer.add(before, after, [0], [1], [False], [{}])
    assert_same_bits(held(buffer).observations, np.stack([zero, nan, -zero]))
    assert buffer._get_samples(np.arange(3)).rewards.flatten().tolist() == [2, 1, 1]


def test_an_action_mask_is_exact_behind_vec_normalize():
    space = Dict(x=Box(0, 1), legal=Box(1, 1, (3,), np.int8))
    env = DummyVecEnv([lambda: sb3.adapt(Noise(space, 0.5), mask="legal")])
    masks = held(collected(VecNormalize(env, clip_obs=1e-5), 20, 20)).next_observations
    assert masks["action_mask"].tolist() == [[1, 1, 1]] * 20


def test_samples_are_uniform_over_what_is_held():
    buffer = buffer_for(Noise(Discrete(99)), 6, n_envs=2)
    for step in np.arange(10).reshape(5, 2):
        buffer.add(step, step + 2, [0, 0], [0, 0], [False, False], [{}, {}])
    np.random.seed(0)
    counts = np.bincount(buffer.sample(6000).observations.numpy()[:, 0])
    np.testing.assert_allclose(counts, [0] * 4 + [1000] * 6, rtol=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_steps": 3}, '"gamma"'),
        ({"n_steps": 0}, "n_steps must be"),
        ({"optimize_memory_usage": True}, "Leave optimize_memory_usage= out"),
    ],
)
def test_wrong_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        buffer_for(stacked(), **options)


def test_a_wrong_step_changes_nothing():
    env = Noise(Dict(a=Box(0, 1, (2, 9)), b=Discrete(2)))
    buffer = buffer_for(env, 4)
    with pytest.raises(ValueError, match="is empty"):
        buffer.sample(1)
    _, seen = play([buffer], env, 6)[-1]
    before = copy.deepcopy(buffer)
    with pytest.raises(ValueError, match=r"'a'.*\(1, 2, 9\), got \(9, 2\)"):
        buffer.add(seen, {**seen, "a": seen["a"].T}, [0], [0], [False], [{}])
    with pytest.raises(KeyError, match="lacks 'b'"):
        buffer.add(seen, {"a": seen["a"]}, [0], [0], [False], [{}])
    with pytest.raises(ValueError, match=r"reward of the shape \(1,\), got \(2,\)"):
        buffer.add(seen, seen, [0], [0, 0], [False], [{}])
    assert_hold_the_same(buffer, before)


def test_a_scaler_is_fitted_as_from_the_buffer_of_sb3():
    env = Noise(Box(3, 9, (5,)), action=Box(0, 4, (1,)))
    ours = buffer_for(env, 1100)
    theirs = ReplayBuffer(1100, env.observation_space, env.action_space)
    for step, (before, after) in enumerate(play([], env, 1200)):
        for buffer in (ours, theirs):
            buffer.add(before, after, np.sin([step]), [step], [False], [{}])
    for field in ("observations", "actions", "rewards"):
        one, other = (gs.StandardObservationScaler().fit(b, field=field) for b in (ours, theirs))
        assert one.count == other.count == 1100
        np.testing.assert_allclose([one.mean, one.std], [other.mean, other.std], rtol=1e-6)


@pytest.mark.parametrize("in_files", [False, True])
def test_only_what_is_filled_is_saved(in_files, tmp_path):
    env = stacked(end=0)
    buffer = buffer_for(env, 10**9, directory=tmp_path if in_files else None)
    play([buffer], env, 100)
    assert 100 * FRAME_BYTES < len(pickle.dumps(buffer, 5)) < 160 * FRAME_BYTES


def test_the_directory_is_first_touched_by_an_add(tmp_path):
    folder = tmp_path / "new" / "folder"
    model = made(SAC, "Pendulum-v1", replay_buffer_kwargs={"directory": folder})
    model.save(tmp_path / "model")
    loaded = sb3.load(tmp_path / "model")
    assert not folder.exists()
    assert loaded.learn(12).replay_buffer.count == 12
    assert folder.is_dir()


def test_buffers_share_a_directory_and_a_saved_one_outlasts_the_ring(tmp_path):
    one, other, in_memory = (
        buffer_for(stacked(), 30, directory=d) for d in (tmp_path,) * 2 + (None,)
    )
    play([one, in_memory], stacked(), 50)
    saved = pickle.dumps(one, 5)
    play([other], stacked(seed=1), 50)
    assert_hold_the_same(one, in_memory)
    play([one], stacked(seed=2), 90)
    loaded = pickle.loads(saved)
    assert_hold_the_same(loaded, in_memory)
    play([loaded, in_memory], stacked(seed=3), 20)
    assert_hold_the_same(loaded, in_memory)
    assert not list(tmp_path.iterdir())


def test_a_buffer_in_files_is_filled_saved_and_loaded_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(_growing, "_PIECE_BYTES", 2**18)
    env = Noise(Box(0, 1, (2**14,)))
    buffer = buffer_for(env, 200, directory=tmp_path)
    tracemalloc.start()
    for _ in range(100):
        play([buffer], env, 2)
    with (tmp_path / "saved").open("w+b") as file:
        pickle.dump(buffer, file, 5)
        file.seek(0)
        loaded = pickle.load(file)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < buffer.nbytes / 5
    assert_hold_the_same(loaded, buffer)


# A limit on the size of files makes writes fail, as a full disk does.
FULL_DISK = """
import pickle, resource, pytest
from gym_specs import sb3
from tests.made import made
from gymnasium.spaces import Box
from tests.replay import Noise, assert_hold_the_same, play
env = Noise(Box(0, 1, (999,)))
model = made("DQN", env, replay_buffer_kwargs={"directory": "files"}, device="cpu")
model.load_replay_buffer("saved")
buffer, unlimited = model.replay_buffer, resource.getrlimit(resource.RLIMIT_FSIZE)
twin = sb3.SpecReplayBuffer(400, env.observation_space, env.action_space)
play([twin], Noise(env.observation_space), 20)
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, unlimited[1]))
with pytest.raises(OSError, match="cannot grow in 'files'"):
    play([buffer, twin], env, 400)
assert_hold_the_same(buffer, twin)
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, unlimited[1]))
with pytest.raises(OSError, match="saved.pkl"):
    model.save_replay_buffer("saved")
resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
play([buffer, twin], env, 500)
assert_hold_the_same(buffer, twin)
model.load_replay_buffer("saved")
print(model.replay_buffer.count)
"""


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it sets a limit of the process")
def test_a_new_process_loads_it_and_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = Noise(Box(0, 1, (999,)))
    model = made(DQN, Noise(env.observation_space), replay_buffer_kwargs={"directory": "files"})
    play([model.replay_buffer], env, 20)
    model.save_replay_buffer("saved")
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    assert run_python("-c", FULL_DISK, cwd=tmp_path, env=environment).split() == ["20"]


@pytest.mark.parametrize("in_files", [False, True])
def test_a_file_that_is_cut_short_or_newer_is_refused(in_files, tmp_path, monkeypatch):
    options = {"directory": tmp_path} if in_files else {}
    model, file = made(SAC, "Pendulum-v1", replay_buffer_kwargs=options), tmp_path / "buffer.pkl"
    model.learn(8).save_replay_buffer(file)
    content, own = file.read_bytes(), model.replay_buffer
    for length in range(0, len(content), 199):
        file.write_bytes(content[:length])
        with pytest.raises(ValueError, match="cut short"), file.open("rb") as opened:
            model.load_replay_buffer(opened)
    with monkeypatch.context() as patch:
        patch.setattr(_buffer, "FORMAT_VERSION", 2)
        model.save_replay_buffer(file)
    with pytest.raises(ValueError, match="format version 2"), file.open("rb") as opened:
        model.load_replay_buffer(opened)
    assert model.replay_buffer is own
    assert own.count == 8


@pytest.mark.parametrize("saves_memory", [False, True])
def test_a_buffer_of_sb3_loads_and_gets_the_models_n_steps(saves_memory, tmp_path):
    options = {"optimize_memory_usage": True} if saves_memory else {}
    kwargs = {"handle_timeout_termination": not saves_memory}
    old = SAC("MlpPolicy", "Pendulum-v1", buffer_size=9, replay_buffer_kwargs=kwargs, **options)
    old.learn(12).save_replay_buffer(tmp_path / "old")
    model = made(SAC, "Pendulum-v1", buffer_size=9, n_steps=2, gamma=0.5)
    model.load_replay_buffer(tmp_path / "old")
    expected = old.replay_buffer._get_samples(np.arange(3 + saves_memory, 12) % 9)
    ours = held(model.replay_buffer)
    assert_same_bits(ours.observations, expected.observations)
    assert_same_bits(ours.next_observations, expected.next_observations)
    first = model.replay_buffer._get_samples(np.array([0]))
    assert first.rewards == expected.rewards[0] + 0.5 * expected.rewards[1]


def test_a_buffer_that_does_not_fit_the_model_is_refused(tmp_path):
    made(DQN, "CartPole-v1").learn(4).save_replay_buffer(tmp_path / "buffer")
    with pytest.raises(ValueError, match="has the spaces"):
        made(DQN, "Acrobot-v1").load_replay_buffer(tmp_path / "buffer")
    model = made(DQN, "CartPole-v1", replay_buffer_kwargs={"directory": tmp_path})
    with pytest.raises(ValueError, match="has the directory None"):
        model.load_replay_buffer(tmp_path / "buffer")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("algorithm", ["SAC", "TD3", "TQC", "FactorizedDQN"])
def test_make_gives_n_steps_to_a_dict_also_after_a_load(algorithm, tmp_path):
    def env():
        return Noise(Dict(a=Box(0, 1), b=Discrete(3)), end=0)

    made(algorithm, env, n_steps=3, gamma=0.5).save(tmp_path / "model")
    model = sb3.load(tmp_path / "model", env).learn(12)
    assert isinstance(model.observation_space, Dict)
    assert model._n_updates > 0
    discounts = model.replay_buffer._get_samples(np.arange(12)).discounts
    assert discounts.flatten().tolist() == [0.125] * 10 + [0.25, 0.5]


def test_returns_stop_where_learn_resets_although_nothing_shows_it():
    model = made(DQN, lambda: Noise(Box(1, 1), end=0), n_steps=9, gamma=0.5)
    model.learn(4).learn(4, reset_num_timesteps=False).learn(4)
    discounts = model.replay_buffer._get_samples(np.array([0, 7, 8])).discounts
    assert discounts.flatten().tolist() == [0.5**8, 0.5, 0.5**4]


def test_a_buffer_that_would_cast_the_observations_is_refused(tmp_path):
    of_bytes = made(DQN, Noise(Box(0, 255, (9,), np.uint8))).learn(4)
    of_bytes.save_replay_buffer(tmp_path / "bytes")
    with pytest.raises(ValueError, match="That buffer has the spaces .*uint8.* Load its own"):
        made(DQN, Noise(Box(0, 1, (9,)))).load_replay_buffer(tmp_path / "bytes")


def test_returns_take_the_discount_that_a_subclass_sets():
    class Hasty(DQN):
        def __init__(self, policy, env, **options):
            super().__init__(policy, env, gamma=0.5, **options)

    model = made(Hasty, Noise(Box(0, 1, (2,)), end=0), n_steps=2).learn(12)
    assert set(model.replay_buffer.sample(200).discounts.ravel().tolist()) == {0.25, 0.5}


def add_step(buffer, reward, is_timeout=False):
    """Every observation is the same, so only the flags can tell where an episode ends."""
    seen, info = np.zeros((1, 1), np.float32), {"TimeLimit.truncated": is_timeout}
    buffer.add(seen, seen, np.zeros(1), np.float32([reward]), np.array([is_timeout]), [info])


@pytest.mark.parametrize("handles_timeouts", [True, False])
def test_a_return_ends_at_a_timeout_though_the_reset_shows_the_same(handles_timeouts):
    options = {"n_steps": 3, "gamma": 1, "handle_timeout_termination": handles_timeouts}
    buffer = buffer_for(Noise(Box(0, 1)), **options)
    for reward in (1, 10, 100):
        add_step(buffer, reward, is_timeout=reward == 10)
    sample = buffer._get_samples(np.arange(3))
    assert sample.rewards.ravel().tolist() == [11, 10, 100]
    assert sample.dones.ravel().tolist() == ([0, 0, 0] if handles_timeouts else [1, 1, 0])


def test_a_row_whose_last_transition_was_overwritten_continues_no_other_row():
    space = sb3.adapt(gym.make_vec("CartPole-v1", 2), algorithm=DQN).observation_space
    buffer = sb3.SpecReplayBuffer(4, space, Discrete(2), "cpu", 2, n_steps=2, gamma=1)
    for step in range(7):  # The second row rests between its first step and its last.
        seen = {"observation": np.zeros((2, 4), np.float32), "idle": np.zeros((2, 1), np.float32)}
        before = {**seen, "idle": np.float32([[0], [0 < step < 6]])}
        buffer.add(before, seen, np.zeros(2), np.float32([1, 100]), np.zeros(2, bool), [{}, {}])
    assert sorted(buffer._get_samples(np.arange(4)).rewards.ravel().tolist()) == [1, 2, 2, 100]
