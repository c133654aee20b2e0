"""`minidp.learn`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.io import read

from minidp.config import validate
from minidp.config.learning import TEACHER, LearnConfig, LearnSettings
from minidp.config.loading import apply_overrides, read_settings
from minidp.core import log
from minidp.core.errors import InputError
from minidp.core.structure import Reach, Structure
from minidp.data.crystals import is_lone
from minidp.data.frame import Entry
from minidp.data.frames import read_structures
from minidp.evaluation.report import write_page
from minidp.graph import find_neighbors
from minidp.interfaces.ase import Calculator
from minidp.learning.labels import as_calculator
from minidp.learning.loop import Learner
from minidp.models.conditions import usual_state
from minidp.potential import Potential
from minidp.workflows.check import examine

MOST_STRUCTURES = 1000
# A model fails above these RMSEs: a share of the RMS force, with a floor in eV/Å; and in eV/atom.
FORCE_SHARE, FORCE_FLOOR, MOST_ENERGY = 0.3, 0.03, 0.05
ARRAYS = {"initial_magmoms", "initial_charges", "masses", "tags"}


def _atoms(entry: Entry, s: Structure) -> Atoms:
    """With all that a teacher may read."""
    if entry.atoms:
        entry.atoms.positions, entry.atoms.cell = s.positions, s.cell  # which are in Å
        return entry.atoms
    atoms = Atoms(s.numbers, s.positions, cell=s.cell, pbc=s.pbc, info=dict(entry.found))
    for key in ARRAYS & atoms.info.keys():
        atoms.set_array(key, atoms.info.pop(key), int if key == "tags" else float)
    return atoms


def _starts(structures: Iterable[Atoms]) -> list[Atoms]:
    starts = []
    for index, atoms in enumerate(structures):
        if not isinstance(atoms, Atoms) or index == MOST_STRUCTURES:
            raise InputError(f"structures: give a list of up to {MOST_STRUCTURES} ase.Atoms.")
        structure = Structure.from_atoms(atoms, f"structure {index}")
        find_neighbors(structure, Reach(3.0))  # these two check it, before a label is paid for
        usual_state(structure)
        starts.append(atoms.copy())
        starts[-1].set_constraint()  # labels need every force
    if all(map(is_lone, starts)):
        raise InputError("structures: give at least one whose atoms have neighbours.")
    return starts


def _rms(parts: list[Any]) -> float:
    return float(np.sqrt(np.mean(np.concatenate(parts) ** 2)))


def _test(
    learner: Learner, teacher: Any, model: Potential, frames: Path, seconds: float
) -> list[str]:
    """Errors on frames that it was not trained on, and `check`. A costly teacher is spared that."""
    other, kelvin = teacher if learner.labels.ours else None, max(learner.settings.temperatures)
    found = examine(model, [], other, max(seconds / 60, 0.1), kelvin)
    # With nothing to compare, a structure that is not at rest or not stable may be rightly so.
    problems = [x for x in found["problems"] if other or not x.startswith("Relaxing")]
    if frames.exists():
        labelled = read(frames, ":", do_not_split_by_at_sign=True)
        pairs = list(zip(labelled, model.predict(labelled), strict=True))
        energy = _rms([[(x.get_potential_energy() - y.energy) / len(x)] for x, y in pairs])
        force = _rms([x.get_forces() - y.forces for x, y in pairs])
        spread = _rms([x.get_forces() for x in labelled])
        words = (
            f"On {len(pairs)} new frames of up to {max(map(len, labelled))} atoms, its RMSEs are "
            f"{1000 * energy:.1f} meV/atom, and {1000 * force:.0f} of {1000 * spread:.0f} meV/Å."
        )
        log.info(words)
        loose = force > FORCE_SHARE * spread + FORCE_FLOOR or energy > MOST_ENERGY
        problems += [words] if loose else []
    else:
        problems.append("The teacher labelled no frame for the test.")
    write_page(page := frames.with_name("check.html"), model.source, model, found)
    log.info(f"The check is {page}." + ("" if found["problems"] else f" {found['verdict']}"))
    return problems


def _run(starts: list[Atoms], teacher: Any, settings: LearnSettings, resume: bool) -> Potential:
    if isinstance(teacher, Calculator):
        for index, atoms in enumerate(starts):
            teacher.potential.types(
                Structure.from_atoms(atoms, f"structure {index}, for the teacher")
            )
    learner = Learner(starts, teacher, settings)
    return learner.run(resume, partial(_test, learner, teacher))


def learn(
    structures: Atoms | Sequence[Atoms],
    teacher: Any = TEACHER,
    *,
    resume: bool = False,
    **settings: Any,
) -> Potential:
    """Gather labels from `teacher`, around `structures`, and return a potential trained on them.

    `teacher` is an ASE calculator, or a minidp model. `settings` are the other keys of the config:
    `temperatures`, `minutes`, `labels`, `output`, `model` and so on. A model that fails its last
    test raises `InputError`, and its labels stay in `output`.
    """
    checked = validate(LearnSettings, settings, "minidp.learn")
    starts = _starts([structures] if isinstance(structures, Atoms) else structures)
    return _run(starts, as_calculator(teacher, {}), checked, resume)


def _settings(path: str) -> dict[str, Any]:
    """A file that is not named as YAML, and has no key of a config, holds structures."""
    if path.lower().endswith((".yaml", ".yml")):
        return read_settings(path)[0]
    with suppress(InputError):
        if (settings := read_settings(path)[0]).keys() & LearnConfig.model_fields.keys():
            return settings
    return {"structures": path}


def learn_from_config(config: str, overrides: Iterable[str], resume: bool) -> Potential:
    checked = validate(LearnConfig, apply_overrides(_settings(config), overrides), config)
    starts = _starts(_atoms(*each) for each in read_structures(checked.structures, {}))
    return _run(starts, as_calculator(checked.teacher, checked.teacher_arguments), checked, resume)
