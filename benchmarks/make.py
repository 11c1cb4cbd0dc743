"""Whole training with ``sb3.make``, beside stock SB3 with the same settings and VecNormalize."""

from functools import partial

import gymnasium as gym
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.timing import Race
from gym_specs import sb3

FEW, MANY = 8, 1024
# As in most of a long run: learning has started, and exploration has ended.
OFF_POLICY = {"buffer_size": 20_000, "learning_starts": 64}
EXPLOITING = {"exploration_initial_eps": 0.05}


def models(algorithm, env_id, device, **settings):
    ours = sb3.make(algorithm, env_id, n_envs=FEW, seed=0, device=device, **settings)
    env = VecNormalize(make_vec_env(env_id, FEW), norm_reward=isinstance(ours.env, VecNormalize))
    return ours, algorithm("MlpPolicy", env, seed=0, device=device, **settings)


def native_cart_poles(device):
    settings = {"n_steps": 16, "batch_size": 4096, "n_epochs": 4, "seed": 0, "device": device}
    env = VecNormalize(make_vec_env("CartPole-v1", MANY), norm_reward=False)
    ours = sb3.make(PPO, gym.make_vec("CartPole-v1", MANY), **settings)
    return ours, PPO("MlpPolicy", env, **settings)


def cases(device):
    # The algorithm, the environment, its settings, the steps of a turn, and the target.
    rows = [
        (PPO, "CartPole-v1", {"n_steps": 32}, 256, 1.05),
        (PPO, "Hopper-v5", {"n_steps": 32}, 256, 1.05),
        (SAC, "Pendulum-v1", OFF_POLICY, 128, 1),
        (DQN, "CartPole-v1", OFF_POLICY | EXPLOITING, 1024, 1),
    ]
    for algorithm, env_id, settings, steps, target in rows:
        name, pair = f"make: {algorithm.__name__}, 8 x {env_id}", partial(models, algorithm, env_id)
        yield Race(name, "VecNormalize", target, partial(pair, device, **settings), steps)
    name = "make: PPO, 1,024 native CartPoles"
    yield Race(name, "VecNormalize", 1.8, partial(native_cart_poles, device), 16 * MANY, seconds=20)
