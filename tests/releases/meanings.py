"""An environment with ids, angles, gaps, an image and an order, and an agent with a tokenizer."""

import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Sequence, Text

from gym_specs import sb3
from tests.made import made

ORDERS = ["go left", "go right", "stop", "stop go left"]
TAGS = {"heading": "angle", "lab": "nullable", "samples": "nullable"}


class Mixed(gym.Env):
    """What it shows follows from the number of the step."""

    action_space = Box(-1, 1, (1,))

    def __init__(self):
        self.observation_space = Dict(
            product=Discrete(1100),
            heading=Box(-9, 9, (1,)),
            lab=Box(-np.inf, np.inf, (2,)),
            samples=Sequence(Box(0, 9, (1,)), stack=True),
            camera=Box(0, 255, (4, 5, 3), np.uint8),
            order=Text(12, charset="abcdefghijklmnopqrstuvwxyz "),
        )

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return shown(0), {}

    def step(self, action):
        self.steps += 1
        return shown(self.steps), float(action[0]), self.steps == 8, False, {}


def shown(step):
    return {
        "product": 130 * step,
        "heading": np.float32([step]),
        "lab": np.float32([10**step, np.nan if step % 2 else -step]),
        "samples": np.float32([[step], [np.nan]]),
        "camera": (np.arange(60) * step).astype(np.uint8).reshape(4, 5, 3),
        "order": ORDERS[step % len(ORDERS)],
    }


def save_sentence_model(folder, width):
    """A tiny one that was never trained."""
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "go", "left", "right", "stop"]
    sizes = {"hidden_size": width, "num_attention_heads": 1, "intermediate_size": width}
    config = transformers.BertConfig(
        vocab_size=len(words), num_hidden_layers=1, max_position_embeddings=16, **sizes
    )
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)


def export_with_tokenizer(path):
    with tempfile.TemporaryDirectory() as folder:
        save_sentence_model(folder, width=4)
        options = {"tags": TAGS, "drop": "camera", "max_length": 2}
        model = made("PPO", Mixed, pretrained={"order": Path(folder)}, **options)
    sb3.export_agent(model.learn(36), path)


def of_agent(agent):
    """Its actions where only the order changes, and then where all does."""
    observations = [{**shown(1), "order": order} for order in ORDERS] + [shown(2), shown(3)]
    return [1000 * agent(observation) for observation in observations]
