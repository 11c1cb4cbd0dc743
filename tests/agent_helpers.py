"""Plays a model through its real wrappers, and an exported agent beside it."""

import copy
import importlib.util

import gymnasium as gym
import numpy as np
import pytest
import torch

from gym_specs import _tree, from_space, sb3
from gym_specs.agent import load_agent

HAS_ONNX = all(importlib.util.find_spec(name) for name in ("onnx", "onnxscript", "onnxruntime"))
needs_onnx = pytest.mark.skipif(not HAS_ONNX, reason="the extra onnx is not installed")
ONNX = pytest.param(".onnx", marks=needs_onnx)
both_formats = pytest.mark.parametrize("suffix", [".pt2", ONNX])


class Tape(gym.Wrapper):
    """Goes around a bare environment, and notes each observation with the action that it got."""

    def __init__(self, env, mask_of=lambda env, info: None):
        super().__init__(env)
        self.episodes, self._mask_of = [], mask_of

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        self.episodes.append([])
        self._note(observation, info)
        return observation, info

    def step(self, action):
        self.episodes[-1].append((*self._shown, copy.deepcopy(action)))
        result = self.env.step(action)
        self._note(result[0], result[4])
        return result

    def _note(self, observation, info):
        self._shown = copy.deepcopy((observation, self._mask_of(self.env, info)))


def make_lively(model, seed=0):
    """A new policy nearly ignores its input, and so would agree with any agent."""
    generator = torch.Generator().manual_seed(seed)
    for layer in model.policy.modules():
        if isinstance(layer, torch.nn.Linear):
            noise = torch.randn(layer.weight.shape, generator=generator)
            layer.weight.data = noise.to(layer.weight.device) * 1.5 / layer.in_features**0.5
    return model


def record(model, steps, masks=False):
    """The episodes of the first environment, as its ``Tape`` saw them under ``predict``."""
    env = model.get_env()
    first = len(env.get_attr("episodes", 0)[0])
    env.seed(0)
    observation, state, starts = env.reset(), None, np.ones(env.num_envs, bool)
    for _ in range(steps):
        options = {"action_masks": np.stack(env.env_method("action_masks"))} if masks else {}
        action, state = model.predict(observation, state, starts, deterministic=True, **options)
        observation, _, starts, _ = env.step(action)
    return env.get_attr("episodes", 0)[0][first:]


def assert_same_action(actual, expected, tolerance=1e-4):
    actual, expected = dict(_tree.leaves(actual)), dict(_tree.leaves(expected))
    assert actual.keys() == expected.keys()
    for path, leaf in expected.items():
        assert np.shape(actual[path]) == np.shape(leaf)
        np.testing.assert_allclose(actual[path], leaf, rtol=tolerance, atol=tolerance)


def assert_repeats(agent, episodes):
    """Returns how many different actions there were."""
    assert any(episodes)
    for episode in episodes:
        agent.reset()
        for observation, mask, action in episode:
            assert_same_action(agent(observation, mask), action)
    return len({repr(action) for episode in episodes for *_, action in episode})


def exported(model, path, *args, **options):
    sb3.export_agent(model, path, *args, **{"ignore": [Tape], **options})
    return load_agent(path)


def stacked(space, rows):
    """Values as a vector environment stacks them, but in their own dtypes."""
    spec = from_space(space)

    def stack(path, leaf):
        parts = tuple(_tree.get(row, path) for row in rows)
        return parts if leaf.dtype is None else np.stack(parts)

    return _tree.build(stack, spec)


def assert_converts(conversion, bare_env, env, bare_episodes, episodes):
    """The episodes are lists of ``(observation, mask, action)``, at both ends of a stack."""
    assert any(episodes)
    for bare, adapted in zip(bare_episodes, episodes, strict=False):
        if not adapted:
            continue
        observations, masks, received = zip(*bare, strict=True)
        shown, _, chosen = zip(*adapted, strict=True)
        mask = None if masks[0] is None else list(masks)
        encoded = conversion.encode_observations(
            stacked(bare_env.observation_space, observations), mask
        )
        assert_same_action(encoded, stacked(env.observation_space, shown))
        received = stacked(bare_env.action_space, received)
        decoded = conversion.decode_actions(np.stack(chosen), mask)
        assert_same_action(decoded, received)
        assert_same_action(
            conversion.decode_actions(conversion.encode_actions(decoded, mask), mask), received
        )
