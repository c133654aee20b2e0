"""How edge tensors are laid out on the PyTorch path.

A network says its equations once, in these methods; features are always the last dimension.
"""

from functools import cached_property

import torch
from torch import Tensor

from minidp.graph import Graph
from minidp.ops.bags import Bags
from minidp.ops.indices import Placement
from minidp.ops.masks import pad_rows
from minidp.ops.segments import Segments


def weighted_sum(segments: Segments, weights: Tensor, items: Tensor) -> Tensor:
    if segments.backend == "embedding_bag":
        return Bags.in_order(segments).sum(items, weights)
    return segments.sum(weights[:, None] * items)


class Layout:
    """Edges are (edges, features), sorted by owner."""

    def __init__(self, graph: Graph, neighbors: Bags, placement: Placement) -> None:
        self.graph, self.placement = graph, placement
        self.neighbors, self.edges = neighbors, neighbors.segments

    def arrange(self, vectors: Tensor) -> Tensor:
        """The graph's edge vectors in this layout."""
        return vectors

    def real(self, edges: Tensor) -> Tensor:
        """Zero on padding."""
        return edges

    def owner(self, nodes: Tensor) -> Tensor:
        """x_i on each edge ij."""
        return self.edges.gather(nodes)

    def neighbor(self, nodes: Tensor) -> Tensor:
        """x_j on each edge ij."""
        return self.neighbors.rows(nodes)

    def sum_edges(self, weights: Tensor, edges: Tensor) -> Tensor:
        """Σ_j w_ij ⊗ x_ij: (atoms, weights, features)."""
        return torch.stack([weighted_sum(self.edges, w, edges) for w in weights.unbind(1)], 1)

    def sum_neighbors(self, weights: Tensor, nodes: Tensor) -> Tensor:
        """Σ_j w_ij ⊗ x_j: (atoms, weights, features)."""
        if self.edges.backend == "embedding_bag":
            return torch.stack([self.neighbors.sum(nodes, w) for w in weights.unbind(1)], 1)
        return self.sum_edges(weights, self.neighbor(nodes))


class FusedLayout(Layout):
    """For a family's Triton kernels. What they leave are sums weighted by a direction, and those
    take one launch for all three axes."""

    def sum_edges(self, weights: Tensor, edges: Tensor) -> Tensor:
        return self._along_axes(self._axes[0], weights, edges)

    def sum_neighbors(self, weights: Tensor, nodes: Tensor) -> Tensor:
        return self._along_axes(self._axes[1], weights, nodes)

    @cached_property
    def _axes(self) -> tuple[Bags, Bags]:
        return Bags.in_order(self.edges).repeated(3), self.neighbors.repeated(3)

    def _along_axes(self, bags: Bags, weights: Tensor, table: Tensor) -> Tensor:
        return bags.sum(table, weights.T.flatten()).unflatten(0, (3, -1)).transpose(0, 1)


class PaddedLayout(Layout):
    """Edges are (atoms, width, features). The width is the largest count, so nothing is dropped."""

    def __init__(self, graph: Graph, neighbors: Bags, placement: Placement) -> None:
        super().__init__(graph, neighbors, placement)
        self.width, offsets = graph.most_edges, placement.source(graph.edge_offsets)
        far_ends, padding = pad_rows(placement.source(graph.neighbors), offsets, self.width, 0)
        self.far_ends, self.padding = (
            placement.result(far_ends),
            placement.result(padding[..., None]),
        )

    def arrange(self, vectors: Tensor) -> Tensor:
        # Padding needs a non-zero length; `real` then switches it off.
        return pad_rows(vectors, self.edges.offsets, self.width, 1.0)[0]

    def real(self, edges: Tensor) -> Tensor:
        return edges.masked_fill(self.padding, 0)

    def owner(self, nodes: Tensor) -> Tensor:
        return nodes[:, None]

    def neighbor(self, nodes: Tensor) -> Tensor:
        return torch.embedding(nodes, self.far_ends)

    def sum_edges(self, weights: Tensor, edges: Tensor) -> Tensor:
        return weights.mT @ edges

    def sum_neighbors(self, weights: Tensor, nodes: Tensor) -> Tensor:
        return self.sum_edges(weights, self.neighbor(nodes))
