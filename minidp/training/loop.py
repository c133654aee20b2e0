"""The training steps."""

import math
from collections import deque
from collections.abc import Iterator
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
from minidp.data import Dataset, Frame, Frames
from minidp.data.dataset import label_rows
from minidp.data.frame import names
from minidp.evaluation.loss import batch_loss
from minidp.evaluation.metrics import evaluate_batch
from minidp.potential import Potential
from minidp.training.loader import Loader
from minidp.training.optimizer import Optimizer
from minidp.training.ranks import Ranks
from minidp.training.replay import Held, held_answers
from minidp.training.schedule import Position, learning_rate, loss_weights, share_done
from minidp.training.setup.element_energies import LoneAtoms
from minidp.training.wall import wall_loss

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
        self.loader = Loader(self.train, self.potential, self.settings, self.ranks)
        self._unread: deque[tuple[int, list[Frame], Readback]] = deque()

    def share(self, ahead: float = 0) -> float:
        batches = self.loader.sampler.count(self.position.epoch)
        return share_done(self.settings, self.position, batches, ahead)

    def step(self) -> None:
        """It only queues work for the device, and waits for none of that."""
        position, share = self.position, self.share(ahead=0.5)
        frames, rows, batch, copy = self.loader.take(position)
        weights = loss_weights(self.settings, share)
        losses = list(self._replay_losses(weights)) if self.held else []
        if batch:
            potential = self.pinned(self.potential, batch.head, training=True)
            output = evaluate_batch(potential, batch, training=True, table_noise=self._noise())
            loss = batch_loss(output, batch, self.settings.loss, weights, rows)
            losses.append(loss + wall_loss(potential, copy, output) if copy else loss)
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
            atoms = held.share * self.loader.step_atoms
            frames = held.between(step * atoms, (step + 1) * atoms)
            if own := range(ranks.size - 1 - ranks.rank, len(frames), ranks.size):
                data = Dataset(Frames(frames), self.potential.reach, cache=False)
                batch = data.batch(own, self.potential)
                potential = self.pinned(self.potential, batch.head, training=True)
                output = evaluate_batch(potential, batch, training=True)
                scaled = {name: weight * held.weights[name] for name, weight in weights.items()}
                yield batch_loss(output, batch, "length", scaled, label_rows(frames))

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
