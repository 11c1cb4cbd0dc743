"""Record a controller with Minari, and train SAC with and without those episodes in its buffer."""

import argparse
import os
import tempfile
import warnings

import gymnasium as gym
import minari
import numpy as np
import torch
from stable_baselines3 import SAC

from gym_specs import sb3

# The reward comes only at the flag, which random actions hardly ever reach.
ENV_ID = "MountainCarContinuous-v0"


def record(episodes, seed):
    """A driver who pushes the way that the car rolls, with an unsteady foot."""
    env, rng = minari.DataCollector(gym.make(ENV_ID)), np.random.default_rng(seed)
    for episode in range(episodes):
        (observation, _), is_over = env.reset(seed=seed + episode), False
        while not is_over:
            push = 0.6 * np.sign(observation[1]) + rng.normal(0, 0.5, 1)
            observation, _, terminated, truncated, _ = env.step(np.float32(push.clip(-1, 1)))
            is_over = terminated or truncated
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Minari asks for an author, an email and so on.
        return env.create_dataset("mountain-car/unsteady-v0")


def mean_return(dataset, steps, seed):
    networks = {"net_arch": [64, 64]}
    options = {"learning_rate": 1e-3, "ent_coef": 0.02, "n_steps": 10, "policy_kwargs": networks}
    model = sb3.make(SAC, ENV_ID, seed=seed, device="cpu", **options)
    if dataset is not None:
        sb3.fill_buffer(model, dataset)
    return sb3.evaluate(model.learn(steps), episodes=5, seed=seed).mean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)

    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        dataset = record(args.episodes, args.seed)
        print(f"Recorded: {np.mean([episode.rewards.sum() for episode in dataset]):.1f}")
        print(f"From an empty buffer: {mean_return(None, args.steps, args.seed):.1f}")
        print(f"From a filled buffer: {mean_return(dataset, args.steps, args.seed):.1f}")


if __name__ == "__main__":
    main()
