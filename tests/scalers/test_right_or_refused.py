"""Cases in which a scaler could give wrong numbers in silence."""

import copy
import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3 import A2C, DQN, HerReplayBuffer

import gym_specs as gs
from gym_specs import StandardObservationScaler as Standard
from gym_specs import sb3
from tests.helpers import SpaceEnv

FREE = Box(-np.inf, np.inf, (1,), np.float64)


def small(env, **options):
    policy = "MultiInputPolicy" if isinstance(env.observation_space, Dict) else "MlpPolicy"
    return A2C(policy, env, n_steps=20, policy_kwargs={"net_arch": [], **options}, device="cpu")


@pytest.mark.parametrize("space", [FREE, Dict(x=FREE, image=Box(0, 255, (4, 4, 3), np.uint8))])
def test_a_model_is_not_loaded_behind_new_statistics(space, tmp_path):
    def new(*arguments, **options):
        return gs.ScaleObservation(SpaceEnv(space, Discrete(2)), *arguments, **options)

    env, path = new(), tmp_path / "model.zip"
    small(env).learn(20).save(path)
    env.scaler.save(tmp_path / "scaler.json")
    used = new()
    used.reset()
    for fresh in (new(), used, copy.deepcopy(new())):
        assert fresh.observation_space == env.observation_space
        with pytest.raises(ValueError, match="statistics of 2. values.*load_scaler"):
            A2C.load(path, fresh, device="cpu")
    whole = (env, new(gs.load_scaler(tmp_path / "scaler.json")), pickle.loads(pickle.dumps(env)))
    for right in (None, *whole):
        assert A2C.load(path, right, device="cpu").num_timesteps == 20


class Goals(gym.Env):
    """Pays -1 unless it is within 1 of its goal."""

    action_space = Discrete(2)

    def __init__(self, dtype=np.float32):
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = Dict({key: Box(0, 100, (1,), dtype) for key in keys})
        self.dtype = dtype

    def reset(self, *, seed=None, options=None):
        self.place, self.steps = 50, 0
        return self.shown(), {}

    def shown(self):
        place, goal = np.array([[self.place], [10]], self.dtype)
        return {"observation": place, "achieved_goal": place, "desired_goal": goal}

    def step(self, action):
        self.place, self.steps = self.place + 1 + int(action), self.steps + 1
        return self.shown(), -1.0, False, self.steps == 8, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (abs(achieved_goal - desired_goal)[..., 0] > 1.5)


def for_both_goals(scaler):
    return gs.DictObservationScaler({"achieved_goal": scaler, "desired_goal": copy.copy(scaler)})


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize("scaler", ["auto", for_both_goals(Standard(30, 17))])
def test_her_gets_the_environments_rewards(dtype, scaler):
    env = gs.ScaleObservation(Goals(dtype), scaler)
    options = {"buffer_size": 50, "learning_starts": 99, "seed": 0, "device": "cpu"}
    model = DQN("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, **options).learn(32)
    batch = model.replay_buffer.sample(200)
    achieved, desired = (
        env.scaler[key].reverse_transform_numpy(batch.next_observations[key])
        for key in ("achieved_goal", "desired_goal")
    )
    expected = env.unwrapped.compute_reward(achieved, desired, None)
    assert set(expected) == {0, -1}
    assert batch.rewards.ravel().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("scaler", "message"),
    [
        ("standard", "still learns"),
        (gs.DictObservationScaler({"achieved_goal": Standard(0, 2)}), "differently"),
        (for_both_goals(Standard(0, 1, clip=5)), "has clipped a goal"),
    ],
)
def test_her_is_refused_where_goals_cannot_be_put_back(scaler, message):
    env = gs.ScaleObservation(Goals(), scaler)
    goal = env.reset()[0]["achieved_goal"] + 1
    with pytest.raises(ValueError, match=message):
        env.compute_reward(goal, goal, {})


class Clock(gym.Env):
    observation_space, action_space = Dict(time=FREE), Discrete(2)

    def __init__(self, start, tick):
        self.time, self.tick = start, tick

    def reset(self, *, seed=None, options=None):
        return {"time": np.array([self.time])}, {}

    def step(self, action):
        self.time += self.tick
        return self.reset()[0], 0.0, False, False, {}


def test_a_policys_scaler_refuses_values_that_float32_merges():
    env = Clock(1.7e9, 1)
    fitted = gs.scaler_for(env.observation_space).fit({"time": 1.7e9 + np.arange(60.0)[:, None]})
    with pytest.raises(ValueError, match="At 'time'.*128 apart.*ScaleObservation"):
        sb3.policy_kwargs(env, fitted)
    model = small(env, **sb3.policy_kwargs(env, "auto"))
    with pytest.raises(ValueError, match="At 'time'.*128 apart"):
        model.learn(60, sb3.UpdateScalerCallback())
    outside = gs.ScaleObservation(env, fitted)
    assert len({outside.step(0)[0]["time"].item() for _ in range(60)}) == 60


@pytest.mark.parametrize(("start", "tick"), [(1.7e9, 0), (1.7e9, 1e5), (1e6, 1)])
def test_a_policys_scaler_takes_large_values_that_stay_apart_or_stand_still(start, tick):
    env = Clock(start, tick)
    model = small(env, **sb3.policy_kwargs(env, "auto")).learn(60, sb3.UpdateScalerCallback())
    assert sb3.get_scaler(model)["time"].mean.item() == pytest.approx(start + 20.5 * tick, 1e-12)


def test_statistics_without_a_count_are_not_replaced():
    scaler = Standard([5.0], [2.0])
    with pytest.raises(ValueError, match="Pass count="):
        scaler.partial_fit(np.zeros((1, 1)))
    with pytest.raises(ValueError, match="Pass count="):
        scaler.merge(Standard().fit(np.zeros((1, 1))))
    assert (scaler.mean.item(), scaler.std.item()) == (5, 2)


