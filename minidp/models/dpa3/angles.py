"""How angle tensors are laid out on the PyTorch path, beside the edges' layout.

"Close" edges are an atom's first ones, within the angle cutoff. An angle is a pair (j, k) of them.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from minidp.core.devices import send
from minidp.graph import Graph
from minidp.models.dpa3.config import DPA3Architecture
from minidp.ops.bags import Bags
from minidp.ops.indices import angle_indices, offsets_of, owner_indices, ranks_within
from minidp.ops.layout import Layout, PaddedLayout, triangular_mask, weighted_sum
from minidp.ops.segments import Segments


def close_counts(graph: Graph, model: DPA3Architecture) -> np.ndarray:
    """For each atom. A training step's graph is on the host, so it asks no device for a size."""
    close = graph.vectors.norm(dim=1) < model.angle_cutoff
    counts = offsets_of(close)[send(graph.edge_offsets, close.device)].diff().cpu().numpy()
    return np.minimum(counts, min(model.max_angle_edges or len(close), len(close)))


class Angles:
    """Angles are (angles, features), sorted by their first edge."""

    def __init__(self, layout: Layout, counts_on_host: np.ndarray) -> None:
        source, result = layout.placement.source, layout.placement.result
        close, angles = int(counts_on_host.sum()), int(np.square(counts_on_host).sum())
        counts, starts = source(torch.from_numpy(counts_on_host)), source(layout.graph.edge_offsets)
        owners, offsets = owner_indices(counts, close), offsets_of(counts)
        first, second = angle_indices(counts, close, angles)
        self.edges, backend = layout.edges, layout.edges.backend
        self.close_ids = result(starts[owners] + ranks_within(owners, offsets))
        self.close_edges = Segments(result(owners), result(offsets), backend)
        self.angles = Segments(result(first), result(offsets_of(counts[owners])), backend)
        self.seconds = Bags(result(second), self.angles, close)

    def close(self, edges: Tensor) -> Tensor:
        """The close edges' part of an edge tensor."""
        return edges.index_select(0, self.close_ids)

    def merge(self, close: Tensor, far: Tensor) -> Tensor:
        """An edge tensor that is `close` on the close edges and `far` on the others."""
        return far.expand(self.edges.owners.shape[0], -1).index_copy(0, self.close_ids, close)

    def close_owner(self, nodes: Tensor) -> Tensor:
        """x_i on each close edge ij."""
        return self.close_edges.gather(nodes)

    def first(self, close: Tensor) -> Tensor:
        """x_ij on each angle ijk."""
        return self.angles.gather(close)

    def second(self, close: Tensor) -> Tensor:
        """x_ik on each angle ijk."""
        return self.seconds.rows(close)

    def symmetric(self, function: Callable[[Tensor, Tensor], Tensor], close: Tensor) -> Tensor:
        """function(x_ij, x_ik) on each angle, for a function whose arguments commute."""
        return function(self.first(close), self.second(close))

    def sum_angles(self, weights: Tensor, angles: Tensor) -> Tensor:
        """Σ_k w_ik x_ijk, on each close edge ij."""
        return weighted_sum(self.angles, self.second(weights)[:, 0], angles)


class PaddedAngles(Angles):
    """Angles are (atoms, close, close, features), at the batch's largest count."""

    def __init__(self, layout: PaddedLayout, counts_on_host: np.ndarray) -> None:
        result = layout.placement.result
        self.width, self.close_width = layout.width, int(counts_on_host.max())
        counts = layout.placement.source(torch.from_numpy(counts_on_host))
        far = torch.arange(self.width, device=counts.device) >= counts[:, None]
        self.far = result(far[..., None])

        # The pairs with k <= j, and for each (j, k) of the square, its place among them.
        size = self.close_width
        upper = triangular_mask(len(counts), size, counts.device)[0]
        pairs = upper.flatten().byte().argsort(stable=True)[: size * (size + 1) // 2]
        places = (~upper).flatten().cumsum(0).view(size, size) - 1
        self.pair_first = result(pairs // max(size, 1))
        self.pair_second = result(pairs % max(size, 1))
        self.pair_places = result(torch.where(upper, places.T, places).flatten())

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


def lay_out_angles(layout: Layout, model: DPA3Architecture) -> Angles:
    counts = close_counts(layout.graph, model)
    return (
        PaddedAngles(layout, counts) if isinstance(layout, PaddedLayout) else Angles(layout, counts)
    )
