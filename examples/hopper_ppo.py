"""PPO on Hopper-v5, choosing one of 7 levels for each joint. Needs gymnasium[mujoco]."""

import argparse

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from gym_specs import sb3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100_000)
steps = parser.parse_args().steps

env = gym.make(
    "gym_specs/DiscreteHopper-v5", num_intervals=7, sampler="linspace", multidiscrete=True
)
print(env.action_space)
kwargs = sb3.policy_kwargs(env, scaler="auto")
model = PPO("MultiInputPolicy", env, n_steps=min(steps, 2048), policy_kwargs=kwargs, seed=0)
model.learn(steps, callback=sb3.UpdateScalerCallback())
print(f"Mean return: {evaluate_policy(model, model.get_env(), 5)[0]:.1f}")
