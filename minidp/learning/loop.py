"""The rounds of `minidp learn`, and how they share its time and its labels."""

import json
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from minidp.config import Config, validate
from minidp.config.learning import LearnSettings
from minidp.core import log
from minidp.core.errors import FailedTestError, InputError
from minidp.core.files import write_atomically
from minidp.core.structure import Structure
from minidp.data.crystals import is_lone
from minidp.evaluation.examples import bare_atoms, write_examples
from minidp.evaluation.simulations import until
from minidp.interfaces.ase import Calculator
from minidp.learning.exploring import LARGEST, Explorer
from minidp.learning.labels import Labels
from minidp.learning.picking import diverse, summary
from minidp.ops.dispatch import resolve_device
from minidp.potential import Potential, load
from minidp.potential.origin import credits_of
from minidp.training.folder import RunFolder
from minidp.training.run import run
from minidp.training.setup.finetune import with_parent_family

MINUTES, ROUNDS, FIRST_FRAMES, TEST_FRAMES = 10.0, 6, 8, 9
# Shares of the time: for all the rounds' training and MD; for the labels and the last training
# together; where the rounds must end; and for the check, up to a minute.
TRAINING, EXPLORING, SHARED, GATHERING, CHECKING = 0.08, 0.12, 0.64, 0.75, 0.08
EPOCHS = 25  # for which the last training should have time, which sets the labels' share
ROUND_EPOCHS, LAST_EPOCHS, LEAST_STEPS = 20, 100, 200  # where there is no limit on the time
COSTLY, ATOMS, COSTLY_ATOMS = 0.1, 48, 25  # seconds for a label; atoms in a cell
CANDIDATES_PER_LABEL, MOST_CANDIDATES, LABELS_PER_NOVEL = 6, 2000, 3
MOST_SCORE = 3.0  # a higher novelty is no better
# Forces alone would leave the energies of defects and the elastic constants loose.
WEIGHTS = {"energy_weight": 10.0, "stress_weight": 10.0}

Test = Callable[[Potential, Path, float], list[str]]  # with frames, in so many seconds: problems


