"""`minidp.learn`."""

import os
import pkgutil
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ase import Atoms
from ase.calculators.calculator import get_calculator_class

from minidp.config import validate
from minidp.config.learning import LearnConfig, LearnSettings
from minidp.config.loading import apply_overrides, read_settings
from minidp.core.errors import InputError
from minidp.core.files import PathLike
from minidp.core.structure import Reach, Structure
from minidp.data.frame import Entry
from minidp.data.frames import read_structures
from minidp.graph import find_neighbors
from minidp.interfaces.ase import Calculator
from minidp.learning.loop import Learner
from minidp.models.conditions import usual_state
from minidp.potential import Potential

MOST_STRUCTURES, FEWEST_ATOMS = 1000, 8
ARRAYS = {"initial_magmoms", "initial_charges", "masses", "tags"}


def _calculator(teacher: Any, arguments: Mapping[str, Any]) -> Any:
    if not isinstance(teacher, str | os.PathLike | Potential):
        if isinstance(teacher, type) or not hasattr(teacher, "get_forces"):
            raise InputError(f"the teacher is {teacher!r}. Give an ASE calculator, such as EMT().")
        return teacher
    try:
        if not isinstance(teacher, str) or os.path.exists(teacher) or "/" in teacher:
            return Calculator(teacher, **arguments)
        find = pkgutil.resolve_name if "." in teacher else get_calculator_class
        return _calculator(find(teacher)(**arguments), {})
    except (ImportError, AttributeError, TypeError, KeyError) as error:
        raise InputError(
            f"teacher: '{teacher}' is no model file, and gives no calculator ({error}). Name one "
            "like ase.calculators.emt.EMT, and check teacher_arguments. A module of your own must "
            "be on PYTHONPATH."
        ) from error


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
    if not starts:
        raise InputError("structures: there is none. Give at least one.")
    if all(atoms.pbc.all() and len(atoms) < FEWEST_ATOMS for atoms in starts):
        warnings.warn(
            f"structures: cells of under {FEWEST_ATOMS} atoms cannot move as a larger one does. "
            "Add a supercell, such as atoms * 2.",
            stacklevel=3,
        )
    return starts


def learn(
    structures: Atoms | Sequence[Atoms], teacher: Any, *, resume: bool = False, **settings: Any
) -> Potential:
    """Gather labels from `teacher`, around `structures`, and return a potential trained on them.

    `teacher` is an ASE calculator, or a minidp model. `settings` are the other keys of the config:
    `temperatures`, `minutes`, `labels`, `output`, `model` and so on.
    """
    checked = validate(LearnSettings, settings, "minidp.learn")
    starts = _starts([structures] if isinstance(structures, Atoms) else structures)
    return Learner(starts, _calculator(teacher, {}), checked).run(resume)


def learn_from_config(config: PathLike, overrides: Iterable[str], resume: bool) -> Potential:
    settings, name = read_settings(config)
    checked = validate(LearnConfig, apply_overrides(settings, overrides), name)
    starts = _starts(_atoms(*each) for each in read_structures(checked.structures, {}))
    teacher = _calculator(checked.teacher, checked.teacher_arguments)
    return Learner(starts, teacher, checked).run(resume)
