"""Whole steps. The floor is the bare environment."""

import gymnasium as gym
import numpy as np

import gym_specs
from benchmarks.timing import Case


def stepper(env, action):
    env.reset(seed=0)
    return lambda: env.step(action)[1]  # Only rewards compare, as the observations are scaled.


def whole_step(env_id):
    def make():
        return gym.make(env_id, max_episode_steps=-1)

    ours = gym_specs.ScaleObservation(gym_specs.DiscretizeAction(make(), 5), "standard")
    peer = gym.wrappers.NormalizeObservation(gym.wrappers.DiscretizeAction(make(), 5))
    index = np.int64(3)
    action = ours.get_wrapper_attr("discretizer").decode(index)
    return Case(
        f"env.step, {env_id}",
        "Gymnasium",
        None,
        stepper(ours, index),
        stepper(peer, index),
        stepper(make(), action),
    )


def cases(device):
    return [whole_step("Pendulum-v1"), whole_step("HalfCheetah-v5")]
