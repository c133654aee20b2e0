"""The graph of a batch of frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from minidp.graph.neighbors import Neighbors

PREDICT_ATOMS = 256  # in a batch: enough to fill the cores, and few enough for their caches
_GPU_BYTES_PER_ATOM = 20 << 20  # twice what DPA3-L6 takes on the PyTorch path


def predict_atoms(device: torch.device) -> int:
    """How many atoms to predict at once. A GPU would idle on a CPU's batch."""
    memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
    return max(PREDICT_ATOMS, memory // _GPU_BYTES_PER_ATOM)


def group_by_atoms(sizes: Iterable[int], budget: int) -> Iterator[slice]:
    """Runs of consecutive frames within `budget` atoms. A larger frame is a run of its own."""
    start = stop = atoms = 0
    for size in sizes:
        if stop > start and atoms + size > budget:
            yield slice(start, stop)
            start, atoms = stop, 0
        stop, atoms = stop + 1, atoms + size
    if stop > start:
        yield slice(start, stop)


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _offsets(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


@dataclass(frozen=True)
class Graph:
    """Frames of any size and composition as one disconnected graph.

    Owners are stored as offsets, so they are sorted by construction. An atom's edges are one
    slice, shortest first. It is on the host, except for the edges of a `DeviceSearch`.
    """

    types: Tensor  # (atoms,) rows of the element table
    atom_offsets: Tensor  # (frames + 1,) where each frame's atoms start
    edge_offsets: Tensor  # (atoms + 1,) where each atom's edges start
    neighbors: Tensor  # (edges,)
    vectors: Tensor  # (edges, 3) float64
    # For the models that read them:
    states: Tensor | None = None  # (2, frames) rows of the charge and the spin table
    parameters: Tensor | None = None  # (frames, numbers) each frame's `fparam`

    @classmethod
    def join(cls, types: Sequence[np.ndarray], frames: Sequence[Neighbors]) -> "Graph":
        starts = _offsets([len(frame.counts) for frame in frames])
        neighbors = [
            frame.indices + start if start else frame.indices
            for frame, start in zip(frames, starts, strict=False)
        ]
        arrays = (
            _joined(types),
            starts,
            _offsets(_joined([frame.counts for frame in frames])),
            _joined(neighbors),
            _joined([frame.vectors for frame in frames]),
        )
        with torch.inference_mode(False):  # forces need autograd, whatever mode the caller is in
            return cls(*(torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in arrays))

    @property
    def frame_count(self) -> int:
        return self.atom_offsets.shape[0] - 1

    @property
    def atom_count(self) -> int:
        return self.types.shape[0]

    @property
    def edge_count(self) -> int:
        return self.neighbors.shape[0]

    @property
    def most_edges(self) -> int:
        """From the host's arrays, so that no device ever has to be asked for a size."""
        return int(np.diff(self.edge_offsets.numpy()).max())

    def edge_slots(self, padded: bool) -> int:
        """The rows of a tensor on edges, in that layout."""
        return self.atom_count * self.most_edges if padded else self.edge_count
