"""From the paths that a user gives to the files behind them, and each file's format."""

import glob
import lzma
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ase.io.formats import UnknownFileTypeError, filetype, ioformats

from minidp.config import Reading, Source
from minidp.core.errors import InputError
from minidp.core.files import EXAMPLES_FILE
from minidp.core.targets import TARGETS
from minidp.core.text import BOM, open_text
from minidp.core.units import LENGTHS
from minidp.data.frame import warn

_HEAD = 50_000  # characters
_SUFFIXES = {".xyz": "extxyz", ".h5": "hdf5", ".mdb": "lmdb"}
_SUFFIXES |= {f".{form}": form for form in ("extxyz", "traj", "db", "npz", "hdf5", "lmdb")}
_SUFFIXES |= {".aselmdb": "aselmdb"}
# Each starts a line, so that a script that mentions it does not count.
_CONTENTS = {
    "extxyz": r"(?<=\A\n)\s*\d+\s*\n.*\b(?i:lattice|properties)\s*=",
    "pymatgen": r'(?<=\A\n)\s*[\[{](?s:.*)("sites"\s*:\s*\[|"pymatgen.core.structure")',
    "vasp-out": r" POTCAR:  ",
    "vasp-xml": r"(<\?xml.*>)? *<modeling>",
    "espresso-out": r" +Program PWSCF +v",
    "gaussian-out": r" Entering (Gaussian System|Link 1 =)",
    "orca-output": r" +\* O   R   C   A \*",
    "aims-output": r" +Invoking FHI-aims",
    "castep-castep": r" \| +CCC +AA +SSS +TTTTT",
    "cp2k": r" CP2K\| | DBCSR\| | GLOBAL\| Run type| ENERGY\| Total FORCE_EVAL",
    "siesta": r" *\* +WELCOME TO SIESTA|(?i:siesta version) *:|siesta: (Final energy|Atomic)",
    "abacus": r" *(WELCOME TO )?ABACUS( v?\d|\s*\n)| +Atomic-orbital Based Ab-initio",
    "qe-cp": r" +Program CP +v",
    "lammps-dump-text": r"ITEM: TIMESTEP",
    "mtp": r"BEGIN_CFG",
    "runnerdata": r"begin\b.*\n( *((comment|lattice|energy|charge|#).*)?\n)* *atom\s",
}
# For a job that stopped before it printed much.
_NAMES = {
    "vasp-xml": r".*vasprun.*\.xml",
    "vasp-out": r"OUTCAR.*|.*\.outcar",
    "espresso-out": r".*\.pwo",
}
_NOT_DATA = re.compile(
    r"\..*|.*(~|\.bak|\.orig|\.py|\.sh|\.png)|vasp(out|wave|in)\.h5|thumbs\.db"
    r"|(wfc|charge-density).*|metadata\.npz"
    r"|.*-(frc|vel)-\d+\.xyz",  # CP2K's forces and velocities, in the place of positions
    re.IGNORECASE,
)
# ASE takes every file with such a name for that format, whatever is in it.
_GUESSES = {".out": "espresso-out", ".log": "gaussian-out", ".data": "runnerdata"}
# Names for formats that are read here, among them dpdata's for those that it misreads.
ALIASES = {"xyz": "extxyz", "dpdata:qe/pw/scf": "espresso-out"}
ALIASES |= {f"dpdata:gaussian/{name}": "gaussian-out" for name in ("log", "md")}
ALIASES |= {f"dpdata:{name}": "vasp-out" for name in ("vasp/outcar", "outcar")}
ALIASES |= {f"dpdata:{name}": "vasp-xml" for name in ("vasp/xml", "xml")}
ALIASES |= {f"dpdata:deepmd{end}": "deepmd" for end in ("", "/raw", "/npy", "/comp", "/npy/mixed")}
ALIASES |= {f"dpdata:deepmd/{name}": "hdf5" for name in ("hdf5", "hdf5/mixed")}
ALIASES |= {f"dpdata:{name}": "lmdb" for name in ("deepmd/lmdb", "lmdb")}
_DPDATA = "After `pip install dpdata`, read it with"
# Formats that are known but not read without being told how.
ADVICE = {
    "cp2k": f"this is CP2K's output. {_DPDATA} format=dpdata:cp2k/output for a single point, or "
    "its folder with format=dpdata:cp2k/aimd_output for dynamics.",
    "siesta": f"this is SIESTA's output. {_DPDATA} format=dpdata:siesta/output for a single "
    "point, or format=dpdata:siesta/aimd_output for dynamics.",
    "abacus": f"this is ABACUS's output. {_DPDATA} format=dpdata:abacus/scf, abacus/relax or "
    "abacus/md, naming the job's folder.",
    "qe-cp": f"this is cp.x's output. {_DPDATA} format=dpdata:qe/cp/traj, naming the prefix of "
    "its .in, .pos, .for and .evp files.",
    "unknown": "its format is not recognised: it does not start with a number of atoms, as extxyz "
    "does. Set `format` to one of ASE's (ase info --formats), or to dpdata: and one of dpdata's.",
}
# Beside other data these are often copies of it, or a force field's results.
ONLY_BY_NAME = ("lammps-dump-text", "mtp", "runnerdata", "npz", "pymatgen")
# The formats whose numbers may be in any unit. The others have their own, which are converted.
ANY_UNITS = {*ONLY_BY_NAME, "extxyz", "traj", "db", "json", "aselmdb", "deepmd", "hdf5", "lmdb"}


