"""A layer's sum over edges and its couplings, in PyTorch. `fused.py` has the same in Triton."""

from typing import Any

import torch
from torch import Tensor

from minidp.models.equivariant.config import EquivariantArchitecture
from minidp.models.equivariant.harmonics import Mix, harmonics, of_degree
from minidp.ops.layout import Layout


def radial_basis(r: Tensor, model: EquivariantArchitecture) -> Tensor:
    x, t = 2 * torch.exp(-r / model.radial_length) - 1, (r / model.cutoff).clamp(max=1)
    # 1 − 21t⁵ + 35t⁶ − 15t⁷, without cancellation
    envelope = (1 - t) ** 3 * (1 + t * (3 + t * (6 + t * (10 + 15 * t))))
    chebyshev = [torch.ones_like(x), x]
    while len(chebyshev) < model.radial_size:
        chebyshev.append(2 * x * chebyshev[-1] - chebyshev[-2])
    return torch.cat(chebyshev[: model.radial_size], -1) * envelope / model.edge_norm**0.5


class Products:
    def __init__(self, vectors: Tensor, edges: Layout, model: EquivariantArchitecture) -> None:
        d = edges.arrange(vectors)
        r = d.square().sum(-1, keepdim=True).sqrt()
        self.edges = edges
        self.basis, self.y = edges.real(radial_basis(r, model)), harmonics(d / r, model.degree)

    def sum_neighbors(self, radial: Mix, sent: Tensor) -> Tensor:
        """Σ_j radial(b(r_ij)) Y(û_ij) ⊗ sent_j: (atoms, components, components, channels)."""
        edges, shape = self.edges, sent.shape[1:]
        sent = edges.neighbor(sent.flatten(1)).unflatten(-1, shape)
        sums = [
            edges.sum_edges(self.y[..., of_degree(degree)], (f[..., None, :] * sent).flatten(-2))
            for degree, f in enumerate(radial.from_scalars(self.basis).unbind(-2))
        ]
        return torch.cat(sums, 1).unflatten(2, shape)

    def couple(self, couple: Any, first: Tensor, second: Tensor | None = None) -> Tensor:
        """A `Couple` of first ⊗ second, or of a `first` that already has two component indices."""
        return couple(first if second is None else first[:, :, None] * second[:, None])
