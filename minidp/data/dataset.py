"""Frames with their neighbour lists, ready to be batched."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidp.data.frame import LABELS, Frame
from minidp.data.frames import Frames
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
    atoms: Tensor | None  # in each row's frame, for energy and stress
    weights: Tensor | None  # of each row in the loss; None if all are 1

    def errors(self, predicted: Tensor) -> Tensor:
        predicted = predicted if self.rows is None else predicted[self.rows]
        return (predicted if self.divisor is None else predicted / self.divisor) - self.values


@dataclass(frozen=True)
class Batch:
    frames: list[Frame]
    graph: Graph
    labels: dict[str, Label]  # energy in eV/atom; stress as 3 × 3


_FULL = [0, 5, 4, 5, 1, 3, 4, 3, 2]  # Voigt to 3 × 3


def _label(frames: Sequence[Frame], name: str, device: torch.device) -> Label:
    have = [frame for frame in frames if getattr(frame, name) is not None]
    values, sizes = [getattr(frame, name) for frame in have], np.array([len(f) for f in have])
    present = np.array([getattr(frame, name) is not None for frame in frames])
    weights = np.array([frame.weight for frame in have])
    parts: list[np.ndarray | None]
    if name == "energy":
        parts = [np.array(values) / sizes, sizes, sizes]
    elif name == "forces":
        present, weights = np.repeat(present, [len(f) for f in frames]), np.repeat(weights, sizes)
        parts = [np.concatenate(values), None, None]
    else:
        volumes = np.array([frame.structure.volume for frame in have])
        parts = [np.array(values)[:, _FULL].reshape(-1, 3, 3), volumes[:, None, None], sizes]
    parts = [None if present.all() else np.flatnonzero(present), *parts]
    parts.append(None if (weights == 1).all() else weights)
    tensors: list[Any] = [None if x is None else torch.from_numpy(x).to(device) for x in parts]
    return Label(*tensors)


def label_rows(frames: Sequence[Frame]) -> dict[str, int]:
    """How many frames (for forces, atoms) have each label. One that none has is left out."""
    counts = {
        name: sum(len(f) if name == "forces" else 1 for f in frames if getattr(f, name) is not None)
        for name in LABELS
    }
    return {name: count for name, count in counts.items() if count}


class Dataset:
    """Keeps neighbour lists between epochs while they fit, and searches again for the rest."""

    def __init__(self, frames: Frames, reach: Reach, cache: bool = True) -> None:
        self.frames, self.reach = frames, reach
        self._cache: dict[int, Neighbors] = {}
        # Data too large for memory has lists that are larger still.
        self._room = min(CACHE_BYTES, available_bytes() // 4) if cache and not frames.mapped else 0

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
        labels = {name: _label(frames, name, potential.ops.device) for name in label_rows(frames)}
        return Batch(frames, graph, labels)

    def in_order(self, potential: Potential, part: int = 0, parts: int = 1) -> Iterator[Batch]:
        """Every frame once, in batches of bounded size; or one of several parts of them."""
        for run in islice(group_by_atoms(self.frames.sizes, PREDICT_ATOMS), part, None, parts):
            yield self.batch(range(len(self))[run], potential)
