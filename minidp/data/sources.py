"""From the paths that a user gives to the files behind them, and to each one's reader."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from minidp.config import Source
from minidp.core.errors import InputError
from minidp.data.formats.ase import guess_format, read_with_ase
from minidp.data.formats.deepmd import is_system, read_folder, read_hdf5, read_with_dpdata
from minidp.data.formats.extxyz import read_extxyz
from minidp.data.frame import Entry

# The files that count in a folder. A file named directly may be in any format that ASE knows.
_NAMES = {
    form: re.compile(rf"({pattern})(\.(gz|bz2|xz))?", re.IGNORECASE)
    for form, pattern in {
        "extxyz": r".*\.(ext)?xyz",
        "traj": r".*\.traj",
        "db": r".*\.db",
        "hdf5": r".*\.(h5|hdf5)",
        "vasp-xml": r".*vasprun.*\.xml",
        "vasp-out": r"OUTCAR.*|.*\.outcar",
        "espresso-out": r".*\.pwo",
    }.items()
}


@dataclass(frozen=True)
class File:
    """One file, or one DeePMD system's folder."""

    path: Path
    source: Source
    inside: str = ""  # the group, in "file.hdf5#/group"

    def _entries(self) -> Iterator[Entry]:
        path, form = self.path, self.source.format
        if form and form.startswith("dpdata:"):
            return read_with_dpdata(path, form.removeprefix("dpdata:"))
        if path.is_dir():
            return read_folder(path, self.source.type_map)
        form = form or _format_by_name(path) or guess_format(path) or "extxyz"
        if form == "hdf5":
            return read_hdf5(path, self.inside, self.source.type_map)
        return read_extxyz(path) if form in ("xyz", "extxyz") else read_with_ase(path, form)

    def entries(self) -> Iterator[Entry]:
        entry = None
        for entry in self._entries():
            yield entry
        if entry is None:
            raise InputError(f"{self.path}: holds no frames. Remove it from the list, or fill it.")

    def stamp(self) -> list[tuple[str, int, int, int]]:
        """Changes whenever its content does."""
        paths = sorted(self.path.rglob("*")) if self.path.is_dir() else [self.path]
        stats = [(path, path.stat()) for path in paths if path.is_file()]
        return [(str(path), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats]


def _format_by_name(path: Path) -> str | None:
    if path.suffix.lower() in (".out", ".log") and guess_format(path) == "espresso-out":
        return "espresso-out"
    return next((form for form, pattern in _NAMES.items() if pattern.fullmatch(path.name)), None)


def _walk(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Files and DeePMD systems under `path`, each once however many names lead to it."""
    if path.resolve() in visited:
        return
    visited.add(path.resolve())
    if not path.is_dir() or is_system(path):
        yield path
        return
    children = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    forms = {child: "folder" if child.is_dir() else _format_by_name(child) for child in children}
    twice = "vasp-out" if "vasp-xml" in forms.values() else None  # one job's two outputs
    for child, form in forms.items():
        if form and form != twice:
            yield from _walk(child, visited)


def find_files(sources: Iterable[Source]) -> list[File]:
    """In order. A file that several sources name is read once, as the last of them says."""
    files: dict[tuple[Path, str], File] = {}
    for source in sources:
        pattern, inside = source.path, ""
        if group := re.fullmatch(r"(.*\.(?:h5|hdf5))#(.*)", pattern):
            pattern, inside = group.groups()
        matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        if not matches:
            raise InputError(f"{pattern}: no such file or folder. Paths start at {Path.cwd()}.")
        found = [Path(match) for match in sorted(matches)]
        if not (source.format or "").startswith("dpdata:"):  # which also reads whole folders
            found = [path for match in found for path in _walk(match, set())]
        if not found:
            raise InputError(
                f"{pattern}: holds no .xyz, .extxyz, .traj, .db, VASP, Quantum ESPRESSO or DeePMD "
                "data. Check the path, or name the files."
            )
        files |= {(path.resolve(), inside): File(path, source, inside) for path in found}
    return list(files.values())
