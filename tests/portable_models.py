"""The models whose portable files are checked here, and run elsewhere by ``tests/runtimes.py``."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from gym_specs import sb3
from tests.action_helpers import QUICK_PPO, MaskedEnv
from tests.agent_helpers import Tape, make_lively
from tests.helpers import SpaceEnv


def _ours(bare, **options):
    env = sb3.adapt(Tape(bare, lambda _, info: info["legal"]), mask="legal", **options)
    return make_lively(PPO(sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env), **QUICK_PPO))


def masked():
    return _ours(MaskedEnv(MultiDiscrete([3, 5]), Discrete(50)))


def padded():
    return _ours(MaskedEnv(Discrete(4), Dict(jobs=Sequence(Box(0, 1, (2,))))), max_length=40)


def recurrent():
    env, options = Tape(SpaceEnv(action_space=Box(-9, 9))), {"lstm_hidden_size": 8}
    return make_lively(RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=options, **QUICK_PPO))


def normalized_frames():
    env = Tape(SpaceEnv(Box(5, 9, (3,), np.float64), Box(-0.3, 0.1, (2,), np.float64)))
    venv = VecNormalize(DummyVecEnv([lambda: env]))
    model = PPO("MlpPolicy", VecFrameStack(venv, 3), **QUICK_PPO).learn(32)
    venv.training = False
    return make_lively(model)


MODELS = [masked, recurrent, normalized_frames, padded]
