"""A structure with its labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms, units

from minidp.graph import Structure

LABELS = ("energy", "forces", "stress")
# For people: the unit, and its size in ASE's.
UNITS = {"energy": ("meV/atom", 1e-3), "forces": ("meV/Å", 1e-3), "stress": ("GPa", units.GPa)}


@dataclass(frozen=True)
class Entry:
    """A frame as its file has it, before any label is chosen or any unit converted."""

    structure: Structure
    found: Mapping[str, Any]  # everything else, by key
    atoms: Atoms | None = None  # where ASE read it
    lines: list[str] | None = None  # of an extxyz frame, from its comment on
    known_units: bool = False  # a code's own output, which its reader has converted

    @classmethod
    def from_atoms(cls, atoms: Atoms, name: str, **more: Any) -> "Entry":
        # Not get_forces(), which gives zeros for fixed atoms.
        found = {**atoms.info, **atoms.arrays, **getattr(atoms.calc, "results", {})}
        del found["numbers"], found["positions"]
        return cls(Structure.from_atoms(atoms, name), found, atoms, **more)


@dataclass(frozen=True)
class Frame:
    """In ASE's units and float64. An absent label is None."""

    structure: Structure
    energy: float | None
    forces: np.ndarray | None  # (atoms, 3)
    stress: np.ndarray | None  # (6,) in Voigt order
    weight: float
    group: str  # its config_type, or else its data set
    keys_used: tuple[str, ...]  # where the labels came from
    keys_seen: tuple[str, ...]  # everything that the source holds, for error messages

    def __len__(self) -> int:
        return len(self.structure)


def names(frames: Iterable[Frame]) -> str:
    return "; ".join(frame.structure.name for frame in frames)
