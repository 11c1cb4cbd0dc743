"""A recurrent model and its agent, for an action that has every kind of structure."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, OneOf, Sequence

from gym_specs import sb3
from tests.agent_helpers import make_lively
from tests.made import made
from tests.releases.behaviour import plain

STEPS = 6
OPTIONS = {
    "depends": {"crew": "job"},
    "distinct": "pair",
    "each": {"orders": ""},
    "selects": {"job": ""},
    "simplex": "shares",
    "max_length": 3,
}


class Yard(gym.Env):
    """What it shows and allows follows from the number of the step."""

    observation_space = Sequence(Box(-1, 1, (2,)), stack=True)
    action_space = Dict(
        crew=Discrete(2),
        either=OneOf([Discrete(2), Discrete(3)]),
        job=Discrete(4),
        orders=Sequence(Discrete(2)),
        pair=MultiDiscrete([3, 3]),
        shares=Box(0, 1, (2,)),
    )

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return shown(0), {"action_mask": mask(0)}

    def step(self, action):
        self.actions.append(action)
        step = len(self.actions)
        return shown(step), 0.0, False, False, {"action_mask": mask(step)}


def shown(step):
    return np.sin(np.arange(2 * (step % 3 + 1), dtype=np.float32) + step).reshape(-1, 2)


def mask(step):
    table = np.roll([[1, 0], [0, 1], [1, 1], [1, 1]], step, 0)
    rows = np.roll([[1, 1], [0, 1], [1, 1]], step, 0)[: step % 3 + 1]
    given = {"crew": table, "orders": rows, "pair": np.roll([1, 1, step % 2], step)}
    return dict.fromkeys(Yard.action_space) | given


def new_model():
    return make_lively(made("RecurrentPPO", Yard, device="cpu", **OPTIONS))


def of_file(path):
    """The actions that the environment gets from the model."""
    model = sb3.load(path, Yard, "cpu")
    env, state = model.get_env(), None
    observations = env.reset()
    for _ in range(STEPS):
        actions, state = model.predict(observations, state, deterministic=True)
        observations = env.step(actions)[0]
    return plain(env.get_attr("actions")[0])


def of_agent(agent):
    """Its deterministic actions, and then its samples."""
    agent.seed(0)
    return [
        plain(agent(shown(step), mask(step), deterministic=step < STEPS))
        for step in range(2 * STEPS)
    ]
