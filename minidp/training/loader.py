"""What each step needs that does not depend on the weights, made ahead of it."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from minidp.config import TrainingConfig
from minidp.data import Batch, Dataset, Frame, Sampler
from minidp.data.dataset import label_rows
from minidp.potential import Potential
from minidp.training.ranks import Ranks
from minidp.training.schedule import Position
from minidp.training.wall import SqueezedCopy, squeezed_copy, steps_per_copy

# The kernels flush the caches, so Python prepares small steps several times as fast in a row.
ATOMS_AHEAD = 4000


class Loaded(NamedTuple):
    frames: list[Frame]  # of all ranks
    rows: dict[str, int]  # of each label, in those
    batch: Batch | None  # this rank's share
    copy: SqueezedCopy | None  # of its first frame


class Loader:
    def __init__(
        self, data: Dataset, potential: Potential, settings: TrainingConfig, ranks: Ranks
    ) -> None:
        self._data, self._potential, self._ranks = data, potential, ranks
        self.sampler, self._seed = Sampler(data.frames, settings), settings.seed
        self.step_atoms = float(data.frames.sizes.sum() / self.sampler.count(0))
        # On a CPU, a thread that prepared batches would only take a core from the kernels.
        self._thread = None if ranks.device.type == "cpu" else ThreadPoolExecutor(1)
        self._next: Future[Loaded] | None = None
        self._ready: deque[Loaded] = deque()

    def take(self, position: Position) -> Loaded:
        """The step at `position`, which moves on to the next batch."""
        sampler, epoch, first = self.sampler, position.epoch, position.batch
        if self._next:
            self._ready.append(self._next.result())
        elif not self._ready:
            count = 1 if self._thread else 1 + int(ATOMS_AHEAD / self.step_atoms)
            for k in range(min(count, sampler.count(epoch) - first)):
                self._ready.append(self._load(position.step + k, sampler.batch(epoch, first + k)))
        position.batch += 1
        if position.batch == sampler.count(epoch):
            position.epoch, position.batch = epoch + 1, 0
        if self._thread:
            indices = sampler.batch(position.epoch, position.batch)
            self._next = self._thread.submit(self._load, position.step + 1, indices)
        return self._ready.popleft()

    def _load(self, step: int, indices: list[int]) -> Loaded:
        ranks, potential, copy = self._ranks, self._potential, None
        frames = [self._data.frames[index] for index in indices]
        own = indices[ranks.rank :: ranks.size]
        batch = self._data.batch(own, potential) if own else None
        due = step % steps_per_copy(len(frames), self.step_atoms) == 0
        if batch and due and ranks.leads and potential.architecture.repulsion:
            rng = np.random.default_rng([self._seed, step, 3])
            potential = potential.with_head(batch.head)
            copy = squeezed_copy(potential, frames[0].structure, batch.neighbors[0], rng)
        return Loaded(frames, label_rows(frames), batch, copy)
