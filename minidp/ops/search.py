"""For MD on a GPU: the list with a skin stays there, and each step sends only the positions."""

import numpy as np
import torch
from torch import Tensor

from minidp.core.devices import send
from minidp.core.structure import Reach, Structure
from minidp.graph.neighbors import Neighbors, select_edges
from minidp.native.edges import NeighborSearch


class DeviceSearch(NeighborSearch):
    """Its edges' indices and vectors are tensors on the device. Their counts are on the host."""

    needs_kernels = False

    def __init__(self, reach: Reach, device: torch.device) -> None:
        super().__init__(reach)
        self._device = device

    def _sent(self, array: np.ndarray) -> Tensor:
        return send(torch.from_numpy(array), self._device)

    def _list(self, structure: Structure, pairs: np.ndarray, vectors: np.ndarray) -> None:
        # Copies, since the search frees its own arrays.
        ends, positions = self._sent(pairs.T.copy()), self._sent(structure.positions)
        jumps = self._sent(vectors.copy()) - (positions[ends[1]] - positions[ends[0]])
        shifts = (jumps @ self._sent(self._inverse)).round()
        self._ends, self._shifts = torch.cat([ends, ends.flip(0)], 1), torch.cat([shifts, -shifts])

    @torch.inference_mode(False)
    def _select(self, structure: Structure) -> Neighbors:
        positions, cell = self._sent(structure.positions), self._sent(structure.cell)
        owners, far = self._ends
        vectors = torch.addmm(positions[far] - positions[owners], self._shifts, cell)
        lengths = vectors.norm(dim=1)
        near = (lengths < self._reach.cutoff).nonzero()[:, 0]
        found = self._ends[:, near].T, vectors[near], lengths[near]
        return select_edges(structure, self._reach, *found)


def search_for(reach: Reach, device: torch.device) -> NeighborSearch:
    """For one structure at a time."""
    return NeighborSearch(reach) if device.type == "cpu" else DeviceSearch(reach, device)
