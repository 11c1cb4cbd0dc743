"""Fit a scaler on a Minari dataset with Dict observations, save it, and serve it in a new process.

Needs minari[create,hdf5] and gymnasium-robotics.
"""

import argparse
import multiprocessing
import os
import tempfile
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np

from gym_specs import load_scaler, scaler_for


def record(steps):
    import minari

    warnings.filterwarnings("ignore", module="minari")  # It asks for an author and so on.
    env = minari.DataCollector(gym.make("gymnasium_robotics:PointMaze_UMaze-v3"))
    env.action_space.seed(0)
    env.reset(seed=0)
    for step in range(steps):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset(seed=step)
    return env.create_dataset("pointmaze/random-v0")


def serve(path, observations):
    """All that a server needs: the file. No environment, and no dataset."""
    return load_scaler(path).transform_numpy(observations)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        dataset, path = record(parser.parse_args().steps), Path(folder, "scaler.json")
        scaler = scaler_for(dataset.observation_space).fit(dataset, progress=True)
        scaler.save(path)
        observations = dataset[0].observations
        with multiprocessing.get_context("spawn").Pool(1) as server:
            served = server.apply(serve, (path, observations))
    print(scaler)
    expected = scaler.transform_numpy(observations)
    print("Identical:", all(np.array_equal(served[key], expected[key]) for key in expected))


if __name__ == "__main__":
    main()
