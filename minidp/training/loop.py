"""The training loop."""

import logging
import time
from dataclasses import dataclass

from minidp.config import Config
from minidp.data import Dataset, Sampler
from minidp.data.dataset import label_rows
from minidp.data.frame import names
from minidp.errors import InputError
from minidp.potential import Potential, assemble
from minidp.training.checkpoint import save_checkpoint
from minidp.training.console import Console
from minidp.training.energies import LoneAtoms, center_energies
from minidp.training.folder import RunFolder
from minidp.training.loss import batch_loss, loss_weights
from minidp.training.metrics import measure, summary
from minidp.training.optimizer import Optimizer
from minidp.training.origin import describe_run
from minidp.training.ranks import Ranks
from minidp.training.schedule import Position, counted_start, learning_rate, share_done
from minidp.training.signals import deferred_signals

log = logging.getLogger("minidp")


@dataclass
class Trainer:
    config: Config
    folder: RunFolder
    ranks: Ranks
    potential: Potential
    optimizer: Optimizer
    at: Position
    train: Dataset
    valid: Dataset
    lone_atoms: LoneAtoms | None
    fingerprint: str

    def __post_init__(self) -> None:
        self.settings = self.config.training
        self.sampler = Sampler(self.train.frames.sizes, self.settings)
        self._averaged: tuple[int, Potential] | None = None

    def run(self, console: Console, started: float) -> None:
        """`started` is the monotonic time at which reading the data began."""
        at, ranks, validations = self.at, self.ranks, self.settings.validations
        saved, stopping = time.monotonic(), 0.0
        origin = saved - counted_start(self.settings, saved - started) - at.seconds
        with deferred_signals() as signals:
            self.save()
            while (before := self.share()) < 1 and not stopping:
                loss = self.step()
                # All ranks follow the first one's clock, and any one's signal.
                seconds = time.monotonic() - origin
                at.seconds, stopping = ranks.sums([seconds * ranks.leads, len(signals)])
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
                ranks.sums([0])  # torchrun would end the writing rank once another has left
            elif self.unvalidated():
                self.validate()
                self.save()
        if self.share() < 1:  # another rank had the signal
            raise KeyboardInterrupt

    def share(self, ahead: float = 0) -> float:
        return share_done(self.settings, self.at, self.sampler.count(self.at.epoch), ahead)

    def step(self) -> float:
        at, potential, share = self.at, self.potential, self.share(ahead=0.5)
        indices = self.sampler.batch(at.epoch, at.batch)
        frames, loss = [self.train.frames[index] for index in indices], None
        if own := indices[self.ranks.rank :: self.ranks.size]:
            batch = self.train.batch(own, potential)
            if self.lone_atoms:
                self.lone_atoms.pin(potential, training=True)
            output, weights = (
                potential.evaluate(batch.graph, True),
                loss_weights(self.settings, share),
            )
            loss = batch_loss(output, batch, self.settings.loss, weights, label_rows(frames))
        value = self.optimizer.step(loss, learning_rate(self.settings, share), at.step, self.ranks)
        if value is None:
            raise InputError(
                f"the loss or its gradient is not finite at step {at.step + 1}, on: "
                f"{names(frames)}. Check these frames, or lower training.learning_rate. "
                f"The last good checkpoint is {self.folder.checkpoint}."
            )
        at.step, at.batch = at.step + 1, at.batch + 1
        at.loss_sum, at.loss_count = at.loss_sum + value, at.loss_count + 1
        if at.batch == self.sampler.count(at.epoch):
            at.epoch, at.batch = at.epoch + 1, 0
        return value

    def averaged(self) -> Potential:
        if self._averaged and self._averaged[0] == self.at.step:
            return self._averaged[1]
        now = self.potential
        tensors = now.tensors() | self.optimizer.average
        source = f"the weights at step {self.at.step} (lower training.learning_rate)"
        model = assemble(now.architecture, tensors, source, None, now.ops.config, now.ops.device)
        if self.lone_atoms:
            self.lone_atoms.pin(model)
        elif self.at.step and self.settings.loss == "length":  # DeePMD-kit's stays as it is there
            center_energies(model, self.train)
        self._averaged = self.at.step, model
        return model

    def unvalidated(self) -> bool:
        curve, lost = self.at.curve, self.ranks.leads and not self.folder.best.exists()
        return bool(self.ranks.sums([lost])[0]) or not curve or curve[-1]["step"] != self.at.step

    def validate(self) -> None:
        at, model = self.at, self.averaged()
        errors = measure(model, self.valid, self.settings.loss, self.ranks)
        loss, metrics = errors.loss(loss_weights(self.settings)), errors.metrics()
        del metrics["frames"]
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
        if not self.ranks.leads:
            return
        best = at.best_loss is None or loss <= at.best_loss or not self.folder.best.exists()
        if best:
            model.origin = describe_run(self.config, len(self.train), at)
            model.save(self.folder.best)
            at.best_loss = loss
        self.folder.write_curve(at.curve)
        line = f"step {at.step:6d} {at.seconds:5.0f} s  loss {loss:.4g}  RMSE: {summary(metrics)}"
        log.info("%s%s", line, "  (best)" if best else "")

    def save(self) -> None:
        if self.ranks.leads:
            last = self.averaged()  # first, as it refuses weights that are not finite
            last.origin = describe_run(self.config, len(self.train), self.at)
            last.save(self.folder.last)
            state = self.potential, self.optimizer, self.at
            save_checkpoint(self.folder.checkpoint, self.config, self.fingerprint, *state)
