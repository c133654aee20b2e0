"""How edge tensors are laid out on the PyTorch path.

A network says its equations once, in these methods; features are always the last dimension.
"""

from functools import cached_property

import torch
from torch import Tensor

from minidp.core.errors import InputError
from minidp.graph import Graph
from minidp.ops.bags import Bags
from minidp.ops.indices import Placement, checked_indices
from minidp.ops.segments import Segments


def pad_rows(items: Tensor, offsets: Tensor, width: int, fill: float) -> tuple[Tensor, Tensor]:
    """The rows, and a mask that is True on padding."""
    slots = offsets[:-1, None] + torch.arange(width, device=offsets.device)
    mask = slots >= offsets[1:, None]
    if not items.shape[0]:
        return items.new_full((*slots.shape, *items.shape[1:]), fill), mask
    rows = items.index_select(0, slots.masked_fill(mask, 0).flatten())
    rows = rows.view(*slots.shape, *items.shape[1:])
    return rows.masked_fill(mask.view(*mask.shape, *[1] * (items.dim() - 1)), fill), mask


def padding_mask(
    items: Tensor, offsets: Tensor, max_size: int | None = None, fill: float = 0
) -> tuple[Tensor, Tensor]:
    """Rows `items[offsets[i]:offsets[i + 1]]` at one width, and a mask that is True on padding.

    The width is `max_size`, or else that of the longest row. Only the first `max_size` items of
    a row are read, so the cost does not depend on how long the rows are.
    """
    offsets = checked_indices("offsets", offsets, len(items) + 1, ordered=True)
    if max_size is None:
        max_size = int(offsets.diff().max()) if len(offsets) > 1 else 0
    if max_size < 0:
        raise InputError(f"max_size is {max_size}. It cannot be negative.")
    return pad_rows(items, offsets, max_size, fill)


def triangular_mask(batch: int, size: int, device: torch.device | str | None = None) -> Tensor:
    """(batch, size, size), True above the diagonal: one triangle, seen `batch` times."""
    return torch.ones(size, size, dtype=torch.bool, device=device).triu(1).expand(batch, -1, -1)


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
