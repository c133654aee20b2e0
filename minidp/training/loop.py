"""The training loop."""

import math
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidp.config import Config
from minidp.core import log
from minidp.core.devices import Readback, send
from minidp.core.errors import DivergenceError
from minidp.data import Batch, Dataset, Frame, Sampler
from minidp.data.dataset import label_rows
from minidp.data.frame import names
from minidp.evaluation.breakdown import Breakdown
from minidp.evaluation.loss import batch_loss, evaluate_batch
from minidp.evaluation.metrics import measure, summary
from minidp.potential import Potential, assemble
from minidp.training.checkpoint import save_checkpoint
from minidp.training.folder import RunFolder
from minidp.training.optimizer import Optimizer
from minidp.training.ranks import Ranks
from minidp.training.records import examples, lone_elements, record_novelty
from minidp.training.schedule import (
    Position,
    counted_start,
    learning_rate,
    loss_weights,
    share_done,
)
from minidp.training.setup.element_energies import LoneAtoms, center_energies, cheap_atoms
from minidp.training.signals import deferred_signals

VALIDATIONS = 10
# Predicting an atom costs about a quarter of training on it. So that predictions stay a small share
# of a run, they are limited to these shares of the atoms trained on.
VALIDATION_SHARE, OFFSET_SHARE, LAST_OFFSET_SHARE, NOVELTY_SHARE = 0.3, 0.04, 0.2, 0.1
MOST_OFFSET_ATOMS = 8000
LAG = 2  # steps, before a loss is read: a GPU has those to work on, and never waits for the host
_CURVE_ROWS = 100  # that a model file keeps


