"""Read DeePMD-kit's systems: npy and raw folders, and HDF5 groups."""

import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from minidp.config import Source
from minidp.core.elements import atomic_number, from_kinds
from minidp.core.errors import InputError
from minidp.core.structure import Structure, frame_inputs
from minidp.core.text import read_text
from minidp.data.formats.extxyz import MAX_ATOMS
from minidp.data.frame import Entry

_CHUNK_ATOMS = 100_000  # read at once
_UNREAD = {"aparam", "spin", "atom_pref"}  # of each atom
DPDATA_NAMES = {"coords": "coord", "cells": "box", "energies": "energy", "forces": "force"}
DPDATA_NAMES |= {"virials": "virial"}

# One set of frames: for each key, its name in messages and how to open its array.
Arrays = Mapping[str, tuple[str, Callable[[], Any]]]


def warn_of_unread(name: str, keys: Iterable[str]) -> None:
    if unread := sorted(_UNREAD.intersection(keys)):
        warnings.warn(f"{name}: no model reads each atom's {', '.join(unread)}.", stacklevel=2)


def type_elements(names: Sequence[str], type_map: Sequence[str] | None, source: str) -> np.ndarray:
    """By the data's own names. `type_map` stands in where they are absent or are no elements."""
    cure = "It must list the element of each type, in order, such as 'O H'; or set data.type_map."
    if not (names or type_map):
        raise InputError(f"{source}: missing or empty. {cure}")
    own = np.array([atomic_number(name) for name in names], np.int64)
    if names and own.all():
        return own
    given = from_kinds(type_map or [])
    if len(given) < len(own) or ((own != 0) & (own != given[: len(own)])).any():
        raise InputError(f"{source}: '{names[int(own.argmin())]}' is no element. {cure}")
    return given


def _types(words: Any, source: str) -> np.ndarray:
    try:
        types = np.array(words, np.float64)
    except ValueError:
        types = np.empty(0)
    if types.ndim != 1 or not 0 < len(types) <= MAX_ATOMS:
        raise InputError(
            f"{source}: missing or not a list of types. It must hold one whole number for each "
            f"of up to {MAX_ATOMS:,} atoms."
        )
    return types


def _read(
    arrays: Arrays, key: str, columns: int | None, frames: int | None, rows: slice
) -> tuple[np.ndarray, int]:
    """Some rows of an array, and how many it has. Opened anew, so that no memory stays mapped."""
    name, opener = arrays[key]
    try:
        array = opener()
        columns = columns or array.size // (frames or 1)
        count = array.size // columns if frames is None else frames
        if array.size != count * columns or array.shape[:1] not in [(count,), (array.size,), ()]:
            raise ValueError(f"its shape is {array.shape}")
        part = array[rows] if array.shape[:1] == (count,) else np.reshape(array, (count, -1))[rows]
        return np.array(part, np.float64).reshape(-1, columns), count
    except Exception as error:  # the parsers fail in many ways
        each = "each frame" if frames is None else f"each of {frames} frames"
        raise InputError(
            f"{name}: expected {columns or 'the same'} number(s) for {each} ({error}). "
            "Write it again."
        ) from error


