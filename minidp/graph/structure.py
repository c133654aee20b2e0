"""Atoms in a cell, with a name for error messages."""

from dataclasses import dataclass

import numpy as np
from ase import Atoms

from minidp.errors import InputError


@dataclass(frozen=True)
class Structure:
    numbers: np.ndarray  # (atoms,) atomic numbers
    positions: np.ndarray  # (atoms, 3) in Å
    cell: np.ndarray  # (3, 3), a lattice vector in each row
    pbc: np.ndarray  # (3,) which rows are periodic
    name: str  # such as "train.extxyz, frame 3"

    @classmethod
    def from_atoms(cls, atoms: Atoms, name: str) -> "Structure":
        return cls(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, name)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def volume(self) -> float:
        """Zero unless the cell has three independent vectors; positive if left-handed too."""
        volume = abs(float(np.linalg.det(self.cell)))
        return volume if volume > 1e-9 else 0.0

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.name}: {problem}")
