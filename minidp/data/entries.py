"""From files to their frames. Whatever is left out on the way is counted and named."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.io.formats import ioformats

from minidp.core import log
from minidp.core.errors import InputError
from minidp.core.structure import frame_name
from minidp.core.targets import TARGETS
from minidp.core.units import STRESSES
from minidp.data.formats import ase, deepmd, dft, extxyz, force_fields, pymatgen
from minidp.data.formats.steps import Step, explain
from minidp.data.frame import WHERE, Entry, listed, warn
from minidp.data.labels import candidates, quantity_of
from minidp.data.sources import ADVICE, ANY_UNITS, ONLY_BY_NAME, File

# A reader yields each frame, or why it cannot be used. It may fail in any way.
READERS: dict[str, Callable[[File], Iterator[Entry | Step]]] = {
    "extxyz": extxyz.read_extxyz,
    "db": ase.read_database,
    "json": ase.read_database,
    "aselmdb": ase.read_database,
    "pymatgen": pymatgen.read_pymatgen,
    "qbox": ase.read_qbox,
    "deepmd": deepmd.read_folder,
    "hdf5": deepmd.read_hdf5,
    "lmdb": deepmd.read_lmdb,
    "dpdata": deepmd.read_with_dpdata,
    "vasp-out": dft.read_outcar,
    "vasp-xml": dft.read_vasprun,
    "espresso-out": dft.read_espresso,
    "gaussian-out": dft.read_gaussian,
    "lammps-dump-text": force_fields.read_lammps_dump,
    "lammps-data": force_fields.read_lammps_data,
    "runnerdata": force_fields.read_runner,
    "mtp": force_fields.read_mlip,
    "npz": force_fields.read_npz,
}
_TITLES = {"mtp": "MLIP's (MTP) .cfg", "npz": "MD17's or sGDML's .npz", "hdf5": "DeePMD HDF5"}
_SURELY_DATA = ("extxyz", "deepmd", "aselmdb")  # so a fault is an error, in a folder too
_LISTED = 10  # frames in a message, and files that gave none
_UNCONVERGED = f"an SCF did not converge. To keep such frames, set keep_unconverged=true {WHERE}."
# For each folder, its VASP steps' files and scaled positions, by energy in steps of 0.1 meV.
Seen = dict[Path, dict[int, list[tuple[Path, np.ndarray]]]]


def _read(file: File) -> Iterator[Entry | str]:
    """Each frame, or why it is left out. A job may have failed, and gives the steps before that."""
    path, form = file.path, file.form
    if form in ADVICE:
        raise InputError(f"{path}: {ADVICE[form]}")
    if form in ONLY_BY_NAME and not file.named:
        raise InputError(f"{path}: {form} is not read beside other data. Name the file to read it.")
    reader = READERS.get(form.partition(":")[0])
    if not reader and form not in ioformats:
        raise InputError(f"{path}: ASE has no format '{form}'. See: ase info --formats")
    job = form.endswith(("-out", "-output", "-castep", "vasp-xml"))
    converted = form == "runnerdata" or form not in ANY_UNITS  # RuNNer's reader uses the settings
    steps = (reader or (ase.read_jobs if job else ase.read_with_ase))(file)
    index = 0
    try:
        for step in steps:
            if isinstance(step, Atoms):
                step = Entry.from_atoms(step, str(path), index, converted)
            yield step
            index += 1
        if job and not index:
            yield f"as {form}, it has no step with results."
    except Exception as error:  # each parser fails in its own ways
        problem = f"cannot be read as {_TITLES.get(form, form)}: {explain(error)}."
        if job:
            yield f"from here on, it {problem}"
        elif isinstance(error, InputError):
            raise
        else:
            cure = "Correct or remove it, or set `format` if the file is something else."
            raise InputError(f"{frame_name(str(path), index)}: {problem} {cure}") from error


def _repeats(file: File, entry: Entry, seen: Seen) -> bool:
    """Whether another VASP output in its folder had this step. If not, it is added to `seen`."""
    s = entry.structure
    if file.form not in ("vasp-xml", "vasp-out") or not s.volume:
        return False
    if not np.isfinite(energy := 1e4 * entry.found.get("free_energy", np.nan)):
        return False
    steps = seen.setdefault(file.path.parent, {})
    scaled = s.positions @ np.linalg.inv(s.cell)
    near = (other for step in (-1, 0, 1) for other in steps.get(round(energy) + step, []))
    gaps = (x - scaled for path, x in near if path != file.path and x.shape == scaled.shape)
    if any(np.abs((gap - gap.round()) @ s.cell).max() < 1e-4 for gap in gaps):
        return True
    steps.setdefault(round(energy), []).append((file.path, scaled))
    return False


def _left_out(file: File, reason: str, indices: list[int]) -> str:
    if len(indices) == 1:
        return f"{file.path}, frame {indices[0]}: {reason} The frame is left out."
    frames = listed(indices, _LISTED)
    return f"{file.path}, frames {frames}: {reason} These {len(indices)} frames are left out."


def _warn_of_unused_settings(file: File, layouts: Counter[tuple[str, ...]]) -> None:
    """`layouts` counts the frames that have each list of keys."""
    source, total = file.source, layouts.total()
    for label in (*TARGETS, "weight"):
        key = getattr(source, f"{label}_key")
        lacking = [keys for keys in layouts if key and key not in keys]
        # A frame may well have no stress, but one under another key is an oversight.
        missed = label in TARGETS and any(candidates(label, keys) for keys in lacking)
        if missed or len(lacking) == len(layouts):
            count = sum(layouts[keys] for keys in lacking)
            problem = f"{count} of its {total} frames have no '{key}', which {label}_key names, "
            problem += f"so they have no {label}. Their keys are: {', '.join(lacking[0]) or 'none'}"
            warn(file.path, f"{problem}. A source can have its own {label}_key.")
    stresses = (key for keys in layouts for key in candidates("stress", keys, source.stress_key))
    converts = STRESSES.get(source.stress_unit or "", 1) != 1
    if converts and {quantity_of("stress", key) for key in stresses} == {"virial"}:
        warn(file.path, "stress_unit is not used, since a virial is in energy_unit.")


def _entries(file: File, seen: Seen, empty: list[str]) -> Iterator[Entry]:
    """If the file gives no frame and that is no error, the reason is added to `empty`."""
    left: dict[str, list[int]] = defaultdict(list)
    layouts: Counter[tuple[str, ...]] = Counter()
    repeated = False
    try:
        for index, step in enumerate(_read(file)):
            if isinstance(step, str):
                left[step].append(index)
            elif _repeats(file, step, seen):
                repeated = True
            elif not (step.converged or file.source.keep_unconverged):
                left[_UNCONVERGED].append(index)
            else:
                layouts[tuple(step.found)] += 1
                yield step
    except InputError as error:
        if layouts or file.named or file.form in _SURELY_DATA:
            raise
        empty.append(f"{error} The file is left out.")
        return
    problems = [_left_out(file, reason, indices) for reason, indices in left.items()]
    nothing = f"{file.path}: holds no frames. Remove it, or fill it."
    if layouts or repeated:
        for problem in problems:
            warnings.warn(problem, stacklevel=2)
    elif problems or not file.named:
        empty.append(" ".join(problems[:_LISTED]) or nothing)
    else:
        raise InputError(nothing)
    if layouts:
        _warn_of_unused_settings(file, layouts)


def read_entries(files: Sequence[File]) -> Iterator[tuple[File, Entry]]:
    """A failed job or a stray file is a warning, unless nothing else gives a frame."""
    seen: Seen = {}
    empty: list[str] = []
    entry = None
    for file in files:
        if file.form.startswith("vasp-"):  # only the folders that are being walked are remembered
            seen = {folder: steps for folder, steps in seen.items() if folder in file.path.parents}
        for entry in _entries(file, seen, empty):
            yield file, entry
    if len(empty) > _LISTED:
        for problem in empty[_LISTED:]:
            log.info(problem)
        empty[_LISTED:] = [f"{len(empty) - _LISTED} more files gave no frame. The log names them."]
    if entry is None:
        raise InputError(" ".join([*empty, "There is no other frame to read."]))
    for problem in empty:
        warnings.warn(problem, stacklevel=2)
