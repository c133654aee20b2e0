"""Read extxyz files. ASE parses each frame; here we find the frames and guard its blind spots."""

import codecs
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from ase import Atoms
from ase.io.extxyz import key_val_str_to_dict, read_xyz
from ase.io.formats import open_with_compression

from minidp.errors import InputError

MAX_ATOMS = 10_000_000

# ASE ignores `lattice=`, and refuses `stress=` with six numbers. Quoted text is matched so that
# it is skipped.
_SPECIAL_KEY = re.compile(
    r'"(?:\\.|[^"\\])*"|(?<!\S)(lattice|properties|pbc|stress|virial)(?=\s*=)', re.IGNORECASE
)
_SPELLINGS = {"lattice": "Lattice", "properties": "Properties", "pbc": "pbc"}
_HIDDEN = "hidden:"


def _respell(match: re.Match[str]) -> str:
    return _SPELLINGS.get(match[1].lower(), _HIDDEN + match[1]) if match[1] else match[0]


def _open(path: Path) -> TextIO:
    binary: Any = open_with_compression(str(path), "rb")
    wide = binary.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return io.TextIOWrapper(binary, "utf-16" if wide else "utf-8-sig", errors="replace")


def _last_number_is_cut(rows: list[str]) -> bool:
    """A file with no final line end, whose last number is shorter than all those above it."""
    if rows[-1].endswith("\n") or len(rows) < 2:
        return False
    *above, last = (len(row.split()[-1].partition(".")[2]) for row in rows)
    return len(set(above)) == 1 and last < above[0]


def _parse(comment: str, rows: list[str], name: str) -> Atoms:
    try:
        header = key_val_str_to_dict(_SPECIAL_KEY.sub(_respell, comment.strip()))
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


def _frames(file: TextIO, path: Path) -> Iterator[tuple[Atoms, str]]:
    lines = (line.lstrip("\ufeff") for line in file)  # joined files have a BOM at each seam
    filled = (line for line in lines if line.strip())
    for index, first in enumerate(filled):
        name = f"{path}, frame {index}"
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
        yield _parse(comment, rows, name), name


def read_extxyz(path: Path) -> Iterator[tuple[Atoms, str]]:
    """Each frame, with its name for messages. Frames count from 0, as in ASE."""
    try:
        with _open(path) as file:
            yield from _frames(file, path)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Check or copy it again.") from error
