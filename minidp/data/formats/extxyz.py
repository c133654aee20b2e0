"""Read extxyz files. ASE parses each frame; here we find the frames and guard its blind spots."""

import io
import lzma
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from ase import Atoms
from ase.io.extxyz import key_val_str_to_dict, read_xyz
from ase.io.formats import open_with_compression

from minidp.core.errors import InputError
from minidp.core.structure import frame_name
from minidp.core.text import BOM, as_text
from minidp.data.frame import Entry

MAX_ATOMS = 1_000_000
MAX_LINE = 1 << 20  # characters

# ASE ignores `lattice=`, and refuses `stress=` with six numbers. Quoted text is matched so that
# it is skipped.
_QUOTED = r'"(?:\\.|[^"\\])*"'
_SPECIAL_KEY = re.compile(
    rf"{_QUOTED}|(?<!\S)(lattice|properties|pbc|stress|virial)(?=\s*=)", re.IGNORECASE
)
_SPELLINGS = {"lattice": "Lattice", "properties": "Properties", "pbc": "pbc"}
_HIDDEN = "hidden:"


def _respell(match: re.Match[str]) -> str:
    return _SPELLINGS.get(match[1].lower(), _HIDDEN + match[1]) if match[1] else match[0]


def _check_keys(comment: str) -> None:
    """ASE would silently keep the last of a repeated key."""
    keys = [key for key in re.findall(rf"{_QUOTED}|(?<!\S)([\w-]+)\s*=", comment) if key]
    if len(set(keys)) < len(keys):
        raise ValueError(f"the key '{max(keys, key=keys.count)}' is there twice")


def _last_number_is_cut(rows: list[str]) -> bool:
    """A file with no final line end, whose last number is shorter than all those above it."""
    if rows[-1].endswith("\n") or len(rows) < 2:
        return False
    *above, last = (len(row.split()[-1].partition(".")[2]) for row in rows)
    return len(set(above)) == 1 and last < above[0]


def _periodicity(given: Any) -> list[bool]:
    """ASE takes any text that it does not know, such as "f f f", as true."""
    words = " ".join(map(str, np.ravel(given))).lower().replace(",", " ").split()
    if len(words) not in (1, 3) or not set(words) <= {"t", "true", "1", "f", "false", "0"}:
        raise ValueError(f'pbc is {given}, not three letters such as "T T F"')
    return [word in ("t", "true", "1") for word in words] * (3 // len(words))


def _parse(comment: str, rows: list[str], name: str) -> Atoms:
    try:
        _check_keys(comment)
        header = key_val_str_to_dict(_SPECIAL_KEY.sub(_respell, comment.strip()))
        if "pbc" in header:
            header["pbc"] = _periodicity(header["pbc"])
        layout = str(header.get("Properties", "species:S:1:pos:R:3")).split(":")
        columns = sum(map(int, layout[2::3]))
        names = [n.lower() if n.lower() in ("species", "pos") else n for n in layout[::3]]
        if "pos" not in names or not {"species", "Z"} & set(names):
            raise ValueError("Properties lacks species or pos")
        layout[::3] = names
        for index, row in enumerate(rows):
            if len(row.split()) != columns:
                raise ValueError(
                    f"atom {index} has {len(row.split())} columns, and Properties lists {columns}"
                )
        header["Properties"] = ":".join(layout)
        text = io.StringIO(f"{len(rows)}\nheader\n{''.join(rows)}")
        atoms: Atoms = next(read_xyz(text, 0, properties_parser=lambda _: header))
    except Exception as error:  # ASE raises whatever the damage leads to
        problem = f"{error} is no element" if isinstance(error, KeyError) else str(error)[:200]
        raise InputError(f"{name}: {problem}. Correct or remove the frame.") from error
    atoms.info = {key.removeprefix(_HIDDEN): value for key, value in atoms.info.items()}
    return atoms


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    while line := file.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise InputError(f"{path}: a line is over {MAX_LINE:,} characters. Is this extxyz?")
        yield line.lstrip(BOM)  # joined files have a BOM at each seam


def _frames(file: TextIO, path: Path) -> Iterator[Entry]:
    lines = _lines(file, path)
    filled = (line for line in lines if line.strip())
    for index, first in enumerate(filled):
        name = frame_name(str(path), index)
        if not re.fullmatch(r"0*[1-9][0-9]{0,8}", first.strip()) or int(first) > MAX_ATOMS:
            raise InputError(
                f"{name}: expected a number of atoms from 1 to {MAX_ATOMS:,}, but found "
                f"{first.strip()[:40]!r}. Check that this is extxyz, and the previous count."
            )
        comment, rows = next(lines, ""), list(islice(filled, int(first)))
        if len(rows) < int(first) or _last_number_is_cut(rows):
            raise InputError(
                f"{name}: the file is cut off inside this frame of {int(first)} atoms. "
                "Copy the file again, or remove the frame."
            )
        comment = _SPECIAL_KEY.sub(lambda match: _respell(match).removeprefix(_HIDDEN), comment)
        atoms = _parse(comment, rows, name)
        yield Entry.from_atoms(atoms, str(path), index, lines=[comment, *rows])


def read_extxyz(path: Path) -> Iterator[Entry]:
    """Frames count from 0, as in ASE."""
    try:
        with as_text(open_with_compression(str(path), "rb")) as file:
            yield from _frames(file, path)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Check or copy it again.") from error