def read_set(
    system: str,
    name: str,
    arrays: Arrays,
    types: np.ndarray,
    elements: np.ndarray,
    periodic: bool,
) -> Iterator[Entry]:
    if "coord" not in arrays:
        raise InputError(f"{name}: there is no 'coord' array. Write it again.")
    if periodic and "box" not in arrays:
        cure = "For a system with no cell, add an empty file 'nopbc'."
        raise InputError(f"{name}: there is no 'box' array. {cure}")
    warn_of_unread(name, arrays)
    atoms = len(types)
    sizes: dict[str, int | None] = {"coord": 3 * atoms, "force": 3 * atoms, "virial": 9}
    sizes |= {"energy": 1, "real_atom_types": atoms, "numb_copy": 1, "fparam": None}
    sizes |= {"charge_spin": 2, "dipole": None} | ({"box": 9} if periodic else {})
    count, step = _read(arrays, "coord", 3 * atoms, None, slice(0))[1], 1 + _CHUNK_ATOMS // atoms
    for start in range(0, count, step):
        rows = slice(start, start + step)
        chunk = {k: _read(arrays, k, n, count, rows)[0] for k, n in sizes.items() if k in arrays}
        positions, cells = chunk.pop("coord"), chunk.pop("box", None)
        kinds = chunk.pop("real_atom_types", np.broadcast_to(types, (len(positions), atoms)))
        if not np.isin(kinds, np.arange(-1, len(elements))).all():
            raise InputError(
                f"{name}: an atom's type is not one of the {len(elements)} in type_map.raw. "
                "List every element there."
            )
        for i, row in enumerate(kinds.astype(np.int64)):
            real = row >= 0  # mixed-type systems pad with −1
            found = {key: values[i] for key, values in chunk.items()}
            if "force" in found:
                found["force"] = found["force"].reshape(-1, 3)[real]
            structure = Structure(
                elements[row[real]],
                positions[i].reshape(-1, 3)[real],
                np.zeros((3, 3)) if cells is None else cells[i].reshape(3, 3).copy(),
                np.full(3, periodic),
                name,
                start + i,
                frame_inputs(found),
            )
            yield Entry(structure, found, data_set=system)


def _text(path: Path) -> str:
    try:
        return read_text(path) if path.exists() else ""
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error}). Write it again.") from error


def _raw_opener(path: Path) -> Callable[[], np.ndarray]:
    def parse() -> np.ndarray:
        return np.loadtxt(io.StringIO(_text(path)), ndmin=2)

    return cache(parse)


def read_folder(folder: Path, source: Source) -> Iterator[Entry]:
    names, listed = folder / "type_map.raw", folder / "type.raw"
    elements = type_elements(_text(names).split(), source.type_map, str(names))
    types = _types(_text(listed).split(), str(listed))
    sets: dict[Path, Arrays] = {
        part: {f.stem: (str(f), partial(np.load, f, mmap_mode="r")) for f in part.glob("*.npy")}
        for part in sorted(folder.glob("set.*"))
        if part.is_dir()
    }
    # DeePMD-kit's converter leaves the raw files beside the sets that it makes of them.
    raw = {file.stem: (str(file), _raw_opener(file)) for file in folder.glob("*.raw")}
    periodic = not (folder / "nopbc").exists()
    for part, arrays in (sets or {folder: raw}).items():
        yield from read_set(str(folder), str(part), arrays, types, elements, periodic)


def _read_group(group: Any, name: str, type_map: Sequence[str] | None) -> Iterator[Entry]:
    stored = [word.decode() for word in group.get("type_map.raw", [])]
    elements = type_elements(stored, type_map, f"{name}/type_map.raw")
    listed = group["type.raw"]
    types = _types(listed[()] if listed.size <= MAX_ATOMS else [], f"{name}/type.raw")
    periodic = not ("nopbc" in group and group["nopbc"][()])
    for part in sorted(key for key in group if key.startswith("set.")):
        arrays = {
            key.removesuffix(".npy"): (f"{name}/{part}/{key}", partial(group[part].get, key))
            for key in group[part]
        }
        yield from read_set(name, f"{name}/{part}", arrays, types, elements, periodic)


def read_hdf5(path: Path, source: Source, inside: str) -> Iterator[Entry]:
    """Every system in the group `inside`, or under it."""
    import h5py

    try:
        with h5py.File(path, "r") as file:
            top, keys = file[inside or "/"], list[str]()
            top.visit(keys.append)
            if not (systems := sorted(k for k in keys if k.rpartition("/")[2] == "type.raw")):
                raise ValueError("no group has a type.raw")
            for key in systems:
                group = top[key].parent
                yield from _read_group(group, f"{path}#{group.name.rstrip('/')}", source.type_map)
    except InputError:
        raise
    except Exception as error:  # HDF5 fails in many ways on a damaged file
        raise InputError(
            f"{path}: not DeePMD data in HDF5 ({error}). Check the name, or write it as extxyz."
        ) from error
