"""The graph encoder beside PyTorch Geometric's layers, and how the encoders grow with size.

`python -m benchmarks sizes` gives the first, and `python -m benchmarks.sizes` the second. Each
timing is padding or batching, forward and backward. The floor has its batch ready.
"""

import timeit

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from benchmarks.timing import Case
from gym_specs import sb3

NODE, EDGE = spaces.Box(-1, 1, (8,)), spaces.Box(-1, 1, (4,))
EDGES_PER_NODE = 4
# How many times the memory ten times the size may take.
MOST_GROWTH = 12


class Shows(gym.Env):
    def __init__(self, observation_space):
        self.observation_space, self.action_space = observation_space, spaces.Discrete(2)


class Ours:
    """From the environment's values to the gradients of the default encoder."""

    def __init__(self, space, max_length, values):
        self.env, self.values = sb3.adapt(Shows(space), max_length=max_length), values
        self.extractor = sb3.SpecFeaturesExtractor(self.env.observation_space)

    def batch(self):
        rows = [self.env.observation(value) for value in self.values]
        stacked = {key: np.stack([row[key] for row in rows]) for key in rows[0]}
        return {key: torch.from_numpy(x).float() for key, x in stacked.items()}  # As SB3 does.

    def __call__(self):
        return with_backward(self.extractor(self.batch()))

    def megabytes(self):
        """Of the batch, and of all that the forward pass keeps for the backward pass."""
        batch, sizes = self.batch(), {}

        def keep(tensor):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            self.extractor({key: keep(x) for key, x in batch.items()})
        return sum(sizes.values()) / 1e6


def with_backward(features):
    features.square().sum().backward()
    return features.detach()


def rows(space, count, rng):
    return rng.uniform(-1, 1, (count, *space.shape)).astype(np.float32)


def graphs(count, nodes):
    rng, edges = np.random.default_rng(0), EDGES_PER_NODE * nodes
    values = [
        spaces.GraphInstance(
            rows(NODE, nodes, rng), rows(EDGE, edges, rng), rng.integers(nodes, size=(edges, 2))
        )
        for _ in range(count)
    ]
    return Ours(spaces.Graph(NODE, EDGE), (nodes, edges), values)


def sequences(count, length):
    rng = np.random.default_rng(0)
    return Ours(
        spaces.Sequence(NODE), length, [tuple(rows(NODE, length, rng)) for _ in range(count)]
    )


def geometric(encoder, values):
    """The same function of the same weights: a GINEConv for each way, and global pooling."""
    from torch_geometric.data import Batch, Data
    from torch_geometric.nn import GINEConv, global_max_pool, global_mean_pool

    gather = GINEConv(nn.Identity())
    prepared = [
        Data(torch.tensor(g.nodes), torch.tensor(g.edge_links.T.copy()), torch.tensor(g.edges))
        for g in values
    ]

    def run():
        batch = Batch.from_data_list(prepared)
        x, size = encoder.embed_nodes(batch.x), (batch.num_nodes, batch.num_nodes)
        ways = batch.edge_index, batch.edge_index.flip(0)
        halves = zip(
            encoder.embed_edges.weight.chunk(2), encoder.embed_edges.bias.chunk(2), strict=True
        )
        edges = [nn.functional.linear(batch.edge_attr, *half) for half in halves]
        for layer in encoder.rounds:
            heard = x
            for links, edge, weight in zip(ways, edges, layer.say.weight.chunk(2), strict=True):
                heard = heard + gather((x @ weight.T, None), links, edge, size)
            x = layer.norm(x + layer.update(heard))
        pooled = [pool(x, batch.batch, len(values)) for pool in (global_mean_pool, global_max_pool)]
        return with_backward(torch.cat([*pooled, batch.ptr.diff()[:, None].log1p()], dim=1))

    return run


def cases(device):
    ours = graphs(64, 100)
    peer, batch = geometric(ours.extractor.encoders[0], ours.values), ours.batch()
    name = "64 graphs of 100 nodes, forward and backward"
    return [
        Case(name, "PyTorch Geometric", 1, ours, peer, lambda: with_backward(ours.extractor(batch)))
    ]


def print_growth(most=1000):
    torch.set_num_threads(1)
    for name, make, sizes in (
        ("nodes", graphs, (100, 1_000)),
        ("elements", sequences, (10, 30, 100, 300, 1_000)),
    ):
        megabytes = {}
        for size in [size for size in sizes if size <= most]:
            ours = make(8, size)
            megabytes[size] = ours.megabytes()
            padding, total = (min(timeit.repeat(f, number=1, repeat=9)) for f in (ours.batch, ours))
            print(
                f"8 x {size:,} {name}: {1e3 * total:.1f} ms, of which padding {1e3 * padding:.2f} "
                f"ms; {megabytes[size]:.2f} MB"
            )
        for size in megabytes:
            if 10 * size in megabytes:
                growth = megabytes[10 * size] / megabytes[size]
                verdict = "missed" if growth > MOST_GROWTH else "met"
                print(
                    f"10 x {size} {name}: {growth:.1f} x the memory, target {MOST_GROWTH} {verdict}"
                )


if __name__ == "__main__":
    print_growth()
