"""Whole PPO training on 11 levels for each joint. The floor is Gaussian PPO on the bare Box."""

import gymnasium as gym
from stable_baselines3 import PPO

from benchmarks.timing import Case
from gym_specs import sb3

# All else is SB3's default. The work for each step does not depend on the length of a rollout.
STEPS = 128


def trainer(policy, env):
    model = PPO(policy, env, n_steps=STEPS, seed=0, device="cpu")
    return lambda: model.learn(STEPS, reset_num_timesteps=False).num_timesteps


def whole_training(env_id, target):
    def with_levels():
        return sb3.adapt(gym.make(env_id), algorithm=sb3.FactorizedDQN, num_intervals=11)

    return Case(
        f"PPO with SpecPolicy, {STEPS} steps of {env_id}",
        "SB3",
        target,
        trainer(sb3.SpecPolicy, with_levels()),
        trainer("MlpPolicy", with_levels()),
        trainer("MlpPolicy", gym.make(env_id)),
    )


def cases(device):
    return [whole_training("HalfCheetah-v5", 2.5), whole_training("Humanoid-v5", None)]
