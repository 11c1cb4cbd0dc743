"""An environment with a nested observation, and a masked choice that has a parameter."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

TOOLS, ORDERS = 4, 10


class Workshop(gym.Env):
    """Cut ten orders to their length, each with the sharpest tool that is free.

    An order pays up to 1: the sharpness of the tool as a share of the best free one, less what the
    cut misses. ``info["free"]`` says which tools are free, and to take another is an error.
    """

    def __init__(self):
        order = spaces.Dict(length=spaces.Box(200, 600, (1,)), is_double=spaces.Discrete(2))
        self.observation_space = spaces.Dict(order=order, sharpness=spaces.Box(1, 100, (TOOLS,)))
        self.action_space = spaces.Dict(tool=spaces.Discrete(TOOLS), cut=spaces.Box(0, 1400, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.orders_left = ORDERS
        return self._next_order()

    def step(self, action):
        tool, order = action["tool"], self.shown["order"]
        if not self.free[tool]:
            raise ValueError(f"Tool {tool} is not free.")
        sharpness = self.shown["sharpness"] * self.free
        miss = abs(action["cut"] - wanted_cut(order)).item() / 1000
        reward = float(sharpness[tool] / sharpness.max() - miss)
        self.orders_left -= 1
        observation, info = self._next_order()
        return observation, reward, not self.orders_left, False, info

    def _next_order(self):
        draw = self.np_random
        self.free = draw.integers(2, size=TOOLS, dtype=np.int8)
        self.free[draw.integers(TOOLS)] = 1
        length = draw.uniform(200, 600, 1).astype(np.float32)
        self.shown = {
            "order": {"length": length, "is_double": draw.integers(2)},
            "sharpness": draw.uniform(1, 100, TOOLS).astype(np.float32),
        }
        return self.shown, {"free": self.free}


def wanted_cut(order):
    return order["length"] * np.float32(1 + order["is_double"])


def mean_return(player, episodes=50):
    """That of ``player(observation, mask)`` on the bare environment. The best is 10."""
    env, total = Workshop(), 0.0
    for episode in range(episodes):
        (observation, info), is_over = env.reset(seed=10_000 + episode), False
        while not is_over:
            observation, reward, is_over, _, info = env.step(player(observation, info["free"]))
            total += reward
    return total / episodes
