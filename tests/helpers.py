"""Small real environments, and exact comparisons."""

import inspect
import os
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

ROOT = Path(__file__).parent.parent
# With STAND_IN=1, the tests marked "cuda" run on the device of stand_in.py.
ACCELERATOR = "fake" if os.environ.get("STAND_IN") else "cuda"
NEW_GYMNASIUM = "dtype" in inspect.signature(spaces.Discrete).parameters
needs_autoreset_modes = pytest.mark.skipif(
    not hasattr(gym.vector, "AutoresetMode"), reason="this Gymnasium has next-step autoreset only"
)


class SpaceEnv(gym.Env):
    """Samples its observation space, and records what it is asked to do."""

    def __init__(self, observation_space=None, action_space=None, length=5):
        self.observation_space = (
            spaces.Box(-1, 1, (2,)) if observation_space is None else observation_space
        )
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.length, self.actions, self.observations = length, [], []

    def _observe(self):
        self.observations.append(self.observation_space.sample())
        return self.observations[-1]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        assert action in self.action_space, action
        self.actions.append(action)
        self.steps += 1
        return self._observe(), self.np_random.random(), self.steps >= self.length, False, {}


def acting(space):
    return SpaceEnv(action_space=space)


def assert_same(actual, expected):
    """Equal in nesting, key order, type, dtype, shape and bits."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()))
    elif isinstance(expected, (list, tuple)):
        for a, b in zip(actual, expected, strict=True):
            assert_same(a, b)
    elif isinstance(expected, (torch.Tensor, np.ndarray)):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tolist() == expected.tolist()
    else:
        assert actual == expected


def fields(space):
    """All that defines a space. Its own == is approximate and ignores key order."""
    if isinstance(space, (dict, list, tuple)):
        items = space.items() if isinstance(space, dict) else enumerate(space)
        return [(key, fields(item)) for key, item in items]
    if isinstance(space, (np.ndarray, np.generic)):
        return space.dtype, space.shape, space.tolist()
    if not isinstance(space, gym.Space):
        return space
    ignored = {"_np_random", "_gym_specs", "low_repr", "high_repr"}
    state = {key: value for key, value in sorted(vars(space).items()) if key not in ignored}
    return type(space), fields(state)


def record_minari(env, name="test/data-v0", steps=60):
    import minari

    env = minari.DataCollector(env)
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(steps):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It asks for an author, an email and so on.
        return env.create_dataset(name)


def run_python(*args, cwd=ROOT, **options):
    result = subprocess.run(
        [sys.executable, *map(str, args)], cwd=cwd, capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_without_torch(script, *args, **options):
    """In a process that can import nothing heavy but NumPy, Gymnasium and onnxruntime."""
    blocked = ["torch", "stable_baselines3", "rich", "onnx", "onnxscript"]
    blocking = f"import sys; sys.modules.update(dict.fromkeys({blocked}))\n"
    return run_python("-c", blocking + script, *args, **options)
