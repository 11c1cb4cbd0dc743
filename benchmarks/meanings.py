"""Whole PPO with ``pretrained=`` and with the tag "id", beside what one would write without them.

It fetches two models, and with ResNet-50 takes minutes.
"""

from functools import partial

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from torch import nn
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from benchmarks.timing import Race
from gym_specs import sb3

RESNET, MINILM = "microsoft/resnet-50", "sentence-transformers/all-MiniLM-L6-v2"
BABY_AI = "minigrid:BabyAI-GoToLocal-v0"
ENVS, EPOCHS = 8, 10
# The longest order of that environment has 7.
TOKENS = 8


class Noise(gym.Env):
    """Its observations cost nearly nothing, and no image comes twice, so no cache helps."""

    action_space = Discrete(4)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def draw(self):
        space = self.observation_space
        options = space.n if isinstance(space, Discrete) else 256
        return self.np_random.integers(options, size=space.shape, dtype=space.dtype)[()]

    def step(self, action):
        self.steps += 1
        return self.draw(), float(action == 0), self.steps == 100, False, {}


class FrozenResNet(nn.Module):
    """The model as an encoder, with its resizing and normalizing written by hand."""

    def __init__(self, spec):
        super().__init__()
        self.model = AutoModel.from_pretrained(RESNET).requires_grad_(False).eval()
        self.mean = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
        self.std = torch.tensor([0.229, 0.224, 0.225])[:, None, None]

    def forward(self, images):
        images = functional.interpolate(images, 256, mode="bicubic")[..., 16:240, 16:240]
        return self.model((images - self.mean) / self.std).pooler_output.flatten(1)


class FrozenMiniLM(nn.Module):
    """The model as an encoder of its own tokens."""

    def __init__(self, spec):
        super().__init__()
        self.model = AutoModel.from_pretrained(MINILM).requires_grad_(False).eval()

    def forward(self, tokens):
        is_token = tokens > 0
        states = self.model(tokens, is_token.long()).last_hidden_state
        return functional.normalize((states * is_token[..., None]).sum(1))


def with_tokens(tokenizer):
    env = gym.make(BABY_AI)
    tokens = Box(0, len(tokenizer), (TOKENS,), np.int64)

    def tokenize(observation):
        ids = tokenizer(observation["mission"], padding="max_length", max_length=TOKENS).input_ids
        return {**observation, "mission": np.array(ids)}

    space = gym.spaces.Dict({**env.observation_space, "mission": tokens})
    return gym.wrappers.TransformObservation(env, tokenize, space)


def cameras(**settings):
    env = partial(Noise, Box(0, 255, (96, 96, 3), np.uint8))
    ours = sb3.make(PPO, env, n_envs=ENVS, pretrained={"pixels": RESNET}, **settings)
    return ours, sb3.make(PPO, env, n_envs=ENVS, encoders={"pixels": FrozenResNet}, **settings)


def orders(**settings):
    make, tags = partial(sb3.make, PPO, n_envs=ENVS, **settings), {"image": "state"}
    ours = make(BABY_AI, tags=tags, pretrained={"mission": MINILM})
    env = partial(with_tokens, AutoTokenizer.from_pretrained(MINILM))
    return ours, make(env, tags={**tags, "mission": "text"}, encoders={"mission": FrozenMiniLM})


def products(**settings):
    env = partial(Noise, Discrete(50_000))
    stock = PPO("MlpPolicy", make_vec_env(env, ENVS), **settings)
    return sb3.make(PPO, env, n_envs=ENVS, **settings), stock


def cases(device):
    # The name, the two models, the peer, the steps of each environment in a rollout, the target.
    rows = [
        ("8 cameras, ResNet-50", cameras, "encoders=", 2, 8),
        ("BabyAI, MiniLM", orders, "encoders=", 32, 15),
        ("Discrete(50000)", products, "MlpPolicy", 32, 5),
    ]
    for name, models, peer_name, n_steps, target in rows:
        steps = ENVS * n_steps
        settings = {"n_steps": n_steps, "batch_size": min(steps, 64), "n_epochs": EPOCHS}
        pair = partial(models, seed=0, device=device, **settings)
        yield Race(f"PPO, {name}", peer_name, target, pair, steps, seconds=10)
