"""One run: from a config to a trained potential."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from minidp.config import Config
from minidp.data import Dataset, Frames, read_frames, require_label, split
from minidp.errors import InputError
from minidp.potential import Potential, load
from minidp.training.checkpoint import Checkpoint, fingerprint, identity
from minidp.training.console import Console
from minidp.training.energies import LoneAtoms
from minidp.training.findings import Findings
from minidp.training.folder import RunFolder
from minidp.training.loop import Trainer
from minidp.training.loss import loss_weights
from minidp.training.optimizer import Optimizer
from minidp.training.ranks import Ranks, join_ranks
from minidp.training.schedule import Position
from minidp.training.settings import complete_settings
from minidp.training.start import starting_point

log = logging.getLogger("minidp")


def _usable_frames(config: Config, frames: Frames, training: bool) -> Frames:
    wanted = list(loss_weights(config.training))
    keep = (f.weight > 0 and any(getattr(f, key) is not None for key in wanted) for f in frames)
    usable = frames.select(np.fromiter(keep, bool))
    for label in wanted:
        # Stress is used where there is some, and required only where the user weighted it.
        optional = not training or (label == "stress" and config.training.stress_weight is None)
        if not (optional and usable):
            cure = f"Name it with data.{label}_key, or set training.{label}_weight: 0."
            require_label(usable or frames, label, cure)
    if not usable:
        raise frames[0].structure.error("its weight is 0, as is every frame's. Raise some.")
    if left := len(frames) - len(usable):
        log.info("%d frames have no weight or no label to learn from, and are left out", left)
    return usable


def _frames(config: Config) -> tuple[Frames, Frames, Frames]:
    """All that `data.train` holds, the frames to train on, and those to validate on."""
    everything = read_frames(config.data.train, config.data)
    frames = _usable_frames(config, everything, training=True)
    if config.data.valid:
        valid = read_frames(config.data.valid, config.data)
        return everything, frames, _usable_frames(config, valid, training=False)
    return everything, *split(frames, config.data.valid_fraction, config.training.seed)


def _describe(trainer: Trainer) -> None:
    train, valid, potential = trainer.train, trainer.valid, trainer.potential
    model, weights = potential.architecture, potential.network.parameters()
    held = "errors are measured on them" if valid is train else f"{len(valid)} for validation"
    log.info("Data: %d frames for training, %s", len(train), held)
    log.info(
        "Model: %s; %d layers, %d weights, %s; cutoffs %.2f and %.2f Å",
        *(" ".join(model.elements), model.layers, sum(w.numel() for w in weights)),
        *(model.precision, model.cutoff, model.angle_cutoff),
    )
    device, threads, ranks = potential.ops.device, torch.get_num_threads(), trainer.ranks.size
    log.info("Ops: %s; on %s with %d threads", potential.ops.describe(), device, threads)
    if ranks > 1:
        batch = len(train) / trainer.sampler.count(0)
        idle = " Some ranks idle: raise training.batch_size." * (batch < 0.9 * ranks)
        log.info("%d ranks share batches of about %.1f frames.%s", ranks, batch, idle)


def _trainer(
    config: Config, folder: RunFolder, ranks: Ranks, checkpoint: Checkpoint | None
) -> Trainer:
    everything, train_frames, valid_frames = _frames(config)
    data = fingerprint(train_frames, valid_frames)
    config = config.model_copy(
        update={"training": complete_settings(config.training, train_frames)}
    )
    if checkpoint:
        potential, optimizer, at = checkpoint.restore(config, data, ranks.device)
        train_set = Dataset(train_frames, potential.reach)
    else:
        potential, train_set = starting_point(config, train_frames, ranks.device)
        optimizer, at = Optimizer(potential.network, config.training), Position()
    valid_set = Dataset(valid_frames, potential.reach) if valid_frames else train_set
    for index in range(len(valid_frames)):  # a bad frame should stop the run now, not hours in
        valid_set.batch([index], potential)
    if lone_atoms := LoneAtoms.of(config.data, everything, train_frames):
        lone_atoms.pin(potential)
    ranks.require_same(identity(config, data, at))
    parts = potential, optimizer, at, train_set, valid_set, lone_atoms, data
    return Trainer(config, folder, ranks, *parts)


def _finish(trainer: Trainer) -> Potential:
    """The best model, on every rank."""
    config, folder, ranks = trainer.config, trainer.folder, trainer.ranks
    best = (
        load(folder.best, ops=config.ops, device=ranks.device)
        if ranks.leads
        else trainer.averaged()
    )
    for tensor in best.tensors().values():  # the other nodes may not see the folder
        ranks.add_up(tensor if ranks.leads else tensor.zero_())
    if ranks.leads and config.training.report:
        from minidp.training.report import write_report

        kind = "training" if trainer.valid is trainer.train else "validation"
        findings = Findings(best, trainer.valid)
        write_report(folder.report, best.source, f"{kind} frames", findings, trainer.at.curve)
        log.info("The report is %s", folder.report)
    log.info("Done. The best model is %s", folder.best)
    return best


def run(
    config: Config, source: Path | None, notes: Sequence[str], resume: bool, overwrite: bool
) -> Potential:
    """`source` is the file that the config came from, and `notes` go into the log."""
    started, folder = time.monotonic(), RunFolder(config.output)
    if resume and overwrite:
        raise InputError("--resume and --overwrite exclude each other. Keep one.")
    own_file = source is not None and source.resolve() == folder.config.resolve()
    if not (resume or overwrite):
        folder.require_unused(own_file)
    checkpoint = Checkpoint.read(folder.checkpoint) if resume else None
    ranks = join_ranks(config.training.device)

    with Console(ranks.leads) as console, torch.inference_mode(False):
        for note in notes:
            log.info("%s", note)
        trainer = _trainer(config, folder, ranks, checkpoint)
        _describe(trainer)
        if ranks.leads:
            if overwrite:  # only now: a mistake in the config or the data has cost nothing
                folder.clear()
            if not own_file:
                folder.write_config(trainer.config, trainer.potential.architecture)
            console.start(folder.log)
        if resume:
            log.info("Resuming at step %d", trainer.at.step)
        trainer.run(console, started)
        return _finish(trainer)
