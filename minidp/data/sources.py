"""From the paths that a user gives to the files behind them."""

import glob
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from minidp.config import Reading, Source
from minidp.core.errors import InputError
from minidp.core.targets import TARGETS
from minidp.core.units import LENGTHS
from minidp.data.formats.ase import CONTAINERS
from minidp.data.formats.detect import (
    ADVICE,
    ALIASES,
    ONLY_BY_NAME,
    folder_format,
    format_in_folder,
    named_format,
)

# The formats that settings on units apply to. The others have their own, which are converted.
_ANY_UNITS = {*CONTAINERS, *ONLY_BY_NAME, "extxyz", "deepmd", "hdf5", "lmdb"}


@dataclass(frozen=True)
class File:
    """One file, or a folder or a prefix that is one data set."""

    path: Path
    source: Source
    form: str
    named: bool  # or only met in a folder
    inside: str = ""  # the group, in "file.hdf5#/group"

    def stamp(self) -> list[tuple[str, int, int, int]]:
        """Changes whenever its content does."""
        paths = sorted(self.path.rglob("*")) if self.path.is_dir() else [self.path]
        if self.form.startswith("dpdata:"):  # which may read the files beside it too
            paths += sorted(self.path.parent.glob(f"{glob.escape(self.path.stem)}.*"))
        stats = [(path, path.stat()) for path in paths if path.is_file()]
        return [(str(path), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats]


def _walk(folder: Path, wanted: str | None, visited: set[Path]) -> Iterator[tuple[Path, str]]:
    """The data under a folder, each once however many names lead to it."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    if form := folder_format(folder):
        yield folder, form
        return
    forms: dict[Path, str | None] = {}
    for child in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        forms[child] = "folder" if child.is_dir() else format_in_folder(child, wanted)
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
    paths = set(map(Path, matches))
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
    units = {f"{name}_unit": target.units for name, target in TARGETS.items()}
    units["length_unit"] = LENGTHS
    plain: dict[str, list[Any]] = {"stress_sign": [1], "forces_sign": [1], "stress_order": []}
    plain |= {key: [name for name in sizes if sizes[name] == 1] for key, sizes in units.items()}
    for key, usual in plain.items():
        given = [f for f in files if getattr(f.source, key) not in (None, *usual)]
        if fixed := [file for file in given if file.form not in _ANY_UNITS]:
            problem = (
                f"{fixed[0].path}: {fixed[0].form} has its own units and signs, which are "
                f"converted, so {key}={getattr(fixed[0].source, key)} cannot apply to it. "
                "Give that setting only to the sources that need it."
            )
            if len(fixed) == len(given) and not getattr(shared, key):
                raise InputError(problem)
            warnings.warn(problem, stacklevel=2)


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
