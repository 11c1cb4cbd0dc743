"""Small tasks whose actions have a structure. The best return of each is 1."""

import itertools

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiDiscrete


class OneStep(gym.Env):
    """Each episode is one question, which ``draw`` asks and ``score`` marks."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.draw(self.np_random)
        return self.shown, self.info()

    def step(self, action):
        return self.shown, float(self.score(action)), True, False, self.info()

    def info(self):
        return {}


class Flags(OneStep):
    """Raise the flag of each element whose first number exceeds its second."""

    observation_space = spaces.Sequence(Box(0, 1, (2,)), stack=True)
    action_space = spaces.Sequence(Discrete(2), stack=True)

    def __init__(self, most=20):
        self.most = most

    def draw(self, rng):
        return rng.random((rng.integers(1, self.most + 1), 2), np.float32)

    def score(self, flags):
        return np.mean(flags == (self.shown[:, 0] > self.shown[:, 1]))


class BestThree(OneStep):
    """Pick the three largest of up to 20 numbers."""

    observation_space = spaces.Sequence(Box(0, 1, (1,)), stack=True)
    action_space = MultiDiscrete([20] * 3)

    def draw(self, rng):
        return rng.random((rng.integers(3, 21), 1), np.float32)

    def score(self, picks):
        return self.shown[picks].sum() / np.sort(self.shown[:, 0])[-3:].sum()


class Chain(OneStep):
    """Choices in a row. The right option of each is a fixed function of its parent's.

    A new mask at each step forbids half of the first choice's options, and three in ten of the
    others'. It never forbids a right one.
    """

    observation_space = Box(0, 1, (1,))

    def __init__(self, options=(10,) * 6, masked=True):
        self.action_space, self.options, self.masked = MultiDiscrete(options), options, masked
        fixed, self.pairs = np.random.default_rng(0), list(itertools.pairwise(options))
        self.right = [fixed.permutation(max(pair))[: pair[0]] % pair[1] for pair in self.pairs]

    def draw(self, rng):
        if self.masked:
            first = rng.random(self.options[0]) < 0.5
            first[rng.integers(len(first))] = True
            self.mask = first, *(rng.random(pair) < 0.7 for pair in self.pairs)
            for table, right in zip(self.mask[1:], self.right, strict=True):
                table[np.arange(len(right)), right] = True
        return np.zeros(1, np.float32)

    def info(self):
        return {"action_mask": self.mask} if self.masked else {}

    def score(self, action):
        return np.mean([right[action[n]] == action[n + 1] for n, right in enumerate(self.right)])


def chained(count):
    """``depends=`` for so many choices in a row."""
    return {child: child - 1 for child in range(1, count)}


class Cue(gym.Env):
    """Shows one of four cues, and five steps later pays for naming it. A mask forbids others."""

    observation_space, action_space = Box(0, 1, (5,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(4), 0
        return self.shown(self.cue)

    def shown(self, sign):
        self.mask = self.np_random.random(4) < 0.7
        self.mask[self.cue] = True
        return (np.arange(5) == sign).astype(np.float32), {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        self.steps += 1
        is_over = self.steps == 6
        observation, info = self.shown(4 if self.steps == 5 else -1)
        return observation, float(is_over and action == self.cue), is_over, False, info
