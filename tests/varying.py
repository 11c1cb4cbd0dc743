"""Spaces and values whose size varies."""

import itertools

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from hypothesis import strategies as st
from stable_baselines3 import PPO

import gym_specs as gs
from gym_specs import _tree, sb3
from gym_specs._cli._watch import SizesSeen
from gym_specs.specs._variable import varies
from tests.helpers import SpaceEnv
from tests.strategies import nested_spaces

ROW = spaces.Box(-100, 100, (2,))
JOBS = spaces.Sequence(ROW)
GRAPH = spaces.Graph(ROW, spaces.Box(-100, 100, (1,)))

_PICTURES = [spaces.Box(0, 255, shape, np.uint8) for shape in [(3, 4), (4, 5, 3)]]
varying_spaces = st.one_of(
    nested_spaces.filter(
        lambda space: any(varies(leaf) for _, leaf in _tree.leaves(gs.from_space(space)))
    ),
    nested_spaces.map(spaces.Sequence),
    st.sampled_from([spaces.Sequence(_PICTURES[0]), spaces.OneOf(_PICTURES)]),
)


def graph_of(nodes, links=None, edges=None):
    nodes = np.array(nodes, np.float32)
    if links is None:
        return spaces.GraphInstance(nodes, None, None)
    edges = np.ones((len(links), 1)) if edges is None else edges
    return spaces.GraphInstance(nodes, np.array(edges, np.float32), np.array(links))


class Replay(SpaceEnv):
    """Shows the given observations in turn."""

    def __init__(self, space, values, action_space=None):
        super().__init__(space, action_space)
        self.values = itertools.cycle(values)

    def _observe(self):
        return next(self.values)


def small_ppo(env, scaler=None, policy="MultiInputPolicy", **options):
    kwargs = {**sb3.policy_kwargs(env, scaler, **options), "net_arch": [8]}
    return PPO(policy, env, n_steps=8, batch_size=8, n_epochs=1, seed=0, policy_kwargs=kwargs)


def shown(env, value):
    if env is env.unwrapped:
        return value
    inner = shown(env.env, value)
    return env.observation(inner) if isinstance(env, gym.ObservationWrapper) else inner


def graph_env():
    return SpaceEnv(GRAPH)


def observations_of(space, count):
    """Seeded members with at most five rows on each level, and the max_length that they need."""
    spec, generator = gs.from_space(space), torch.Generator().manual_seed(0)
    values = [spec.to_numpy(spec.rand(generator=generator)) for _ in range(count)]
    seen = SizesSeen(spec)
    for value in values:
        seen.add(value)
    return values, seen.max_length()
