"""The NumPy archives of revised MD17, and of sGDML and the first MD17."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase import Atoms

from minidp.config import Source
from minidp.core.errors import InputError
from minidp.core.structure import Structure
from minidp.data.formats.steps import explain
from minidp.data.frame import Entry

_REVISED, _SGDML = ("nuclear_charges", "coords", "energies", "forces"), ("z", "R", "E", "F")


def _entries(arrays: np.lib.npyio.NpzFile, path: Path, source: Source) -> Iterator[Entry]:
    names = _REVISED if _REVISED[0] in arrays else _SGDML
    if not set(names[:2]) <= set(arrays) or {"lattice", "cell", "cells"} & set(arrays):
        raise ValueError(
            f"its arrays are {', '.join(arrays)}, and a molecule's {', '.join(_REVISED)} or "
            f"{', '.join(_SGDML)} are read. Write it as extxyz"
        )
    declared = {
        key: arrays[key].astype(str).item() for key in ("e_unit", "r_unit") if key in arrays
    }
    energy = source.energy_unit or declared.get("e_unit", "kcal/mol" if names == _REVISED else None)
    length = source.length_unit or declared.get("r_unit", "Angstrom")
    if not energy:
        raise ValueError("it declares no unit. Set energy_unit, which for MD17 is kcal/mol")
    units = {"energy_unit": energy, "length_unit": length}
    units["forces_unit"] = source.forces_unit or f"{energy}/{length}"
    numbers, positions = arrays[names[0]], arrays[names[1]]
    keys = {"energy": names[2], "forces": names[3]}
    labels = {label: arrays[key] for label, key in keys.items() if key in arrays}
    for index, (where, *values) in enumerate(zip(positions, *labels.values(), strict=True)):
        structure = Structure.from_atoms(Atoms(numbers, where), str(path), index)
        yield Entry(structure, dict(zip(labels, values, strict=True)) | units)


def read_npz(path: Path, source: Source) -> Iterator[Entry]:
    try:
        with np.load(path) as arrays:
            yield from _entries(arrays, path, source)
    except Exception as error:  # a damaged archive fails in many ways
        raise InputError(f"{path}: as MD17's or sGDML's .npz, {explain(error)}.") from error
