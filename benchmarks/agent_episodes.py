"""Do exported agents repeat predict, over whole episodes of real environments?

Each model trains briefly, and then plays through its wrappers. Both formats of its agent get the
bare observations, and must give the actions that the bare environment received. Breakout needs
ale-py and OpenCV.
"""

import argparse
import importlib
import tempfile
from pathlib import Path

import gymnasium as gym
import torch
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from gym_specs import sb3
from tests.agent_helpers import Tape, assert_repeats, exported, make_lively, record

SHORT = {"n_steps": 64, "batch_size": 64, "n_epochs": 1, "seed": 0, "device": "cpu"}
REPLAY = {"buffer_size": 1000, "batch_size": 16, "seed": 0, "device": "cpu"}


def blackjack():
    env = sb3.adapt(Tape(gym.make("Blackjack-v1")))
    return DQN("MultiInputPolicy", env, **REPLAY).learn(200), 200, {}


def baby_ai():
    env = sb3.adapt(Tape(gym.make("minigrid:BabyAI-GoToRedBall-v0")), {"image": "state"})
    model = PPO("MultiInputPolicy", env, policy_kwargs=sb3.policy_kwargs(env), **SHORT)
    return model.learn(64), 256, {}


def point_maze():
    importlib.import_module("gymnasium_robotics")
    env = sb3.adapt(Tape(gym.make("PointMaze_UMaze-v3")))
    options = {"replay_buffer_class": HerReplayBuffer, "learning_starts": 310, **REPLAY}
    kwargs = {**sb3.policy_kwargs(env, "standard"), "net_arch": [64, 64]}
    model = SAC("MultiInputPolicy", env, policy_kwargs=kwargs, **options)
    return model.learn(330, sb3.UpdateScalerCallback()), 600, {}


def make_cheetah():
    return Tape(gym.make("HalfCheetah-v5"))


def half_cheetah():
    env = VecNormalize(SubprocVecEnv([make_cheetah] * 2, start_method="fork"))
    model = PPO("MlpPolicy", env, **SHORT).learn(256)
    env.training = False
    return model, 2000, {"env": make_cheetah()}


def breakout():
    game = gym.make("ale_py:ALE/Breakout-v5", frameskip=1, max_episode_steps=600)
    env = VecFrameStack(DummyVecEnv([lambda: Tape(AtariWrapper(game))]), 4)
    return PPO("CnnPolicy", env, **SHORT).learn(64), 300, {"outside": AtariWrapper}


def recurrent_cart_pole():
    algorithm = importlib.import_module("sb3_contrib").RecurrentPPO
    model = algorithm("MlpLstmPolicy", Tape(gym.make("CartPole-v1")), **SHORT).learn(64)
    for name, weights in model.policy.lstm_actor.named_parameters():
        weights.data *= 0 if name.startswith("bias") else 8  # Or it would always push one way.
    return model, 300, {}


CASES = [blackjack, baby_ai, point_maze, half_cheetah, breakout, recurrent_cart_pole]


def main():
    by_name = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(by_name)}; by default all")
    torch.set_num_threads(1)
    for name in parser.parse_args().cases or by_name:
        model, steps, options = by_name[name]()
        episodes = record(make_lively(model), steps)
        for suffix in (".pt2", ".onnx"):
            with tempfile.TemporaryDirectory() as folder:
                agent = exported(model, Path(folder, f"agent{suffix}"), **options)
            different = assert_repeats(agent, episodes)
            assert different > 1, "A policy that repeats one action proves nothing."
            print(
                f"{name}{suffix}: the same {sum(map(len, episodes))} actions ({different} "
                f"different ones), with {len(episodes) - 1} whole episodes",
                flush=True,
            )
        model.get_env().close()


if __name__ == "__main__":
    main()
