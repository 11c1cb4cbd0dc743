"""Environments and comparisons for the tests of the replay buffer."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Discrete

from gym_specs import _tree


class Noise(gym.Env):
    """Draws each observation, or repeats a part of the last. Its episodes end by chance."""

    def __init__(self, space, end=0.1, repeat=0.0, seed=0, action=None):
        self.observation_space, self.action_space = copy.deepcopy(space), action or Discrete(3)
        self.observation_space.seed(seed)
        self.end, self.repeat, self.rng = end, repeat, np.random.default_rng(seed)

    def reset(self, *, seed=None, options=None):
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        new = self.observation_space.sample()
        if isinstance(self.observation_space, Dict):
            self.shown = {key: self.either(self.shown[key], new[key]) for key in new}
        else:
            self.shown = self.either(self.shown, new)
        terminated, truncated = self.rng.random(2) < self.end
        return self.shown, self.rng.normal(), bool(terminated), bool(truncated), {}

    def either(self, old, new):
        return old if self.rng.random() < self.repeat else new


def held(buffer):
    """All its transitions, the oldest first."""
    (everything,) = buffer.transitions()
    return everything


def assert_same_bits(ours, theirs):
    ours, theirs = dict(_tree.leaves(ours)), dict(_tree.leaves(theirs))
    assert ours.keys() == theirs.keys()
    for path in ours:
        one, other = np.asarray(ours[path]), np.asarray(theirs[path])
        assert (one.dtype, one.shape) == (other.dtype, other.shape), path
        assert one.tobytes() == other.tobytes(), f"{path}: {one} and {other}"


def assert_hold_the_same(buffer, other):
    assert_same_bits(tuple(held(buffer)), tuple(held(other)))


def play(buffers, env, steps):
    """Add random steps of one environment, and give what was added."""
    added, (observation, _) = [], env.reset()
    for step in range(steps):
        following, reward, terminated, truncated, _ = env.step(step % 3)
        done, info = terminated or truncated, {"TimeLimit.truncated": truncated and not terminated}
        for buffer in buffers:
            buffer.add(observation, following, np.array([step % 3]), [reward], [done], [info])
        added.append((observation, following))
        observation = env.reset()[0] if done else following
    return added
