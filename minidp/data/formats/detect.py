"""Which format a file is in: by its name where that says, and by its content where not."""

import lzma
import re
import zlib
from pathlib import Path

from ase.io.formats import UnknownFileTypeError, filetype, ioformats

from minidp.core.text import BOM, open_text

_HEAD = 50_000  # characters
_SUFFIXES = {".xyz": "extxyz", ".extxyz": "extxyz", ".traj": "traj", ".db": "db", ".npz": "npz"}
_SUFFIXES |= {".h5": "hdf5", ".hdf5": "hdf5", ".lmdb": "lmdb", ".aselmdb": "aselmdb"}
_SUFFIXES |= {".mdb": "lmdb"}
# Each starts a line, so that a script that mentions it does not count.
_CONTENTS = {
    form: re.compile(rf"\n(?:{pattern})")
    for form, pattern in {
        "extxyz": r"(?<=\A\n)\s*\d+\s*\n.*\b(?i:lattice|properties)\s*=",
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
    }.items()
}
# For a job that stopped before it printed much.
_NAMES = {
    "vasp-xml": r".*vasprun.*\.xml",
    "vasp-out": r"OUTCAR.*|.*\.outcar",
    "espresso-out": r".*\.pwo",
}
_NOT_DATA = re.compile(
    r"\..*|.*(~|\.bak|\.orig|\.py|\.sh|\.png)|vasp(out|wave|in)\.h5|thumbs\.db"
    r"|(wfc|charge-density).*"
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
    "aselmdb": "this is ASE's LMDB. After `pip install ase-db-backends`, write it as a .db or "
    ".extxyz file with `ase convert`.",
    "unknown": "its format is not recognised: it does not start with a number of atoms, as extxyz "
    "does. Set `format` to one of ASE's (ase info --formats), or to dpdata: and one of dpdata's.",
}
# Beside other data these are often copies of it, or a force field's results.
ONLY_BY_NAME = ("lammps-dump-text", "mtp", "runnerdata", "npz")


def _head(path: Path) -> str:
    try:
        with open_text(path) as file:
            return file.read(_HEAD).lstrip(BOM)
    except (OSError, EOFError, zlib.error, lzma.LZMAError):
        return ""


def _plain_name(path: Path) -> Path:
    return Path(path.stem if path.suffix.lower() in (".gz", ".bz2", ".xz") else path.name)


def _of_output(path: Path, head: str) -> str | None:
    lines, name = f"\n{head}", _plain_name(path).name
    by_content = (form for form, pattern in _CONTENTS.items() if pattern.search(lines))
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
    if _NOT_DATA.fullmatch(path.name):
        return None
    form = _SUFFIXES.get(_plain_name(path).suffix.lower())
    if not form and path.is_file():
        # Too many files start with a number for that alone to make one extxyz.
        form = (
            named_format(path) if wanted not in (None, "extxyz") else _of_output(path, _head(path))
        )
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
    if form := _SUFFIXES.get(suffix):
        return form
    head = _head(path)
    if form := _of_output(path, head):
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
