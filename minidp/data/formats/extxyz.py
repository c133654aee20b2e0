"""Read extxyz files, by libAtoms' specification, and plain XYZ."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from ase.cell import Cell
from ase.data import chemical_symbols

from minidp.core.elements import atomic_number, from_kinds, from_types
from minidp.core.structure import HEAD_KEYS, Structure, frame_head, frame_inputs
from minidp.core.text import BOM, open_text
from minidp.data.frame import Entry, warn
from minidp.data.sources import File

MAX_ATOMS = 1_000_000
MAX_LINE = 1 << 20  # characters
PLAIN = "species:S:1:pos:R:3"
_COLUMNS = {"species": "species", "symbols": "species", "pos": "pos", "positions": "pos"}

# ASE's parser lets an empty value, a lone quotation mark or bracket, or a last backslash swallow
# the keys after it. Here a value is quoted only if its mark closes where a value can end.
_QUOTED = r'"[^"\\]*+(?:\\.[^"\\]*+)*"'
_NEXT_KEY = rf'(?:{_QUOTED}|[^\s="]++)\s*+='
_ENCLOSED = (
    _QUOTED
    + r'|"(?:[^"]|(?<=\\)")*?"'  # as ASE writes them, with no escape for a backslash
    + r"|'[^'=]*+'"
    + rf'|\[(?:{_QUOTED}|[^="])*\]'
    + rf'|\{{(?:{_QUOTED}|[^="])*\}}'
)
_VALUE = rf"(?:{_ENCLOSED})(?=[\s,;]|$|\w++=)|(?:\\\s(?!\s*+{_NEXT_KEY})|\S)*"
# A key, then "=" and a value unless it stands alone.
PAIR = re.compile(rf"({_QUOTED}(?![^\s=])|[^\s=]++)(?:\s*+(=)(?:\s++(?!{_NEXT_KEY}))?({_VALUE}))?")
_SPELLINGS = {"lattice": "Lattice", "properties": "Properties", "pbc": "pbc"}
_TEXT_KEYS = {"properties", "pbc", "config_type", *HEAD_KEYS}
_CELL_KEY = re.compile(r"(?i)(unit_?|super_?)?(cell|box|lattice)(_?(vectors|matrix|par))?")
_FORTRAN = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d)")
_SEPARATORS = str.maketrans("[]{},", "     ")
JSON = "_JSON "  # ASE's mark


def _text(token: str) -> str:
    if len(token) > 1 and token[0] == token[-1] and token[0] in "\"'":
        token, escaped = token[1:-1], r"\\(.)"
    else:
        escaped = r'\\([\s=",\[\]{}\\])'
    if "\\" not in token:
        return token
    return re.sub(escaped, lambda match: "\n" if match[1] == "n" else match[1], token)


def key_name(token: str) -> str:
    key = _text(token)
    return _SPELLINGS.get(key.lower(), key)


def _floats(words: Sequence[Any]) -> np.ndarray:
    """From words or rows of words, which may have Fortran's exponents."""
    try:
        return np.array(words, np.float64)
    except ValueError:
        plain = [_FORTRAN.sub("e", word) for word in np.ravel(words).tolist()]
        return np.array(plain, np.float64).reshape(np.shape(words))


def _value(key: str, text: str) -> Any:
    try:
        if text.startswith(JSON):
            return json.loads(text.removeprefix(JSON), strict=False)
        commas = "," in text and re.search(r"\d,\d", text) and re.search(r"\d\s+[-\d]", text)
        if key.lower() in _TEXT_KEYS or (commas and "." not in text):  # they are decimal marks
            return text
        words = text.translate(_SEPARATORS).split()
        return _floats(words).squeeze()[()] if words else text
    except (ValueError, RecursionError):
        return text


def parse_comment(comment: str) -> dict[str, Any]:
    """Numbers as floats and flat arrays, and the rest as text. Words with no value are prose."""
    pairs = PAIR.findall(comment)
    stray = any(not equals and key.count('"') % 2 for key, equals, _ in pairs)
    if stray and any(token.startswith('"') and "=" in token for pair in pairs for token in pair):
        raise ValueError("a quotation mark in its comment is not closed")
    texts: dict[str, str] = {}
    for token, equals, value in pairs:
        if equals:
            key, text = key_name(token), _text(value)
            if texts.setdefault(key, text) != text:
                raise ValueError(f"the key '{key}' is there twice")
    return {key: _value(key, text) for key, text in texts.items()}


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


