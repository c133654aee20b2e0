"""The teacher's labels. Each is on disk as soon as it exists."""

import os
import pkgutil
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError, get_calculator_class
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import iread, write

from minidp.core.errors import InputError
from minidp.core.files import writing
from minidp.core.structure import atoms_inputs
from minidp.interfaces.ase import Calculator
from minidp.potential import Potential
from minidp.potential.pretrained import publisher

MOST_FAILURES = 20  # in a row
BATCH = 16  # frames, for a model of ours
ENERGY_NOISE, FORCE_NOISE = 1e-3, 0.01  # eV/atom and eV/Å: what one DFT code repeats within
GUESSES = ("initial_magmoms", "initial_charges")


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

    def extend(self, frames: Sequence[Atoms]) -> None:
        cure = "Make room, then use --resume."
        with writing(self.path, cure), open(self.path, "a", encoding="utf-8") as file:
            write(file, frames, "extxyz")
            file.flush()
            os.fsync(file.fileno())
        self.frames += [atoms.get_chemical_symbols() for atoms in frames]


def as_calculator(given: Any, arguments: Mapping[str, Any], key: str = "teacher") -> Any:
    """From a calculator, a model, or the name of either."""
    if not isinstance(given, str | os.PathLike | Potential):
        if isinstance(given, type) or not hasattr(given, "get_forces"):
            raise InputError(f"{key}: {given!r} is no model and no ASE calculator, such as EMT().")
        return given
    try:
        if not isinstance(given, str) or os.path.exists(given) or "/" in given or publisher(given):
            return Calculator(given, **arguments)
        find = pkgutil.resolve_name if "." in given else get_calculator_class
        return as_calculator(find(given)(**arguments), {}, key)
    except (ImportError, AttributeError, TypeError, KeyError) as error:
        raise InputError(
            f"{key}: '{given}' is no model file, and gives no calculator ({error}). Name one "
            "like ase.calculators.emt.EMT, and check its arguments. A module of your own must "
            "be on PYTHONPATH."
        ) from error


def _results(atoms: Atoms, teacher: Any) -> dict[str, Any]:
    atoms = atoms.copy()
    atoms.calc = teacher
    results = {"forces": atoms.get_forces(), "energy": atoms.get_potential_energy()}
    parts = [teacher, getattr(teacher, "dft", None)]  # inside a dispersion correction, or a sum
    for part in parts + getattr(getattr(teacher, "mixer", None), "calcs", []):
        if getattr(part, "converged", None) in (
            False,
        ):  # as ASE's Vasp says it, and raises nothing
            raise ValueError("it did not converge")
    # With smearing, the forces are the free energy's gradient.
    results["energy"] = getattr(teacher, "results", {}).get("free_energy", results["energy"])
    if atoms.pbc.all():
        with suppress(PropertyNotImplementedError):
            results["stress"] = atoms.get_stress()
    for name, value in results.items():
        if not np.isfinite(value).all():
            raise ValueError(f"a number in its {name} is not finite")
    return results


def _frame(atoms: Atoms, results: Mapping[str, Any]) -> Atoms:
    """With nothing of its own that could be taken for a label."""
    frame = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
    frame.info = {key: value.squeeze()[()] for key, value in atoms_inputs(atoms).items()}
    frame.info["config_type"] = atoms.info.get("config_type", "given")
    frame.arrays |= {key: atoms.arrays[key] for key in GUESSES if key in atoms.arrays}
    names = {"energy", "forces", "stress"} - (set() if atoms.pbc.all() else {"stress"})
    frame.calc = SinglePointCalculator(frame, **{k: x for k, x in results.items() if k in names})
    return frame


class Labels:
    def __init__(self, folder: Path, teacher: Any) -> None:
        logs = (FrameLog(folder / f"{name}.extxyz") for name in ("labels", "test", "failed"))
        self.good, self.test, self.failed = logs
        self._teacher, self._failures, self._times = teacher, 0, list[float]()
        self.ours = type(teacher) is Calculator
        self._batches = self.ours and len(teacher.origins) == 1 and not teacher.parameters

    @property
    def calls(self) -> int:
        return len(self.good) + len(self.test) + len(self.failed)

    @property
    def seconds(self) -> float:
        """For a label, lately."""
        return float(np.mean(self._times[-100:] or 0))

    def cover(self, atoms: Atoms) -> bool:
        """Whether each of its elements has a label."""
        return atoms.symbols.species() <= set().union(*self.good.frames)

    def require_same_teacher(self, starts: Sequence[Atoms]) -> None:
        """By what it does, which its name and its settings need not show."""
        frames = list(islice(iread(self.good.path, do_not_split_by_at_sign=True), 50))
        old = max(frames, key=lambda x: (x.get_forces().std() > 0.01, len({*x.numbers}), -len(x)))
        state, atoms, start = str(sorted(atoms_inputs(old).items())), old.copy(), time.monotonic()
        alike = [x for x in starts if str(sorted(atoms_inputs(x).items())) == state] or [old]
        twin = max(alike, key=lambda x: np.array_equal(x.numbers, old.numbers))
        atoms.info = twin.info | old.info  # the file lacks some of what the teacher was given
        if np.array_equal(twin.numbers, old.numbers):
            atoms.arrays = twin.arrays | old.arrays
        try:
            new = _results(atoms, self._teacher)
            energy = abs(new["energy"] - old.get_potential_energy()) / len(old)
            force = np.sqrt(np.mean(np.square(new["forces"] - old.get_forces())))
            problem = f"is {energy:.2g} eV/atom and {force:.2g} eV/Å from its label"
        except Exception as error:  # other people's codes fail in every way
            energy, force, problem = np.inf, np.inf, f"fails ({error})"
        self._times.append(time.monotonic() - start)
        if energy > ENERGY_NOISE or force > FORCE_NOISE:
            raise InputError(
                f"{self.good.path}, frame {[x is old for x in frames].index(True)}: this teacher "
                f"{problem}. Resume with the run's own teacher, or start anew with output=PATH."
            )

    def add(self, frames: Iterable[Atoms], log: FrameLog, saved: Callable[[], None]) -> None:
        """`saved` is called after each write."""
        frames, start = iter(frames), time.monotonic()
        while batch := list(islice(frames, BATCH if self._batches else 1)):
            if not self._add_together(batch, log):
                for atoms in batch:
                    self._add(atoms, log)
            self._times += [(time.monotonic() - start) / len(batch)] * len(batch)
            saved()
            start = time.monotonic()

    def _add_together(self, batch: list[Atoms], log: FrameLog) -> bool:
        try:
            found = self._teacher.potential.predict(batch) if self._batches else []
        except InputError:  # one at a time will show which frame it was
            return False
        frames = [_frame(*each) for each in zip(batch, map(vars, found), strict=False)]
        if frames:
            log.extend(frames)
            self._failures = 0
        return bool(frames)

    def _add(self, atoms: Atoms, log: FrameLog) -> None:
        try:
            results = _results(atoms, self._teacher)
        except Exception as error:  # other people's codes fail in every way
            self.failed.extend([_frame(atoms, {})])
            self._failures += 1
            where = f"{self.failed.path}, frame {len(self.failed) - 1}"
            problem = f"the teacher failed on {where} ({type(error).__name__}: {error})"
            if self._failures >= MOST_FAILURES:
                cure = "in a row. Check the teacher, then continue with --resume."
                raise InputError(f"{problem}, and so on {MOST_FAILURES} frames {cure}") from error
            warnings.warn(f"{problem}. That frame is left out.", stacklevel=2)
        else:
            log.extend([_frame(atoms, results)])
            self._failures = 0
