"""The trainings that `python -m benchmarks.learning` compares. Rivals share their settings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import gymnasium as gym
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from gym_specs import sb3

PPO_SETTINGS = {"n_steps": 256, "batch_size": 256}
TAXI_SETTINGS = {"n_steps": 64, "n_epochs": 4, "learning_rate": 1e-3}
Q_SETTINGS = {
    "learning_rate": 5e-4,
    "batch_size": 128,
    "learning_starts": 2000,
    "train_freq": 1,
    "n_steps": 3,
    "target_update_interval": 250,
    "exploration_fraction": 0.1,
    "exploration_final_eps": 0.05,
    "buffer_size": 100_000,
}


@dataclass(frozen=True)
class Contender:
    """One way to learn one task: ``make_model(env, seed=...)`` on copies of ``make_env()``."""

    task: str
    name: str
    label: str
    make_env: Callable
    make_model: Callable
    steps: int
    seeds: int
    copies: int = 1
    normalize: bool = False
    episodes: int = 10

    def vector_env(self, copies, seed, training):
        env = make_vec_env(self.make_env, copies, seed)
        return VecNormalize(env, training=training, norm_reward=training) if self.normalize else env


def platform():
    return sb3.adapt(gym.make("gym_platform:Platform-v0", disable_env_checker=True), drop=[1])


def taxi(**options):
    return sb3.adapt(gym.make("Taxi-v4"), **options)


def cheetah(algorithm):
    return sb3.adapt(gym.make("HalfCheetah-v5"), algorithm=algorithm, num_intervals=3)


def factorized_cheetah():
    return cheetah(sb3.FactorizedDQN)


def humanoid_with_levels():
    return sb3.adapt(gym.make("Humanoid-v5"), algorithm=sb3.FactorizedDQN, num_intervals=11)


def spec_ppo(env, seed, ordinal=False, **settings):
    options = {"ordinal": ordinal}
    return PPO(sb3.SpecPolicy, env, policy_kwargs=options, seed=seed, **PPO_SETTINGS | settings)


def stock_ppo(policy, env, seed, **settings):
    return PPO(policy, env, seed=seed, **PPO_SETTINGS | settings)


def maskable_ppo(env, seed, **settings):
    from sb3_contrib import MaskablePPO

    options = sb3.policy_kwargs(env)  # So that the mask is no feature here either.
    return MaskablePPO(
        "MultiInputPolicy", env, policy_kwargs=options, seed=seed, **PPO_SETTINGS | settings
    )


def q_learner(algorithm, env, seed):
    options = {"net_arch": [256, 256]}
    return algorithm("MlpPolicy", env, policy_kwargs=options, seed=seed, **Q_SETTINGS)


def factorized_dqn(env, seed):
    return q_learner(sb3.FactorizedDQN, env, seed)


on_platform = partial(
    Contender, "Platform-v0", steps=60_000, seeds=3, copies=8, normalize=True, episodes=50
)
on_taxi = partial(Contender, "Taxi-v4", steps=300_000, seeds=3, copies=32, episodes=100)
on_cheetah = partial(Contender, "HalfCheetah-v5", steps=100_000, seeds=1, episodes=5)
on_humanoid = partial(
    Contender, "Humanoid-v5", steps=500_000, seeds=1, copies=8, normalize=True, episodes=20
)
masked_taxi = partial(taxi, mask="action_mask")

CONTENDERS = [
    on_platform(
        "platform-spec", "PPO with SpecPolicy", platform, partial(spec_ppo, learning_rate=1e-3)
    ),
    on_platform(
        "platform-stock",
        "stock PPO on the score Box",
        platform,
        partial(stock_ppo, "MultiInputPolicy", learning_rate=1e-3),
    ),
    on_taxi(
        "taxi-spec", "SpecPolicy with the mask", masked_taxi, partial(spec_ppo, **TAXI_SETTINGS)
    ),
    on_taxi("taxi-unmasked", "SpecPolicy without it", taxi, partial(spec_ppo, **TAXI_SETTINGS)),
    on_taxi("taxi-maskable", "MaskablePPO", masked_taxi, partial(maskable_ppo, **TAXI_SETTINGS)),
    on_cheetah("cheetah-factorized", "FactorizedDQN, 3 levels", factorized_cheetah, factorized_dqn),
    on_cheetah(
        "cheetah-dqn",
        "DQN, 729 actions",
        partial(cheetah, DQN),
        partial(q_learner, DQN),
        steps=50_000,
    ),
    on_cheetah(
        "cheetah-sac",
        "SAC",
        partial(gym.make, "HalfCheetah-v5"),
        partial(SAC, "MlpPolicy"),
        steps=50_000,
    ),
    on_humanoid(
        "humanoid-ordinal",
        "SpecPolicy, 11 ordinal levels",
        humanoid_with_levels,
        partial(spec_ppo, ordinal=True),
    ),
    on_humanoid(
        "humanoid-gaussian",
        "Gaussian PPO",
        partial(gym.make, "Humanoid-v5"),
        partial(stock_ppo, "MlpPolicy"),
    ),
]
