"""The rounds of `minidp learn`, and how they share its time and its labels."""

import json
import math
import time
import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from minidp.config import Config, validate
from minidp.config.learning import LearnSettings
from minidp.core import log
from minidp.core.errors import InputError
from minidp.core.files import write_atomically
from minidp.evaluation.simulations import until
from minidp.learning.exploring import Walkers, rattled
from minidp.learning.labels import Labels, describe
from minidp.learning.picking import diverse, summary
from minidp.ops.dispatch import resolve_device
from minidp.potential import Potential, load
from minidp.training.folder import RunFolder
from minidp.training.run import run
from minidp.training.setup.finetune import with_parent_family

MINUTES, ROUNDS, FIRST_FRAMES = 10.0, 6, 8
# Shares of the time: a round's three parts, and where the rounds must leave the rest to training.
TRAINING, EXPLORING, LABELLING, GATHERING = 0.03, 0.03, 0.12, 0.8
ROUND_EPOCHS, LAST_EPOCHS, LEAST_STEPS = 20, 100, 200  # where there is no limit on the time
CANDIDATES_PER_LABEL, MOST_CANDIDATES = 2, 2000
MOST_SCORE = 3.0  # a higher novelty is no better


class Learner:
    labels: Labels
    seconds: float  # for this run, or for the part that extends a finished one
    _spent: float  # before that part

    def __init__(self, starts: Sequence[Atoms], teacher: Any, settings: LearnSettings) -> None:
        self.starts, self.settings, self.folder = starts, settings, RunFolder(Path(settings.output))
        self._limit = 60 * (settings.minutes or (math.inf if settings.labels else MINUTES))
        self._teacher, self._state = teacher, self.folder.path / "progress.json"
        # A mistake in the settings should cost no label.
        config = self._config({})
        device = resolve_device(config.training.device, config.ops.kernels)
        self._load = partial(load, ops=config.ops, device=device)
        if (parent := config.training.init_from) and len(self._load(parent).heads) > 1:
            raise InputError(
                f"training.init_from: {parent} has several heads. Learn without it, and then "
                "fine-tune it on labels.extxyz with `minidp train`."
            )

    def run(self, resume: bool) -> Potential:
        with self.folder.locked():
            if not self._open(resume):
                log.info("This run is finished. To extend it, raise `minutes`, or drop that limit.")
                return self._load(self.folder.best)
            self._label_first_frames()
            self._walkers = Walkers(self.starts, self.settings)
            while self.starts and self.round < ROUNDS and self.room():
                if self.elapsed() > GATHERING * self.seconds:
                    break
                self._gather(self._train(last=False).guessing())
                self.round += 1
                self._save()
            potential = self._train(last=True)
            self._spent = self._limit if self._limit < math.inf else self._spent + self.elapsed()
            self._save(finished=True)
        log.info(f"Done, with {len(self.labels.good)} labels. The model is {self.folder.best}")
        return potential

    def _open(self, resume: bool) -> bool:
        """Whether there is work to do. A finished run starts new rounds in the time it gains."""
        resumable = self._state.exists()
        used = ", ".join(sorted(path.name for path in self.folder.path.glob("[!.]*"))[:4])
        if used and not (resume and resumable):
            cure = "Continue its run with --resume, or choose" if resumable else "Choose"
            raise InputError(
                f"{self.folder.path} is not empty ({used}). {cure} another folder with output=PATH."
            )
        if resume and not resumable:
            raise InputError(f"{self._state}: no run to resume. Check `output`, or drop --resume.")
        state = json.loads(self._state.read_bytes()) if resume else {}
        self._zero, self.round = time.monotonic() - state.get("seconds", 0), state.get("round", 0)
        self._spent = state.get("spent", 0)
        self.seconds = self._limit - self._spent
        self.labels = Labels(self.folder.path, self._teacher)
        finished = self._spent and "round" not in state
        if self.seconds <= 0 or (finished and self.seconds == math.inf and not self.room()):
            return False
        if len(self.labels.good) and state.get("teacher") != describe(self._teacher):
            warnings.warn(
                f"{self.labels.good.path} is from the teacher {state.get('teacher')}, and this "
                f"one is {describe(self._teacher)}. If their labels differ, stop now, and start a "
                "new run with output=PATH.",
                stacklevel=2,
            )
        self._save()
        return True

    def _save(self, finished: bool = False) -> None:
        state = {"teacher": describe(self._teacher), "spent": self._spent}
        if not finished:
            state |= {"seconds": self.elapsed(), "round": self.round}
        write_atomically(self._state, json.dumps(state).encode())

    def elapsed(self) -> float:
        return time.monotonic() - self._zero

    def room(self) -> float:
        """For more labels."""
        return max(0, (self.settings.labels or math.inf) - len(self.labels.good))

    def _rng(self) -> np.random.Generator:
        """New after each call to the teacher, so that a resumed run repeats no frame."""
        return np.random.default_rng([self.settings.seed, self.labels.calls])

    def _label_first_frames(self) -> None:
        """Each structure as it is, and then rattled."""
        count = len(self.starts)
        wanted = max(count, min(FIRST_FRAMES * count, (self.settings.labels or math.inf) / 3))
        while (done := len(self.labels.good)) < wanted and self.room():
            if done >= max(2, count) and self.elapsed() > 2 * LABELLING * self.seconds:
                break
            start = self.starts[self.labels.calls % count]
            fresh = self.labels.calls < count
            self.labels.add(start if fresh else rattled(start, self.settings, self._rng()))
            self._save()
        for start in self.starts:  # one that a resumed run has gained may have a new element
            for _ in range(0 if self.labels.cover(start) else int(min(FIRST_FRAMES, self.room()))):
                if not self.labels.add(rattled(start, self.settings, self._rng())):
                    break
        if lost := {a.get_chemical_formula() for a in self.starts if not self.labels.cover(a)}:
            problem = f"there is no label of {', '.join(sorted(lost))}, so it is not explored."
            warnings.warn(f"{problem} Check the teacher, or raise `labels`.", stacklevel=2)
        self.starts = list(filter(self.labels.cover, self.starts))

    def _within(self, share: float, items: Iterable[Any]) -> Iterable[Any]:
        """At least one, and then as many as this share of the time allows."""
        end = min(self.elapsed() + share * self.seconds, GATHERING * self.seconds)
        return until(self._zero + end, items)

    def _gather(self, potential: Potential) -> None:
        count = math.ceil(min(self.room() / (ROUNDS - self.round), MOST_CANDIDATES))
        most = min(4 * count, MOST_CANDIDATES)
        explored = islice(self._walkers.frames(potential, self._rng()), most)
        frames = [atoms for atoms in self._within(EXPLORING, explored) if atoms]
        rng = self._rng()
        frames = frames or [rattled(start, self.settings, rng) for start in self.starts]
        results = potential.predict(frames, descriptors=True, novelty=True)
        novelties = np.array([np.max(np.asarray(result.novelties)) for result in results])
        numbers = [atoms.numbers for atoms in frames]
        summaries = list(map(summary, numbers, (result.descriptors for result in results)))
        count = min(count, math.ceil(len(frames) / CANDIDATES_PER_LABEL))
        chosen = diverse(summaries, novelties.clip(0, MOST_SCORE), count)
        for index in self._within(LABELLING, chosen):
            self.labels.add(frames[index])
            self._save()
        log.info(
            f"Round {self.round + 1}: {np.mean(novelties > 1):.0%} of {len(frames)} explored "
            f"frames were novel. {len(self.labels.good)} labels after {self.elapsed():.0f} s."
        )

    def _config(self, training: dict[str, Any], **data: Any) -> Config:
        given = self.settings
        sections = {
            "data": {"train": self.folder.path / "labels.extxyz", **data} | given.data,
            "model": given.model,
            "training": given.training | training,
            "ops": given.ops,
            "output": self.folder.path / "training",
        }
        return validate(Config, with_parent_family(sections), "the settings of minidp learn")

    def _train(self, last: bool) -> Potential:
        """On from the last round's model."""
        if self.seconds < math.inf:
            left = self.seconds - self.elapsed() if last else 0
            training: dict[str, Any] = {"minutes": max(0.96 * left, TRAINING * self.seconds) / 60}
        else:
            atoms = sum(map(len, self.labels.good.frames))
            steps = (LAST_EPOCHS if last else ROUND_EPOCHS) * atoms // 64
            training = {"steps": max(LEAST_STEPS, steps)}
        if self.folder.best.exists():  # at the rate that it began with
            rate = self._config({}).training.learning_rate
            training |= {"init_from": self.folder.best, "learning_rate": rate}
        if not last:
            training |= {"validations": 1, "report": False}
        held = 0.05 if last and len(self.labels.good) >= 40 else 0
        config = self._config(training, valid_fraction=held)
        training_folder = RunFolder(Path(config.output))
        training_folder.remove()  # the last round's, whose model is saved
        run(config, None, [], resume=False, overwrite=True, quiet=not last).save(self.folder.best)
        write_atomically(self.folder.examples, training_folder.examples.read_bytes())
        self._save()
        return self._load(self.folder.best)
