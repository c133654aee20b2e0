"""MLIP's .cfg files, for moment tensor potentials. Neither ASE nor dpdata reads them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from minidp.config import Source
from minidp.core.elements import from_types
from minidp.core.errors import InputError
from minidp.core.structure import Structure, frame_name
from minidp.data.formats.steps import explain, read_lines, sections
from minidp.data.frame import CONVERGED, Entry

_VOIGT = ("xx", "yy", "zz", "yz", "xz", "xy")


def _entry(lines: list[str], path: Path, index: int, source: Source) -> Entry:
    blocks = {}  # a heading's other words, then the rows under it
    for section in sections(lines, re.compile(r"\s*(?!nan|inf)[A-Za-z]").match):
        (name, *heading), *rows = (line.split() for line in section)
        blocks[name.lower().rstrip(":")] = heading, rows
    if "end_cfg" not in blocks:
        raise ValueError("the file is cut off inside this frame. Complete or remove it")
    if "stress" in blocks:
        raise ValueError("'Stress' has no fixed sign. Give it as PlusStress, −stress × volume")
    heading, rows = blocks["atomdata"]
    table = dict(zip(heading, zip(*rows, strict=True), strict=True))

    def vectors(prefix: str) -> np.ndarray:
        return np.array([table[prefix + axis] for axis in "xyz"], float).T.copy()

    def numbers(name: str) -> np.ndarray:
        heading, rows = blocks.get(name, ([], []))
        return np.array([*heading, *(word for row in rows for word in row)], float)

    if numbers("size").tolist() != [len(rows)]:
        raise ValueError(f"it has {len(rows)} atoms, which is not its Size. Correct it")
    cell, periodic = np.zeros((3, 3)), numbers("supercell").reshape(-1, 3)
    cell[: len(periodic)] = periodic
    found: dict[str, Any] = {"forces": vectors("f")} if "fx" in table else {}
    if any("not_converged" in line for line in lines):  # MLIP's mark on such a step of VASP's
        found[CONVERGED] = False
    if "energy" in blocks:
        found["energy"] = numbers("energy")
    if "plusstress" in blocks:
        order, (values,) = blocks["plusstress"]
        found["virial"] = np.array([values[order.index(part)] for part in _VOIGT], float)
    positions = vectors("cartes_") if "cartes_x" in table else vectors("direct_") @ cell
    elements, pbc = from_types(table["type"], source.type_map, 0), np.arange(3) < len(periodic)
    return Entry(Structure(elements, positions, cell, pbc, str(path), index), found)


def read_cfg(path: Path, source: Source) -> Iterator[Entry]:
    lines = filter(str.strip, read_lines(path))
    for index, frame in enumerate(sections(lines, lambda line: "BEGIN_CFG" in line)):
        try:
            entry = _entry(list(frame), path, index, source)
        except (ValueError, LookupError, OverflowError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else explain(error)
            name = frame_name(str(path), index)
            raise InputError(f"{name}: in this MLIP (MTP) .cfg file, {problem}.") from error
        yield entry
