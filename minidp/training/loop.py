"""The training steps."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from minidp.config import Config
from minidp.core import log
from minidp.core.devices import Readback, send
from minidp.core.errors import DivergenceError
from minidp.core.targets import TARGETS
from minidp.data import Batch, Dataset, Frame, Frames, Sampler
from minidp.data.dataset import label_rows
from minidp.data.frame import names
from minidp.evaluation.metrics import batch_loss, evaluate_batch
from minidp.potential import Potential
from minidp.training.optimizer import Optimizer
from minidp.training.ranks import Ranks
from minidp.training.replay import Held, held_answers
from minidp.training.schedule import Position, learning_rate, loss_weights, share_done
from minidp.training.setup.element_energies import LoneAtoms
from minidp.training.wall import steps_per_copy, wall_loss

LAG = 2  # steps, before a loss is read: a GPU has those to work on, and never waits for the host


@dataclass
class Trainer:
    config: Config
    ranks: Ranks
    potential: Potential
    optimizer: Optimizer
    position: Position
    train: Dataset
    valid: Dataset
    lone_atoms: list[LoneAtoms]  # for each head
    fingerprint: str
    parent: Potential | None  # of a fine-tuned model, with its elements and energy zeros

    def __post_init__(self) -> None:
        self.settings = self.config.training
        self.sampler = Sampler(self.train.frames, self.settings)
        self.step_atoms = self.train.frames.sizes.sum() / self.sampler.count(0)
        self._unread: deque[tuple[int, list[Frame], Readback]] = deque()
        # On a CPU, a thread that prepared batches would only take a core from the kernels.
        self._loader = None if self.ranks.device.type == "cpu" else ThreadPoolExecutor(1)
        self._next: Future[tuple[list[Frame], Batch | None]] | None = None

    def share(self, ahead: float = 0) -> float:
        batches = self.sampler.count(self.position.epoch)
        return share_done(self.settings, self.position, batches, ahead)

    def step(self) -> None:
        """It only queues work for the device, and waits for none of that."""
        position, share = self.position, self.share(ahead=0.5)
        weights, (frames, batch) = loss_weights(self.settings, share), self._take_batch()
        losses = list(self._replay_losses(weights))
        if batch:
            potential = self.pinned(self.potential, batch.head, training=True)
            output = evaluate_batch(potential, batch, training=True, table_noise=self._noise())
            loss = batch_loss(output, batch, self.settings.loss, weights, label_rows(frames))
            if self._copy_due(len(frames)):
                rng = np.random.default_rng([self.settings.seed, position.step, 3])
                first = batch.frames[0].structure, batch.neighbors[0]
                loss = loss + wall_loss(potential, *first, output.strain_gradient[0].detach(), rng)
            losses.append(loss)
        total = sum(losses[1:], losses[0]) if losses else None
        rate = learning_rate(self.settings, share)
        outcome = self.optimizer.step(total, rate, position.step, self.ranks)
        position.step += 1
        position.loss_count += 1
        self._unread.append((position.step, frames, Readback(outcome)))
        self.read_losses(leave=LAG)

    def pinned(self, model: Potential, head: str | None, training: bool = False) -> Potential:
        """At this head, with its lone atoms at their given energies."""
        model = model.with_head(head)
        self.lone_atoms[model.head_index].pin(model, training)
        return model

    @cached_property
    def held(self) -> list[Held]:
        if not (self.parent and self.settings.replay and self.settings.steps != 0):
            return []
        heads, rest = map(self.parent.with_head, self.parent.heads), (self.train, self.settings)
        return [held for head in heads for held in held_answers(head, self.potential, *rest)]

    def _replay_losses(self, weights: dict[str, float]) -> Iterator[Tensor]:
        """The parent's answers have every label, whichever the data has."""
        weights = {name: target.weight for name, target in TARGETS.items()} | weights
        step, ranks = self.position.step, self.ranks
        for held in self.held:
            atoms = held.share * self.step_atoms
            frames = held.between(step * atoms, (step + 1) * atoms)
            if own := range(ranks.size - 1 - ranks.rank, len(frames), ranks.size):
                data = Dataset(Frames(frames), self.potential.reach, cache=False)
                batch = data.batch(own, self.potential)
                potential = self.pinned(self.potential, batch.head, training=True)
                output = evaluate_batch(potential, batch, training=True)
                scaled = {name: weight * held.weights[name] for name, weight in weights.items()}
                yield batch_loss(output, batch, "length", scaled, label_rows(frames))

    def _copy_due(self, frames: int) -> bool:
        """Whether this rank also trains on a squeezed copy of the step's first frame."""
        due = self.position.step % steps_per_copy(frames, self.step_atoms) == 0
        return due and self.ranks.leads and self.potential.architecture.repulsion

    def _take_batch(self) -> tuple[list[Frame], Batch | None]:
        """The step's frames and this rank's share of them. The next is prepared meanwhile."""
        position, sampler = self.position, self.sampler
        if self._next:
            taken = self._next.result()
        else:
            taken = self._load(sampler.batch(position.epoch, position.batch))
        position.batch += 1
        if position.batch == sampler.count(position.epoch):
            position.epoch, position.batch = position.epoch + 1, 0
        if self._loader:
            indices = sampler.batch(position.epoch, position.batch)
            self._next = self._loader.submit(self._load, indices)
        return taken

    def _load(self, indices: list[int]) -> tuple[list[Frame], Batch | None]:
        own = indices[self.ranks.rank :: self.ranks.size]
        batch = self.train.batch(own, self.potential) if own else None
        return [self.train.frames[index] for index in indices], batch

    def read_losses(self, leave: int = 0) -> None:
        """The guard against NaN. Nothing is validated or saved until it has seen every step."""
        while len(self._unread) > leave:
            step, frames, outcome = self._unread.popleft()
            loss, norm = outcome.read()
            if not math.isfinite(loss + norm):
                raise DivergenceError(
                    f"the loss or its gradient is not finite at step {step}, on: "
                    f"{names(frames)}. Check these frames, or lower training.learning_rate."
                )
            self.position.loss_sum += loss
            if self.ranks.leads:
                log.progress(self.share(), step, loss)

    def _noise(self) -> Tensor | None:
        """It follows from the seed and the step, so it is the same on each rank and on resuming."""
        if not (spread := self.settings.embedding_noise):
            return None
        table = self.potential.network.type_embedding.table
        rng = np.random.default_rng([self.settings.seed, self.position.step, 2])
        noise = torch.from_numpy(rng.normal(0, spread, table.shape))
        return send(noise.to(table.dtype), table.device)
