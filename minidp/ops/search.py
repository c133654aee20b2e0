"""For MD on a GPU: the list with a skin stays there, and each step sends only the positions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidp.core.devices import send
from minidp.core.structure import Reach, Structure
from minidp.graph import Neighbors, find_neighbors
from minidp.graph.neighbors import MAX_NEIGHBORS, MIN_SPACING
from minidp.native.edges import NeighborSearch
from minidp.ops.indices import ranks_within


class DeviceSearch(NeighborSearch):
    """Its edges' indices and vectors are tensors on the device. Their counts are on the host."""

    needs_kernels = False

    def __init__(self, reach: Reach, device: torch.device) -> None:
        super().__init__(reach)
        self._device = device

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceSearch, (self._reach, self._device)

    def _sent(self, array: np.ndarray) -> Tensor:
        return send(torch.from_numpy(array), self._device)

    def _list(self, structure: Structure, pairs: np.ndarray, vectors: np.ndarray) -> None:
        # Copies, since the search frees its own arrays.
        ends, positions = self._sent(pairs.T.copy()), self._sent(structure.positions)
        jumps = self._sent(vectors.copy()) - (positions[ends[1]] - positions[ends[0]])
        shifts = (jumps @ self._sent(self._inverse)).round()
        self._ends, self._shifts = torch.cat([ends, ends.flip(0)], 1), torch.cat([shifts, -shifts])

    @torch.inference_mode(False)
    def _select(self, structure: Structure, fresh: bool) -> Neighbors:
        (owners, far), reach = self._ends, self._reach
        positions, cell = self._sent(structure.positions), self._sent(structure.cell)
        vectors = torch.addmm(positions[far] - positions[owners], self._shifts, cell)
        lengths = vectors.norm(dim=1)
        edges = (lengths < reach.cutoff).nonzero()[:, 0]
        keys = owners[edges] << 35 | (lengths[edges] * (2**34 / reach.cutoff)).long()
        edges = edges[keys.argsort(stable=True)]
        every = torch.arange(len(structure) + 1, device=self._device)
        offsets = torch.searchsorted(owners[edges], every)
        counts = offsets.diff().cpu().numpy()
        if counts.max() > MAX_NEIGHBORS or (lengths < MIN_SPACING).any():
            return find_neighbors(structure, reach)  # which says if anything is wrong
        if reach.max_edges and counts.max() > reach.max_edges:
            edges = edges[ranks_within(owners[edges], offsets) < reach.max_edges]
            counts = np.minimum(counts, reach.max_edges)
        on_device: Any = far[edges], vectors[edges]
        return Neighbors(counts, *on_device)


def search_for(reach: Reach, device: torch.device) -> NeighborSearch:
    """For one structure at a time."""
    return NeighborSearch(reach) if device.type == "cpu" else DeviceSearch(reach, device)