def _cell(keys: dict[str, Any], comment: str) -> tuple[np.ndarray, np.ndarray]:
    """The cell and its periodicity, which are taken out of `keys`."""
    name = "Lattice" if "Lattice" in keys else None
    if not name and _periodicity(keys.get("pbc", True)).any():
        if re.search(r"\bCELL[({]", comment):
            raise ValueError("i-PI's CELL is not read. Give the nine numbers as Lattice")
        named = (key for key in keys if _CELL_KEY.fullmatch(key))
        name = next((key for key in named if re.search(r"\d", str(keys[key]))), None)
    pbc = _periodicity(keys.pop("pbc", bool(name)))
    if not name:
        return np.zeros((3, 3)), pbc
    given = keys.pop(name)
    if not isinstance(given, str):
        numbers = np.array(given, np.float64).ravel()
        if len(numbers) == 6 and name != "Lattice" and numbers.min() > 0 and numbers[3:].min() > 20:
            return Cell.fromcellpar(numbers).array, pbc  # lengths and angles
        if len(numbers) in (3, 9):
            return np.diag(numbers) if len(numbers) == 3 else numbers.reshape(3, 3), pbc
    raise ValueError(f"{name} is {str(given)[:60]!r}, not the nine numbers of a cell")


@lru_cache(64)
def _layout(properties: str) -> tuple[dict[str, tuple[str, slice]], int]:
    """Each property's type and columns, and how many columns there are."""
    if not re.fullmatch(r"([^:]+:[SRIL]:[1-9]\d*:)+", f"{properties.rstrip(':')}:", re.I):
        raise ValueError(f"Properties is {properties[:60]!r}, not a list such as {PLAIN}")
    parts, layout, width = properties.split(":"), {}, 0
    for name, kind, count in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
        if (name := _COLUMNS.get(name.lower(), name)) in layout:
            raise ValueError(f"Properties lists '{name}' twice")
        layout[name] = kind.upper(), slice(width, width + int(count))
        width += int(count)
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
        values = np.array(table[place], object) if text else _floats(table[place])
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


def _entry(comment: str, rows: list[str], file: File, index: int) -> Entry:
    keys = parse_comment(comment)
    if "Properties" not in keys and any(len(row.split()) > 4 for row in rows):
        rows = [" ".join(row.split()[:4]) for row in rows]
        cure = f"Name them in each comment, as in Properties={PLAIN}:forces:R:3."
        warn(file.path, f"columns after the fourth are not read. {cure}")
    columns = _columns(str(keys.pop("Properties", PLAIN)), rows)
    numbers = _numbers(columns, comment, file.source.type_map)
    positions = np.asarray(columns.pop("pos"), float)
    if positions.shape != (len(rows), 3):
        raise ValueError("pos is not three columns")
    cell, pbc = _cell(keys, comment)
    inputs = frame_inputs(keys, None if pbc.any() else columns)
    structure = Structure(
        numbers, positions, cell, pbc, str(file.path), index, inputs, frame_head(keys)
    )
    # Under one name, a vector for each atom is the forces; anything else yields to the frame's key.
    found = keys | {k: v for k, v in columns.items() if k not in keys or v.shape[1:] == (3,)}
    return Entry(structure, found, lines=[comment, *rows], arrays=tuple(columns))


def _lines(path: Path) -> Iterator[str]:
    with open_text(path) as text:
        while line := text.readline(MAX_LINE + 1):
            if len(line) > MAX_LINE:
                raise ValueError(f"a line is over {MAX_LINE:,} characters")
            yield line.lstrip(BOM)  # joined files have a BOM at each seam


def read_extxyz(file: File) -> Iterator[Entry]:
    lines = _lines(file.path)
    filled = filter(str.strip, lines)
    for index, first in enumerate(filled):
        if not re.fullmatch(r"\+?0{0,9}[1-9][0-9]{0,8}", first.strip()) or int(first) > MAX_ATOMS:
            raise ValueError(
                f"expected a number of atoms from 1 to {MAX_ATOMS:,}, but found "
                f"{first.strip()[:40]!r}. Check the previous frame's count"
            )
        comment, rows = next(lines, ""), list(islice(filled, int(first)))
        if len(rows) < int(first) or _last_number_is_cut(rows):
            cure = "If it is whole, end its last line"
            raise ValueError(f"the file is cut off inside this frame of {int(first)} atoms. {cure}")
        yield _entry(comment.strip(), rows, file, index)
