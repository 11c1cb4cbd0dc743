"""Schedule the job shop ta01 of JSSEnv by scoring the row of each job. It needs ``JSSEnv``.

--flat trains on the same observation and mask without selects=, for comparison.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import JSSEnv
import torch
from JSSEnv.envs import JssEnv
from stable_baselines3 import PPO

from gym_specs import sb3

INSTANCE = Path(JSSEnv.__file__).parent / "envs" / "instances" / "ta01"
OPTIONS = {"n_envs": 4, "n_steps": 256, "batch_size": 256, "n_epochs": 4, "learning_rate": 1e-3}


class JobShop(gym.Wrapper):
    """Gives JSSEnv the reset of Gymnasium, and notes when each schedule was done."""

    def __init__(self):
        super().__init__(JssEnv({"instance_path": INSTANCE}))
        self.makespans = []

    def reset(self, *, seed=None, options=None):
        return self.env.reset(), {}

    def step(self, action):
        result = self.env.step(action)
        if result[2]:
            self.makespans.append(self.env.last_time_step)
        return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=25_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--flat", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    # There is an option for each of the 15 rows, and a last one for waiting. make finds the mask.
    selects = None if args.flat else "real_obs"
    model = sb3.make(PPO, JobShop, selects=selects, seed=args.seed, **OPTIONS).learn(args.steps)
    shop = JobShop()
    sb3.evaluate(model, shop, episodes=1)
    best = min(min(own) for own in model.get_env().get_attr("makespans"))
    print(f"Makespan: {shop.makespans[0]}. The best in training: {best}.")


if __name__ == "__main__":
    main()
