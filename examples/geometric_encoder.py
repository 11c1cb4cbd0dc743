"""Route packets with PyTorch Geometric's layers in the place of the default graph encoder.

Needs torch-geometric, which gym-specs does not depend on.
"""

import argparse

import torch
from torch import nn
from torch_geometric.nn import GraphConv, global_mean_pool
from varying_sizes import make_model, report_larger_graphs, routing, success_rate


class GeometricEncoder(nn.Module):
    """Joins a padded batch into the one large graph that PyTorch Geometric takes."""

    def __init__(self, spec, width=32, rounds=3):
        super().__init__()
        self.embed = nn.Linear(spec["nodes"].shape[-1], width)
        self.layers = nn.ModuleList(GraphConv(width, width) for _ in range(rounds))

    def forward(self, graph):
        is_node = graph["node_mask"]
        counts = is_node.sum(1)
        first_nodes = counts.cumsum(0) - counts
        links = (graph["edge_links"] + first_nodes[:, None, None])[graph["edge_mask"]].T
        both_ways = torch.cat([links, links.flip(0)], dim=1)

        x = self.embed(graph["nodes"][is_node])
        for layer in self.layers:
            x = x + layer(x, both_ways).relu()
        features = global_mean_pool(x, is_node.nonzero()[:, 0], size=len(is_node))

        # selects= also needs the embedding of each node, in its padded place.
        embeddings = x.new_zeros(*is_node.shape, x.shape[1])
        embeddings[is_node] = x
        return features, embeddings


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=30_000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--episodes", type=int, default=2_000)
args = parser.parse_args()
torch.set_num_threads(1)

encoders = {"": GeometricEncoder}  # "" is the path of a bare observation.
model = make_model(routing, args.seed, encoders).learn(args.steps)
print(f"Success: {success_rate(model, routing, args.episodes):.3f}")
report_larger_graphs(model, args.episodes, encoders)
