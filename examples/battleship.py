"""Play POPGym's Battleship with a memory, and never shoot a cell twice. It needs ``popgym``.

The action is a row and a column. No mask for each of the two can forbid one cell, and a table can.
"""

import argparse

import gymnasium as gym
import numpy as np
import torch
from popgym.envs.battleship import BattleshipEasy

from gym_specs import sb3

OPTIONS = {"n_envs": 8, "n_steps": 64, "batch_size": 256, "n_epochs": 4, "learning_rate": 2e-3}


class Battleship(gym.Wrapper):
    """Shows the last shot beside its result, and offers the cells that are left as a table."""

    def __init__(self):
        super().__init__(BattleshipEasy())
        self.observation_space = gym.spaces.Dict(
            has_hit=self.env.observation_space, shot=self.env.action_space
        )

    def open_cells(self):
        return self.env.guesses == 0

    def reset(self, **options):
        has_hit, info = self.env.reset(**options)
        return {"has_hit": has_hit, "shot": np.zeros(2, int)}, info

    def step(self, action):
        assert self.open_cells()[tuple(action)], "This cell has been shot at."
        has_hit, *rest = self.env.step(action)
        return {"has_hit": has_hit, "shot": action}, *rest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)
    memory = {"lstm_hidden_size": 64}
    options = {"gamma": 0.7, "policy_kwargs": memory, "seed": args.seed, **OPTIONS}
    model = sb3.make("RecurrentPPO", Battleship, mask="open_cells", depends="all", **options)
    for name, steps in (("Before", 0), ("After", args.steps)):
        result = sb3.evaluate(model.learn(steps), episodes=args.episodes, deterministic=steps > 0)
        print(
            f"{name}: {result.mean:.3f} +- {result.error:.3f}, in {result.lengths.mean():.1f} shots"
        )


if __name__ == "__main__":
    main()
