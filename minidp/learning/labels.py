"""The teacher's labels. Each is on disk as soon as it exists."""

import io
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

from minidp.core.errors import InputError, WriteError
from minidp.core.structure import atoms_inputs
from minidp.interfaces.ase import Calculator

MOST_FAILURES = 20  # in a row


class FrameLog:
    """An extxyz file that only grows."""

    def __init__(self, path: Path) -> None:
        self.path, self.frames, self.atoms = path, 0, 0
        self.elements: set[str] = set()
        if not path.exists():
            return
        lines, whole = path.read_bytes().splitlines(keepends=True), 0
        while whole < len(lines) and lines[whole].endswith(b"\n"):
            if not lines[whole].strip().isdigit():
                raise InputError(
                    f"{path}, line {whole + 1}: expected a count of atoms. Correct it."
                )
            end = whole + 2 + (atoms := int(lines[whole]))
            if end > len(lines) or not lines[end - 1].endswith(b"\n"):
                break
            self.elements.update(row.split()[0].decode() for row in lines[whole + 2 : end])
            whole, self.frames, self.atoms = end, self.frames + 1, self.atoms + atoms
        os.truncate(path, sum(map(len, lines[:whole])))  # a full disk may have cut the last short

    def append(self, atoms: Atoms) -> None:
        write(text := io.StringIO(), atoms, "extxyz")
        try:
            with open(self.path, "ab") as file:
                file.write(text.getvalue().encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            problem = f"cannot be written ({error.strerror}). Make room, then use --resume."
            raise WriteError(f"{self.path}: {problem}") from error
        self.frames, self.atoms = self.frames + 1, self.atoms + len(atoms)
        self.elements.update(atoms.symbols)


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
        return self.good.frames + self.failed.frames

    def cover(self, atoms: Atoms) -> bool:
        """Whether each of its elements has a label."""
        return self.good.elements >= atoms.symbols.species()

    def add(self, atoms: Atoms) -> bool:
        frame = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
        frame.info = {key: value.squeeze()[()] for key, value in atoms_inputs(atoms).items()}
        try:
            frame.calc = SinglePointCalculator(frame, **_results(atoms, self._teacher))
        except Exception as error:  # other people's codes fail in every way
            self.failed.append(frame)
            self._failures += 1
            where = f"{self.failed.path}, frame {self.failed.frames - 1}"
            problem = f"the teacher failed on {where} ({type(error).__name__}: {error})"
            if self._failures >= MOST_FAILURES:
                cure = "in a row. Check the teacher, then continue with --resume."
                raise InputError(f"{problem}, and so on {MOST_FAILURES} frames {cure}") from error
            warnings.warn(f"{problem}. That frame is left out.", stacklevel=2)
        else:
            self.good.append(frame)
            self._failures = 0
        return not self._failures
