"""Environments whose observations are rows of a table: ids, angles, gaps and heavy tails."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, Sequence

from gym_specs import _tree
from tests.helpers import NEW_GYMNASIUM, SpaceEnv

TAGS = {"product": "id", "stores": "id", "heading": "angle", "lab": "nullable"}
IN_ROWS = {"items/kind": "id", "items/lab": "nullable", "items/turn": "angle", "net/nodes": "id"}


def table_space():
    return Dict(
        product=Discrete(5000, start=10),
        stores=Box(-1, 30, (2,), np.int32),
        heading=Box(-7, 7, ()),
        lab=Box(-np.inf, np.inf, (3,)),
    )


def rows_space():
    item = Dict(kind=Box(3, 9, (), np.int64), lab=Box(-np.inf, np.inf, (2,)), turn=Box(-4, 4, (1,)))
    start = 5 if NEW_GYMNASIUM else 0  # Gymnasium 1.0 samples a graph's nodes from 0.
    return Dict(items=Sequence(item), net=Graph(Discrete(2000, start=start), None))


class Gappy(SpaceEnv):
    """Each number called "lab" lies around 100, and a third of them are missing."""

    def _observe(self):
        def filled(path, value):
            if path[-1:] != ("lab",):
                return value
            is_missing = self.np_random.random(value.shape) < 1 / 3
            return np.where(is_missing, np.nan, value + 100).astype(np.float32)

        self.observations.append(_tree.build(filled, self.observation_space.sample()))
        return self.observations[-1]


def table():
    return Gappy(table_space())


def rows():
    return Gappy(rows_space())
