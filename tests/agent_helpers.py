"""Plays a model through its real wrappers, and an exported agent beside it."""

import copy
import importlib.util
import pickle
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch

from gym_specs import _tree, from_space, sb3
from gym_specs.agent import load_agent
from tests.helpers import run_without_torch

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


_REPLAY = """
import pickle
from pathlib import Path
import gym_specs
agent, exchange = gym_specs.load_agent(sys.argv[1]), Path(sys.argv[2])
episodes, batches = pickle.loads(exchange.read_bytes())
alone, together, state = [], [], None
for episode in episodes:
    agent.reset()
    alone.append([agent(observation, mask) for observation, mask, _ in episode])
for observations, masks in batches:
    actions, state = agent.predict(observations, state, action_masks=masks)
    together.append(actions)
exchange.write_bytes(pickle.dumps((alone, together)))
"""


def assert_repeats_without_torch(path, episodes):
    """One at a time, and with the episodes side by side as a batch, while they all last."""
    agent, episodes = load_agent(path), [episode for episode in episodes if episode]
    batches, expected = [], []
    for moments in zip(*episodes, strict=False):
        observations, masks, actions = zip(*moments, strict=True)
        masks = None if masks[0] is None else list(masks)
        batches.append((stacked(agent.observation_space, observations), masks))
        expected.append(stacked(agent.action_space, actions))
    exchange = path.with_suffix(".pkl")
    exchange.write_bytes(pickle.dumps((episodes, batches)))
    run_without_torch(_REPLAY, path, exchange)
    alone, together = pickle.loads(exchange.read_bytes())
    for actions, episode in zip(alone, episodes, strict=True):
        assert_same_action(tuple(actions), tuple(action for *_, action in episode))
    assert_same_action(tuple(together), tuple(expected))
    assert_same_action(agent.predict(batches[0][0], action_masks=batches[0][1])[0], expected[0])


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


def rewrite_manifest(path, target, change):
    if path.suffix == ".onnx":
        import onnx

        model = onnx.load(path)
        entry, _ = model.metadata_props
        del model.metadata_props[1]  # The checksum.
        entry.value = change(entry.value)
        onnx.save(model, target)
        return
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            is_manifest = name.endswith("gym_specs_agent.json")
            new.writestr(name, change(old.read(name).decode()) if is_manifest else old.read(name))