@dataclass(frozen=True)
class File:
    """One file, or a folder or a prefix that is one data set."""

    path: Path
    source: Source
    form: str
    named: bool  # or only met in a folder
    inside: str = ""  # the group, in "file.hdf5#/group"


def _head(path: Path) -> str:
    try:
        with open_text(path) as file:
            return file.read(_HEAD).lstrip(BOM)
    except (OSError, EOFError, zlib.error, lzma.LZMAError):
        return ""


def _plain_name(path: Path) -> Path:
    return Path(path.stem if path.suffix.lower() in (".gz", ".bz2", ".xz") else path.name)


def _of_content(path: Path, head: str) -> str | None:
    lines, name = f"\n{head}", _plain_name(path).name
    by_content = (form for form, mark in _CONTENTS.items() if re.search(rf"\n(?:{mark})", lines))
    by_name = (form for form, pattern in _NAMES.items() if re.fullmatch(pattern, name, re.I))
    return next(by_content, None) or next(by_name, None)


def folder_format(folder: Path) -> str | None:
    """For a folder that is one data set."""
    if (folder / "data.mdb").is_file():
        return "lmdb"
    marks = [folder / "type.raw", folder / "coord.raw", *folder.glob("set.*/coord.npy")]
    return "deepmd" if any(mark.is_file() for mark in marks) else None


def format_in_folder(path: Path, wanted: str | None) -> str | None:
    """None for the files that are not data, of which a job's folder is full."""
    if _NOT_DATA.fullmatch(path.name) or path.name == EXAMPLES_FILE:
        return None
    form = _SUFFIXES.get(_plain_name(path).suffix.lower())
    if not form and path.is_file():
        # Too many files start with a number for that alone to make one extxyz.
        form = _of_content(path, _head(path)) if wanted in (None, "extxyz") else named_format(path)
        if form == "extxyz" and re.search(r"\.(ext)?xyz", path.name):  # a copy, as train.xyz.old
            return None
    if wanted and form != wanted:
        return None
    if form == "extxyz" and re.match(r"\s*(?!\+?\d+\s*\n)\S.*\n", _head(path)):
        return "unknown"  # such as the bare coordinates that an input includes
    return form


def named_format(path: Path) -> str:
    """Of a file that the user asked for."""
    suffix = _plain_name(path).suffix.lower()
    if suffix in _SUFFIXES:
        return _SUFFIXES[suffix]
    head = _head(path)
    if form := _of_content(path, head):
        return form
    for magic, form in {"SQLite format": "db", "HDF\n": "hdf5", "PK\3\4": "npz"}.items():
        if magic in head[: len(magic) + 1]:
            return form
    try:
        form = filetype(str(path.absolute()))  # absolute, or "mysql…" would be a server's address
    except (UnknownFileTypeError, OSError, EOFError):
        form = ""
    if form in ioformats and ioformats[form].can_read and form != _GUESSES.get(suffix):
        return form
    return "extxyz" if re.match(r"\s*(\d+\s*\n|\Z)", head) else "unknown"


