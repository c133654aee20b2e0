"""How edge and angle tensors are laid out on the PyTorch path.

The layers say their equations once, in these methods; features are always the last dimension.
"Close" edges are those within the angle cutoff, and an angle is a pair (j, k) of them.
"""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from minidp.graph import Graph
from minidp.ops.bags import Bags
from minidp.ops.indices import Placement, angle_indices, offsets_of, ranks_within
from minidp.ops.masks import pad_rows, triangular_mask
from minidp.ops.segments import Segments


class Layout(Protocol):
    def arrange(self, vectors: Tensor) -> Tensor:
        """The graph's edge vectors in this layout."""

    def real(self, edges: Tensor) -> Tensor:
        """Zero on padding."""

    def owner(self, nodes: Tensor) -> Tensor:
        """x_i on each edge ij."""

    def neighbor(self, nodes: Tensor) -> Tensor:
        """x_j on each edge ij."""

    def sum_edges(self, weights: Tensor, edges: Tensor) -> Tensor:
        """Σ_j w_ij ⊗ x_ij: (atoms, weights, features)."""

    def sum_neighbors(self, weights: Tensor, nodes: Tensor) -> Tensor:
        """Σ_j w_ij ⊗ x_j: (atoms, weights, features)."""

    def close(self, edges: Tensor) -> Tensor:
        """The close edges' part of an edge tensor."""

    def merge(self, close: Tensor, far: Tensor) -> Tensor:
        """An edge tensor that is `close` on the close edges and `far` on the others."""

    def close_owner(self, nodes: Tensor) -> Tensor:
        """x_i on each close edge ij."""

    def first(self, close: Tensor) -> Tensor:
        """x_ij on each angle ijk."""

    def second(self, close: Tensor) -> Tensor:
        """x_ik on each angle ijk."""

    def symmetric(self, function: Callable[[Tensor, Tensor], Tensor], close: Tensor) -> Tensor:
        """function(x_ij, x_ik) on each angle, for a function whose arguments commute."""

    def sum_angles(self, weights: Tensor, angles: Tensor) -> Tensor:
        """Σ_k w_ik x_ijk, on each close edge ij."""


class FlatLayout:
    """Edges are (edges, features) and angles (angles, features), each sorted by its owner."""

    def __init__(self, graph: Graph, edges: Segments, at: Placement) -> None:
        self.edges = edges
        self.neighbors = Bags(graph.neighbors.to(at.device), edges, graph.atom_count)
        counts, starts = at.source(graph.close_counts), at.source(graph.edge_offsets)
        built = Segments.from_offsets(
            offsets_of(counts), graph.close_count, edges.backend, Placement(counts.device, True)
        )
        first, second = angle_indices(counts, graph.close_count, graph.angle_count)
        angle_offsets = offsets_of(counts[built.owners])
        self.close_ids = at.result(starts[built.owners] + ranks_within(built.owners, built.offsets))
        self.close_edges = Segments(
            at.result(built.owners), at.result(built.offsets), built.backend
        )
        self.angles = Segments(at.result(first), at.result(angle_offsets), edges.backend)
        self.second_ids = at.result(second)
        self.bagged = edges.backend == "embedding_bag"

    def arrange(self, vectors: Tensor) -> Tensor:
        return vectors

    def real(self, edges: Tensor) -> Tensor:
        return edges

    def owner(self, nodes: Tensor) -> Tensor:
        return self.edges.gather(nodes)

    def neighbor(self, nodes: Tensor) -> Tensor:
        return nodes.index_select(0, self.neighbors.indices)

    def sum_edges(self, weights: Tensor, edges: Tensor) -> Tensor:
        return torch.stack([self._weighted(self.edges, w, edges) for w in weights.unbind(1)], 1)

    def sum_neighbors(self, weights: Tensor, nodes: Tensor) -> Tensor:
        if self.bagged:
            return torch.stack([self.neighbors.sum(nodes, w) for w in weights.unbind(1)], 1)
        return self.sum_edges(weights, self.neighbor(nodes))

    def close(self, edges: Tensor) -> Tensor:
        return edges.index_select(0, self.close_ids)

    def merge(self, close: Tensor, far: Tensor) -> Tensor:
        return far.expand(self.edges.owners.shape[0], -1).index_copy(0, self.close_ids, close)

    def close_owner(self, nodes: Tensor) -> Tensor:
        return self.close_edges.gather(nodes)

    def first(self, close: Tensor) -> Tensor:
        return self.angles.gather(close)

    def second(self, close: Tensor) -> Tensor:
        return close.index_select(0, self.second_ids)

    def symmetric(self, function: Callable[[Tensor, Tensor], Tensor], close: Tensor) -> Tensor:
        return function(self.first(close), self.second(close))

    def sum_angles(self, weights: Tensor, angles: Tensor) -> Tensor:
        return self._weighted(self.angles, self.second(weights)[:, 0], angles)

    def _weighted(self, segments: Segments, weights: Tensor, items: Tensor) -> Tensor:
        if self.bagged:
            return Bags.in_order(segments).sum(items, weights)
        return segments.sum(weights[:, None] * items)


