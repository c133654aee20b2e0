"""A structure with its labels."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms

from minidp.core.structure import Structure

CONVERGED = "scf_converged"  # a key that is false in a frame whose labels are not to be trusted
WHERE = "in the config's `data`, or with --read"  # a setting for reading is given
Weight = float | np.ndarray


def warn(where: object, problem: str) -> None:
    warnings.warn(f"{where}: {problem}", stacklevel=3)


@dataclass(frozen=True)
class Entry:
    """A frame as its file has it, before any label is chosen or any unit converted."""

    structure: Structure
    found: Mapping[str, Any]  # everything else, by key
    atoms: Atoms | None = None  # where ASE read it
    lines: list[str] | None = None  # of an extxyz frame, from its comment on
    arrays: tuple[str, ...] = ()  # the keys that have a row for each atom
    known_units: bool = False  # its reader has converted them
    data_set: str | None = None  # where that is more than its source

    @classmethod
    def from_atoms(cls, atoms: Atoms, source: str, index: int, known_units: bool) -> "Entry":
        found = {str(key): value for key, value in atoms.info.items()}
        # Not get_forces(), which gives zeros for fixed atoms.
        for key, value in {**atoms.arrays, **getattr(atoms.calc, "results", {})}.items():
            if key in found and not np.array_equal(found[key], value):
                found[f"info_{key}"] = found[
                    key
                ]  # a label then has two keys, and one must be chosen
            found[key] = value
        del found["numbers"], found["positions"]
        structure = Structure.from_atoms(atoms, source, index)
        return cls(structure, found, atoms, arrays=tuple(atoms.arrays), known_units=known_units)

    @property
    def converged(self) -> bool:
        return str(self.found.get(CONVERGED)).lower() not in ("f", "false", "0", "0.0")


@dataclass(frozen=True)
class Frame:
    """In ASE's units and float64."""

    structure: Structure
    labels: Mapping[str, np.ndarray]  # those of the targets that it has
    weight: float
    group: str  # its config_type, or else its data set
    keys_used: tuple[str, ...]  # where the labels and weights came from
    keys_seen: tuple[str, ...]  # everything that the source holds, for error messages
    # Those that are not 1. A label of atoms may have one for each.
    label_weights: Mapping[str, Weight] = field(default_factory=dict)
    head: str | None = None  # its level of theory, where it or its source names one

    def __len__(self) -> int:
        return len(self.structure)

    @property
    def energy(self) -> float | None:
        return float(self.labels["energy"]) if "energy" in self.labels else None

    @property
    def forces(self) -> np.ndarray | None:
        return self.labels.get("forces")

    def weight_of(self, label: str) -> Weight:
        return self.weight * self.label_weights.get(label, 1.0)


def names(frames: Iterable[Frame]) -> str:
    return "; ".join(frame.structure.name for frame in frames)


def listed(items: Iterable[object], most: int = 4) -> str:
    words = list(dict.fromkeys(map(str, items)))
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if words[most:] else "")