def _walk(folder: Path, wanted: str | None, visited: set[Path]) -> Iterator[tuple[Path, str]]:
    """The data under a folder, each once however many names lead to it."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    if form := folder_format(folder):
        yield folder, form
        return
    children = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    forms = {p: "folder" if p.is_dir() else format_in_folder(p, wanted) for p in children}
    # An OUTCAR comes after the XML, whose steps it may repeat.
    later = "vasp-out" if "vasp-xml" in forms.values() else ""
    for child, form in sorted(forms.items(), key=lambda item: item[1] == later):
        if form == "folder":
            yield from _walk(child, wanted, visited)
        elif form:
            yield child, form


def _files(source: Source) -> Iterator[File]:
    pattern, inside = source.path, ""
    if group := re.fullmatch(r"(.*\.(?:h5|hdf5))#(.*)", pattern):
        pattern, inside = group.groups()
    wanted = ALIASES.get(source.format or "", source.format)
    whole = wanted and wanted.startswith("dpdata:")  # which reads folders and prefixes itself
    exists = os.path.exists(pattern) or (whole and glob.glob(f"{glob.escape(pattern)}.*"))
    if not (matches := [pattern] if exists else glob.glob(pattern, recursive=True)):
        raise InputError(f"{pattern}: no such file or folder. Paths start at {Path.cwd()}.")
    paths = {path for path in map(Path, matches) if exists or path.name != EXAMPLES_FILE}
    for path in sorted(paths, key=str):
        if not exists and any(up in paths and folder_format(up) for up in path.parents[:2]):
            continue  # a part of a data set that the glob also caught whole
        if whole or not path.is_dir():
            form = wanted or named_format(path)
            meant = exists or wanted or (form not in ADVICE and format_in_folder(path, None))
            yield File(path, source, form, bool(meant), inside)
        else:
            forms = dict(_walk(path, wanted, set()))
            meant = bool(wanted) or path in forms or set(forms.values()) <= set(ONLY_BY_NAME)
            yield from (File(child, source, form, meant) for child, form in forms.items())


def _check_units(files: Sequence[File], shared: Reading) -> None:
    """A setting that no file can use is refused, unless it is also meant for other data."""
    factors: dict[str, Any] = {"stress_sign": {1: 1}, "forces_sign": {1: 1}, "stress_order": {}}
    factors |= {f"{name}_unit": target.units for name, target in TARGETS.items()}
    for key, sizes in (factors | {"length_unit": LENGTHS}).items():
        neutral = [None, *(value for value, size in sizes.items() if size == 1)]
        given = [file for file in files if getattr(file.source, key) not in neutral]
        if fixed := [file for file in given if file.form not in ANY_UNITS]:
            problem = (
                f"{fixed[0].form} has its own units and signs, which are converted, so "
                f"{key}={getattr(fixed[0].source, key)} cannot apply to it. "
                "Give that setting only to the sources that need it."
            )
            if len(fixed) == len(given) and not getattr(shared, key):
                raise InputError(f"{fixed[0].path}: {problem}")
            warn(fixed[0].path, problem)


def find_files(sources: Sequence[Source], shared: Reading | None = None) -> list[File]:
    """In order. A file that several sources of a head name is read once, as the last says."""
    files: dict[tuple[Path, str, str | None], File] = {}
    for source in sources:
        found: dict[tuple[Path, str, str | None], File] = {}
        for file in _files(source):
            found.setdefault((file.path.resolve(), file.inside, source.head), file)
        if not found:
            kinds = source.format or ".xyz, .extxyz, .traj, .db or DeePMD data, or DFT output"
            raise InputError(f"{source.path}: holds no {kinds}. Check the path, or name the files.")
        files |= found
    _check_units([file for file in files.values() if file.form not in ADVICE], shared or Reading())
    return list(files.values())