class PaddedLayout:
    """Edges are (atoms, width, features) and angles (atoms, close, close, features).

    The widths are the batch's largest counts, so nothing is dropped.
    """

    def __init__(self, graph: Graph, at: Placement) -> None:
        self.width, self.close_width = graph.most_edges, graph.most_close
        offsets, counts = at.source(graph.edge_offsets), at.source(graph.close_counts)
        neighbors, padding = pad_rows(at.source(graph.neighbors), offsets, self.width, 0)
        far = torch.arange(self.width, device=counts.device) >= counts[:, None]
        self.offsets, self.neighbors = at.result(offsets), at.result(neighbors)
        self.padding, self.far = at.result(padding[..., None]), at.result(far[..., None])

        # The pairs with k <= j, and for each (j, k) of the square, its place among them.
        size = self.close_width
        upper = triangular_mask(graph.atom_count, size, counts.device)[0]
        pairs = upper.flatten().byte().argsort(stable=True)[: size * (size + 1) // 2]
        places = (~upper).flatten().cumsum(0).view(size, size) - 1
        self.pair_first = at.result(pairs // max(size, 1))
        self.pair_second = at.result(pairs % max(size, 1))
        self.pair_places = at.result(torch.where(upper, places.T, places).flatten())

    def arrange(self, vectors: Tensor) -> Tensor:
        # Padding needs a non-zero length; `real` then switches it off.
        return pad_rows(vectors, self.offsets, self.width, 1.0)[0]

    def real(self, edges: Tensor) -> Tensor:
        return edges.masked_fill(self.padding, 0)

    def owner(self, nodes: Tensor) -> Tensor:
        return nodes[:, None]

    def neighbor(self, nodes: Tensor) -> Tensor:
        return torch.embedding(nodes, self.neighbors)

    def sum_edges(self, weights: Tensor, edges: Tensor) -> Tensor:
        return weights.mT @ edges

    def sum_neighbors(self, weights: Tensor, nodes: Tensor) -> Tensor:
        return self.sum_edges(weights, self.neighbor(nodes))

    def close(self, edges: Tensor) -> Tensor:
        return edges[:, : self.close_width].masked_fill(self.far[:, : self.close_width], 0)

    def merge(self, close: Tensor, far: Tensor) -> Tensor:
        return torch.where(self.far, far, pad(close, (0, 0, 0, self.width - self.close_width)))

    def close_owner(self, nodes: Tensor) -> Tensor:
        return nodes[:, None]

    def first(self, close: Tensor) -> Tensor:
        return close[:, :, None]

    def second(self, close: Tensor) -> Tensor:
        return close[:, None]

    def symmetric(self, function: Callable[[Tensor, Tensor], Tensor], close: Tensor) -> Tensor:
        once = function(*(close.index_select(1, i) for i in (self.pair_first, self.pair_second)))
        return once.index_select(1, self.pair_places).unflatten(1, (self.close_width,) * 2)

    def sum_angles(self, weights: Tensor, angles: Tensor) -> Tensor:
        return (weights.mT[:, None] @ angles)[:, :, 0]
