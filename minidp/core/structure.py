"""Atoms in a cell, and where they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from minidp.core.errors import GeometryError, StructureError

INPUTS = ("charge", "spin", "fparam")
# What fairchem, TorchSim, MACE, AIMNet2 and ASE's calculators call them. A spin is a multiplicity.
INPUT_NAMES = {name: name for name in INPUTS} | {"total_charge": "charge"}
INPUT_NAMES |= dict.fromkeys(["total_spin", "mult", "multiplicity", "spin_multiplicity"], "spin")
INPUT_KEYS = (*INPUT_NAMES, "charge_spin")  # the last is DeePMD-kit's, for both together
HEAD_KEYS = ("head", "task_name", "data_modality")  # MACE's, fairchem's and SevenNet's


def _as_numbers(value: Any) -> np.ndarray:
    """NaN for anything else, which a model refuses."""
    try:
        return np.array(value, np.float64).ravel()
    except (TypeError, ValueError):
        return np.array([np.nan])


def frame_head(info: Mapping[str, Any]) -> str | None:
    """The level of theory that a frame names. A file's reader may have made a number of it."""
    named = {str(key).lower(): value for key, value in info.items() if value is not None}
    return next((name for key in HEAD_KEYS if (name := str(named.get(key, "")).strip())), None)


def frame_inputs(
    info: Mapping[str, Any], arrays: Mapping[str, Any] | None = None
) -> dict[str, np.ndarray]:
    """Those of INPUTS that a frame states. Keys that disagree leave all their values.

    `arrays` are a molecule's, whose initial charges and moments stand in for missing keys, as in
    ASE's calculators. A crystal's are only where its DFT started.
    """
    stated = []
    for key, value in info.items():
        if value is not None and (name := str(key).lower()) in INPUT_KEYS:
            numbers = _as_numbers(value)
            both = [("charge", numbers[:1]), ("spin", numbers[1:])]
            stated += [(INPUT_NAMES[name], numbers)] if name in INPUT_NAMES else both
    found: dict[str, np.ndarray] = {}
    for name, numbers in stated:
        if not np.array_equal(found.setdefault(name, numbers), numbers):
            found[name] = np.concatenate([found[name], numbers])
    if arrays and "initial_charges" in arrays:
        total = _as_numbers(arrays["initial_charges"]).sum(keepdims=True)
        if not abs(total) < 0.1:  # partial charges come rounded
            found.setdefault("charge", total.round() if abs(total - total.round()) < 0.1 else total)
    if arrays and (moments := _as_numbers(arrays.get("initial_magmoms", 0))).any():
        total = moments.reshape(len(arrays["initial_magmoms"]), -1).sum(0)  # they may be vectors
        found.setdefault("spin", np.linalg.norm(total, axis=0, keepdims=True).round() + 1)
    return found


def atoms_inputs(atoms: Atoms) -> dict[str, np.ndarray]:
    return frame_inputs(atoms.info, None if atoms.pbc.any() else atoms.arrays)


def frame_name(source: str, index: int | None) -> str:
    return source if index is None else f"{source}, frame {index}"


@dataclass(frozen=True)
class Structure:
    numbers: np.ndarray  # (atoms,) atomic numbers
    positions: np.ndarray  # (atoms, 3) in Å
    cell: np.ndarray  # (3, 3), a lattice vector in each row
    pbc: np.ndarray  # (3,) which rows are periodic
    source: str  # its file, or other words for messages
    index: int | None = None  # among that file's frames
    inputs: Mapping[str, np.ndarray] = field(default_factory=dict)  # those of INPUTS that it has
    head: str | None = None  # the level of theory that it names

    @classmethod
    def from_atoms(cls, atoms: Atoms, source: str, index: int | None = None) -> "Structure":
        """A copy, so that `atoms` may go on moving."""
        numbers = atoms.numbers.copy()
        if len(unknown := numbers[(numbers < 0) | (numbers >= len(chemical_symbols))]):
            problem = f"no element has the atomic number {unknown[0]}. Correct it."
            raise StructureError(frame_name(source, index), problem)
        positions, cell, pbc = atoms.positions.copy(), atoms.cell.array.copy(), atoms.pbc.copy()
        inputs, head = atoms_inputs(atoms), frame_head(atoms.info)
        return cls(numbers, positions, cell, pbc, source, index, inputs, head)

    @property
    def name(self) -> str:
        return frame_name(self.source, self.index)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def volume(self) -> float:
        """Zero unless the cell has three independent vectors; positive if left-handed too."""
        volume = abs(float(np.linalg.det(self.cell)))
        return volume if volume > 1e-9 else 0.0

    def given(self, settings: Mapping[str, Any]) -> "Structure":
        """With the charge, spin or parameters that were set on a calculator."""
        for key, value in (inputs := frame_inputs(settings)).items():
            if not np.array_equal(own := self.inputs.get(key, value), value, equal_nan=True):
                raise self.error(f"its {key} is {own}, but {value} was set. Correct or remove one.")
        return replace(self, inputs={**self.inputs, **inputs}) if inputs else self

    def lowest_spin(self, charge: float) -> int:
        """A molecule's follows from its electrons. A crystal's must not depend on its cell."""
        return 1 if self.pbc.any() else 1 + int(self.numbers.sum() - charge) % 2

    def error(self, problem: str) -> StructureError:
        return StructureError(self.name, problem)

    def broken(self, problem: str) -> GeometryError:
        return GeometryError(self.name, problem)


@dataclass(frozen=True)
class Reach:
    """Which neighbours a model sees: those within `cutoff`, or only the nearest of them."""

    cutoff: float
    max_edges: int | None = None
