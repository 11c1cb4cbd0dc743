"""Environments with awkward actions and random masks, which check all that reaches them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple

from tests.helpers import SpaceEnv

TAXI = "Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3"
QUICK_PPO = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "seed": 0}
QUICK_Q = {"buffer_size": 200, "learning_starts": 12, "batch_size": 8, "seed": 0}


def choices():
    return Dict(
        [("machine", Discrete(3, start=-1)), ("job", MultiDiscrete([4, 2])), ("on", MultiBinary(2))]
    )


def hybrid():
    return Tuple([Box(2, 4, (1,)), Discrete(3, start=5), Box(-1, 1, (1,), np.int8)])


def branches():
    return OneOf(
        [Discrete(2), Dict([("to", Box(0, 1, ())), ("how", OneOf([Discrete(2), Box(3, 4)]))])]
    )


def random_mask(space, rng):
    """A mask as ``space.sample`` takes it, which allows some action."""
    if isinstance(space, Dict):
        return {key: random_mask(member, rng) for key, member in space.items()}
    if isinstance(space, (Tuple, OneOf)):
        return tuple(random_mask(member, rng) for member in space.spaces)
    if isinstance(space, MultiBinary):
        return rng.integers(3, size=space.shape, dtype=np.int8)
    if isinstance(space, Box):
        return None
    return _rows(space.n if isinstance(space, Discrete) else space.nvec, rng)


def _rows(sizes, rng):
    if np.ndim(sizes):
        return tuple(_rows(size, rng) for size in sizes)
    row = rng.integers(2, size=sizes, dtype=np.int8)
    row[rng.integers(sizes)] = 1
    return row


def is_allowed(space, mask, action):
    if isinstance(space, Dict):
        return all(is_allowed(space[key], mask[key], action[key]) for key in space.spaces)
    if isinstance(space, Tuple):
        return all(map(is_allowed, space.spaces, mask, action))
    if isinstance(space, OneOf):
        return is_allowed(space[action[0]], mask[action[0]], action[1])
    if isinstance(space, MultiBinary):
        return bool(np.all((mask == 2) | (mask == action)))
    if isinstance(space, Box):
        return True
    for position, index in np.ndenumerate(action - space.start):
        row = mask
        for step in position:
            row = row[step]
        if not row[index]:
            return False
    return True


class MaskedEnv(SpaceEnv):
    """Draws a new mask at each step, and gives it in ``info`` and by ``action_masks()``."""

    def __init__(self, action_space, observation_space=None, draw=random_mask, length=5):
        super().__init__(observation_space, action_space, length)
        self.draw, self.rng = draw, np.random.default_rng(0)

    def action_masks(self):
        return self.mask

    def _observe(self):
        self.mask = self.draw(self.action_space, self.rng)
        return super()._observe()

    def reset(self, **options):
        return super().reset(**options)[0], {"legal": self.mask}

    def step(self, action):
        assert self.draw is not random_mask or is_allowed(self.action_space, self.mask, action)
        return *super().step(action)[:4], {"legal": self.mask}


def always(space, mask):
    return MaskedEnv(space, draw=lambda *_: mask)


class MaskInObservation(MaskedEnv):
    def __init__(self):
        legal = spaces.Dict(a=MultiBinary(3), b=MultiBinary(2))
        observation = spaces.Dict(state=Box(-1, 1, (2,)), extra=Discrete(2), rules=legal)
        super().__init__(spaces.Dict(a=Discrete(3), b=Discrete(2)), observation)

    def _observe(self):
        observation = super()._observe()
        observation["rules"] = self.mask
        return observation
