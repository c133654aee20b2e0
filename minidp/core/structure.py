"""Atoms in a cell, and where they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from minidp.core.errors import GeometryError, StructureError

INPUTS = ("charge", "spin", "fparam")
INPUT_KEYS = (*INPUTS, "charge_spin")  # the last is DeePMD-kit's, for the first two together
HEAD_KEYS = ("head", "task_name", "data_modality")  # MACE's, fairchem's and SevenNet's


def _as_numbers(value: Any) -> np.ndarray:
    """NaN for anything else. Only a model that reads the value will complain."""
    try:
        return np.array(value, np.float64).ravel()
    except (TypeError, ValueError):
        return np.array([np.nan])


def frame_head(info: Mapping[str, Any]) -> str | None:
    """The level of theory that a frame names. A file's reader may have made a number of it."""
    named = {str(key).lower(): value for key, value in info.items() if value is not None}
    return next((name for key in HEAD_KEYS if (name := str(named.get(key, "")).strip())), None)


def frame_inputs(info: Mapping[str, Any], initial_charges: Any = None) -> dict[str, np.ndarray]:
    """A molecule's `initial_charges` are where many of ASE's calculators find its total charge."""
    found = {
        name: _as_numbers(value)
        for key, value in info.items()
        if (name := str(key).lower()) in INPUT_KEYS and value is not None
    }
    if (both := found.pop("charge_spin", None)) is not None:
        for name, value in [("charge", both[:1]), ("spin", both[1:])]:
            agrees = np.array_equal(found.get(name, value), value)
            found[name] = value if agrees else np.concatenate([found[name], value])
    if initial_charges is not None:
        total = _as_numbers(initial_charges).sum(keepdims=True)
        if total.round() and np.isclose(total, total.round(), atol=0.01):
            found.setdefault("charge", total.round())
    return found


def atoms_inputs(atoms: Atoms) -> dict[str, np.ndarray]:
    charges = atoms.arrays.get("initial_charges")
    return frame_inputs(atoms.info, None if charges is None or atoms.pbc.any() else charges)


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

    @classmethod
    def from_atoms(cls, atoms: Atoms, source: str, index: int | None = None) -> "Structure":
        """A copy, so that `atoms` may go on moving."""
        numbers = atoms.numbers.copy()
        if len(unknown := numbers[(numbers < 0) | (numbers >= len(chemical_symbols))]):
            problem = f"no element has the atomic number {unknown[0]}. Correct it."
            raise StructureError(frame_name(source, index), problem)
        positions, cell, pbc = atoms.positions.copy(), atoms.cell.array.copy(), atoms.pbc.copy()
        return cls(numbers, positions, cell, pbc, source, index, atoms_inputs(atoms))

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

    def error(self, problem: str) -> StructureError:
        return StructureError(self.name, problem)

    def broken(self, problem: str) -> GeometryError:
        return GeometryError(self.name, problem)


@dataclass(frozen=True)
class Reach:
    """Which neighbours a model sees: those within `cutoff`, or only the nearest of them."""

    cutoff: float
    max_edges: int | None = None
