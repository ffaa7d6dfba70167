"""Trains a graph convolutional network to find the communities of a random graph."""

import torch
import torch.nn.functional as F
import torch_weft as weft
from torch import nn

NODES, COMMUNITIES, EDGES, FEATURES = 6000, 6, 60_000, 32


def random_graph(labels: torch.Tensor) -> torch.Tensor:
    """Most edges stay within a community. Each row of the result adds up to 1."""
    ends = torch.randint(0, NODES, (2, 4 * EDGES))
    is_kept = (labels[ends[0]] == labels[ends[1]]) | (torch.rand(4 * EDGES) < 0.1)
    ends = torch.cat([ends[:, is_kept], torch.arange(NODES).expand(2, -1)], 1).to("weft")
    weights = 1 / ends[0].bincount()[ends[0]]
    return torch.sparse_coo_tensor(ends, weights, (NODES, NODES), check_invariants=False).coalesce()


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(FEATURES, 64)
        self.second = nn.Linear(64, COMMUNITIES)

    def forward(self, adjacency: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        hidden = (adjacency @ self.first(features)).relu()
        return adjacency @ self.second.forward(hidden)


def main() -> None:
    torch.manual_seed(0)
    labels = torch.randint(0, COMMUNITIES, (NODES,))
    adjacency = random_graph(labels)
    features = (torch.randn(NODES, FEATURES) + F.one_hot(labels, FEATURES)).to("weft")
    labels, is_known = labels.to("weft"), (torch.rand(NODES) < 0.1).to("weft")

    network = Network().to("weft")
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    # The number of labelled nodes stays a symbol, so no step waits for the device.
    with weft.lazy_sizes(), weft.forbid_sync():
        for _ in range(50):
            optimizer.zero_grad()
            F.cross_entropy(network(adjacency, features)[is_known], labels[is_known]).backward()
            optimizer.step()
        is_right = network(adjacency, features).argmax(1) == labels
        accuracy = is_right[~is_known].float().mean()
    print(f"accuracy on the other nodes: {accuracy.item():.2f}")
    print(weft.metrics())


if __name__ == "__main__":
    main()
