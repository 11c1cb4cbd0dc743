"""Many environments at once, beside SB3's own vector environments on the bare ones."""

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.timing import Case, Race, close
from gym_specs import sb3

TAXI = "Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3"
MANY, FEW, STEPS = 1024, 64, 50


def native_cart_poles():
    return gym.make_vec("CartPole-v1", MANY)


def whole_training():
    def models():
        options = {"n_steps": 16, "batch_size": 4096, "n_epochs": 4, "seed": 0, "device": "cpu"}
        env = sb3.adapt(native_cart_poles(), algorithm=PPO)
        ours = PPO("MultiInputPolicy", env, policy_kwargs=sb3.policy_kwargs(env), **options)
        return ours, PPO("MlpPolicy", make_vec_env("CartPole-v1", MANY), **options)

    return Race("PPO, 1,024 native CartPoles", "make_vec_env", 1.8, models, 16 * MANY, seconds=20)


def stepping_cart_poles():
    """Random pushes end an episode every 22 steps or so. Each contender goes on with its own."""
    actions = np.random.default_rng(0).integers(2, size=(10, MANY))

    def player(env):
        env.reset()
        return lambda: [env.step(row)[1] for row in actions]

    def agree(ours, theirs):
        close(ours[0], theirs[0])

    return Case(
        "10 steps of 1,024 native CartPoles",
        "make_vec_env",
        30,
        player(sb3.adapt(native_cart_poles(), algorithm=PPO)),
        player(make_vec_env("CartPole-v1", MANY)),
        player(native_cart_poles()),
        agree,
    )


def replayer(env, actions):
    """A function that plays the same steps from the same seed, and gives their rewards."""

    def replay():
        if isinstance(env, SyncVectorEnv):
            env.reset(seed=0)
        else:
            env.seed(0)
            env.reset()
        return np.array([env.step(row)[1] for row in actions])

    return replay


def taxi():
    return gym.make(TAXI)


def masked_taxis():
    def batch():
        return SyncVectorEnv([taxi] * FEW, autoreset_mode=AutoresetMode.SAME_STEP)

    recorder, rng, actions = batch(), np.random.default_rng(0), []
    info = recorder.reset(seed=0)[1]
    for _ in range(STEPS):
        actions.append((rng.random((FEW, 6)) * info["action_mask"]).argmax(1))
        info = recorder.step(actions[-1])[4]
    bare = replayer(DummyVecEnv([taxi] * FEW), actions)
    together = sb3.adapt(batch(), mask="action_mask")
    apart = DummyVecEnv([lambda: sb3.adapt(taxi(), mask="action_mask")] * FEW)
    return [
        Case(
            f"{STEPS} steps of 64 masked Taxis, as a batch",
            "DummyVecEnv",
            0.7,
            replayer(together, actions),
            bare,
            replayer(batch(), actions),
        ),
        Case(
            f"{STEPS} steps of 64 masked Taxis, each",
            "DummyVecEnv",
            0.6,
            replayer(apart, actions),
            bare,
            bare,
        ),
    ]


def pendulums():
    def pendulum():
        return gym.make("Pendulum-v1")

    ours = DummyVecEnv([lambda: sb3.adapt(pendulum(), algorithm=DQN, num_intervals=5)] * FEW)
    levels = np.random.default_rng(0).integers(5, size=(STEPS, FEW))
    bare = replayer(DummyVecEnv([pendulum] * FEW), np.float32(levels - 2)[..., None])
    name = f"{STEPS} steps of 64 Pendulums for DQN, each"
    return Case(name, "DummyVecEnv", 0.8, replayer(ours, levels), bare, bare)


def cases(device):
    return [stepping_cart_poles(), *masked_taxis(), pendulums(), whole_training()]
