"""One layer: sum over neighbours, multiply the sums together, and update the atom."""

import torch
from torch import Tensor, nn

from minidp.models.equivariant.config import EquivariantArchitecture
from minidp.models.equivariant.harmonics import Couple, Mix, repeat_degrees
from minidp.models.equivariant.products import Products
from minidp.nn import Activation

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
