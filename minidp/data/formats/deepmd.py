"""DeePMD-kit's data: npy and raw folders, HDF5 and LMDB; and what dpdata converts to it."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from minidp.core.elements import atomic_number, from_kinds
from minidp.core.errors import InputError
from minidp.core.structure import Structure, frame_inputs
from minidp.core.text import read_lines
from minidp.data.formats.extxyz import MAX_ATOMS
from minidp.data.formats.steps import explain, reports_no_convergence
from minidp.data.frame import CONVERGED, Entry, warn
from minidp.data.sources import File

_CHUNK_ATOMS = 100_000  # read at once
_UNREAD = {"aparam", "spin"}  # of each atom
_DPDATA_NAMES = {"coords": "coord", "cells": "box", "energies": "energy", "forces": "force"}
_DPDATA_NAMES |= {"virials": "virial", "atom_types": "atype"}
_IN_LMDB = ("energy", "force", "virial", "numb_copy", "fparam", "charge_spin", "atom_pref")
_DROPS_UNCONVERGED = re.compile("abacus.*(md|relax)|fhi_aims|.*movement|pwmat")

# One set of frames: for each key, its name in messages and how to open its array.
Arrays = Mapping[str, tuple[str, Callable[[], Any]]]


def _refuse_unread(name: str, keys: Iterable[str]) -> None:
    if unread := sorted(_UNREAD.intersection(keys)):
        raise InputError(
            f"{name}: no model reads each atom's '{unread[0]}'. If the labels do not depend on it, "
            "remove that array from a copy of the data."
        )


def _type_elements(names: Sequence[str], type_map: Sequence[str] | None, source: str) -> np.ndarray:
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


def _structure(
    found: dict[str, Any], types: Any, elements: np.ndarray, periodic: bool, name: str, index: int
) -> Structure:
    """Taken out of one frame's flat arrays, which leaves its labels in `found`."""
    types = np.array(types, np.int64)
    real = types >= 0  # mixed-type systems pad with −1
    positions = found.pop("coord").reshape(-1, 3)[real]
    cell = found.pop("box", np.zeros(9)).reshape(3, 3).copy()
    for key in ("force", "atom_pref"):
        if key in found:
            found[key] = found[key].reshape(len(real), -1)[real]
    numbers, pbc = elements[types[real]], np.full(3, periodic)
    return Structure(numbers, positions, cell, pbc, name, index, frame_inputs(found))


def _read_set(
    system: str, name: str, arrays: Arrays, types: np.ndarray, elements: np.ndarray, periodic: bool
) -> Iterator[Entry]:
    if "coord" not in arrays:
        raise InputError(f"{name}: there is no 'coord' array. Write it again.")
    if periodic and "box" not in arrays:
        cure = "For a system with no cell, add an empty file 'nopbc'."
        raise InputError(f"{name}: there is no 'box' array. {cure}")
    _refuse_unread(name, arrays)
    atoms = len(types)
    sizes: dict[str, int | None] = {"coord": 3 * atoms, "force": 3 * atoms, "virial": 9}
    sizes |= {"energy": 1, "real_atom_types": atoms, "numb_copy": 1, "fparam": None}
    sizes |= {"charge_spin": 2, "dipole": None, "atom_pref": None}
    sizes |= {"box": 9} if periodic else {}
    _, count = _read(arrays, "coord", 3 * atoms, None, slice(0))
    step = 1 + _CHUNK_ATOMS // atoms
    for start in range(0, count, step):
        rows = slice(start, start + step)
        chunk = {k: _read(arrays, k, n, count, rows)[0] for k, n in sizes.items() if k in arrays}
        kinds = chunk.pop("real_atom_types", np.broadcast_to(types, (len(chunk["coord"]), atoms)))
        if not np.isin(kinds, np.arange(-1, len(elements))).all():
            raise InputError(
                f"{name}: an atom's type is not one of the {len(elements)} in type_map.raw. "
                "List every element there."
            )
        for i, row in enumerate(kinds):
            found = {key: values[i] for key, values in chunk.items()}
            structure = _structure(found, row, elements, periodic, name, start + i)
            yield Entry(structure, found, data_set=system)


