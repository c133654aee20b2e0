"""Frames with their neighbour lists, ready to be batched."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from ase.stress import voigt_6_to_full_3x3_stress
from torch import Tensor

from minidp.core.devices import send
from minidp.core.memory import available_bytes
from minidp.core.structure import Reach
from minidp.core.targets import TARGETS, Target
from minidp.data.frame import Frame
from minidp.data.frames import Frames
from minidp.graph import Graph, Neighbors, find_neighbors, group_by_atoms, predict_atoms

if TYPE_CHECKING:
    from minidp.potential import Potential

Array = Any  # a GPU's tensor; on a CPU, NumPy's array, whose small operations are much quicker
CACHE_BYTES = 4 << 30  # of neighbour lists, or a quarter of the free memory if that is less


@dataclass(frozen=True)
class Label:
    """One kind of label, for the frames (or the atoms) of a batch that have it."""

    target: Target
    rows: Tensor | None  # None if all have it
    values: Array
    divisor: Array | None  # makes a prediction comparable: the atom counts, or the volumes
    atoms: Array | None  # in each row's frame, for a label of frames
    weights: Array | None  # of each row in the loss; None if all are 1

    def own(self, predicted: Tensor) -> Tensor:
        """The rows that have the label."""
        return predicted if self.rows is None else predicted.index_select(0, self.rows)

    def errors(self, own: Tensor) -> Array:
        found = own.numpy(force=True) if own.is_cpu else own.detach()
        return (found if self.divisor is None else found / self.divisor) - self.values


@dataclass(frozen=True)
class Batch:
    frames: list[Frame]
    graph: Graph
    labels: dict[str, Label]
    neighbors: list[Neighbors]

    @property
    def head(self) -> str | None:
        """A batch is of one head."""
        return self.frames[0].head


def _label(frames: Sequence[Frame], name: str, device: torch.device) -> Label:
    target = TARGETS[name]
    have = [frame for frame in frames if name in frame.labels]

    def placed(array: np.ndarray) -> Array:
        return array if device.type == "cpu" else send(torch.from_numpy(array), device)

    def for_each_row(chosen: Sequence[Frame], values: Sequence[float]) -> np.ndarray:
        return np.repeat(values, [len(f) for f in chosen]) if target.per_atom else np.array(values)

    parts = [frame.labels[name] for frame in have]
    values = np.concatenate(parts) if target.per_atom else np.array(parts)
    if target.rank == 2:
        values = np.ascontiguousarray(voigt_6_to_full_3x3_stress(values))
    rows = divisor = atoms = weights = None
    if len(have) < len(frames):
        chosen = np.flatnonzero(for_each_row(frames, [name in f.labels for f in frames]))
        rows = send(torch.from_numpy(chosen), device)
    if target.divisor:
        sizes = for_each_row(have, [float(target.divisor(frame.structure)) for frame in have])
        sizes = sizes.reshape(-1, *[1] * (values.ndim - 1))
        values, divisor = values / sizes if target.extensive else values, placed(sizes)
    if not target.per_atom:
        atoms = placed(np.array([len(frame) for frame in have], float))
    if any(frame.weight != 1 or name in frame.label_weights for frame in have):
        each = [np.full(target.rows(frame.structure), frame.weight_of(name)) for frame in have]
        weights = placed(np.concatenate(each))
    return Label(target, rows, placed(values), divisor, atoms, weights)


def label_rows(frames: Sequence[Frame]) -> dict[str, int]:
    """How many frames, or atoms, have each label. One that none has is left out."""
    counts = {
        name: sum(target.rows(frame.structure) for frame in frames if name in frame.labels)
        for name, target in TARGETS.items()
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

    def by_head(self) -> dict[str | None, "Dataset"]:
        return {
            head: self if own is self.frames else Dataset(own, self.reach, cache=False)
            for head, own in self.frames.by_head.items()
        }

    def neighbors(self, index: int, frame: Frame | None = None) -> Neighbors:
        """`frame` spares reading it again."""
        if index in self._cache:
            return self._cache[index]
        found = find_neighbors((frame or self.frames[index]).structure, self.reach)
        if (size := sum(array.nbytes for array in vars(found).values())) <= self._room:
            self._cache[index], self._room = found, self._room - size
        return found

    def batch(self, indices: Sequence[int], model: "Potential") -> Batch:
        frames = [self.frames[index] for index in indices]
        neighbors = list(map(self.neighbors, indices, frames))
        graph = model.graph([frame.structure for frame in frames], neighbors)
        known = {name for frame in frames for name in frame.labels}
        labels = {name: _label(frames, name, model.device) for name in TARGETS if name in known}
        return Batch(frames, graph, labels, neighbors)

    def batches(
        self, indices: np.ndarray, model: "Potential", part: int = 0, parts: int = 1
    ) -> Iterator[Batch]:
        """These frames in batches for predicting; or one of several parts of those."""
        runs = group_by_atoms(self.frames.sizes[indices], predict_atoms(model.device))
        for run in islice(runs, part, None, parts):
            yield self.batch(indices[run].tolist(), model)

    def in_order(self, model: "Potential", part: int = 0, parts: int = 1) -> Iterator[Batch]:
        """Every frame once, head by head."""
        for own in self.frames.heads.values():
            yield from self.batches(own, model, part, parts)

    def sample(self, atoms: float) -> np.ndarray:
        """A seeded choice of frames that hold about so many atoms."""
        order = np.random.default_rng(0).permutation(len(self))
        return order[: 1 + np.searchsorted(np.cumsum(self.frames.sizes[order]), atoms)]
