"""From files to their frames. Whatever is left out on the way is counted and named."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from minidp.core import log
from minidp.core.errors import InputError
from minidp.core.targets import TARGETS
from minidp.core.units import STRESSES
from minidp.data.formats.ase import read_with_ase
from minidp.data.formats.deepmd import read_folder, read_hdf5
from minidp.data.formats.detect import ADVICE, ONLY_BY_NAME
from minidp.data.formats.dpdata import read_with_dpdata
from minidp.data.formats.espresso import espresso_steps
from minidp.data.formats.extxyz import read_extxyz
from minidp.data.formats.gaussian import gaussian_steps
from minidp.data.formats.lammps import read_dump
from minidp.data.formats.lmdb import read_lmdb
from minidp.data.formats.mtp import read_cfg
from minidp.data.formats.npz import read_npz
from minidp.data.formats.steps import numbered
from minidp.data.formats.vasp import outcar_steps, vasprun_steps
from minidp.data.frame import Entry, LeftOut
from minidp.data.keys import candidates, quantity_of
from minidp.data.labels import WHERE
from minidp.data.sources import File

READERS: dict[str, Callable[..., Iterator[Entry | LeftOut]]] = {
    "extxyz": read_extxyz,
    "deepmd": read_folder,
    "lmdb": read_lmdb,
    "lammps-dump-text": read_dump,
    "mtp": read_cfg,
    "npz": read_npz,
}
_JOBS = {
    "vasp-out": outcar_steps,
    "vasp-xml": vasprun_steps,
    "espresso-out": espresso_steps,
    "gaussian-out": gaussian_steps,
}
_SURELY_DATA = ("extxyz", "deepmd")  # so a fault is an error, even where they are met in a folder
_LISTED = 10  # frames in a message, and files that gave none
_UNCONVERGED = f"an SCF did not converge. To keep such frames, set keep_unconverged=true {WHERE}."


def _read(file: File) -> Iterator[Entry | LeftOut]:
    path, source, form = file.path, file.source, file.form
    if form in ADVICE:
        raise InputError(f"{path}: {ADVICE[form]}")
    if form in ONLY_BY_NAME and not file.named:
        raise InputError(f"{path}: {form} is not read beside other data. Name the file to read it.")
    if form.startswith("dpdata:"):
        return read_with_dpdata(path, source, form.removeprefix("dpdata:"))
    if form in _JOBS:
        return numbered(path, form, _JOBS[form](path))
    if form == "hdf5":
        return read_hdf5(path, source, file.inside)
    return READERS[form](path, source) if form in READERS else read_with_ase(path, source, form)


class _Repeats:
    """The steps of a folder's VASP outputs, to know them again in another one there."""

    def __init__(self) -> None:
        # For the folders being walked: files and scaled positions, by energy in steps of 0.1 meV.
        self.folders: dict[Path, defaultdict[int, list[tuple[Path, np.ndarray]]]] = {}

    def seen(self, file: File, entry: Entry) -> bool:
        if file.form not in ("vasp-xml", "vasp-out"):
            return False
        self.folders = {path: v for path, v in self.folders.items() if path in file.path.parents}
        steps = self.folders.setdefault(file.path.parent, defaultdict(list))
        s, energy = entry.structure, 1e4 * entry.found.get("free_energy", np.nan)
        if not (np.isfinite(energy) and s.volume):
            return False
        scaled = s.positions @ np.linalg.inv(s.cell)
        near = (other for step in (-1, 0, 1) for other in steps.get(round(energy) + step, []))
        gaps = (x - scaled for path, x in near if path != file.path and x.shape == scaled.shape)
        if any(np.abs((gap - gap.round()) @ s.cell).max() < 1e-4 for gap in gaps):
            return True
        steps[round(energy)].append((file.path, scaled))
        return False


def _left_out(file: File, reason: str, indices: list[int]) -> str:
    if len(indices) == 1:
        return f"{file.path}, frame {indices[0]}: {reason} The frame is left out."
    listed = ", ".join(map(str, indices[:_LISTED])) + (", …" if len(indices) > _LISTED else "")
    return f"{file.path}, frames {listed}: {reason} These {len(indices)} frames are left out."


def _unused_settings(file: File, layouts: Counter[tuple[str, ...]]) -> Iterator[str]:
    """`layouts` counts the frames that have each list of keys."""
    source, total = file.source, layouts.total()
    for label in (*TARGETS, "weight"):
        key = getattr(source, f"{label}_key")
        lacking = [keys for keys in layouts if key and key not in keys]
        # A frame may well have no stress, but one under another key is an oversight.
        missed = label in TARGETS and any(candidates(label, keys) for keys in lacking)
        if missed or len(lacking) == len(layouts):
            yield (
                f"{file.path}: {sum(layouts[keys] for keys in lacking)} of its {total} frames "
                f"have no '{key}', which {label}_key names, so they have no {label}. Their keys "
                f"are: {', '.join(lacking[0]) or 'none'}. A source can have its own {label}_key."
            )
    stresses = (key for keys in layouts for key in candidates("stress", keys, source.stress_key))
    converts = STRESSES.get(source.stress_unit or "", 1) != 1
    if converts and {quantity_of("stress", key) for key in stresses} == {"virial"}:
        yield f"{file.path}: stress_unit is not used, since a virial is in energy_unit."


def _entries(file: File, repeats: _Repeats, empty: list[str]) -> Iterator[Entry]:
    """If the file gives no frame and that is no error, the reason is added to `empty`."""
    left, layouts, repeated = defaultdict[str, list[int]](list), Counter[tuple[str, ...]](), False
    try:
        for item in _read(file):
            if isinstance(item, LeftOut):
                left[item.reason].append(item.index)
            elif repeats.seen(file, item):
                repeated = True
            elif not (item.converged or file.source.keep_unconverged):
                left[_UNCONVERGED].append(item.structure.index or 0)
            else:
                layouts[tuple(item.found)] += 1
                yield item
    except InputError as error:
        if layouts or file.named or file.form in _SURELY_DATA:
            raise
        empty.append(f"{error} The file is left out.")
        return
    problems = [_left_out(file, reason, indices) for reason, indices in left.items()]
    if layouts or repeated:
        _warn([*problems, *(_unused_settings(file, layouts) if layouts else [])])
        return
    nothing = f"{file.path}: holds no frames. Remove it, or fill it."
    if file.named and not problems:
        raise InputError(nothing)
    empty.append(" ".join(problems[:_LISTED]) or nothing)


def _warn(problems: Iterable[str]) -> None:
    for problem in problems:
        warnings.warn(problem, stacklevel=2)


def read_entries(files: Sequence[File]) -> Iterator[tuple[File, Entry]]:
    """A failed job or a stray file is a warning, unless nothing else gives a frame."""
    repeats, empty, entry = _Repeats(), list[str](), None
    for file in files:
        for entry in _entries(file, repeats, empty):
            yield file, entry
    if len(empty) > _LISTED:
        for problem in empty[_LISTED:]:
            log.info(problem)
        empty[_LISTED:] = [f"{len(empty) - _LISTED} more files gave no frame. The log names them."]
    if entry is None:
        raise InputError(" ".join([*empty, "There is no other frame to read."]))
    _warn(empty)
