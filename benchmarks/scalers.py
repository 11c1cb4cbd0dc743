import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import gym_specs
from benchmarks.environments import Idle
from benchmarks.timing import Case

DATA = np.random.default_rng(0).normal(1, 2, (1600, 17))


class Bare:
    """Running moments with no checks."""

    def __init__(self, data=DATA):
        self.count, self.mean, self.std = len(data), data.mean(0), data.std(0)
        self.squares = data.var(0) * len(data) + 1e-16  # So that a constant feature gives 0.

    def frozen(self, dtype):
        mean, std = self.mean.astype(dtype), self.std.astype(dtype)
        if dtype == "float32":
            return lambda x: (x - mean) / std
        return lambda x: ((x - mean) / std).astype(np.float32)

    def learn_one(self, x):
        self.count += 1
        before = x - self.mean
        self.mean += before / self.count
        after = x - self.mean
        self.squares += before * after
        return (after / np.sqrt(self.squares / self.count)).astype(np.float32)

    def learn_batch(self, x):
        self.count += len(x)
        before = x - self.mean
        self.mean += before.sum(0) / self.count
        after = x - self.mean
        self.squares += (before * after).sum(0)
        return (after / np.sqrt(self.squares / self.count)).astype(np.float32)


class Showing(Idle):
    """Shows one observation at every step, at no cost."""

    def __init__(self, space, observation):
        super().__init__(space)
        self.result = observation, 0.0, False, False, {}

    def step(self, action):
        return self.result


def fitted():
    return gym_specs.StandardObservationScaler(eps=1e-8).fit(DATA)


def single(dtype, learning, target):
    env, x = Idle(gym.spaces.Box(-np.inf, np.inf, (17,), dtype)), DATA[0].astype(dtype)
    ours = gym_specs.ScaleObservation(env, fitted(), update=learning or None)
    peer = gym.wrappers.NormalizeObservation(env)
    peer.obs_rms.update(DATA.astype(dtype))
    peer.update_running_mean = learning
    floor = Bare().learn_one if learning else Bare().frozen(dtype)
    name = f"observation, 17 {dtype}, {'learning' if learning else 'frozen'}"
    return Case(
        name,
        "Gymnasium",
        target,
        lambda: ours.observation(x),
        lambda: peer.observation(x),
        lambda: floor(x),
    )


def constant_features():
    """Half the features never change, as unused sensors and flags do not."""
    data = DATA.copy()
    data[:, ::2] = 0
    env, x = Idle(gym.spaces.Box(-np.inf, np.inf, (17,), np.float64)), data[0]
    scaler = gym_specs.StandardObservationScaler(eps=1e-8).fit(data)
    ours, peer = (
        gym_specs.ScaleObservation(env, scaler, update=True),
        gym.wrappers.NormalizeObservation(env),
    )
    peer.obs_rms.update(data)
    floor = Bare(data)
    return Case(
        "observation, 9 of 17 constant, learning",
        "Gymnasium",
        3,
        lambda: ours.observation(x),
        lambda: peer.observation(x),
        lambda: floor.learn_one(x),
    )


def many_environments():
    makers, x = [lambda: Idle(gym.spaces.Box(-np.inf, np.inf, (17,), np.float64))] * 16, DATA[:16]
    ours = gym_specs.wrappers.vector.ScaleObservation(
        gym.vector.SyncVectorEnv(makers), fitted(), update=True
    )
    peer, floor = VecNormalize(DummyVecEnv(makers)), Bare()
    peer.obs_rms.update(DATA)

    def same_work():  # What VecNormalize.step_wait does with observations.
        peer.obs_rms.update(x)
        return peer.normalize_obs(x)

    return Case(
        "observations, 16 x 17, learning",
        "VecNormalize",
        2,
        lambda: ours.observations(x),
        same_work,
        lambda: floor.learn_batch(x),
    )


def frozen_step():
    """``step`` also checks that the environment shows one observation, and no batch."""
    x = DATA[0].astype(np.float32)
    space = gym.spaces.Box(-np.inf, np.inf, (17,))
    ours = gym_specs.ScaleObservation(Showing(space, x), fitted())
    peer = gym.wrappers.NormalizeObservation(Showing(space, x))
    peer.obs_rms.update(DATA.astype(np.float32))
    peer.update_running_mean = False
    bare, scale = Showing(space, x), Bare().frozen("float32")
    return Case(
        "step, 17 float32, frozen",
        "Gymnasium",
        None,
        lambda: ours.step(0)[0],
        lambda: peer.step(0)[0],
        lambda: scale(bare.step(0)[0]),
    )


def cases(device):
    yield single("float64", True, 3)
    yield single("float64", False, 1.3)
    yield single("float32", True, 3)
    yield single("float32", False, 1.3)
    yield constant_features()
    yield frozen_step()
    yield many_environments()
