"""One layer: a convolution over the neighbours, a norm and a gate.

Features are a list, with (atoms, 2l + 1, channels) for each degree l.
"""

from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import Tensor, nn

from minidp.core.devices import send
from minidp.models.nequip.config import NequipArchitecture
from minidp.nn import Activation
from minidp.nn.harmonics import coupling, harmonics, of_degree, paths
from minidp.ops.layout import Layout

GAIN = 1.67653247  # ⟨silu(z)²⟩^(−1/2), for a normal z
SILU = Activation.named("silu")  # always, in the radial network: its table needs a smooth one


def radial_basis(r: Tensor, model: NequipArchitecture) -> Tensor:
    t, p = (r / model.cutoff).clamp(max=1), model.envelope_power
    if model.envelope_start:
        start = (model.envelope_start / model.cutoff) ** 2
        u = ((t * t - start) / (1 - start)).clamp(min=0)
        envelope = (1 - u) ** 2 * (1 + 2 * u)
    else:  # 1 − 28t⁶ + 48t⁷ − 21t⁸ for p = 6, without cancellation
        envelope = (1 - t) ** 3 * sum((k + 1) * (k + 2) / 2 * t**k for k in range(p))
    waves = torch.sin(torch.pi * t * send(torch.tensor(model.frequencies, dtype=t.dtype), t.device))
    return 2 / model.cutoff * waves / r * envelope


class Edges:
    def __init__(self, vectors: Tensor, layout: Layout, model: NequipArchitecture) -> None:
        d = layout.arrange(vectors)
        r = d.square().sum(-1, keepdim=True).sqrt()
        self.layout, self.basis = layout, radial_basis(r, model)
        self.y = harmonics(d / r, model.degree)
        self.weights = layout.real(self.y[..., :1]) / model.edge_norm**0.5  # Y₀ is 1

    def neighbor(self, x: Tensor) -> Tensor:
        return self.layout.neighbor(x.flatten(1)).unflatten(-1, x.shape[1:])

    def convolve(self, path: tuple[int, int, int], radial: Tensor, x_j: Tensor) -> Tensor:
        """Σ_j R(r_ij) ⊙ C(x_j, Y(û_ij)) / √edge_norm"""
        a, b, c = path
        tensor = coupling(a, b, c, x_j.dtype, x_j.device).unflatten(1, (2 * a + 1, -1))
        turn = torch.einsum("cab,...b->...ca", tensor, self.y[..., of_degree(b)])
        messages = (radial[..., None, :] * (turn @ x_j)).flatten(-2)
        total = self.layout.sum_edges(self.weights, messages)
        return total.view(len(total), 2 * c + 1, radial.shape[-1])


def _matrices(shapes: Iterable[tuple[int, int]]) -> nn.ParameterList:
    return nn.ParameterList(torch.empty(shape) for shape in shapes)


class Layer(nn.Module):
    def __init__(self, model: NequipArchitecture, index: int) -> None:
        super().__init__()
        before, self.after = model.dims_before(index), model.dims_before(index + 1)
        self.phi = Activation.named(model.activation)
        self.paths = paths(len(before) - 1, model.degree, len(self.after) - 1, model.parity)
        gated = [sum(self.after), *self.after[1:]]  # the scalars bring each other channel's gate
        inputs = [sum(before[a] for a, _, c in self.paths if c == to) for to in range(len(gated))]
        widths = [len(model.frequencies), *model.radial_dims]
        self.hidden = _matrices(pairwise(widths))
        self.radial = _matrices((widths[-1], before[a]) for a, _, _ in self.paths)
        self.send = _matrices(zip(before, before, strict=True))
        self.mix = _matrices(zip(inputs, gated, strict=True))
        self.skip = _matrices(zip(before, gated, strict=False))
        self.norm = nn.ParameterList(torch.ones(n) for n in gated if model.layer_norm)

    def forward(self, h: list[Tensor], edges: Edges) -> list[Tensor]:
        hidden = edges.basis
        for weight in self.hidden:
            hidden = SILU(hidden @ weight)
        x_j = [edges.neighbor(h[a] @ weight) for a, weight in enumerate(self.send)]
        m: list[list[Tensor]] = [[] for _ in self.mix]
        for (a, b, c), weight in zip(self.paths, self.radial, strict=True):
            m[c].append(edges.convolve((a, b, c), hidden @ weight, x_j[a]))

        u = [torch.cat(m[c], -1) @ weight for c, weight in enumerate(self.mix)]
        for c, weight in enumerate(self.skip):
            u[c] = u[c] + h[c] @ weight
        if self.norm:
            squares = [x.square().sum((1, 2), keepdim=True) / x.shape[1] ** 2 for x in u]
            scale = torch.rsqrt(1e-12 + torch.stack(squares).mean(0))
            u = [x * scale * weight for x, weight in zip(u, self.norm, strict=True)]

        scalars, *gates = (GAIN * self.phi(u[0])).split(self.after, -1)
        return [scalars, *(gate * x for gate, x in zip(gates, u[1:], strict=True))]
