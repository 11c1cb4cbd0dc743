"""Fit scalers for observations and actions on a Minari dataset, train with them, and export.

The agent in the file takes Pendulum's own observations and gives torques.
Needs minari[create,hdf5].
"""

import argparse
import os
import tempfile
import warnings
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
from stable_baselines3 import SAC

from gym_specs import ScaleAction, load_agent, sb3, scaler_for


def record(steps):
    """A dataset of an operator who swings the pendulum up, and never uses the full torque."""
    warnings.filterwarnings("ignore", module="minari")  # It asks for an author and so on.
    env, rng = minari.DataCollector(gym.make("Pendulum-v1")), np.random.default_rng(0)
    observation, _ = env.reset(seed=0)
    for step in range(steps):
        torque = np.sign(observation[2:]) * rng.uniform(0, 1.8)
        observation, _, terminated, truncated, _ = env.step(torque.astype(np.float32))
        if terminated or truncated:
            observation, _ = env.reset(seed=step)
    return env.create_dataset("pendulum/operator-v0")


def play(agent, episodes):
    """The mean return and the largest torque on the bare environment."""
    env, total, largest = gym.make("Pendulum-v1"), 0.0, 0.0
    for episode in range(episodes):
        observation, _ = env.reset(seed=episode)
        truncated = False
        while not truncated:
            torque = agent(observation)
            observation, reward, _, truncated, _ = env.step(torque)
            total, largest = total + reward, max(largest, abs(torque.item()))
    return total / episodes, largest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8000, help="of training")
    parser.add_argument("--episodes", type=int, default=10, help="of evaluation")
    parser.add_argument("--out", type=Path, default=Path("pendulum.pt2"))
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        dataset = record(1000)
        observations = scaler_for(dataset.observation_space, "standard").fit(dataset)
        actions = scaler_for(dataset.action_space, "quantile").fit(dataset, field="actions")

    env = ScaleAction(gym.make("Pendulum-v1"), actions)
    print(f"The policy's 1 is a torque of {env.action(np.ones(1)).item():.2f}")
    options = {**sb3.policy_kwargs(env, observations), "net_arch": [64, 64]}
    model = SAC("MultiInputPolicy", env, 3e-3, batch_size=128, policy_kwargs=options, seed=0)
    sb3.export_agent(model.learn(args.steps), args.out)

    mean_return, largest = play(load_agent(args.out), args.episodes)
    print(f"The agent's largest torque is {largest:.2f}")
    print(f"Mean return: {mean_return:.0f}")


if __name__ == "__main__":
    main()
