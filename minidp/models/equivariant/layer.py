"""One layer: sum over neighbours, multiply the sums together, and update the atom."""

from typing import Any

import torch
from torch import Tensor, nn

from minidp.models.equivariant.config import EquivariantArchitecture
from minidp.models.equivariant.features import Couple, Mix, repeat_degrees
from minidp.nn import Activation
from minidp.nn.harmonics import harmonics, of_degree
from minidp.ops.layout import Layout


def radial_basis(r: Tensor, model: EquivariantArchitecture) -> Tensor:
    decay, t = torch.exp(-r / model.radial_length), (r / model.cutoff).clamp(max=1)
    x = 2 * decay / (model.radial_skew + (1 - model.radial_skew) * decay) - 1
    # 1 − 21t⁵ + 35t⁶ − 15t⁷, without cancellation
    envelope = (1 - t) ** 3 * (1 + t * (3 + t * (6 + t * (10 + 15 * t))))
    chebyshev = [torch.ones_like(x), x]
    while len(chebyshev) < model.radial_size:
        chebyshev.append(2 * x * chebyshev[-1] - chebyshev[-2])
    return torch.cat(chebyshev[: model.radial_size], -1) * envelope / model.edge_norm**0.5


class Products:
    """The sum over edges, and the couplings. `fused.py` has the same in Triton."""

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


GATE_SCALE = 0.3


class Layer(nn.Module):
    def __init__(self, model: EquivariantArchitecture, index: int) -> None:
        super().__init__()
        width, degree = model.node_dim, model.degree
        before, after = model.degree_before(index), model.degree_before(index + 1)
        self.phi = Activation.named(model.activation)
        self.radial = Mix(degree, model.radial_size, width)
        self.message = Mix(before, width, width)
        self.couple = Couple(degree, before, degree, width) if before else None
        self.gate = Mix(degree, width, width)
        self.neighbors = Mix(degree, width, width)
        self.own = Mix(before, width, width)
        results = [degree] * (model.correlation - 2) + [after]
        self.factors = nn.ModuleList(Mix(degree, width, width) for _ in results)
        self.products = nn.ModuleList(Couple(degree, degree, d, width) for d in results)
        self.outputs = nn.ModuleList(Mix(after, width, width) for _ in range(model.correlation))
        self.hidden = Mix(0, width, width)
        self.update = Mix(after, width, width)

    def forward(self, h: Tensor, products: Products) -> Tensor:
        scalars = h[:, 0]
        s = products.sum_neighbors(self.radial, self.message(h))
        m = products.couple(self.couple, s) if self.couple else s.squeeze(2)
        m = m * (1 + GATE_SCALE * repeat_degrees(self.gate.from_scalars(scalars)))

        a = _add(self.neighbors(m), self.own(h))
        a = a * torch.rsqrt(1 + a.square().mean((1, 2), keepdim=True))  # bounds the products
        powers = [a]
        for factor, couple in zip(self.factors, self.products, strict=True):
            powers.append(products.couple(couple, powers[-1], factor(a)))
        u = torch.stack([mix(p) for mix, p in zip(self.outputs, powers, strict=True)]).sum(0)

        scalars = scalars + u[:, 0] / 2
        q = repeat_degrees(self.update.from_scalars(self.phi(scalars @ self.hidden.weight[0])))
        higher = _add(torch.sigmoid(q[:, 1:]) * u[:, 1:], h[:, 1 : u.shape[1]])
        return torch.cat([scalars[:, None] + q[:, :1], higher], 1)


def _add(features: Tensor, lower: Tensor) -> Tensor:
    """`lower` may lack the higher degrees."""
    return features + nn.functional.pad(lower, (0, 0, 0, features.shape[1] - lower.shape[1]))