def test_a_subclass_with_only_a_numpy_transform_is_not_saved_as_its_parent(tmp_path):
    class Negated(Standard):
        def transform_numpy(self, x):
            return -super().transform_numpy(x)

    with pytest.raises(TypeError, match="come back as a plain 'standard'"):
        Negated(0, 1).save(tmp_path / "scaler.json")
    assert not list(tmp_path.iterdir())


def test_actions_keep_their_wide_bounds():
    with pytest.warns(UserWarning, match="taken as real"):
        env = gs.ScaleAction(SpaceEnv(action_space=Box(0, 1e10)))
    assert env.action(np.zeros(1)) == 5e9


class Strict(gym.Env):
    """Allows one option of each choice, and keeps the actions that it gets."""

    def __init__(self, key, action_space, width):
        self.observation_space = Dict({"x": FREE, key: Box(0, 1, (width,), np.int8)})
        self.action_space, self.key, self.width, self.actions = action_space, key, width, []

    def reset(self, *, seed=None, options=None):
        return {"x": np.zeros(1), self.key: np.int8(np.arange(self.width) % 3 == 1)}, {}

    def step(self, action):
        self.actions.append(action)
        return self.reset()[0], 0.0, False, False, {}


@pytest.mark.parametrize(
    ("space", "width", "allowed"), [(Discrete(3, start=5), 3, 6), (MultiDiscrete([3, 3]), 6, 1)]
)
@pytest.mark.parametrize(("key", "tags"), [("legal", {"legal": "mask"}), ("action_mask", {})])
def test_fitting_obeys_the_environments_own_mask(space, width, allowed, key, tags):
    env = gs.wrappers.TagObservation(Strict(key, space, width), tags)
    gs.scaler_for(env.observation_space).fit_with_env(env, steps=30)
    assert len(env.unwrapped.actions) == 30
    assert np.unique(env.unwrapped.actions).tolist() == [allowed]


@pytest.mark.parametrize("space", [Discrete(4), Dict(a=Discrete(3))])
def test_fitting_refuses_a_mask_that_it_cannot_obey(space):
    env = gs.wrappers.TagObservation(Strict("legal", space, 3), {"legal": "mask"})
    with pytest.raises(ValueError, match=r"cannot obey the mask at \['legal'\]"):
        gs.scaler_for(env.observation_space).fit_with_env(env, steps=30)
    assert not env.unwrapped.actions


def stacked_mask(key):
    return FrameStackObservation(gs.adapt(Strict(key, Discrete(3), 3), mask=key), 2)


def test_a_stacked_mask_gets_no_statistics():
    env = stacked_mask("legal")
    scaler = gs.scaler_for(env.observation_space, "standard").fit_with_env(env, steps=9)
    assert gs.ScaleObservation(env, scaler).reset()[0]["action_mask"].tolist() == [[0, 1, 0]] * 2
    by_bounds = gs.ScaleObservation(env, gs.scaler_for(env.observation_space))
    assert by_bounds.reset()[0]["action_mask"].tolist() == [[-1, 1, -1]] * 2
    with pytest.raises(ValueError, match="has an entry for the action mask"):
        gs.ScaleObservation(env, gs.DictObservationScaler({"action_mask": Standard()}))


def write_json(path, content):
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(("version", "mean"), [(None, 2), ("v2.1", 2), ("v3.0", 9)])
def test_lerobots_stale_file_is_passed_over(version, mean, tmp_path):
    def statistics(mean):
        return {"action": {"mean": [mean], "std": [1], "count": [5]}}

    write_json(tmp_path / "stats.json", statistics(9))
    write_json(tmp_path / "episodes_stats.jsonl", {"episode_index": 0, "stats": statistics(2)})
    if version:
        write_json(tmp_path / "info.json", {"codebase_version": version})
    assert gs.scaler_from_lerobot(tmp_path, Box(0, 9), key="action").mean.item() == mean


def test_openpis_statistics_go_through_its_formulas(tmp_path):
    state = {"mean": [0, 0], "std": [1e-6, 0], "q01": [0, 0], "q99": [1e-6, 0]}
    write_json(tmp_path / "norm_stats.json", {"norm_stats": {"state": state}})
    for kind, expected in {"standard": [1, 2], "quantile": [1, 3]}.items():
        scaler = gs.scaler_from_lerobot(tmp_path, Box(-1, 1, (2,)), kind, key="state")
        assert scaler.transform_numpy([2e-6, 2e-6]) == pytest.approx(expected)


@pytest.mark.parametrize("update", [False, None, True])
def test_a_wrapper_follows_rebound_settings_and_counts(update):
    scaler = Standard([0.0], [1.0], eps=0, count=10**12)
    env = gs.ScaleObservation(SpaceEnv(FREE), scaler, update=update)
    assert env.observation(np.array([8.0])) == pytest.approx(8)
    scaler.settings.data = torch.tensor([0, 3, 1], dtype=torch.float64)  # eps, clip and frozen.
    assert env.observation(np.array([8.0])) == 3
    scaler.count.data = torch.tensor(7)
    env.observation(np.array([8.0]))
    assert scaler.count == (8 if update else 7)


def test_a_wrapper_follows_a_rebound_resolution():
    scaler = gs.MinMaxObservationScaler([100.0], [101.0], resolution=0.1)
    env = gs.ScaleObservation(SpaceEnv(FREE), scaler)
    assert env.observation(np.array([101.0])) == 0.5
    scaler.resolution.data = torch.tensor(0, dtype=torch.float64)
    assert env.observation(np.array([101.0])) == 1
