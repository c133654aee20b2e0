"""Which frames a run learns from, and which it validates on."""

import numpy as np

from minidp.config import Config, TrainingConfig
from minidp.core import log
from minidp.data import Frames, read_frames, require_label, split


def _usable(settings: TrainingConfig, frames: Frames, training: bool) -> Frames:
    wanted = settings.loss_weights().keys()
    keep = (frame.weight > 0 and not wanted.isdisjoint(frame.labels) for frame in frames)
    usable = frames.select(np.fromiter(keep, bool))
    for label in wanted:
        required = training and settings.given_weight(label) is not None
        if required or not usable:
            cure = f"Name it with data.{label}_key, or set training.{label}_weight: 0."
            require_label(usable or frames, label, cure)
    if not usable:
        raise frames[0].structure.error("its weight is 0, as is every frame's. Raise some.")
    if left := len(frames) - len(usable):
        log.info(f"{left} frames have no weight or no label to learn from, and are left out")
    return usable


def training_frames(config: Config) -> tuple[Frames, Frames, Frames]:
    """All that `data.train` holds, the frames to train on, and those to validate on."""
    everything = read_frames(config.data.train, config.data)
    train = _usable(config.training, everything, training=True)
    if config.data.valid:
        valid = read_frames(config.data.valid, config.data)
        valid = _usable(config.training, valid, training=False)
    else:
        train, valid = split(train, config.data.valid_fraction, config.training.seed)
    return everything, train, valid
