"""The averaged model as the run goes on: validating it, and saving it with the checkpoint."""

import math
from importlib.metadata import version
from typing import Any

import numpy as np

from minidp.core import log
from minidp.core.errors import DivergenceError
from minidp.data.frame import listed
from minidp.evaluation.breakdown import Breakdown
from minidp.evaluation.metrics import Errors, Metrics, measure, summary
from minidp.potential import Potential, assemble
from minidp.potential.origin import credits_of
from minidp.training.checkpoint import save_checkpoint
from minidp.training.folder import RunFolder
from minidp.training.loop import Trainer
from minidp.training.records import lone_elements, record_novelty
from minidp.training.schedule import learning_rate
from minidp.training.setup.element_energies import center_energies, cheap_atoms

VALIDATIONS, LEAST_JUDGES = 10, 10
# Predicting an atom costs about a quarter of training on it. So that predictions stay a small share
# of a run, they are limited to these shares of the atoms trained on.
VALIDATION_SHARE, OFFSET_SHARE, LAST_OFFSET_SHARE, NOVELTY_SHARE = 0.3, 0.04, 0.2, 0.1
MOST_OFFSET_ATOMS = 8000
_CURVE_ROWS = 100  # that a model file keeps


class Snapshots:
    def __init__(self, trainer: Trainer, folder: RunFolder) -> None:
        self.trainer, self.folder = trainer, folder
        self.settings, self.position, self.ranks = trainer.settings, trainer.position, trainer.ranks
        self.saved_step = self.position.step
        self.best_breakdown: Breakdown | None = None  # so that the report need not predict again
        self._averaged: tuple[int, Potential] | None = None

    def _affordable_atoms(self, share: float, steps: int) -> float:
        atoms = share * steps * self.trainer.loader.step_atoms
        return max(cheap_atoms(self.trainer.potential), atoms)

    def averaged(self) -> Potential:
        trainer, step = self.trainer, self.position.step
        trainer.read_losses()
        if self._averaged and self._averaged[0] == step:
            return self._averaged[1]
        if not trainer.optimizer.flat_average.isfinite().all():
            raise DivergenceError(
                f"a weight is not finite at step {step}. Lower training.learning_rate."
            )
        now = trainer.potential
        parts = now.architecture, now.tensors() | trainer.optimizer.average, now.trained_elements
        model = assemble(*parts, self.folder.best, ops=now.ops.config, device=now.device)
        for head in model.heads:
            trainer.pinned(model, head)
        if step and self.settings.loss == "length":  # DeePMD-kit's stays as it is there
            share = OFFSET_SHARE if trainer.share() < 1 else LAST_OFFSET_SHARE
            atoms = min(self._affordable_atoms(share, step), MOST_OFFSET_ATOMS)
            sets = [(x, x.frames.elements, False) for x in trainer.train.by_head().values()]
            sets += [(held.probes, held.absent, True) for held in trainer.held]
            for data, elements, replayed in sets:
                own = model.with_head(data.frames[0].head)
                free = set(elements) - trainer.lone_atoms[own.head_index].energies.keys()
                center_energies(own, data, atoms, free, replayed)
        self._averaged = step, model
        return model

    def record_novelty(self, model: Potential) -> None:
        """Add what `novelty` needs to the finished model."""
        trainer = self.trainer
        # Training a parent for no steps is how it gets these, so that may take its time.
        only_this = self.settings.init_from and self.settings.steps == 0
        atoms = math.inf if only_this else self._affordable_atoms(NOVELTY_SHARE, self.position.step)
        parent = trainer.parent if self.settings.replay else None
        record_novelty(model, trainer.train, atoms, parent, [held.probes for held in trainer.held])

    def changes(self, model: Potential) -> dict[str, Metrics]:
        """Of the finished model: what fine-tuning gained, and how far the held answers moved."""
        if not (start := self.position.start):
            return {}
        found = {"The parent": start, "This model": model.origin["curve"][-1]}
        for held in self.trainer.held:
            name = f"Held answers on {listed(held.absent or held.probes.frames.elements)}"
            name += f" at the head {held.probes.frames[0].head}" * (len(model.heads) > 1)
            found[f"{name}, against the parent"] = measure(model.guessing(), held.probes).metrics()
        return found

    def validation_due(self, share_before: float) -> bool:
        count = self.settings.validations or VALIDATIONS
        if int(self.trainer.share() * count) == int(share_before * count):
            return False
        affordable = self._affordable_atoms(VALIDATION_SHARE, self.position.loss_count)
        return bool(
            self.settings.validations or self.trainer.valid.frames.sizes.sum() <= affordable
        )

    def unvalidated(self) -> bool:
        curve = self.position.curve
        (lost,) = self.ranks.sums([self.ranks.leads and not self.folder.best.exists()])
        return bool(lost) or not curve or curve[-1]["step"] != self.position.step

    def errors(self, model: Potential) -> Errors:
        """On the validation frames, which the ranks share."""
        ranks, valid = self.ranks, self.trainer.valid
        errors = measure(model.guessing(), valid, self.settings.loss, ranks.rank, ranks.size)
        for part in (errors, *errors.heads.values()):
            part.sums = {name: np.array(ranks.sums(x.tolist())) for name, x in part.sums.items()}
        return errors

    def validate(self) -> None:
        position, model, ranks = self.position, self.averaged(), self.ranks
        share, breakdown = self.trainer.share(), None
        if share == 1 and self.settings.report and ranks.size == 1:
            breakdown = Breakdown(model.guessing(), self.trainer.valid, self.settings.loss)
        errors = breakdown.overall if breakdown else self.errors(model)
        loss, metrics = errors.loss(self.settings.loss_weights()), errors.metrics()
        heads = metrics.pop("heads", {})
        del metrics["frames"]
        for head, own in heads.items():
            metrics |= {f"{key}/{head}": value for key, value in own.items() if key != "frames"}
        row = {
            "step": position.step,
            "epoch": position.epoch,
            "seconds": round(position.seconds, 2),
            "learning_rate": learning_rate(self.settings, share),
            "train_loss": position.loss_sum / position.loss_count if position.loss_count else None,
            "valid_loss": loss,
        }
        position.curve.append(row | metrics)
        position.loss_sum, position.loss_count = 0.0, 0
        if not ranks.leads:
            return
        line = f"step {position.step:6d} {position.seconds:5.0f} s  loss {loss:.4g}"
        line += "" if heads else f"  RMSE: {summary(metrics)}"
        better = position.best_loss is None or loss <= position.best_loss
        # Where the parent prevents overfitting, a few frames would only choose by chance.
        latest = self.trainer.held and len(self.trainer.valid) < LEAST_JUDGES
        if better or latest or not self.folder.best.exists():
            model.origin = self._origin()
            model.save(self.folder.best)
            position.best_loss, self.best_breakdown = loss, breakdown
            line += "  (kept)" if latest else "  (best)"
        self.folder.write_curve(position.curve)
        log.info(line)
        for head, own in heads.items():
            log.info(f"  {head} RMSE: {summary(own)}")

    def save(self) -> None:
        self.trainer.read_losses()
        if self.ranks.leads:
            last = self.averaged()  # first, as it refuses weights that are not finite
            last.origin = self._origin()
            # Before the model, so that a run that has left weights can always be resumed.
            save_checkpoint(self.folder.checkpoint, self.trainer)
            last.save(self.folder.last)
        self.saved_step = self.position.step

    def _origin(self) -> dict[str, Any]:
        """Of the run that made a model. Saving leaves its paths out."""
        curve, parent = self.position.curve, self.trainer.parent
        stride = 1 + len(curve) // _CURVE_ROWS
        pinned = set.intersection(*(set(lone.energies) for lone in self.trainer.lone_atoms))
        return {
            "made_by": f"minidp {version('minidp')}",
            **credits_of(parent.origin if parent else {}),
            "formulas": parent.origin.get("zeros", {}) if parent else {},
            "data": self.trainer.config.data.plain(exclude_none=True),
            "frames": len(self.trainer.train),
            "lone_elements": sorted(pinned.union(lone_elements(self.trainer.train.frames))),
            "training": self.settings.plain(),
            "step": self.position.step,
            "curve": curve[(len(curve) - 1) % stride :: stride],  # with the last row
        }
