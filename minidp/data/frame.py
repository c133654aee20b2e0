"""A structure with its labels."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase.stress import voigt_6_to_full_3x3_stress

from minidp.graph import Structure
from minidp.potential import voigt

LABELS = ("energy", "forces", "stress")


@dataclass(frozen=True)
class Frame:
    """In ASE's units and float64. An absent label is None."""

    structure: Structure
    energy: float | None
    forces: np.ndarray | None  # (atoms, 3)
    stress: np.ndarray | None  # (6,) in Voigt order
    keys_used: tuple[str, ...]  # where the labels came from
    keys_seen: tuple[str, ...]  # everything that the source holds, for error messages

    def __len__(self) -> int:
        return len(self.structure)


def _numbers(structure: Structure, key: str, value: Any, *sizes: int) -> np.ndarray | None:
    array = np.asarray(value)
    if array.dtype.kind not in "fiu" or array.size not in sizes:
        wanted = " or ".join(map(str, sizes))
        raise structure.error(
            f"'{key}' should be {wanted} number(s), but is {str(value)[:60]!r}. Correct it, "
            "with a point as the decimal mark and quotes around a list."
        )
    if not np.isfinite(array).all():
        warnings.warn(f"{structure.name}: '{key}' is NaN or infinite; left out.", stacklevel=2)
        return None
    return array.astype(np.float64)


def as_energy(structure: Structure, key: str, value: Any) -> float | None:
    energy = _numbers(structure, key, value, 1)
    return None if energy is None else energy.item()


def as_forces(structure: Structure, key: str, value: Any) -> np.ndarray | None:
    forces = _numbers(structure, key, value, 3 * len(structure))
    return None if forces is None else forces.reshape(-1, 3)


def as_stress(structure: Structure, key: str, value: Any) -> np.ndarray | None:
    """From 6 or 9 numbers of stress, or of virial if the key says so."""
    if not (structure.pbc.any() and structure.volume):  # files often hold zeros for molecules
        return None
    numbers = _numbers(structure, key, value, 6, 9)
    if numbers is None:
        return None
    full = numbers.reshape(3, 3) if numbers.size == 9 else voigt_6_to_full_3x3_stress(numbers)
    return -voigt(full) / structure.volume if "virial" in key.lower() else voigt(full)
