"""Batches in every mode of autoreset, and a simulator that works on tensors."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tests.action_helpers import MaskedEnv
from tests.helpers import needs_autoreset_modes

HAS_MODES = hasattr(gym.vector, "AutoresetMode")
GYMNASIUM_NAMES = {"next_step": "NextStep", "same_step": "SameStep", "disabled": "Disabled"}
MODES = [
    "next_step",
    *(pytest.param(mode, marks=needs_autoreset_modes) for mode in ("same_step", "disabled")),
]


def batch_of(make, mode="next_step", size=3, kind=SyncVectorEnv, **options):
    if HAS_MODES:
        options["autoreset_mode"] = gym.vector.AutoresetMode(GYMNASIUM_NAMES[mode])
    if kind is AsyncVectorEnv:
        options["context"] = "fork"
    return kind([make] * size, **options)


class Unknown(gym.vector.VectorWrapper):
    """Might remember anything, so that no single row is reset behind it, and idle rows remain."""

    def step(self, actions):
        return self.env.step(actions)


class Fickle(MaskedEnv):
    """Ends at random, in either way or in both. All that it draws follows from its seed."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        return super().reset(seed=seed, options=options)

    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        terminated, truncated = (self.np_random.random(2) < 0.2).tolist()
        return observation, reward, terminated, truncated, {**info, "steps": self.steps}


class Corridor(gym.Env):
    """Two steps to the right pay 1. Any other step ends the episode with nothing."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.place, {}

    def step(self, action):
        # A wrong step shows the start, whose value a filler transition would then spoil.
        self.place = self.place + 1 if action else 0
        return self.place, float(self.place == 2), self.place != 1, False, {}


class Tensors(gym.Env):
    """A batch as Isaac Lab's: one Env, tensors on a device, reused buffers, same-step resets.

    Each row counts its steps in "policy", and row ``n`` is truncated after ``n + 2`` of them.
    """

    is_vector_env = True
    autoreset_mode = "same_step"

    def __init__(self, device="cpu", num_envs=4, width=2, key="final_obs", action_space=None):
        self.device, self.num_envs, self.key, self.actions = device, num_envs, key, []
        box = spaces.Box(-np.inf, np.inf, (width,))
        self.single_observation_space = spaces.Dict(
            policy=box, critic=box, legal=spaces.MultiBinary(3)
        )
        self.single_action_space = action_space or spaces.Discrete(3, start=1)
        self.observation_space = gym.vector.utils.batch_space(
            self.single_observation_space, num_envs
        )
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, num_envs)
        self.limits = torch.arange(num_envs, device=device) + 2
        self.steps = torch.zeros(num_envs, device=device)
        self.shown = {
            key: torch.zeros(num_envs, width, device=device) for key in ("policy", "critic")
        }
        self.shown["legal"] = torch.ones(num_envs, 3, dtype=torch.int8, device=device)

    def _observe(self):
        self.shown["policy"][:] = self.steps[:, None]
        self.shown["critic"][:] = 10 * self.limits[:, None]
        self.shown["legal"][:, 0] = self.steps % 2
        return self.shown

    def reset(self, *, seed=None, options=None):
        self.steps.zero_()
        return self._observe(), {}

    def step(self, action):
        self.actions.append(action.to(self.device))
        self.steps += 1
        truncated = self.steps >= self.limits
        info = {"log": {"mean": self.steps.mean()}}
        if self.key:
            info[self.key] = {key: leaf.clone() for key, leaf in self._observe().items()}
        self.steps *= ~truncated
        return (
            self._observe(),
            torch.ones_like(self.steps),
            torch.zeros_like(truncated),
            truncated,
            info,
        )