def _words(path: Path) -> list[str]:
    return "".join(read_lines(path)).split() if path.exists() else []


def _table(path: Path) -> np.ndarray:
    return np.loadtxt(read_lines(path), ndmin=2)


def read_folder(file: File) -> Iterator[Entry]:
    folder = file.path
    names, listed = folder / "type_map.raw", folder / "type.raw"
    elements = _type_elements(_words(names), file.source.type_map, str(names))
    types = _types(_words(listed), str(listed))
    sets: dict[Path, Arrays] = {
        part: {f.stem: (str(f), partial(np.load, f, mmap_mode="r")) for f in part.glob("*.npy")}
        for part in sorted(folder.glob("set.*"))
        if part.is_dir()
    }
    # DeePMD-kit's converter leaves the raw files beside the sets that it makes of them.
    raw = {f.stem: (str(f), cache(partial(_table, f))) for f in folder.glob("*.raw")}
    periodic = not (folder / "nopbc").exists()
    for part, arrays in (sets or {folder: raw}).items():
        yield from _read_set(str(folder), str(part), arrays, types, elements, periodic)


def _read_group(group: Any, name: str, type_map: Sequence[str] | None) -> Iterator[Entry]:
    stored = [word.decode() for word in group.get("type_map.raw", [])]
    elements = _type_elements(stored, type_map, f"{name}/type_map.raw")
    listed = group["type.raw"]
    types = _types(listed[()] if listed.size <= MAX_ATOMS else [], f"{name}/type.raw")
    periodic = not ("nopbc" in group and group["nopbc"][()])
    for part in sorted(key for key in group if key.startswith("set.")):
        arrays = {
            key.removesuffix(".npy"): (f"{name}/{part}/{key}", partial(group[part].get, key))
            for key in group[part]
        }
        yield from _read_set(name, f"{name}/{part}", arrays, types, elements, periodic)


def read_hdf5(file: File) -> Iterator[Entry]:
    """Every system in the group `file.inside`, or under it."""
    import h5py

    with h5py.File(file.path, "r", locking=False) as whole:  # some file systems have no locks
        top, keys = whole.get(file.inside or "/"), list[str]()
        if isinstance(top, h5py.Group):
            top.visit(keys.append)
        if not (systems := sorted(key for key in keys if key.rpartition("/")[2] == "type.raw")):
            problem = f"no group under {file.inside or '/'} has a type.raw. Check the name"
            raise InputError(f"{file.path}: not DeePMD data: {problem}, or write it as extxyz.")
        for key in systems:
            group = top[key].parent
            name = f"{file.path}#{group.name.rstrip('/')}"
            yield from _read_group(group, name, file.source.type_map)


def _decoded(given: dict[Any, Any]) -> Any:
    """An LMDB record, under a folder's names; or an array in it."""
    named = {key.decode() if isinstance(key, bytes) else key: given[key] for key in given}
    if {"type", "data"} <= named.keys():
        return np.frombuffer(named["data"], named["type"])
    return {_DPDATA_NAMES.get(key, key): value for key, value in named.items() if value is not None}


def _record(records: Any, key: str) -> dict[str, Any]:
    if (packed := records.get(key.encode())) is None:
        raise ValueError(f"it has no record {key}")
    return msgpack.unpackb(packed, object_hook=_decoded)


def _open_lmdb(path: Path) -> Any:
    import lmdb

    return lmdb.open(str(path), subdir=path.is_dir(), readonly=True, lock=False)


