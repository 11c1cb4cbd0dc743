from functools import partial

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import preprocess_obs

import gym_specs
from benchmarks.timing import Case

LEAVES = {
    "MultiDiscrete": spaces.MultiDiscrete([10] * 20),
    "image": spaces.Box(0, 255, (4, 84, 84), np.uint8),
    "Discrete": spaces.Discrete(16),
    "Box": spaces.Box(-1, 1, (17,)),
}
MODULE_TARGETS = {"MultiDiscrete": 4, "image": 1.3, "Discrete": 1, "Box": 1, "Dict": 1}
# The function also checks that the space is unchanged. By leaf and batch size:
FUNCTION_TARGETS = {
    ("MultiDiscrete", 1): 8,
    ("image", 1): 1.2,
    ("Discrete", 1): 1,
    ("Box", 1): 0.6,
    ("MultiDiscrete", 256): 1,
    ("image", 256): 1,
}


def bare_functions(device):
    eye, wider_eye = torch.eye(10, device=device), torch.eye(16, device=device)
    leaves = {
        "MultiDiscrete": lambda x: torch.embedding(eye, x).flatten(1),
        "image": lambda x: x.float().div_(255),
        "Discrete": lambda x: torch.embedding(wider_eye, x),
        "Box": lambda x: x.float(),
    }
    return {**leaves, "Dict": lambda x: {key: fn(x[key]) for key, fn in leaves.items()}}


def cases(device):
    floors = bare_functions(device)
    for is_planned in (True, False):
        for name, space in {**LEAVES, "Dict": spaces.Dict(LEAVES)}.items():
            for batch in (1, 256):
                obs = gym_specs.from_space(space).to(device).rand((batch,))
                if is_planned:
                    label, target = "Preprocessor", MODULE_TARGETS[name]
                    ours = partial(gym_specs.Preprocessor(space).forward, obs)
                else:
                    label, target = "preprocess_obs", FUNCTION_TARGETS.get((name, batch))
                    ours = partial(gym_specs.preprocess_obs, obs, space)
                peer, floor = partial(preprocess_obs, obs, space), partial(floors[name], obs)
                yield Case(f"{label}, {name}, batch {batch}", "SB3", target, ours, peer, floor)
