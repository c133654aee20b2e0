"""The training loop."""

import logging
import math
import time
from dataclasses import dataclass

from minidp.config import Config
from minidp.data import Dataset, Sampler
from minidp.errors import InputError
from minidp.potential import Potential, assemble
from minidp.training.checkpoint import save_checkpoint
from minidp.training.console import Console
from minidp.training.folder import RunFolder
from minidp.training.loss import batch_loss, loss_weights
from minidp.training.metrics import measure, summary
from minidp.training.optimizer import Optimizer
from minidp.training.schedule import Position, learning_rate, share_done
from minidp.training.signals import deferred_signals

log = logging.getLogger("minidp")
BATCH_ATOMS = 64


@dataclass
class Trainer:
    config: Config
    folder: RunFolder
    potential: Potential
    optimizer: Optimizer
    at: Position
    train: Dataset
    valid: Dataset
    fingerprint: str

    def __post_init__(self) -> None:
        settings = self.settings = self.config.training
        atoms = settings.batch_atoms or BATCH_ATOMS
        self.sampler = Sampler(self.train.sizes, settings.seed, settings.batch_size, atoms)

    def run(self, console: Console, started: float) -> None:
        """`started` is the monotonic time at which reading the data began."""
        at, validations = self.at, self.settings.validations
        origin, saved = started - at.seconds, time.monotonic()
        with deferred_signals() as signals:
            self.save()
            while (before := self.share()) < 1 and not signals:
                loss = self.step()
                at.seconds = time.monotonic() - origin
                console.progress(self.share(), at.step, loss)
                due = int(self.share() * validations) > int(before * validations)
                if due:
                    self.validate()
                if due or time.monotonic() - saved > 60 * self.settings.checkpoint_minutes:
                    self.save()
                    saved = time.monotonic()
            if self.share() < 1:
                self.save()
                log.info("Stopped at step %d and saved. Continue with --resume.", at.step)
            elif not at.curve or at.curve[-1]["step"] != at.step or not self.folder.best.exists():
                self.validate()
                self.save()

    def share(self, ahead: float = 0) -> float:
        return share_done(self.settings, self.at, len(self.sampler.batches(self.at.epoch)), ahead)

    def step(self) -> float:
        at = self.at
        batches = self.sampler.batches(at.epoch)
        batch = self.train.batch(batches[at.batch], self.potential)
        share, output = self.share(ahead=0.5), self.potential.evaluate(batch.graph, training=True)
        loss = batch_loss(output, batch, loss_weights(self.settings, share))
        value, rate = loss.item(), learning_rate(self.settings, share)
        if not (math.isfinite(value) and self.optimizer.step(loss, rate, at.step)):
            raise InputError(
                f"the loss or its gradient is not finite at step {at.step + 1}, on: {batch.names}. "
                "Check these frames, or lower training.learning_rate. "
                f"The last good checkpoint is {self.folder.checkpoint}."
            )
        at.step, at.batch = at.step + 1, at.batch + 1
        at.loss_sum, at.loss_count = at.loss_sum + value, at.loss_count + 1
        if at.batch == len(batches):
            at.epoch, at.batch = at.epoch + 1, 0
        return value

    def averaged(self) -> Potential:
        now = self.potential
        tensors = now.tensors() | self.optimizer.average
        source = f"the weights at step {self.at.step} (lower training.learning_rate)"
        return assemble(now.architecture, tensors, source, None, now.ops.config, now.ops.device)

    def validate(self) -> None:
        at, model = self.at, self.averaged()
        errors = measure(model, self.valid)
        loss, metrics = errors.loss(loss_weights(self.settings)), errors.metrics()
        del metrics["frames"]
        best = at.best_loss is None or loss <= at.best_loss or not self.folder.best.exists()
        if best:
            model.save(self.folder.best)
            at.best_loss = loss
        row = {
            "step": at.step,
            "epoch": at.epoch,
            "seconds": round(at.seconds, 2),
            "learning_rate": learning_rate(self.settings, self.share()),
            "train_loss": at.loss_sum / at.loss_count if at.loss_count else None,
            "valid_loss": loss,
        }
        at.curve.append(row | metrics)
        at.loss_sum, at.loss_count = 0.0, 0
        self.folder.write_curve(at.curve)
        line = f"step {at.step:6d} {at.seconds:5.0f} s  loss {loss:.4g}  RMSE: {summary(metrics)}"
        log.info("%s%s", line, "  (best)" if best else "")

    def save(self) -> None:
        self.averaged().save(self.folder.last)  # first, as it refuses weights that are not finite
        state = self.potential, self.optimizer, self.at
        save_checkpoint(self.folder.checkpoint, self.config, self.fingerprint, *state)
