"""Read a DeePMD-kit system: a folder with `type.raw` and `set.*/coord.npy`."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase.data import atomic_numbers

from minidp.data.frame import Frame, as_energy, as_forces, as_stress
from minidp.errors import InputError
from minidp.graph import Structure


def is_system(folder: Path) -> bool:
    return (folder / "type.raw").is_file() or any(folder.glob("set.*/coord.npy"))


def _words(path: Path, cure: str) -> list[str]:
    try:
        return path.read_text("utf-8-sig").split()
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: missing or unreadable. {cure}") from error


def _element_numbers(folder: Path) -> np.ndarray:
    path = folder / "type_map.raw"
    cure = "It must list the element of each type, in order, such as 'O H'."
    names = _words(path, cure)
    for name in names:
        if not atomic_numbers.get(name.capitalize()):
            raise InputError(f"{path}: '{name}' is no element. {cure}")
    return np.array([atomic_numbers[name.capitalize()] for name in names], np.int64)


def _array(path: Path, columns: int, frames: int = -1) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False).astype(np.float64).reshape(frames, columns)
    except Exception as error:  # numpy's header parser fails in many ways
        rows = "each frame" if frames < 0 else f"each of {frames} frames"
        cure = " For a system with no cell, add an empty file 'nopbc'." * (path.stem == "box")
        raise InputError(
            f"{path}: expected {columns} number(s) for {rows} ({error}). Write it again.{cure}"
        ) from error


def _read_set(folder: Path, types: np.ndarray, elements: np.ndarray) -> Iterator[Frame]:
    seen = tuple(sorted(path.stem for path in folder.glob("*.npy")))
    atoms, periodic = len(types), not (folder.parent / "nopbc").exists()
    positions = _array(folder / "coord.npy", 3 * atoms)
    count = len(positions)
    cells = _array(folder / "box.npy", 9, count) if periodic else np.zeros((count, 9))
    sizes = {"energy": 1, "force": 3 * atoms, "virial": 9, "real_atom_types": atoms}
    arrays = {key: _array(folder / f"{key}.npy", sizes[key], count) for key in sizes if key in seen}
    all_types = arrays.pop("real_atom_types", np.broadcast_to(types, (count, atoms)))
    if not np.isin(all_types, np.arange(-1, len(elements))).all():
        raise InputError(
            f"{folder}: an atom's type is not one of the {len(elements)} in type_map.raw. "
            "List every element there."
        )
    if ignored := {"fparam", "aparam", "spin"}.intersection(seen):
        warnings.warn(f"{folder}: the model does not read {', '.join(ignored)}.", stacklevel=2)

    for i in range(count):
        real = all_types[i] >= 0  # mixed-type systems pad with −1
        structure = Structure(
            elements[all_types[i][real].astype(np.int64)],
            positions[i].reshape(-1, 3)[real],
            cells[i].reshape(3, 3),
            np.full(3, periodic),
            f"{folder}, frame {i}",
        )
        energy = forces = stress = None
        if "energy" in arrays:
            energy = as_energy(structure, "energy", arrays["energy"][i])
        if "force" in arrays:
            forces = as_forces(structure, "force", arrays["force"][i].reshape(-1, 3)[real])
        if "virial" in arrays:
            stress = as_stress(structure, "virial", arrays["virial"][i])
        yield Frame(structure, energy, forces, stress, tuple(arrays), seen)


def read_system(folder: Path) -> Iterator[Frame]:
    elements = _element_numbers(folder)
    cure = "It must hold one whole number for each atom."
    try:
        types = np.array(_words(folder / "type.raw", cure), np.float64)
    except ValueError as error:
        raise InputError(
            f"{folder / 'type.raw'}: missing or not a list of types. {cure}"
        ) from error
    sets = sorted(path for path in folder.glob("set.*") if path.is_dir())
    if not sets:
        raise InputError(f"{folder}: no set.* folder. Write the system in DeePMD-kit's npy format.")
    for path in sets:
        yield from _read_set(path, types, elements)