@dataclass
class Trainer:
    config: Config
    folder: RunFolder
    ranks: Ranks
    potential: Potential
    optimizer: Optimizer
    position: Position
    train: Dataset
    valid: Dataset
    lone_atoms: Mapping[str | None, LoneAtoms]  # for each head, or none
    fingerprint: str

    def __post_init__(self) -> None:
        self.settings = self.config.training
        self.sampler = Sampler(self.train.frames, self.settings)
        self.saved_step = self.position.step
        self.best_breakdown: Breakdown | None = None  # so that the report need not predict again
        self._step_atoms = self.train.frames.sizes.sum() / self.sampler.count(0)
        self._averaged: tuple[int, Potential] | None = None
        self._unread: deque[tuple[int, list[Frame], Readback]] = deque()
        # On a CPU, a thread that prepared batches would only take a core from the kernels.
        self._loader = None if self.ranks.device.type == "cpu" else ThreadPoolExecutor(1)
        self._next: Future[tuple[list[Frame], Batch | None]] | None = None

    def run(self, started: float) -> None:
        """`started` is the monotonic time at which reading the data began."""
        position, ranks = self.position, self.ranks
        saved, stopping = time.monotonic(), 0.0
        zero = saved - counted_start(self.settings, saved - started) - position.seconds
        with deferred_signals() as signals:
            self.save()
            while (before := self.share()) < 1 and not stopping:
                self.step()
                # All ranks follow the first one's clock, and any one's signal.
                seconds = time.monotonic() - zero if ranks.leads else 0
                position.seconds, stopping = ranks.sums([seconds, len(signals)])
                if due := self.validation_due(before):
                    self.validate()
                if due or time.monotonic() - saved > 60 * self.settings.checkpoint_minutes:
                    self.save()
                    saved = time.monotonic()
            if self.share() < 1:
                self.save()
                log.info(f"Stopped at step {position.step} and saved. Continue with --resume.")
                ranks.wait()  # torchrun would end the writing rank once another has left
            elif self.unvalidated():
                self.validate()
                self.save()
        if self.share() < 1:  # another rank had the signal
            raise KeyboardInterrupt

    def share(self, ahead: float = 0) -> float:
        batches = self.sampler.count(self.position.epoch)
        return share_done(self.settings, self.position, batches, ahead)

    def step(self) -> None:
        """It only queues work for the device, and waits for none of that."""
        position, potential, share = self.position, self.potential, self.share(ahead=0.5)
        frames, batch = self._take_batch()
        loss = None
        if batch:
            if self.lone_atoms:
                self.lone_atoms[batch.head].pin(potential.with_head(batch.head), training=True)
            output = evaluate_batch(potential, batch, training=True, table_noise=self._noise())
            weights = loss_weights(self.settings, share)
            loss = batch_loss(output, batch, self.settings.loss, weights, label_rows(frames))
        rate = learning_rate(self.settings, share)
        outcome = self.optimizer.step(loss, rate, position.step, self.ranks)
        position.step += 1
        position.loss_count += 1
        self._unread.append((position.step, frames, Readback(outcome)))
        self._read_losses(leave=LAG)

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

    def _read_losses(self, leave: int = 0) -> None:
        """The guard against NaN. Nothing is validated or saved until it has seen every step."""
        while len(self._unread) > leave:
            step, frames, outcome = self._unread.popleft()
            loss, norm = outcome.read()
            if not math.isfinite(loss + norm):
                raise self._diverged(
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

    def _diverged(self, problem: str) -> DivergenceError:
        if self.saved_step:
            problem += f" The last good checkpoint is {self.folder.checkpoint}."
        return DivergenceError(problem)

    def averaged(self) -> Potential:
        now, step = self.potential, self.position.step
        if self._averaged and self._averaged[0] == step:
            return self._averaged[1]
        if not self.optimizer.flat_average.isfinite().all():
            raise self._diverged(
                f"a weight is not finite at step {step}. Lower training.learning_rate."
            )
        model = assemble(
            now.architecture,
            now.tensors() | self.optimizer.average,
            now.trained_elements,
            self.folder.best,
            ops=now.ops.config,
            device=now.device,
        )
        for head, data in self.train.by_head().items():
            if self.lone_atoms:
                self.lone_atoms[head].pin(model.with_head(head))
            elif step and self.settings.loss == "length":  # DeePMD-kit's stays as it is there
                share = OFFSET_SHARE if self.share() < 1 else LAST_OFFSET_SHARE
                atoms = max(self._affordable_atoms(share, step), self.position.least_sample)
                center_energies(model.with_head(head), data, min(atoms, MOST_OFFSET_ATOMS))
        self._averaged = step, model
        return model

    def record_data(self, model: Potential) -> None:
        """Add what `novelty` and `minidp check` need to the finished model."""
        # Training a parent for no steps is how it gets these, so that may take its time.
        only_this = self.settings.init_from and self.settings.steps == 0
        atoms = math.inf if only_this else self._affordable_atoms(NOVELTY_SHARE, self.position.step)
        record_novelty(model, self.train, atoms)
        lone = model.elements if self.lone_atoms else lone_elements(self.train.frames)
        data = self.train.frames.by_head.items()
        each_head = {head or model.heads[0]: examples(own) for head, own in data}
        model.origin |= {"examples": each_head, "lone_elements": lone}

    def _affordable_atoms(self, share: float, steps: int) -> float:
        return max(cheap_atoms(self.potential), share * steps * self._step_atoms)

    def validation_due(self, share_before: float) -> bool:
        count = self.settings.validations or VALIDATIONS
        if int(self.share() * count) == int(share_before * count):
            return False
        affordable = self._affordable_atoms(VALIDATION_SHARE, self.position.loss_count)
        return bool(self.settings.validations or self.valid.frames.sizes.sum() <= affordable)

    def unvalidated(self) -> bool:
        curve, lost = self.position.curve, self.ranks.leads and not self.folder.best.exists()
        return (
            bool(self.ranks.sums([lost])[0]) or not curve or curve[-1]["step"] != self.position.step
        )

    def validate(self) -> None:
        self._read_losses()
        position, model, ranks = self.position, self.averaged(), self.ranks
        breakdown = None
        if self.share() == 1 and self.settings.report and ranks.size == 1:
            breakdown = Breakdown(model, self.valid, self.settings.loss)
            errors = breakdown.overall
        else:
            errors = measure(model, self.valid, self.settings.loss, ranks.rank, ranks.size)
        for part in (errors, *errors.heads.values()):
            part.sums = {name: np.array(ranks.sums(x.tolist())) for name, x in part.sums.items()}
        loss, metrics = errors.loss(self.settings.loss_weights()), errors.metrics()
        heads = metrics.pop("heads", {})
        del metrics["frames"]
        for head, own in heads.items():
            metrics |= {f"{key}/{head}": value for key, value in own.items() if key != "frames"}
        row = {
            "step": position.step,
            "epoch": position.epoch,
            "seconds": round(position.seconds, 2),
            "learning_rate": learning_rate(self.settings, self.share()),
            "train_loss": position.loss_sum / position.loss_count if position.loss_count else None,
            "valid_loss": loss,
        }
        position.curve.append(row | metrics)
        position.loss_sum, position.loss_count = 0.0, 0
        if not ranks.leads:
            return
        line = f"step {position.step:6d} {position.seconds:5.0f} s  loss {loss:.4g}"
        line += "" if heads else f"  RMSE: {summary(metrics)}"
        if (
            position.best_loss is None
            or loss <= position.best_loss
            or not self.folder.best.exists()
        ):
            model.origin = self._origin()
            model.save(self.folder.best)
            position.best_loss, self.best_breakdown = loss, breakdown
            line += "  (best)"
        self.folder.write_curve(position.curve)
        log.info(line)
        for head, own in heads.items():
            log.info(f"  {head} RMSE: {summary(own)}")

    def save(self) -> None:
        self._read_losses()
        if self.ranks.leads:
            last = self.averaged()  # first, as it refuses weights that are not finite
            last.origin = self._origin()
            last.save(self.folder.last)
            save_checkpoint(
                self.folder.checkpoint,
                self.config,
                self.fingerprint,
                self.potential,
                self.optimizer,
                self.position,
            )
        self.saved_step = self.position.step

    def _origin(self) -> dict[str, Any]:
        """What a model file records of the run that made it."""
        curve = self.position.curve
        stride = 1 + len(curve) // _CURVE_ROWS
        return {
            "made_by": f"minidp {version('minidp')}",
            "data": self.config.data.plain(exclude_none=True),
            "frames": len(self.train),
            "training": self.settings.plain(),
            "step": self.position.step,
            "curve": curve[(len(curve) - 1) % stride :: stride],  # with the last row
        }
