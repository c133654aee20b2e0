"""Repulsion, for atoms more crowded, or pairs closer, than any in the training data.

Adding a repulsive term is not enough, because a network can fall faster than the term rises. So the
network is also shown a geometry that levels off: a crowded atom's edges are all stretched alike,
and then each close contact alone. The Ziegler–Biersack–Littmark (ZBL) term does the rest.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from ase import units
from ase.data import atomic_numbers, covalent_radii
from torch import Tensor, nn

from minidp.config import Architecture
from minidp.core.devices import send
from minidp.graph import Graph
from minidp.native.binding import Call, RepulsionTables
from minidp.native.library import call, instruction_sets
from minidp.nn.activation import switch
from minidp.ops.indices import owner_indices

CONTACT_SHARE, CROWDING_SHARE = 0.9, 0.95  # of the data's shortest distance, and its least spacing
BLIND_BELOW, FULL_BELOW = 0.8, 0.5  # of the contact distance
CROWD_BLIND_BELOW = 0.94  # of the spacing at an element's most density
_SCREENING = ((0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162))


def zbl(r: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The screened repulsion of two nuclei with these charges, in eV."""
    x = r * (first**0.23 + second**0.23) / 0.46850
    screening = sum(weight * torch.exp(-rate * x) for weight, rate in _SCREENING)
    return units.Hartree * units.Bohr * first * second / r * screening


def _fade(r: Any, cutoff: float) -> Any:
    return (1 - (r / cutoff) ** 6).clip(min=0) ** 3


def density_shares(r: Any, bonds: Any, cutoff: float) -> Any:
    """An atom's density is their sum over its edges. It goes nearly as its spacing to the −6."""
    return (bonds / r) ** 6 * _fade(r, cutoff)


def _stretch(x: Tensor, blind_below: float) -> Tensor:
    """Up to the size that the network sees: x at 1, then levelling off."""
    u = ((x - blind_below) / (1 - blind_below)).clamp(min=0)
    return (1 - (1 - blind_below) * (0.5 - u**4 * (2.5 - 3 * u + u**2))) / x


def _sums(values: Tensor, owners: Tensor, atoms: int) -> Tensor:
    """In a fixed order, on a GPU too."""
    return values.new_zeros(atoms).index_put((owners,), values, accumulate=True)


def default_wall(elements: list[str]) -> dict[str, Tensor]:
    """The tables for a model whose training data is not at hand, as docs/pretrained.md says."""
    numbers = [atomic_numbers[symbol] for symbol in elements]
    z, radii = torch.tensor(numbers).double(), torch.from_numpy(covalent_radii[numbers])
    radii[z == 2] = 0.9  # helium makes no bond, and comes nowhere near its listed 0.28 Å
    energies, r = torch.tensor([35.0, 6.0])[:, None, None], torch.ones(())
    for _ in range(8):  # the distances at which ZBL has these energies
        r = r * (zbl(r, z[:, None], z) / energies) ** (1 / (1.5 + 2 * r))
    # Half the spacing of a close-packed crystal at about a terapascal, by the element's period.
    periods = np.searchsorted([2, 10, 18, 36, 54], numbers)
    cores = torch.tensor([0.38, 0.69, 0.83, 0.86, 0.92, 0.95])[periods] * radii**0.25
    return {
        "repulsion.contact_distances": (0.45 * (radii[:, None] + radii)).clamp(r[0], r[1]),
        "repulsion.crowding": torch.stack([cores, torch.full_like(z, 1 / 14)], 1),
    }


class Contacts(NamedTuple):
    """The edges of the atoms that feel the repulsion."""

    edges: Tensor
    owners: Tensor
    first: Tensor  # the nuclear charges
    second: Tensor
    distances: Tensor  # the contact distance
    bonds: Tensor  # the sum of the two radii
    rooms: Tensor  # 1 over the owner's most density

    def excess(self, r: Tensor, atoms: int, cutoff: float) -> Tensor:
        """The owner's density over its most."""
        shares = density_shares(r, self.bonds, cutoff) * self.rooms
        return _sums(shares, self.owners, atoms)[self.owners]

    def apply(self, vectors: Tensor, atoms: int, cutoff: float) -> tuple[Tensor, Tensor]:
        """From all the edge vectors, those that the network sees, and each atom's repulsion."""
        own = Contacts(*(send(part, vectors.device) for part in self))
        d, charges = vectors.index_select(0, own.edges), (own.first, own.second)
        r = d.norm(dim=1)
        crowd = _stretch(own.excess(r, atoms, cutoff).clamp(min=1) ** (-1 / 6), CROWD_BLIND_BELOW)
        seen = crowd * r
        x = (seen / own.distances.clamp(min=1e-9)).clamp(max=1)
        left = switch(x, FULL_BELOW, 1, "polynomial") - _fade(seen, cutoff)
        energies = (zbl(r, *charges) * _fade(r, cutoff) + zbl(seen, *charges) * left) / 2
        shown = d * (crowd * _stretch(x, BLIND_BELOW))[:, None]
        return vectors.index_copy(0, own.edges, shown), _sums(energies, own.owners, atoms)


class Repulsion(nn.Module):
    """Its tables come from the training data, and stay on the host."""

    contact_distances: Tensor  # (elements, elements) in Å
    crowding: Tensor  # (elements, 2): the atom's radius, and 1 over the most density (0: any)

    def __init__(self, model: Architecture) -> None:
        super().__init__()
        self.charges = np.array([atomic_numbers[symbol] for symbol in model.elements], np.float64)
        self.cutoff = model.cutoff
        self.register_buffer("contact_distances", torch.zeros(len(self.charges), len(self.charges)))
        self.register_buffer("crowding", torch.zeros(len(self.charges), 2))

    def tables(self) -> RepulsionTables:
        tables = self.charges, self.contact_distances.numpy(), self.crowding.numpy()
        return RepulsionTables.of(self.cutoff, *tables)

    def contacts(self, graph: Graph) -> Contacts | None:
        """None in ordinary geometries, where the repulsion costs only this check."""
        device, atoms = graph.vectors.device, graph.atom_count
        quick = device.type == "cpu" and instruction_sets()
        if quick and not call("any_squeezed", Call.on(graph), self.tables()):
            return None
        types, offsets = send(graph.types, device), send(graph.edge_offsets, device)
        charges, contacts, (radii, rooms) = (
            send(table.double(), device)
            for table in (torch.from_numpy(self.charges), self.contact_distances, self.crowding.T)
        )
        owners = owner_indices(offsets.diff(), graph.edge_count)
        i, j = types[owners], types[graph.neighbors]
        edges = torch.arange(len(owners), device=device)
        parts = charges[i], charges[j], contacts[i, j], radii[i] + radii[j], rooms[i]
        every, r = Contacts(edges, owners, *parts), graph.vectors.norm(dim=1)
        touched = (r < every.distances) | (every.excess(r, atoms, self.cutoff) > 1)
        chosen = torch.isin(owners, owners[touched]).nonzero()[:, 0]
        return Contacts(*(part[chosen] for part in every)) if len(chosen) else None
