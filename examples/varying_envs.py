"""Two environments whose observations vary in size, written with plain Gymnasium spaces."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class BestJob(gym.Env):
    """Choose one of 2 to 20 jobs. Each has a price in three markets, and one market is open.

    The reward is 1 for the job with the highest price in that market, and the episode ends.
    """

    def __init__(self, most_jobs=20):
        self.most_jobs = most_jobs
        prices = spaces.Box(0, 1, (3,))
        self.observation_space = spaces.Dict(
            jobs=spaces.Sequence(prices), market=spaces.Discrete(3)
        )
        self.action_space = spaces.Discrete(most_jobs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.integers(2, self.most_jobs + 1)
        self.prices = self.np_random.random((count, 3), dtype=np.float32)
        self.market = self.np_random.integers(3)
        return self._observe(), {}

    def step(self, job):
        is_best = bool(job == self.prices[:, self.market].argmax())
        return self._observe(), float(is_best), True, False, {"is_success": is_best}

    def action_masks(self):
        """Only MaskablePPO needs this. selects= masks the padding itself."""
        return np.arange(self.most_jobs) < len(self.prices)

    def _observe(self):
        return {"jobs": tuple(self.prices), "market": self.market}


class Routing(gym.Env):
    """Route a packet through a random graph, one hop a step, by choosing a neighbour.

    A graph is a random tree with half as many further edges as it has nodes. The features of a
    node say only whether the packet is there and whether it must go there, so only the edges tell
    the way. Each hop costs 1, and there are at most 10.
    """

    def __init__(self, least_nodes=6, most_nodes=12):
        self.least_nodes, self.most_nodes = least_nodes, most_nodes
        self.most_edges = most_nodes - 1 + most_nodes // 2
        self.observation_space = spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(1))
        self.action_space = spaces.Discrete(most_nodes)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.count = rng.integers(self.least_nodes, self.most_nodes + 1)
        pairs = {(rng.integers(node), node) for node in range(1, self.count)}
        while len(pairs) < self.count - 1 + self.count // 2:
            pairs.add(tuple(np.sort(rng.choice(self.count, 2, replace=False))))
        # Neither a node's number nor an edge's direction tells how the graph grew.
        self.links = rng.permuted(rng.permutation(self.count)[np.array(sorted(pairs))], axis=1)
        self.adjacent = np.zeros((self.most_nodes, self.most_nodes), bool)
        self.adjacent[self.links[:, 0], self.links[:, 1]] = True
        self.adjacent |= self.adjacent.T
        self.here, self.goal = rng.choice(self.count, 2, replace=False)
        self.hops, self.fewest_hops = 0, self._distance()
        return self._observe(), {}

    def step(self, node):
        if self.adjacent[self.here, node]:
            self.here = node
        self.hops += 1
        arrived = bool(self.here == self.goal)
        info = {"is_success": arrived and self.hops == self.fewest_hops}
        return self._observe(), -1.0, arrived, not arrived and self.hops == 10, info

    def action_masks(self):
        """The neighbours of the packet's node."""
        return self.adjacent[self.here].copy()

    def _distance(self):
        reached, hops = np.arange(self.most_nodes) == self.here, 0
        while not reached[self.goal]:
            reached, hops = reached | self.adjacent[reached].any(0), hops + 1
        return hops

    def _observe(self):
        nodes = np.zeros((self.count, 2), np.float32)
        nodes[self.here, 0] = nodes[self.goal, 1] = 1
        return spaces.GraphInstance(nodes, np.zeros(len(self.links), np.int64), self.links)
