"""Pendulum returns for each sampler, with the quickstart's settings, and the picture of the levels.

Run it as `python -m benchmarks.samplers returns` or `python -m benchmarks.samplers picture`.
"""

import argparse

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN

from examples.quickstart import EPISODES, SETTINGS
from gym_specs import ActionDiscretizer, DiscretizeAction, ScaleObservation


def make_env(sampler):
    return ScaleObservation(DiscretizeAction(gym.make("Pendulum-v1"), 5, sampler=sampler), "auto")


def mean_return(model, env, seed):
    env.reset(seed=1000 + seed)
    total = 0.0
    for _ in range(EPISODES):
        observation, is_over = env.reset()[0], False
        while not is_over:
            action = model.predict(observation, deterministic=True)[0]
            observation, reward, terminated, truncated, _ = env.step(action)
            total, is_over = total + reward, terminated or truncated
    return total / EPISODES


def returns(steps=20_000, seeds=5):
    torch.set_num_threads(1)
    for sampler in ("median", "linspace", "mu_law"):
        results = []
        for seed in range(seeds):
            model = DQN("MlpPolicy", make_env(sampler), seed=seed, **SETTINGS).learn(steps)
            results.append(mean_return(model, make_env(sampler), seed))
        each = " ".join(f"{result:.0f}" for result in results)
        print(f"{sampler}: {each}, mean {np.mean(results):.0f}", flush=True)


def picture(file="docs/levels.png"):
    from matplotlib import pyplot

    names = ["median", "low", "high", "linspace", "mu_law"]
    figure, panel = pyplot.subplots(figsize=(7, 2.6), layout="constrained")
    for name in names:
        (levels,) = ActionDiscretizer(gym.spaces.Box(-2, 2), 5, sampler=name).levels
        panel.plot(levels, [name] * len(levels), "o", color="tab:blue", markersize=6)
    for bound in (-2, 2):
        panel.axvline(bound, color="0.5", linestyle="--", zorder=0)
    panel.set(
        xlabel="torque", title="Five levels on Pendulum's [-2, 2]", ylim=(len(names) - 0.5, -0.5)
    )
    figure.savefig(file, dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["returns", "picture"])
    {"returns": returns, "picture": picture}[parser.parse_args().job]()
