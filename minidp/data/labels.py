"""From what a file holds to a frame: choose the labels, check them, and convert their units."""

import functools
import math
import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from ase.stress import full_3x3_to_voigt_6_stress

from minidp.config import Source
from minidp.core.structure import Structure
from minidp.core.targets import TARGETS
from minidp.core.units import LENGTHS
from minidp.data.frame import Entry, Frame

_ORIGIN = "(ref|dft|qm|total)"
_USUAL = {
    label: re.compile(f"({_ORIGIN}_?)?({target.keys})(_{_ORIGIN})?", re.IGNORECASE)
    for label, target in TARGETS.items()
}
LARGEST = 1e100  # so that squares and their sums stay finite
_ASE_UNITS = Source(path="any")
_WHERE = "in the config's `data`, or with --read"


@functools.lru_cache(256)
def candidates(label: str, keys: tuple[str, ...], chosen: str | None = None) -> list[str]:
    if chosen:
        return [chosen] if chosen in keys else []
    names = [key for key in keys if _USUAL[label].fullmatch(key)]
    # With smearing, forces are the gradient of the free energy, so that is the one to fit.
    shadowed = {name.lower().replace("free_", "") for name in names if "free_" in name.lower()}
    return [name for name in names if name.lower() not in shadowed]


def _numbers(structure: Structure, key: str, value: Any, *sizes: int) -> np.ndarray | None:
    array = np.asarray(value)
    if array.dtype.kind not in "fiu" or array.size not in sizes:
        wanted = " or ".join(map(str, sizes))
        raise structure.error(
            f"'{key}' should be {wanted} number(s), but is {str(value)[:60]!r}. Correct it, "
            "with a point as the decimal mark and quotes around a list."
        )
    array = array.astype(np.float64)
    largest = np.abs(array).max(initial=0)
    if not np.isfinite(largest):
        warnings.warn(f"{structure.name}: '{key}' is NaN or infinite; left out.", stacklevel=2)
        return None
    if largest > LARGEST:
        raise structure.error(f"'{key}' reaches {largest:g}. Correct or remove the frame.")
    return array


def _unit(structure: Structure, source: Source, label: str) -> float:
    if name := getattr(source, f"{label}_unit"):
        return TARGETS[label].units[name]
    if label == "energy":
        return 1.0
    # Hartree and Å come with Hartree/Bohr as often as with Hartree/Å, so this is not guessed.
    if _unit(structure, source, "energy") != 1 or source.length_unit not in (None, "Angstrom"):
        raise structure.error(
            f"energies or lengths are not in eV and Å, so the unit of {label} is unclear. "
            f"Set {label}_unit {_WHERE}."
        )
    return 1.0


def _label(
    label: str, key: str, value: Any, structure: Structure, source: Source
) -> np.ndarray | None:
    target = TARGETS[label]
    if target.periodic and not (structure.pbc.any() and structure.volume):
        return None  # files often hold zeros for molecules
    shape, rows = target.shape(structure), target.rows(structure)
    sizes = [6 * rows, 9 * rows] if target.rank == 2 else [math.prod(shape)]
    if (numbers := _numbers(structure, key, value, *sizes)) is None:
        return None
    if numbers.size != sizes[0]:
        numbers = full_3x3_to_voigt_6_stress(numbers.reshape(-1, 3, 3))
    numbers = numbers.reshape(shape)
    if label == "stress":
        numbers = numbers * (source.stress_sign or 1)
        if "virial" in key.lower():
            return -numbers * _unit(structure, source, "energy") / structure.volume
    return numbers * _unit(structure, source, label)


def _agree(stresses: list[Any]) -> bool:
    """Many files hold one tensor twice, as stress and as virial."""
    if any(stress is None for stress in stresses):
        return all(stress is None for stress in stresses)
    return bool(np.allclose(stresses, stresses[0], rtol=1e-4, atol=1e-7))


def _weight(entry: Entry, key: str | None) -> float:
    key = key or next((k for k in entry.found if k.lower() in ("config_weight", "numb_copy")), None)
    if key is None or key not in entry.found:
        return 1.0
    value = np.asarray(entry.found[key])
    if value.dtype.kind not in "fiu" or value.size != 1 or not 0 <= value.item() < LARGEST:
        raise entry.structure.error(f"the weight '{key}' is {value}. Make it a number from 0 up.")
    return float(value.item())


def in_angstrom(entry: Entry, source: Source) -> Structure:
    structure = entry.structure
    if entry.known_units or not source.length_unit:
        return structure
    size = LENGTHS[source.length_unit]
    return replace(structure, positions=structure.positions * size, cell=structure.cell * size)


def labelled_frame(entry: Entry, source: Source) -> Frame:
    structure, keys = in_angstrom(entry, source), tuple(entry.found)
    units = _ASE_UNITS if entry.known_units else source
    labels, used = {}, []
    for label in TARGETS:
        names = candidates(label, keys, getattr(source, f"{label}_key"))
        values = [_label(label, key, entry.found[key], structure, units) for key in names]
        if len(names) > 1 and not (label == "stress" and _agree(values)):
            raise structure.error(
                f"{' and '.join(map(repr, names))} could each be the {label}. "
                f"Choose with {label}_key {_WHERE}."
            )
        if values and values[0] is not None:
            labels[label] = values[0]
            used.append(names[0])
    weight = source.weight * _weight(entry, source.weight_key)
    kind = next((str(entry.found[key]) for key in keys if key.lower() == "config_type"), None)
    group = kind or entry.data_set or structure.source
    return Frame(structure, labels, weight, group, tuple(used), keys)
