"""Short-range repulsion, for atoms closer than any in the training data.

Adding a repulsive term is not enough, because a network can fall faster than the term rises. So
below each pair's contact distance the network is also shown a distance that levels off. From 0.8
of the contact distance inwards, the Ziegler–Biersack–Littmark (ZBL) term alone acts along the pair.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from ase import units
from ase.data import atomic_numbers
from torch import Tensor, nn

from minidp.config import Architecture
from minidp.core.devices import send
from minidp.graph import Graph
from minidp.native import instruction_sets
from minidp.native.edges import any_contact
from minidp.nn.switches import switch

BLIND_BELOW = 0.8  # of the contact distance
FULL_BELOW = 0.5
_SCREENING = ((0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162))


def zbl(r: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The screened repulsion of two nuclei with these charges, in eV."""
    x = r * (first**0.23 + second**0.23) / 0.46850
    screening = sum(weight * torch.exp(-rate * x) for weight, rate in _SCREENING)
    return units.Hartree * units.Bohr * first * second / r * screening


def _shown(x: Tensor) -> Tensor:
    """The distance that the network sees, in contact distances: x at 1, then levelling off."""
    u = ((x - BLIND_BELOW) / (1 - BLIND_BELOW)).clamp(0, 1)
    return 1 - (1 - BLIND_BELOW) * (0.5 - u**4 * (2.5 - 3 * u + u**2))


@dataclass(frozen=True)
class Contacts:
    """A graph's edges that are shorter than their contact distance."""

    graph: Graph  # as the network should see it
    edges: Tensor
    owners: Tensor
    energies: Tensor  # half of each pair's repulsion
    gradient: Tensor  # of `energies`, by the edge vector
    jacobian: Tensor  # of the shown vector by the real one; symmetric

    def apply(self, energies: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """From the network's results on `graph` to the whole model's on the real geometry."""
        edges, owners, own, direct, jacobian = (
            send(part, energies.device)
            for part in (self.edges, self.owners, self.energies, self.gradient, self.jacobian)
        )
        total = direct + (jacobian @ gradient.index_select(0, edges)[..., None])[..., 0]
        # Unlike index_add, this sums in a fixed order on a GPU.
        return energies.index_put((owners,), own, accumulate=True), gradient.index_copy(
            0, edges, total
        )


class Repulsion(nn.Module):
    contact_distances: Tensor  # (elements, elements) in Å, from the training data; on the host

    def __init__(self, model: Architecture) -> None:
        super().__init__()
        self.charges = np.array([atomic_numbers[symbol] for symbol in model.elements], np.float64)
        self.register_buffer("contact_distances", torch.zeros(len(self.charges), len(self.charges)))

    def tables(self) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.charges), self.contact_distances

    def contacts(self, graph: Graph) -> Contacts | None:
        """None in ordinary geometries, where the repulsion costs only this check."""
        table, device = self.contact_distances.numpy(), graph.vectors.device
        if device.type == "cpu" and instruction_sets() and not any_contact(graph, table):
            return None
        types, offsets, charges, distances = (
            send(x, device) for x in (graph.types, graph.edge_offsets, *self.tables())
        )
        squares = graph.vectors.square().sum(1)
        edges = (squares < float(table.max()) ** 2).nonzero()[:, 0]
        owners = torch.searchsorted(offsets, edges, right=True) - 1
        pairs = types[owners], types[graph.neighbors[edges]]
        limits = distances[pairs].double()
        if not len(close := (squares[edges] < limits**2).nonzero()[:, 0]):
            return None
        parts = edges, owners, limits, charges[pairs[0]], charges[pairs[1]]
        return _contacts(graph, *(part[close] for part in parts))


def _contacts(
    graph: Graph, edges: Tensor, owners: Tensor, limits: Tensor, first: Tensor, second: Tensor
) -> Contacts:
    d = graph.vectors[edges]
    with torch.enable_grad():
        r = d.norm(dim=1).requires_grad_()
        energies = zbl(r, first, second) * switch(r / limits, FULL_BELOW, 1, "polynomial") / 2
        stretch = _shown(r / limits) * limits / r
        slope, stretch_slope = (torch.autograd.grad(y.sum(), r)[0] for y in (energies, stretch))
    unit, stretch = d / r.detach()[:, None], stretch.detach()
    jacobian = torch.diag_embed(stretch[:, None].expand(-1, 3))
    jacobian += stretch_slope[:, None, None] * d[:, :, None] * unit[:, None, :]
    shown = replace(graph, vectors=graph.vectors.index_copy(0, edges, d * stretch[:, None]))
    return Contacts(shown, edges, owners, energies.detach(), slope[:, None] * unit, jacobian)
