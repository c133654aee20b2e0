"""Which frames a run learns from, and which it validates on."""

import warnings
from collections import defaultdict

import numpy as np

from minidp.config import Architecture, Config, TrainingConfig
from minidp.core import log
from minidp.core.errors import InputError
from minidp.data import Frames, read_frames, require_label, split
from minidp.data.checks import Sample, check
from minidp.data.sampling import GROUP_TRIES, LEAST_GROUP
from minidp.training.setup.heads import head_names

Samples = defaultdict[str | None, Sample]  # for each head, since their labels need not agree


def _usable(settings: TrainingConfig, frames: Frames, samples: Samples, training: bool) -> Frames:
    wanted = settings.loss_weights().keys()
    keep = []
    for frame in frames:
        samples[frame.head].add(frame)
        keep.append(frame.weight > 0 and not wanted.isdisjoint(frame.labels))
    usable = frames.select(np.array(keep))
    for label in wanted:
        required = training and settings.given_weight(label) is not None
        cure = f"Name it with data.{label}_key, or set training.{label}_weight: 0."
        if not usable or (required and settings.loss != "squared"):
            require_label(usable or frames, label, cure)
        elif required and not usable.has(label):  # DeePMD-kit's loss does without, as there
            problem = f"no frame has a {label} label, so the loss leaves that term out."
            warnings.warn(f"{frames[0].structure.source}: {problem} {cure}", stacklevel=2)
    if not usable:
        raise frames[0].structure.error("its weight is 0, as is every frame's. Raise some.")
    if left := len(frames) - len(usable):
        log.info(f"{left} frames have no weight or no label to learn from, and are left out")
    return usable


def _small_enough(frames: Frames, most: int | None) -> Frames:
    if not most or frames.sizes.max() <= most:
        return frames
    if not (small := frames.select(frames.sizes <= most)):
        raise frames[0].structure.error(
            f"it has over {most} atoms, as has every frame. Raise training.max_frame_atoms, which "
            "is the N of DeePMD-kit's filter:N."
        )
    problem = f"{len(frames) - len(small)} frames have over {most} atoms, and are left out."
    warnings.warn(f"training.max_frame_atoms: {problem}", stacklevel=2)
    return small


def _check_labels(config: Config, samples: Samples, resumed: bool) -> None:
    data, given = config.data, config.data.element_energies
    sources = [source.within(data) for source in (*data.train, *(data.valid or ()))]
    cure = "set data.element_energies=fit"
    energies = (given, "data.element_energies", cure) if isinstance(given, dict) else None
    wanted, problems = ("length", "cutoff", *config.training.loss_weights()), []
    for head, sample in samples.items():
        own = [source for source in sources if source.head in (None, head)]
        for found in check(sample, own, config.model.cutoff, energies):
            if found.label in wanted and found.sure and not (data.trust_labels or resumed):
                problems.append(str(found))
            elif found.label in wanted:
                warnings.warn(str(found), stacklevel=2)
    if problems:
        override = "If you know that the data is right as it is, set data.trust_labels=true."
        raise InputError("\n".join([*problems, override]))
    if data.trust_labels:
        log.info("data.trust_labels is set: labels that fail the checks do not stop this run.")


def training_frames(
    config: Config, resumed: Architecture | None = None
) -> tuple[Frames, Frames, Frames]:
    """All that `data.train` holds, the frames to train on, and those to validate on.

    `resumed` is a checkpoint's model. Its run has begun on these labels, so they do not stop it.
    """
    everything, samples = read_frames(config.data.train, config.data), Samples(Sample)
    given = read_frames(config.data.valid, config.data) if config.data.valid else None
    names = head_names(config, everything, given, resumed)
    everything = everything.with_heads(names)
    train = _small_enough(everything, config.training.max_frame_atoms)
    train = _usable(config.training, train, samples, training=True)
    if given:
        valid = _usable(config.training, given.with_heads(names), samples, training=False)
    else:
        # Each of a fine-tuning run's few frames counts. Older checkpoints have no `replay`.
        tuning = config.training.replay is not None if resumed else config.training.init_from
        least = GROUP_TRIES if tuning and config.training.init_from else LEAST_GROUP
        train, valid = split(train, config.data.valid_fraction, config.training.seed, least)
    _check_labels(config, samples, bool(resumed))
    return everything, train, valid
