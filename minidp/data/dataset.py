"""Frames with their neighbour lists, ready to be batched."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from minidp.data.frame import Frame
from minidp.graph import Graph, Neighbors, Reach, find_neighbors
from minidp.memory import available_bytes
from minidp.potential import PREDICT_ATOMS, Potential, group_by_atoms

CACHE_BYTES = 4 << 30  # of neighbour lists, or a quarter of the free memory if that is less


@dataclass(frozen=True)
class Label:
    """One kind of label, for the frames (or, for forces, the atoms) of a batch that have it."""

    rows: Tensor | None  # None if all have it
    values: Tensor
    divisor: Tensor | None  # makes a prediction comparable: the atom counts, or the volumes

    def errors(self, predicted: Tensor) -> Tensor:
        predicted = predicted if self.rows is None else predicted[self.rows]
        return (predicted if self.divisor is None else predicted / self.divisor) - self.values


@dataclass(frozen=True)
class Batch:
    frames: list[Frame]
    graph: Graph
    labels: dict[str, Label]  # energy in eV/atom; stress as 3 × 3

    @property
    def names(self) -> str:
        return "; ".join(frame.structure.name for frame in self.frames)


_FULL = [0, 5, 4, 5, 1, 3, 4, 3, 2]  # Voigt to 3 × 3


def _labels(frames: Sequence[Frame], device: torch.device) -> dict[str, Label]:
    def label(present: np.ndarray, values: np.ndarray, divisor: np.ndarray | None) -> Label:
        rows = None if present.all() else torch.from_numpy(np.flatnonzero(present)).to(device)
        scale = None if divisor is None else torch.from_numpy(divisor).to(device)
        return Label(rows, torch.from_numpy(values).to(device), scale)

    labels, sizes = {}, np.array([len(frame) for frame in frames])
    if energies := [f.energy / len(f) for f in frames if f.energy is not None]:
        present = np.array([f.energy is not None for f in frames])
        labels["energy"] = label(present, np.array(energies), sizes[present])
    if forces := [f.forces for f in frames if f.forces is not None]:
        present = np.repeat([f.forces is not None for f in frames], sizes)
        labels["forces"] = label(present, np.concatenate(forces), None)
    if stresses := [f.stress[_FULL] for f in frames if f.stress is not None]:
        volumes = np.array([f.structure.volume for f in frames if f.stress is not None])
        present = np.array([f.stress is not None for f in frames])
        labels["stress"] = label(present, np.reshape(stresses, (-1, 3, 3)), volumes[:, None, None])
    return labels


class Dataset:
    """Keeps neighbour lists between epochs while they fit, and searches again for the rest."""

    def __init__(self, frames: Sequence[Frame], reach: Reach, cache: bool = True) -> None:
        self.frames, self.reach = frames, reach
        self.sizes = [len(frame) for frame in frames]
        self._cache: dict[int, Neighbors] = {}
        self._room = min(CACHE_BYTES, available_bytes() // 4) if cache else 0

    def __len__(self) -> int:
        return len(self.frames)

    def neighbors(self, index: int) -> Neighbors:
        if index in self._cache:
            return self._cache[index]
        found = find_neighbors(self.frames[index].structure, self.reach)
        if found.nbytes <= self._room:
            self._cache[index], self._room = found, self._room - found.nbytes
        return found

    def batch(self, indices: Sequence[int], potential: Potential) -> Batch:
        frames = [self.frames[index] for index in indices]
        structures = [frame.structure for frame in frames]
        graph = potential.graph(structures, [self.neighbors(index) for index in indices])
        return Batch(frames, graph, _labels(frames, potential.ops.device))

    def in_order(self, potential: Potential) -> Iterator[Batch]:
        """Every frame once, in batches of bounded size."""
        for run in group_by_atoms(self.sizes, PREDICT_ATOMS):
            yield self.batch(range(len(self))[run], potential)
