"""`minidp.train`: from a config to a trained potential."""

import logging
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from minidp.config import Config, load_config
from minidp.data import Dataset, Frame, read_frames, require_label, split
from minidp.errors import InputError
from minidp.files import PathLike
from minidp.potential import Potential, load
from minidp.training.checkpoint import Checkpoint, fingerprint
from minidp.training.console import Console
from minidp.training.folder import RunFolder
from minidp.training.loop import Trainer
from minidp.training.loss import loss_weights
from minidp.training.optimizer import Optimizer
from minidp.training.schedule import Position
from minidp.training.start import starting_point

log = logging.getLogger("minidp")


def _usable_frames(config: Config, paths: list[str], training: bool) -> list[Frame]:
    frames, wanted = read_frames(paths, config.data), list(loss_weights(config.training))
    usable = [f for f in frames if any(getattr(f, label) is not None for label in wanted)]
    for label in wanted:
        # Stress is used where there is some, and required only where the user weighted it.
        optional = not training or (label == "stress" and config.training.stress_weight is None)
        if not (optional and usable):
            cure = f"Name it with data.{label}_key, or set training.{label}_weight: 0."
            require_label(frames, label, cure)
    if len(usable) < len(frames):
        log.info(
            "%d frames have no label to learn from, and are left out", len(frames) - len(usable)
        )
    return usable


def _frames(config: Config) -> tuple[list[Frame], list[Frame]]:
    frames = _usable_frames(config, config.data.train, training=True)
    if config.data.valid:
        return frames, _usable_frames(config, config.data.valid, training=False)
    return split(frames, config.data.valid_fraction, config.training.seed)


def _trainer(config: Config, folder: RunFolder, checkpoint: Checkpoint | None) -> Trainer:
    train_frames, valid_frames = _frames(config)
    identity = fingerprint(train_frames, valid_frames)
    if checkpoint:
        potential, optimizer, at = checkpoint.restore(config, identity)
        train_set = Dataset(train_frames, potential.architecture)
    else:
        potential, train_set = starting_point(config, train_frames)
        optimizer, at = Optimizer(potential.network, config.training), Position()
    valid_set = Dataset(valid_frames, potential.architecture) if valid_frames else train_set
    for data in (train_set, valid_set):  # a bad frame should stop the run now, not hours in
        for index, frame in enumerate(data.frames):
            potential.types(frame.structure)
            if data is valid_set:
                data.neighbors(index)

    model, weights = potential.architecture, potential.network.parameters()
    held = f"{len(valid_frames)} for validation" if valid_frames else "errors are measured on them"
    log.info("Data: %d frames for training, %s", len(train_frames), held)
    log.info(
        "Model: %s; %d layers, %d weights, %s; cutoffs %.2f and %.2f Å",
        *(" ".join(model.elements), model.layers, sum(w.numel() for w in weights)),
        *(model.precision, model.cutoff, model.angle_cutoff),
    )
    device, threads = potential.ops.device, torch.get_num_threads()
    log.info("Ops: %s; on %s with %d threads", potential.ops.describe(), device, threads)
    return Trainer(config, folder, potential, optimizer, at, train_set, valid_set, identity)


def train(
    config: PathLike | Mapping[str, Any] | Config,
    overrides: Iterable[str] = (),
    *,
    resume: bool = False,
    overwrite: bool = False,
) -> Potential:
    """Train, and return the model with the lowest validation loss.

    `config` is a YAML file, a mapping or a `Config`; `overrides` are like "training.steps=100".
    """
    started = time.monotonic()
    source, settings = config, load_config(config, overrides)
    folder = RunFolder(settings.output)
    if resume and overwrite:
        raise InputError("--resume and --overwrite exclude each other. Keep one.")
    if not (resume or overwrite):
        folder.require_unused()
    checkpoint = Checkpoint.read(folder.checkpoint) if resume else None

    with Console() as console, torch.inference_mode(False):
        trainer = _trainer(settings, folder, checkpoint)
        if overwrite:  # only now: a mistake in the config or the data has cost nothing
            folder.clear()
        own_file = (
            isinstance(source, str | Path) and Path(source).resolve() == folder.config.resolve()
        )
        if not own_file:
            folder.write_config(settings, trainer.potential.architecture)
        console.start(folder.log)
        if resume:
            log.info("Resuming at step %d", trainer.at.step)
        trainer.run(console, started)
        log.info("Done. The best model is %s", folder.best)
    return load(folder.best, ops=settings.ops, device=settings.training.device)
