"""Record a Minari dataset, fit samplers to its actions, and compare their reconstruction errors.

Needs minari[create,hdf5] and the extra gym-specs[kmeans].
"""

import argparse
import os
import tempfile
import warnings

import gymnasium as gym
import minari
import numpy as np

from gym_specs import ActionDiscretizer, KMeansSampler, QuantileSampler

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=5000)
steps = parser.parse_args().steps
warnings.filterwarnings("ignore", module="minari")  # It asks for an author, an email and so on.

with tempfile.TemporaryDirectory() as folder:
    os.environ["MINARI_DATASETS_PATH"] = folder
    env = minari.DataCollector(gym.make("Pendulum-v1"))
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        brake = np.clip(-0.2 * observation[2:], -2, 2)  # Mostly small torques.
        observation, _, terminated, truncated, _ = env.step(brake)
        if terminated or truncated:
            observation, _ = env.reset(seed=int(env.np_random.integers(2**31)))
    dataset = env.create_dataset("pendulum/braking-v0")

    actions = np.concatenate([episode.actions for episode in dataset.iterate_episodes()])
    samplers = {
        "linspace": "linspace",
        "quantile": QuantileSampler(dataset),
        "k-means": KMeansSampler(dataset),
    }
    for name, sampler in samplers.items():
        discretizer = ActionDiscretizer(dataset.action_space, 7, sampler=sampler)
        error = discretizer.decode(discretizer.encode(actions)) - actions
        print(f"{name:9} RMS error {np.sqrt(np.mean(error**2)):.4f}")
