"""Switches and bases: everything that depends on the edge vectors alone."""

import math

import torch
from torch import Tensor

from minidp.models.dpa3.angles import Angles
from minidp.models.dpa3.config import DPA3Architecture
from minidp.nn.activation import switch
from minidp.ops.layout import Layout

# DPA3's constants. Imported weights are only right with exactly these.
SIGMA = 0.3
SOFTENING = 1e-6
COSINE_SCALE = (1 - 1e-6) / math.sqrt(math.pi)


def radial_basis(r: Tensor, s: Tensor, model: DPA3Architecture) -> Tensor:
    if model.radial_basis == "bessel":
        x = r / model.cutoff
        orders = torch.arange(1, model.radial_size + 1, dtype=r.dtype, device=r.device)
        return torch.sin(math.pi * orders * x) / x
    return r if model.radial_basis == "distance" else s / (SIGMA * r)


def chebyshev(cosine: Tensor, size: int) -> Tensor:
    """T_1 to T_size. The recurrence, unlike arccos, is smooth at 0° and 180°."""
    terms = [torch.ones_like(cosine), cosine]
    for _ in range(size - 1):
        terms.append(2 * cosine * terms[-1] - terms[-2])
    return torch.cat(terms[1:], -1)


class Geometry:
    def __init__(self, vectors: Tensor, model: DPA3Architecture, layout: Layout, angles: Angles):
        d = layout.arrange(vectors)
        r = d.square().sum(-1, keepdim=True).sqrt()
        # On edges: the switch, the direction times that, and the radial basis.
        self.s = layout.real(switch(r, model.switch_start, model.cutoff, model.switch))
        self.h = self.s * d / (r if model.direction == "unit" else SIGMA * r**2)
        self.radial = radial_basis(r, self.s, model)
        # On close edges: the angle switch, and the unit vector.
        self.t = angles.close(switch(r, model.angle_switch_start, model.angle_cutoff, model.switch))
        self.unit = angles.close(d / (r + SOFTENING))
