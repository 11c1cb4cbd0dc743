"""Train stock SB3 on environments that it refuses or misreads, with one adapt call each.

Needs minigrid, or gymnasium-robotics. FrankaKitchen-v1 needs mujoco 3.3.7.
"""

import argparse

import gymnasium as gym
import torch
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from gym_specs import sb3

GRID = {"image": "state"}  # The "image" holds the codes of objects, not colours.
ON_POLICY = {"n_steps": 128, "n_epochs": 4, "learning_rate": 1e-3}
HER = {"replay_buffer_class": HerReplayBuffer, "buffer_size": 100_000, "learning_starts": 1300}
# The id, its tags, the algorithm, its options, and the steps of a long run.
RUNS = {
    "minigrid": ("minigrid:MiniGrid-Empty-5x5-v0", GRID, PPO, ON_POLICY, 12_000),
    "babyai": ("minigrid:BabyAI-GoToRedBall-v0", GRID, PPO, ON_POLICY, 100_000),
    "blackjack": ("Blackjack-v1", None, PPO, ON_POLICY, 50_000),
    "pointmaze": ("gymnasium_robotics:PointMaze_UMaze-v3", None, SAC, HER, 30_000),
    "kitchen": ("gymnasium_robotics:FrankaKitchen-v1", None, PPO, ON_POLICY, 10_000),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", choices=RUNS)
parser.add_argument("--steps", type=int)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--episodes", type=int, default=20)
args = parser.parse_args()
env_id, tags, algorithm, options, steps = RUNS[args.run]
torch.set_num_threads(1)

envs = DummyVecEnv([lambda: Monitor(sb3.adapt(gym.make(env_id), tags))] * 4)
kwargs = sb3.policy_kwargs(envs, scaler=None if tags else "auto")
model = algorithm("MultiInputPolicy", envs, policy_kwargs=kwargs, seed=args.seed, **options)
print(f"Mean return before: {evaluate_policy(model, envs, args.episodes)[0]:.3f}")
model.learn(args.steps or steps, callback=None if tags else sb3.UpdateScalerCallback())
print(f"Mean return after: {evaluate_policy(model, envs, args.episodes)[0]:.3f}")
