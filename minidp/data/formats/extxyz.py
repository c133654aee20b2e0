"""Read extxyz files, and plain XYZ."""

import lzma
import re
import warnings
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from ase.data import chemical_symbols

from minidp.config import Source
from minidp.core.elements import atomic_number, from_kinds, from_types
from minidp.core.errors import InputError
from minidp.core.structure import Structure, frame_inputs, frame_name
from minidp.core.text import BOM, open_text
from minidp.data.formats.extxyz_comment import floats, parse_comment
from minidp.data.frame import Entry

MAX_ATOMS = 1_000_000
MAX_LINE = 1 << 20  # characters
PLAIN = "species:S:1:pos:R:3"
_SPELLINGS = {"species": "species", "symbols": "species", "pos": "pos", "positions": "pos"}


def _last_number_is_cut(rows: list[str]) -> bool:
    """A file with no final line end, whose last number is shorter than a fixed format's."""
    if rows[-1].endswith("\n"):
        return False
    *before, last = rows[-1].split()
    others = [row.split()[-1] for row in rows[:-1]] + (before[-2:] if len(rows) < 3 else [])
    decimals = {len(word.partition(".")[2]) for word in others}
    return len(decimals) == 1 and decimals.pop() > max(2, len(last.partition(".")[2]))


def _periodicity(given: Any) -> np.ndarray:
    words = re.findall(r"[^\s,\[\]{}]+", str(given).lower())
    if len(words) not in (1, 3) or not set(words) <= {"t", "true", "1", "f", "false", "0"}:
        raise ValueError(f'pbc is {given}, not three letters such as "T T F"')
    return np.array([word in ("t", "true", "1") for word in words] * (3 // len(words)))


def _cell(given: Any) -> np.ndarray:
    if isinstance(given, str) or np.size(given) not in (3, 9):
        raise ValueError(f"Lattice is {str(given)[:60]!r}, not nine numbers")
    numbers = np.array(given, np.float64).ravel()
    return np.diag(numbers) if len(numbers) == 3 else numbers.reshape(3, 3)


@lru_cache(64)
def _layout(properties: str) -> tuple[dict[str, tuple[str, slice]], int]:
    """Each property's type and columns, and how many columns there are."""
    if not re.fullmatch(r"([^:]+:[SRIL]:[1-9]\d*:)+", f"{properties.rstrip(':')}:", re.I):
        raise ValueError(f"Properties is {properties[:60]!r}, not a list such as {PLAIN}")
    parts, layout, width = properties.split(":"), {}, 0
    for name, kind, count in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
        if (name := _SPELLINGS.get(name.lower(), name)) in layout:
            raise ValueError(f"Properties lists '{name}' twice")
        layout[name] = kind.upper(), slice(width, width := width + int(count))
    if "pos" not in layout or not {"species", "Z"} & layout.keys():
        raise ValueError("Properties lacks species or pos")
    return layout, width


def _columns(properties: str, rows: list[str]) -> dict[str, np.ndarray]:
    (layout, width), words = _layout(properties), [row.split() for row in rows]
    for index, row in enumerate(words):
        if len(row) != width:
            raise ValueError(f"atom {index} has {len(row)} columns, and Properties lists {width}")
    table, columns = list(zip(*words, strict=True)), {}
    for name, (kind, place) in layout.items():
        text = kind in "SL" or name == "species"
        values = np.array(table[place], object) if text else floats(table[place])
        columns[name] = values[0] if len(values) == 1 else values.T.copy()
    return columns


def _numbers(columns: dict[str, Any], comment: str, type_map: Sequence[str] | None) -> np.ndarray:
    kinds, numbers = list(columns.pop("species", [])), columns.pop("Z", None)
    if numbers is None and not all(kind.isdecimal() for kind in kinds):
        return from_kinds(kinds)
    if numbers is None:  # atomic numbers, unless they count from 1 as LAMMPS's types do
        numbers, kinds, types = np.array(kinds, np.int64), [], kinds
        counted = 1 < numbers.max() == len(set(numbers.tolist()))
        if type_map or counted or "Timestep" in comment:
            return from_types(types, type_map, 1)
    if len(unknown := np.setdiff1d(numbers, np.arange(1, len(chemical_symbols)))):
        raise ValueError(f"no element has the atomic number {unknown[0]:g}")
    for kind, number in zip(kinds, numbers.reshape(len(numbers)).tolist(), strict=False):
        if atomic_number(kind) not in (0, number):
            raise ValueError(f"an atom has the species {kind} but Z = {number:g}")
    return numbers.astype(np.int64).ravel()


def _entry(comment: str, rows: list[str], path: Path, index: int, source: Source) -> Entry:
    keys = parse_comment(comment)
    if "Properties" not in keys and any(len(row.split()) > 4 for row in rows):
        rows = [" ".join(row.split()[:4]) for row in rows]
        warnings.warn(
            f"{path}: columns after the fourth are not read. Name them in each comment, as in "
            f"Properties={PLAIN}:forces:R:3.",
            stacklevel=2,
        )
    columns = _columns(str(keys.pop("Properties", PLAIN)), rows)
    numbers, positions = _numbers(columns, comment, source.type_map), columns.pop("pos")
    if positions.shape != (len(rows), 3):
        raise ValueError("pos is not three columns")
    pbc = _periodicity(keys.pop("pbc", "Lattice" in keys))
    cell = _cell(keys.pop("Lattice")) if "Lattice" in keys else np.zeros((3, 3))
    inputs = frame_inputs(keys, None if pbc.any() else columns.get("initial_charges"))
    structure = Structure(
        numbers, np.asarray(positions, float), cell, pbc, str(path), index, inputs
    )
    # Under one name, a vector for each atom is the forces; anything else yields to the frame's key.
    found = keys | {k: v for k, v in columns.items() if k not in keys or v.shape[1:] == (3,)}
    return Entry(structure, found, lines=[comment, *rows])


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    while line := file.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise InputError(f"{path}: a line is over {MAX_LINE:,} characters. Is this extxyz?")
        yield line.lstrip(BOM)  # joined files have a BOM at each seam


def _frames(file: TextIO, path: Path, source: Source) -> Iterator[Entry]:
    lines = _lines(file, path)
    filled = (line for line in lines if line.strip())
    for index, first in enumerate(filled):
        name = frame_name(str(path), index)
        if not re.fullmatch(r"\+?0{0,9}[1-9][0-9]{0,8}", first.strip()) or int(first) > MAX_ATOMS:
            raise InputError(
                f"{name}: expected a number of atoms from 1 to {MAX_ATOMS:,}, but found "
                f"{first.strip()[:40]!r}. Check that this is extxyz, and the previous count."
            )
        comment, rows = next(lines, ""), list(islice(filled, int(first)))
        if len(rows) < int(first) or _last_number_is_cut(rows):
            raise InputError(
                f"{name}: the file is cut off inside this frame of {int(first)} atoms. Complete "
                "or remove the frame. If it is whole, end its last line."
            )
        try:
            entry = _entry(comment.strip(), rows, path, index, source)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"{name}: {str(error)[:200]}. Correct or remove the frame.") from error
        yield entry


def read_extxyz(path: Path, source: Source) -> Iterator[Entry]:
    """Frames count from 0, as in ASE."""
    try:
        with open_text(path) as file:
            yield from _frames(file, path, source)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Check that it is whole.") from error
