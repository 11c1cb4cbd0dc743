"""Whole training with ``adapt`` and ``policy_kwargs``, beside stock SB3 with networks of one size.

The environments cost almost nothing, so that they hide none of the difference. The algorithms do
their default amount of work for each step.
"""

from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.timing import Race
from gym_specs import sb3

TARGET = 0.95
# Short turns share more of their noise. PPO's is one rollout, and one batch of the default size.
STEPS_PER_TURN = {PPO: 64, DQN: 32}
CAMERA = spaces.Box(0, 255, (48, 48, 3), np.uint8)
ROBOT = spaces.Dict(camera=CAMERA, joints=spaces.Box(-1, 1, (17,)), tool=spaces.Discrete(4))
SENSORS = spaces.Dict(
    joints=spaces.Box(-1, 1, (17,)), speeds=spaces.Box(-1, 1, (17,)), tool=spaces.Discrete(4)
)


class Slideshow(gym.Env):
    """Shows the same 100 random observations in each episode."""

    def __init__(self, space):
        self.observation_space, self.action_space = space, spaces.Discrete(4)
        space.seed(0)
        self.slides = [space.sample() for _ in range(100)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.slides[0], {}

    def step(self, action):
        self.position += 1
        is_last = self.position == len(self.slides) - 1
        return self.slides[self.position], float(action == self.position % 4), is_last, False, {}


def cart_pole():
    return gym.make("CartPole-v1")


def new_model(algorithm, policy, env, policy_kwargs, device):
    if algorithm is PPO:
        options = {"n_steps": STEPS_PER_TURN[PPO]}
    else:  # As in most of a long run: learning has started, and exploration has ended.
        options = {"buffer_size": 2000, "learning_starts": 16, "exploration_initial_eps": 0.05}
    policy_kwargs = {**policy_kwargs, "net_arch": [64, 64]}
    return algorithm(policy, env, policy_kwargs=policy_kwargs, seed=0, device=device, **options)


def count_weights(model):
    return sum(weights.numel() for weights in model.policy.parameters())


def models(algorithm, make_env, policy, scaler, device):
    """Ours and the stock model. With a ``scaler`` in our policy, theirs has a ``VecNormalize``."""
    env = sb3.adapt(make_env())
    kwargs = sb3.policy_kwargs(env, scaler)
    ours = new_model(algorithm, "MultiInputPolicy", DummyVecEnv([lambda: env]), kwargs, device)

    stock_env = DummyVecEnv([make_env])
    if scaler is not None:
        stock_env = VecNormalize(stock_env, norm_reward=False)
    kwargs = {"features_extractor_kwargs": {"features_dim": 256}} if policy == "CnnPolicy" else {}
    stock = new_model(algorithm, policy, stock_env, kwargs, device)
    assert count_weights(ours) == count_weights(stock)
    return ours, stock


def cases(device):
    # The observation, its environment, the stock policy, our scaler, and the seconds to spend.
    rows = [
        ("CartPole-v1", cart_pole, "MlpPolicy", None, 5),
        ("48 x 48 camera", partial(Slideshow, CAMERA), "CnnPolicy", None, 9),
        ("Dict with a camera", partial(Slideshow, ROBOT), "MultiInputPolicy", None, 9),
        ("Dict of 3 vectors", partial(Slideshow, SENSORS), "MultiInputPolicy", None, 5),
        ("CartPole-v1, scaled", cart_pole, "MlpPolicy", "standard", 5),
    ]
    for algorithm, steps in STEPS_PER_TURN.items():
        for name, make_env, policy, scaler, seconds in rows:
            yield Race(
                f"{algorithm.__name__}, {name}",
                "VecNormalize" if scaler else policy,
                TARGET,
                partial(models, algorithm, make_env, policy, scaler, device),
                steps,
                seconds,
                callback=sb3.UpdateScalerCallback() if scaler else None,
            )
