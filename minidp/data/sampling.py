"""Which frames go where: the validation split, and the batches of each epoch."""

from collections.abc import Sequence

import numpy as np

from minidp.data.frame import Frame
from minidp.potential import group_by_atoms


def split(frames: Sequence[Frame], fraction: float, seed: int) -> tuple[list[Frame], list[Frame]]:
    """Training and validation frames. Every element stays in training, as do isolated atoms."""
    order = np.random.default_rng(seed).permutation(len(frames))
    known: set[int] = set()
    spare = []
    for index in order:
        elements = set(frames[index].structure.numbers.tolist())
        if elements <= known and len(frames[index]) > 1:
            spare.append(int(index))
        known |= elements
    count = max(1, round(fraction * len(frames))) if fraction else 0
    held = set(spare[::-1][:count])
    return (
        [frame for index, frame in enumerate(frames) if index not in held],
        [frames[index] for index in sorted(held)],
    )


class Sampler:
    """Shuffled batches. Each epoch follows from the seed alone, so a run resumes anywhere."""

    def __init__(self, sizes: Sequence[int], seed: int, frames: int | None, atoms: int) -> None:
        self.seed = seed
        self.costs, self.budget = [1] * len(sizes) if frames else sizes, frames or atoms
        self._cached: tuple[int, list[list[int]]] = (-1, [])

    def batches(self, epoch: int) -> list[list[int]]:
        if self._cached[0] != epoch:
            order = (
                np.random.default_rng([self.seed, epoch, 1]).permutation(len(self.costs)).tolist()
            )
            runs = group_by_atoms((self.costs[index] for index in order), self.budget)
            self._cached = epoch, [order[run] for run in runs]
        return self._cached[1]
