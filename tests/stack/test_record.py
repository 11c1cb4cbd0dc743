"""A stack as plain data tells how another differs, and brings its statistics back."""

import json
import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import gym_specs as gs
from gym_specs.stack import Record, read
from tests.helpers import SpaceEnv


def pendulum():
    return gym.make("Pendulum-v1")


def vectorized(make=pendulum):
    return DummyVecEnv([make])


def saved(env):
    return Record.from_config(json.loads(json.dumps(Record.of(read(env)).to_config())))


class Shifted(gym.ObservationWrapper):
    def __init__(self, env, offset):
        super().__init__(env)
        self._offset = offset

    def observation(self, observation):
        return observation + self._offset


def keys(order):
    return SpaceEnv(Dict([(key, Box(0, 1)) for key in order]))


CHANGES = {
    "bare observation space was Box.0.0, 1.0": (lambda top: SpaceEnv(Box(0, top)), 1, 2),
    "was Dict.'a'.* is now Dict.'b'": (keys, "ab", "ba"),
    r"were \['ClipAction'\], and are now \[\]": (
        lambda has: wrappers.ClipAction(pendulum()) if has else pendulum(),
        True,
        False,
    ),
    "DiscretizeAction has other arguments: .*levels": (
        lambda name: gs.DiscretizeAction(pendulum(), 3, sampler=name),
        "median",
        "linspace",
    ),
    "VecFrameStack .*count was 2, and is now 3": (lambda n: VecFrameStack(vectorized(), n), 2, 3),
    "clip_obs was 5.0, and is now 6.0": (lambda n: VecNormalize(vectorized(), clip_obs=n), 5, 6),
    "Shifted .*offset was 1, and is now 2": (lambda n: Shifted(pendulum(), n), 1, 2),
    "clip was 3.0, and is now 4.0": (
        lambda n: gs.ScaleObservation(pendulum(), gs.StandardObservationScaler(clip=n)),
        3,
        4,
    ),
    "fixed statistics: its mean was 1.0, and is now 2.0": (
        lambda n: gs.ScaleObservation(pendulum(), gs.StandardObservationScaler(n, 1)),
        1,
        2,
    ),
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_difference_is_named(message):
    make, value, other = CHANGES[message]
    record = saved(make(value))
    assert record.difference(read(make(value))) is None
    assert re.search(message, record.difference(read(make(other))))


def test_an_ignored_wrapper_and_those_of_rewards_make_no_difference():
    record = saved(Shifted(wrappers.NormalizeReward(pendulum()), 0))
    assert record.difference(read(wrappers.ClipReward(pendulum(), 0, 1)), (Shifted,)) is None


@pytest.mark.parametrize(
    "make",
    [
        lambda: VecNormalize(VecNormalize(vectorized(), norm_obs=False)),
        lambda: vectorized(
            lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(pendulum()))
        ),
        lambda: vectorized(lambda: gs.ScaleObservation(pendulum(), "standard")),
        lambda: vectorized(
            lambda: gs.ScaleObservation(SpaceEnv(Dict(a=Box(0, 1), b=Box(0, np.inf))))
        ),
    ],
)
def test_restored_statistics_give_the_same_steps(make):
    trained, fresh = make(), make()
    action = np.stack([trained.action_space.sample()])
    trained.reset()
    for _ in range(20):
        trained.step(action)
    record = saved(trained)
    assert record.difference(read(fresh)) is None
    record.restore(read(fresh))
    assert Record.of(read(fresh)).to_config() == record.to_config()
    for env in (trained, fresh):
        env.seed(0)
    # A scaler's first step after a restoring takes its general path, which rounds otherwise.
    torch.testing.assert_close(fresh.reset(), trained.reset(), rtol=1e-6, atol=1e-6)


def test_frozen_wrappers_learn_nothing_and_pass_rewards_on():
    env = VecNormalize(vectorized(lambda: wrappers.NormalizeReward(pendulum())))
    bare = vectorized()
    for layer in read(env).layers:
        layer.entry.freeze()
    before = Record.of(read(env)).to_config()
    rewards = []
    for one in (env, bare):
        one.seed(0)
        one.reset()
        rewards.append([one.step(np.ones((1, 1)))[1][0] for _ in range(3)])
    np.testing.assert_allclose(*rewards)
    assert Record.of(read(env)).to_config() == before