class Learner:
    labels: Labels
    seconds: float  # for this run, or for the part that extends a finished one
    _spent: float  # before that part
    _problems: list[str]  # that a finished run's test found

    def __init__(self, starts: Sequence[Atoms], teacher: Any, settings: LearnSettings) -> None:
        self.starts, self.settings, self.folder = starts, settings, RunFolder(Path(settings.output))
        self._limit = 60 * (settings.minutes or (math.inf if settings.labels else MINUTES))
        self._teacher, self._state = teacher, self.folder.path / "progress.json"
        self._atom_seconds = self._setup_seconds = 0.0  # of training on an atom; of reading a label
        # A mistake in the settings should cost no label.
        config = self._config({})
        device = resolve_device(config.training.device, config.ops.kernels)
        self._load = partial(load, ops=config.ops, device=device)
        if (parent := config.training.init_from) and len(self._load(parent).heads) > 1:
            raise InputError(
                f"training.init_from: {parent} has several heads. Learn without it, and then "
                "fine-tune it on labels.extxyz with `minidp train`."
            )

    def run(self, resume: bool, test: Test) -> Potential:
        with self.folder.locked():
            if self._open(resume):
                self._learn(test)
            else:
                log.info("This run is finished. To extend it, raise `minutes`, or drop that limit.")
            if self._problems:
                raise FailedTestError(
                    f"{self.folder.best} failed its test. {' '.join(self._problems)} Do not use "
                    f"it. The labels are kept in {self.labels.good.path}. Raise `minutes` or "
                    "`labels`, and continue with --resume."
                )
            log.info(f"Done, with {len(self.labels.good)} labels. The model is {self.folder.best}")
            return self._load(self.folder.best)

    def _learn(self, test: Test) -> None:
        self._label_first_frames()
        explorer, idle = Explorer(self.starts, self.settings), 0
        potential = self._train(TRAINING / self.rounds)
        while self.round < self.rounds and self.room() and idle < 2:
            if self.elapsed() > GATHERING * self.seconds:
                break
            idle = 0 if self._gather(explorer, potential) else idle + 1
            self.round += 1
            if self.round < self.rounds and self.room() and not idle:
                potential = self._train(TRAINING / self.rounds)
        self._label_test(explorer.larger(Calculator(potential), self.atoms, self._rng()))
        seconds = min(CHECKING * self.seconds, 60)
        log.info(f"Training on {len(self.labels.good)} labels.")
        used = self.elapsed() + seconds + self._setup_seconds * len(self.labels.good)
        self._train(1 - used / self.seconds, last=True)
        examples = [bare_atoms(Structure.from_atoms(atoms, "")) for atoms in self.starts]
        write_examples(self.folder.examples, {0: examples})
        self._problems = test(self._load(self.folder.best), self.labels.test.path, seconds)
        self._spent = self._limit if self._limit < math.inf else self._spent + self.elapsed()
        self._save(finished=True)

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
        self._spent, self._problems = state.get("spent", 0), state.get("problems", [])
        self.seconds = self._limit - self._spent
        self.labels = Labels(self.folder.path, self._teacher)
        finished = self._spent and "round" not in state
        raised = self.room() and self.settings.labels != state.get("labels")
        if self.seconds <= 0 or (finished and self.seconds == math.inf and not raised):
            return False
        if len(self.labels.good):
            self.labels.require_same_teacher(self.starts)
        self._save()
        return True

    def _save(self, finished: bool = False) -> None:
        state = {"spent": self._spent, "problems": self._problems, "labels": self.settings.labels}
        if not finished:
            state |= {"seconds": self.elapsed(), "round": self.round}
        write_atomically(self._state, json.dumps(state).encode())

    def elapsed(self) -> float:
        return time.monotonic() - self._zero

    @property
    def costly(self) -> bool:
        return not self.labels.ours and (self.seconds == math.inf or self.labels.seconds > COSTLY)

    @property
    def rounds(self) -> int:
        """Labels that are not chosen need fewer."""
        return ROUNDS if self.costly else math.ceil(ROUNDS / 3)

    @property
    def atoms(self) -> int:
        return COSTLY_ATOMS if self.costly else ATOMS

    def _test_frames(self) -> int:
        most = 3 if self.costly else TEST_FRAMES
        return min(most, max(1, (self.settings.labels or 10 * most) // 10))

    def room(self, for_test: bool = False) -> float:
        """For more labels."""
        used = len(self.labels.good) + len(self.labels.test) + (not for_test) * self._test_frames()
        return max(0, (self.settings.labels or math.inf) - used)

    def _rng(self) -> np.random.Generator:
        """New after each call to the teacher, so that a resumed run repeats no frame."""
        return np.random.default_rng([self.settings.seed, self.labels.calls])

    def _label(self, frames: Iterable[Atoms], count: float) -> None:
        count = min(count, self.room(), 1e9)
        self.labels.add(islice(frames, max(0, int(count))), self.labels.good, self._save)

    def _label_first_frames(self) -> None:
        """Each structure as it is, which is all that a lone atom needs, and then variations."""
        labels, most = self.labels, self.settings.atoms or LARGEST
        done = (
            labels.good.frames
        )  # one that failed is tried again: the teacher may have been mended
        new = [x for i, x in enumerate(self.starts) if i >= len(done) or [*x.symbols] not in done]
        self._label((atoms for atoms in new if len(atoms) <= most), math.inf)
        self.starts = [atoms for atoms in self.starts if not is_lone(atoms)]
        for start in self.starts:
            still = Explorer([start], self.settings).still(self.atoms, self._rng())
            self._label(takewhile(lambda x: not labels.cover(x), still), FIRST_FRAMES)
        if lost := {a.get_chemical_formula() for a in self.starts if not labels.cover(a)}:
            problem = f"there is no label of {', '.join(sorted(lost))}, so it is not explored."
            warnings.warn(f"{problem} Check the teacher, or raise `labels`.", stacklevel=2)
        self.starts = list(filter(labels.cover, self.starts)) or self.starts
        wanted = min(FIRST_FRAMES * len(self.starts), (self.settings.labels or math.inf) / 3)
        still = Explorer(self.starts, self.settings).still(self.atoms, self._rng())
        while len(labels.good) < 2 and self.room():
            self._label(still, 1)
        self._label(self._within(0.2, still), wanted - len(labels.good))
        if not (self.costly or self.folder.best.exists()):
            count = (self.settings.labels or MOST_CANDIDATES) / 3 - len(labels.good)
            self._label(self._within(0.03, still), count)

    def _label_test(self, frames: Iterator[Atoms]) -> None:
        """There must be one, even if the teacher fails on some, or `labels` is used up."""
        test, count = self.labels.test, int(min(self._test_frames(), self.room(for_test=True)))
        self.labels.add(self._within(0.03, islice(frames, count), 1), test, self._save)
        for _ in range(3):
            self.labels.add(islice(frames, 0 if len(test) else 1), test, self._save)

    def _within(self, share: float, items: Iterable[Any], last: float = GATHERING) -> Iterable[Any]:
        """At least one, and then as many as this share of the time allows."""
        end = min(self.elapsed() + share * self.seconds, last * self.seconds)
        return until(self._zero + end, items)

    def _gather(self, explorer: Explorer, potential: Potential) -> int:
        """One round's new labels."""
        labels, rng, before = self.labels, self._rng(), len(self.labels.good)
        size = np.mean([len(symbols) for symbols in labels.good.frames[-100:]])
        # The dearer a label is beside an epoch on it, the more of the time goes to labels.
        label, epoch = max(labels.seconds, 1e-6), self._atom_seconds * size
        share = SHARED * label / (label + EPOCHS * epoch) / self.rounds
        limits = share * self.seconds / label, self.room() / (self.rounds - self.round)
        count = math.ceil(min(*limits, MOST_CANDIDATES if self.costly else 10 * MOST_CANDIDATES))
        choosy = self.costly or limits[1] < limits[0]
        wanted = min(CANDIDATES_PER_LABEL * (count + 2), MOST_CANDIDATES) if choosy else count
        moving = islice(
            explorer.moving(Calculator(potential), self.atoms, rng), 2 * wanted // 3 + 1
        )
        frames = [atoms for atoms in self._within(EXPLORING / self.rounds, moving) if atoms]
        still, words = explorer.still(self.atoms, rng), f"{len(frames)} frames of MD"
        if choosy:
            frames += islice(still, max(1, min(wanted - len(frames), 2 * len(frames) + count)))
            results = potential.predict(frames, descriptors=True, novelty=True)
            novelties = np.array([np.max(np.asarray(result.novelties)) for result in results])
            novel = int(np.sum(novelties > 1))
            count = min(count, LABELS_PER_NOVEL * novel) if self.costly else count
            numbers = [atoms.numbers for atoms in frames]
            summaries = list(map(summary, numbers, (result.descriptors for result in results)))
            words = f"{novel} of {len(frames)} explored frames were novel"
            frames = [frames[i] for i in diverse(summaries, novelties.clip(0, MOST_SCORE), count)]
        self._label(self._within(1.2 * share, chain(frames, still)), count)
        total = f"{len(labels.good)} labels after {self.elapsed():.0f} s"
        log.info(f"Round {self.round + 1}: {words}. {total}.")
        return len(labels.good) - before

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

    def _train(self, share: float, last: bool = False) -> Potential:
        """On from the last round's model, for this share of the time."""
        start, first = self.elapsed(), self._config({})
        if self.seconds < math.inf:
            training: dict[str, Any] = {"minutes": max(share, 0.02) * self.seconds / 60}
        else:
            atoms = sum(map(len, self.labels.good.frames))
            steps = (LAST_EPOCHS if last else ROUND_EPOCHS) * atoms // first.model.batch_atoms
            training = {"steps": max(LEAST_STEPS, steps)}
        if self.folder.best.exists():
            training["init_from"] = self.folder.best
            if not first.training.init_from:  # this is no fine-tuning
                training |= {"learning_rate": first.training.learning_rate, "replay": 0}
        if b" stress=" in self.labels.good.path.read_bytes():
            training |= {key: x for key, x in WEIGHTS.items() if key not in self.settings.training}
        # With one validation, the test's frames choose nothing.
        training |= {"validations": 1} | ({} if last else {"report": False})
        data: dict[str, Any] = {"valid_fraction": 0.01 * (len(self.labels.good) > 200)}
        data = {"valid": self.labels.test.path} if last and len(self.labels.test) else data
        config = self._config(training, **data)
        training_folder = RunFolder(Path(config.output))
        training_folder.remove()  # the last round's, whose model is saved
        model = run(config, None, [], resume=False, overwrite=True, quiet=True)
        model.origin |= credits_of(model.origin, *getattr(self._teacher, "origins", ()))
        if self.labels.ours:  # a student has its teacher's energy zeros
            model.origin["formulas"] = {model.heads[0]: self._teacher.potential.formulas}
        model.save(self.folder.best)
        row = model.origin["curve"][-1]
        self._atom_seconds = row["seconds"] / row["step"] / first.model.batch_atoms
        setup = self.elapsed() - start - row["seconds"]
        self._setup_seconds = max(setup, 0) / max(len(self.labels.good), 500)
        self._save()
        return self._load(self.folder.best).guessing()
