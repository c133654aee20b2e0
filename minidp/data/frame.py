"""A structure with its labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms

from minidp.core.structure import Structure


@dataclass(frozen=True)
class Entry:
    """A frame as its file has it, before any label is chosen or any unit converted."""

    structure: Structure
    found: Mapping[str, Any]  # everything else, by key
    atoms: Atoms | None = None  # where ASE read it
    lines: list[str] | None = None  # of an extxyz frame, from its comment on
    known_units: bool = False  # a code's own output, which its reader has converted
    data_set: str | None = None  # where that is more than its source

    @classmethod
    def from_atoms(cls, atoms: Atoms, source: str, index: int, **more: Any) -> "Entry":
        # Not get_forces(), which gives zeros for fixed atoms.
        found = {**atoms.info, **atoms.arrays, **getattr(atoms.calc, "results", {})}
        del found["numbers"], found["positions"]
        return cls(Structure.from_atoms(atoms, source, index), found, atoms, **more)


@dataclass(frozen=True)
class Frame:
    """In ASE's units and float64."""

    structure: Structure
    labels: Mapping[str, np.ndarray]  # those of the targets that it has
    weight: float
    group: str  # its config_type, or else its data set
    keys_used: tuple[str, ...]  # where the labels came from
    keys_seen: tuple[str, ...]  # everything that the source holds, for error messages

    def __len__(self) -> int:
        return len(self.structure)

    @property
    def energy(self) -> float | None:
        return float(self.labels["energy"]) if "energy" in self.labels else None

    @property
    def forces(self) -> np.ndarray | None:
        return self.labels.get("forces")


def names(frames: Iterable[Frame]) -> str:
    return "; ".join(frame.structure.name for frame in frames)
