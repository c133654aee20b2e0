"""The teacher's labels. Each is on disk as soon as it exists."""

import json
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import write

from minidp.core.errors import InputError
from minidp.core.files import writing
from minidp.core.structure import atoms_inputs
from minidp.interfaces.ase import Calculator

MOST_FAILURES = 20  # in a row


class FrameLog:
    """An extxyz file that only grows."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.frames: list[list[str]] = []  # each one's symbols
        if not path.exists():
            return
        lines = path.read_bytes().split(b"\n")[:-1]  # those that have their end
        start = 0
        while start < len(lines):
            if not lines[start].strip().isdigit():
                problem = "expected a count of atoms. Correct it."
                raise InputError(f"{path}, line {start + 1}: {problem}")
            end = start + 2 + int(lines[start])
            if end > len(lines):  # a full disk has cut the last frame short
                break
            self.frames.append([row.split()[0].decode() for row in lines[start + 2 : end]])
            start = end
        os.truncate(path, sum(len(line) + 1 for line in lines[:start]))

    def __len__(self) -> int:
        return len(self.frames)

    def append(self, atoms: Atoms) -> None:
        cure = "Make room, then use --resume."
        with writing(self.path, cure), open(self.path, "a", encoding="utf-8") as file:
            write(file, atoms, "extxyz")
            file.flush()
            os.fsync(file.fileno())
        self.frames.append(atoms.get_chemical_symbols())


def _results(atoms: Atoms, teacher: Any) -> dict[str, Any]:
    atoms = atoms.copy()
    atoms.calc = teacher
    results = {"forces": atoms.get_forces(), "energy": atoms.get_potential_energy()}
    # With smearing, the forces are the free energy's gradient.
    results["energy"] = getattr(teacher, "results", {}).get("free_energy", results["energy"])
    if atoms.pbc.all():
        with suppress(PropertyNotImplementedError):
            results["stress"] = atoms.get_stress()
    for name, value in results.items():
        if not np.isfinite(value).all():
            raise ValueError(f"a number in its {name} is not finite")
    return results


def describe(teacher: Any) -> str:
    """Enough to notice that a run is resumed with another."""
    settings = getattr(teacher, "parameters", {})
    if isinstance(teacher, Calculator):
        settings = [teacher.potential.source, teacher.potential.head_index]
    text = json.dumps(settings, default=lambda x: type(x).__name__, skipkeys=True)
    return f"{type(teacher).__name__} {text}"


class Labels:
    def __init__(self, folder: Path, teacher: Any) -> None:
        self.good, self.failed = (FrameLog(folder / f"{n}.extxyz") for n in ("labels", "failed"))
        self._teacher, self._failures = teacher, 0

    @property
    def calls(self) -> int:
        return len(self.good) + len(self.failed)

    def cover(self, atoms: Atoms) -> bool:
        """Whether each of its elements has a label."""
        return atoms.symbols.species() <= set().union(*self.good.frames)

    def add(self, atoms: Atoms) -> bool:
        frame = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
        frame.info = {key: value.squeeze()[()] for key, value in atoms_inputs(atoms).items()}
        try:
            frame.calc = SinglePointCalculator(frame, **_results(atoms, self._teacher))
        except Exception as error:  # other people's codes fail in every way
            self.failed.append(frame)
            self._failures += 1
            where = f"{self.failed.path}, frame {len(self.failed) - 1}"
            problem = f"the teacher failed on {where} ({type(error).__name__}: {error})"
            if self._failures >= MOST_FAILURES:
                cure = "in a row. Check the teacher, then continue with --resume."
                raise InputError(f"{problem}, and so on {MOST_FAILURES} frames {cure}") from error
            warnings.warn(f"{problem}. That frame is left out.", stacklevel=2)
        else:
            self.good.append(frame)
            self._failures = 0
        return not self._failures
