"""From what a file holds to a frame: choose the labels, check them, and convert their units."""

import functools
import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from ase.stress import voigt_6_to_full_3x3_stress

from minidp.config import Source
from minidp.config.data import ENERGIES, FORCES, LENGTHS, STRESSES
from minidp.data.frame import LABELS, Entry, Frame
from minidp.graph import Structure
from minidp.potential import voigt

_ORIGIN = "(ref|dft|qm|total)"
_USUAL = {
    label: re.compile(f"({_ORIGIN}_?)?({words})(_{_ORIGIN})?", re.IGNORECASE)
    for label, words in [
        ("energy", "energy|free_energy"),
        ("forces", "forces?"),
        ("stress", "stress|virials?"),
    ]
}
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
    if not np.isfinite(array).all():
        warnings.warn(f"{structure.name}: '{key}' is NaN or infinite; left out.", stacklevel=2)
        return None
    return array.astype(np.float64)


def _unit(structure: Structure, source: Source, label: str, sizes: dict[str, float]) -> float:
    if name := getattr(source, f"{label}_unit"):
        return sizes[name]
    # Hartree and Å come with Hartree/Bohr as often as with Hartree/Å, so this is not guessed.
    if (source.energy_unit or "eV", source.length_unit or "Angstrom") != ("eV", "Angstrom"):
        raise structure.error(
            f"energies or lengths are not in eV and Å, so the unit of {label} is unclear. "
            f"Set {label}_unit {_WHERE}."
        )
    return 1.0


def _label(label: str, key: str, value: Any, structure: Structure, source: Source) -> Any:
    electronvolts = ENERGIES[source.energy_unit or "eV"]
    if label == "stress" and not (structure.pbc.any() and structure.volume):
        return None  # files often hold zeros for molecules
    sizes = {"energy": [1], "forces": [3 * len(structure)], "stress": [6, 9]}[label]
    if (numbers := _numbers(structure, key, value, *sizes)) is None:
        return None
    if label == "energy":
        return numbers.item() * electronvolts
    if label == "forces":
        return numbers.reshape(-1, 3) * _unit(structure, source, label, FORCES)
    full = numbers.reshape(3, 3) if numbers.size == 9 else voigt_6_to_full_3x3_stress(numbers)
    stress = voigt(full) * (source.stress_sign or 1)
    if "virial" not in key.lower():
        return stress * _unit(structure, source, label, STRESSES)
    return -stress * electronvolts / structure.volume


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
    if value.dtype.kind not in "fiu" or value.size != 1 or not 0 <= value.item() < np.inf:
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
    labels: list[Any] = []
    used = []
    for label in LABELS:
        names = candidates(label, keys, getattr(source, f"{label}_key"))
        values = [_label(label, key, entry.found[key], structure, units) for key in names]
        if len(names) > 1 and not (label == "stress" and _agree(values)):
            raise structure.error(
                f"{' and '.join(map(repr, names))} could each be the {label}. "
                f"Choose with {label}_key {_WHERE}."
            )
        labels.append(values[0] if values else None)
        used += names[:1] if labels[-1] is not None else []
    energy, forces, stress = labels
    weight = source.weight * _weight(entry, source.weight_key)
    kind = next((str(entry.found[key]) for key in keys if key.lower() == "config_type"), None)
    group = kind or structure.name.rpartition(", frame ")[0].rsplit("/set.", 1)[0]
    return Frame(structure, energy, forces, stress, weight, group, tuple(used), keys)


_ASE_UNITS = Source(path="any")
