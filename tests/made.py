"""Small, quick models of ``sb3.make``, and environments for them."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from gym_specs import sb3
from gym_specs.sb3._make._algorithms import algorithm_class, keywords_of

ON_POLICY = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "n_critic_updates": 1}
OFF_POLICY = {"buffer_size": 400, "learning_starts": 8, "batch_size": 8}


def made(algorithm, env, **options):
    kind = algorithm_class(algorithm)
    quick = OFF_POLICY if issubclass(kind, OffPolicyAlgorithm) else ON_POLICY
    quick = {name: value for name, value in quick.items() if name in keywords_of(kind)}
    networks = {
        "net_arch": [8],
        **({"lstm_hidden_size": 4} if "Recurrent" in kind.__name__ else {}),
    }
    return sb3.make(algorithm, env, **{"seed": 0, "policy_kwargs": networks, **quick, **options})


class Goals(gym.Env):
    """A point that moves by its action, for five steps."""

    line = Box(90, 110, (1,))
    observation_space = Dict(observation=line, achieved_goal=line, desired_goal=line)
    action_space = Box(-1, 1, (1,))

    def shown(self):
        return {"observation": self.at, "achieved_goal": self.at, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.at, self.goal = self.np_random.uniform(98, 102, (2, 1)).astype(np.float32)
        return self.shown(), {}

    def step(self, action):
        self.steps, self.at = self.steps + 1, self.at + action
        reward = float(self.compute_reward(self.at, self.goal, {}))
        return self.shown(), reward, False, self.steps == 5, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -abs(achieved_goal - desired_goal)[..., 0]
