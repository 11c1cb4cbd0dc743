"""Models of ``sb3.make``: how each is set up, and what it shows after ``sb3.load``."""

import gymnasium as gym
import torch
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from gym_specs import sb3
from tests.made import made
from tests.releases import behaviour, meanings


def normalized():
    return NormalizeReward(NormalizeObservation(gym.make("Pendulum-v1")))


# The algorithm, the environment and the other arguments.
MODELS = {
    "id": ("PPO", "Pendulum-v1", {"frames": 2, "normalize_reward": True, "env_kwargs": {"g": 9}}),
    "levels": ("DQN", "Pendulum-v1", {"num_intervals": 5}),
    "wrappers": ("SAC", normalized, {}),
    "game": ("PPO", "classic/tictactoe-v3", {"self_play": {"every": 16, "keep": 2}}),
    "meanings": (
        "PPO",
        meanings.Mixed,
        {
            "tags": meanings.TAGS,
            "drop": ["order", "samples"],
            "scaler": "symlog",
            "pretrained": {"camera": torch.nn.Conv2d(3, 1, 3)},
        },
    ),
}


def trained(name):
    algorithm, env, options = MODELS[name]
    return made(algorithm, env, device="cpu", **options).learn(36)


def of_file(path, name):
    """All that it has counted, what its environment shows, and what it makes of that."""
    source = MODELS[name][1]
    model = sb3.load(path, None if isinstance(source, str) else source, "cpu")
    setup = model._setup
    counted = [layer.entry.statistics() for layer in setup.built.stack().wrappers]
    snapshots = setup.self_play.weights() if setup.self_play else []
    observations = behaviour.shown_to_model(model, 1 if name == "game" else 4)
    return {
        "steps": model.num_timesteps,
        "statistics": list(filter(None, counted)),
        "snapshots": [weights["action_net.bias"].numpy() for weights in snapshots],
        "observations": observations,
        "outputs": behaviour.of_model(model, observations),
    }