def require_whole_lmdb(path: Path) -> None:
    """LMDB maps the file, so reading past a cut would end the process."""
    with _open_lmdb(path) as store:
        size = (store.info()["last_pgno"] + 1) * store.stat()["psize"]
    if (path / "data.mdb" if path.is_dir() else path).stat().st_size < size:
        raise InputError(f"{path}: this LMDB is cut off. Write it again, or as extxyz.")


def read_lmdb(file: File) -> Iterator[Entry]:
    """A frame at a time. dpdata would hold it all in memory, in another order."""
    path, name = file.path, str(file.path)
    require_whole_lmdb(path)
    with _open_lmdb(path) as store, store.begin() as records:
        about = _record(records, "__metadata__")
        for index in range(about["nframes"]):
            frame = _record(records, format(index, about.get("frame_idx_fmt", "012d")))
            names = about.get("type_map") or frame.get("atom_names", [])
            elements = _type_elements(names, file.source.type_map, f"{name}'s type_map")
            present = [key for key in frame if np.all(frame.get(f"find_{key}", True))]
            _refuse_unread(name, present)
            keys = [key for key in _IN_LMDB if key in present]
            keys += frame.keys() & {"coord", "box"}
            found = {key: np.array(frame[key], np.float64).ravel() for key in keys}
            types = frame["atype"]
            periodic = bool(np.any(found.get("box"))) and not np.any(frame.get("nopbc"))
            yield Entry(_structure(found, types, elements, periodic, name, index), found)


def _correct_stress(data: dict[str, Any], path: Path, form: str) -> None:
    if form.startswith("siesta") and "virials" in data:
        # dpdata may give +stress × volume. The file's own tensor has ASE's sign, and tells.
        text = "".join(read_lines(path)).partition("Stress tensor (static) (eV/Ang**3):")[2]
        printed = np.array(re.findall(r"-?\d+\.\d+", text[:300])[:9], float)
        if printed @ data["virials"][0].ravel() > 0:
            data["virials"] = -data["virials"]
    newer = form == "cp2k/output" and any(" STRESS|" in line for line in read_lines(path))
    if newer and "virials" not in data:
        warn(path, "dpdata does not read this CP2K version's stress.")


def read_with_dpdata(file: File) -> Iterator[Entry | str]:
    """The outputs of CP2K, SIESTA, ABACUS and others."""
    path, name, form = file.path, str(file.path), file.form.removeprefix("dpdata:")
    try:
        import dpdata
    except ImportError as error:
        raise InputError(f"{path}: this format needs dpdata. Run: pip install dpdata") from error
    logs = [path, *(log for like in ("*.log", "*.out", "OUT.*/*.log") for log in path.glob(like))]
    doubtful = any(reports_no_convergence(read_lines(log)) for log in logs if log.is_file())
    try:
        with redirect_stdout(io.StringIO()):
            data = dpdata.LabeledSystem(name, fmt=form).data
        _correct_stress(data, path, form)
    except Exception as error:  # each of its parsers fails in its own ways
        if not doubtful:
            problem = f"dpdata cannot read it as {form} ({explain(error)})"
            raise InputError(f"{path}: {problem}. Check data.format.") from error
        data = {}
    if not len(data.get("coords", ())):
        cause = "its SCF did not converge" if doubtful else "the job may have failed"
        yield f"dpdata finds no results in it as {form}: {cause}."
        return
    if doubtful and _DROPS_UNCONVERGED.match(form):
        warn(path, "dpdata leaves out the steps that did not converge.")
        doubtful = False
    arrays = {new: (name, partial(data.get, k)) for k, new in _DPDATA_NAMES.items() if k in data}
    elements = _type_elements(list(map(str, data["atom_names"])), file.source.type_map, name)
    types, periodic = np.asarray(data["atom_types"]), not data.get("nopbc")
    for entry in _read_set(name, name, arrays, types, elements, periodic):
        flag = {CONVERGED: False} if doubtful else {}  # which step it was is not known
        yield replace(entry, found={**entry.found, **flag}, known_units=True)
