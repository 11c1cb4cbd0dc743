"""What ``sb3.make`` learns with its defaults, beside stock SB3 with and without ``VecNormalize``.

``python -m benchmarks.make_learning [RUN ...] [--setups ...] [--seeds ...]`` prints one line for
each training: the mean return of deterministic episodes, or for "entropy" the final entropy.
"""

import argparse

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from gym_specs import sb3

EPISODES = 30


class LooseBounds(gym.Env):
    """Pays for saying whether a number near 40 lies above 40. Its Box reaches up to 1e7."""

    observation_space, action_space = Box(0, 1e7, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def draw(self):
        self.number = self.np_random.normal(40, 1, 1).astype(np.float32)
        return self.number

    def step(self, action):
        reward, self.steps = float(action == (self.number[0] > 40)) / 100, self.steps + 1
        return self.draw(), reward, self.steps == 100, False, {}


class HalfIdle(gym.vector.VectorEnv):
    """Every episode is one step, and the next step only resets, so half of the rows are idle."""

    num_envs, autoreset_mode = 8, "next_step"
    single_observation_space, single_action_space = Box(-1, 1, (2,)), Box(-1, 1, (1,))
    observation_space, action_space = Box(-1, 1, (num_envs, 2)), Box(-1, 1, (num_envs, 1))

    def reset(self, *, seed=None, options=None):
        self.rng, self.has_ended = np.random.default_rng(seed), np.zeros(self.num_envs, bool)
        return self.draw(), {}

    def draw(self):
        self.seen = self.rng.uniform(-1, 1, (self.num_envs, 2)).astype(np.float32)
        return self.seen

    def step(self, actions):
        self.has_ended = ~self.has_ended
        rewards = -np.square(actions[:, 0] - self.seen[:, 0] / 2) * 10 * self.has_ended
        return self.draw(), rewards, self.has_ended, np.zeros(self.num_envs, bool), {}


# The algorithm, the environment and the steps. All other settings are SB3's defaults.
RUNS = {
    "ppo_cart_pole": (PPO, "CartPole-v1", 40_000),
    "ppo_hopper": (PPO, "Hopper-v5", 100_000),
    "sac_pendulum": (SAC, "Pendulum-v1", 8_000),
    "dqn_cart_pole": (DQN, "CartPole-v1", 60_000),
    "loose_bounds": (PPO, LooseBounds, 20_000),
}
SETUPS = ["make", "stock", "VecNormalize"]


def mean_return(run, setup, seed, steps=None):
    algorithm, env, usual_steps = RUNS[run]
    if setup == "make":
        model = sb3.make(algorithm, env, seed=seed, device="cpu").learn(steps or usual_steps)
        return sb3.evaluate(model, episodes=EPISODES, seed=seed).mean
    venv = make_vec_env(env, seed=seed)
    if setup == "VecNormalize":
        venv = VecNormalize(venv)
    model = algorithm("MlpPolicy", venv, seed=seed, device="cpu").learn(steps or usual_steps)
    venv.training = False
    return evaluate_policy(model, venv, EPISODES)[0]


def entropy_on_real_states(seed, steps=16_000):
    """SAC's target for one number is -1."""
    options = {"learning_rate": 3e-3, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}}
    model = sb3.make(SAC, HalfIdle(), seed=seed, device="cpu", **options).learn(steps)
    with torch.no_grad():
        states = model.replay_buffer.sample(8192).observations
        return -model.actor.action_log_prob(states)[1].mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=[*RUNS, "entropy"])
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=SETUPS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    torch.set_num_threads(1)
    for run in args.runs:
        for setup in ["make"] if run == "entropy" else args.setups:
            for seed in args.seeds:
                is_entropy = run == "entropy"
                figure = (
                    entropy_on_real_states(seed) if is_entropy else mean_return(run, setup, seed)
                )
                print(f"{run}, {setup}, seed {seed}: {figure:.3f}", flush=True)


if __name__ == "__main__":
    main()
