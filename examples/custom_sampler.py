"""A sampler of your own, as a function and as a subclass. Both are finer near zero torque."""

import gymnasium as gym
import numpy as np

from gym_specs import DiscretizeAction, Sampler, register_sampler


def cubic(n):
    return (np.linspace(-1, 1, n) ** 3 + 1) / 2


class Cubic(Sampler):
    def custom_arange(self, n):
        return cubic(n)


register_sampler("cubic", cubic)

for sampler in (cubic, Cubic(), "cubic"):
    env = DiscretizeAction(gym.make("Pendulum-v1"), 5, sampler=sampler)
    print(
        env.discretizer.levels[0], "recorded as", env.spec.additional_wrappers[0].kwargs["sampler"]
    )
