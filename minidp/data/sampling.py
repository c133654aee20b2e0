"""Which frames go where: the validation split, and the batches of each epoch."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from minidp.config import ModelConfig, TrainingConfig
from minidp.core.targets import TARGETS
from minidp.data.frame import Frame
from minidp.data.frames import Frames
from minidp.graph import group_by_atoms

MOST_SPLIT_OFF = 5000
LEAST_GROUP, GROUP_TRIES = 3, 20  # frames


def _kinds(frame: Frame) -> set[object]:
    inputs = frame.structure.inputs
    states = {(k, x) for k in ("charge", "spin") for x in inputs.get(k, ()) if x % 1 == 0}
    extras = {name for name in frame.labels if TARGETS[name].extra}
    return {(frame.head, kind) for kind in (*frame.structure.numbers.tolist(), *states, *extras)}


def _lessons(frame: Frame) -> set[object]:
    """Its elements with a neighbour; and its state, with or without a dipole."""
    s = frame.structure
    charge, spin = (tuple(s.inputs.get(key, ())) for key in ("charge", "spin"))
    state = len(s) > 1, charge, spin or s.lowest_spin(np.nan_to_num(sum(charge)))
    bonded = s.numbers.tolist() if len(s) > 1 else ()
    return {(frame.head, x) for x in (*bonded, state, (charge, "dipole" in frame.labels))}


def split(
    frames: Frames, fraction: float, seed: int, least_group: int = LEAST_GROUP
) -> tuple[Frames, Frames]:
    """Training and validation frames. Each head's training keeps every element, every charge and
    spin, and isolated atoms. Each group that can spare a frame is in both.
    """
    order = np.random.default_rng(seed).permutation(len(frames))
    count = min(max(1, round(fraction * len(frames))), MOST_SPLIT_OFF) if fraction else 0
    known: set[object] = set()
    held = np.zeros(len(frames), bool)
    groups: dict[tuple[str | None, str], list[int]] = defaultdict(list)
    for index in order if count else ():
        frame = frames[index]
        kinds = _kinds(frame)
        spare = kinds <= known and len(frame) > 1
        known |= kinds
        if spare and count:
            held[index], count = True, count - 1
        # The first few of each group, with those that must stay in training as −1.
        own = groups[frame.head, frame.group]
        if held[index] or len(own) < GROUP_TRIES:
            own.append(index if spare else -1)
    for group in groups.values():
        spares = [index for index in group if index >= 0]
        if spares and len(group) >= least_group and not held[spares].any():
            held[spares[0]] = True
    # A model refuses what it never learnt, so the only frame to teach something must stay.
    lessons = {index: _lessons(frames[index]) for index in np.flatnonzero(held).tolist()}
    lacking = set().union(*lessons.values())
    for index in order[~held[order]]:
        if not lacking:
            break
        lacking -= _lessons(frames[index])
    for index, taught in lessons.items():
        held[index] = lacking.isdisjoint(taught)
        lacking -= taught
    return frames.select(~held), frames.select(held)


def _filled(sizes: Iterable[int], least: int) -> Iterator[int]:
    """Where each batch ends, if it takes frames until it has `least` atoms."""
    atoms = 0
    for stop, size in enumerate(sizes, 1):
        if (atoms := atoms + size) >= least:
            yield stop
            atoms = 0
    if atoms:
        yield stop


class Sampler:
    """Shuffled batches, each of one head. An epoch follows from the seed alone, so a run resumes
    anywhere."""

    def __init__(self, frames: Frames, config: TrainingConfig) -> None:
        self._frames, self._config, self._epoch = frames, config, -1

    def _stops(self, sizes: np.ndarray) -> Iterator[int]:
        config = self._config
        if config.batch_size:
            return _filled(np.ones_like(sizes), config.batch_size)
        if config.batch_min_atoms:
            return _filled(sizes, config.batch_min_atoms)
        return (
            run.stop for run in group_by_atoms(sizes, config.batch_atoms or ModelConfig.batch_atoms)
        )

    def _shuffle(self, epoch: int) -> None:
        if self._epoch == epoch:
            return
        rng, self._epoch = np.random.default_rng([self._config.seed, epoch, 1]), epoch
        orders, ends = [rng.permutation(own) for own in self._frames.heads.values()], [0]
        for order in orders:
            ends += [ends[-1] + stop for stop in self._stops(self._frames.sizes[order])]
        self._order, self._runs = np.concatenate(orders), np.stack([ends[:-1], ends[1:]], 1)
        if len(orders) > 1:
            rng.shuffle(self._runs)

    def count(self, epoch: int) -> int:
        self._shuffle(epoch)
        return len(self._runs)

    def batch(self, epoch: int, number: int) -> list[int]:
        self._shuffle(epoch)
        return self._order[slice(*self._runs[number])].tolist()
