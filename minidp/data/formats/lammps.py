"""LAMMPS's text dumps. ASE would take types for atomic numbers, and invent an energy of 0."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

from ase import Atoms
from ase.data import chemical_symbols
from ase.io.lammpsrun import read_lammps_dump_text

from minidp.config import Source
from minidp.core.elements import from_kinds, from_types
from minidp.core.errors import InputError
from minidp.core.structure import frame_name
from minidp.data.formats.steps import STOPPED, explain, read_lines, sections
from minidp.data.frame import Entry, LeftOut

_UNITS = {
    "metal": {},
    "real": {"forces_unit": "kcal/mol/Angstrom"},
    "electron": {"forces_unit": "Hartree/Bohr", "length_unit": "Bohr"},
}


def _name_elements(table: dict[str, Sequence[str]], type_map: Sequence[str] | None) -> None:
    types, kinds = table.get("type", ()), table.get("element", ())
    if types and not types[0].isdecimal():  # type labels
        types, kinds = (), kinds or types
        del table["type"]
    if set(kinds) == {"C"} and types and (type_map or len(set(types)) > 1):
        kinds = ()  # what LAMMPS calls every type until it is told otherwise
    if kinds:
        numbers = from_kinds(kinds)
        if type_map and types and (from_types(types, type_map, 1) != numbers).any():
            raise ValueError("its elements are not those in type_map. Correct or remove type_map")
    elif types and (type_map or "mass" not in table):
        numbers = from_types(types, type_map, 1)
    else:
        return  # ASE goes by the masses
    table["element"] = [chemical_symbols[number] for number in numbers]


def _atoms(items: dict[str, list[str]], type_map: Sequence[str] | None) -> Atoms:
    heading, *rows = (line.split() for line in items["ATOMS"] if line.strip())
    if len(rows) != int(items["NUMBER"][1]) or any(len(row) != len(heading) - 2 for row in rows):
        raise ValueError("its rows are not those that its header lists. Correct or remove it")
    table: dict[str, Sequence[str]] = dict(zip(heading[2:], zip(*rows, strict=True), strict=True))
    _name_elements(table, type_map)
    lines = [
        *items["TIMESTEP"],
        *items["NUMBER"],
        *items["BOX"],
        f"ITEM: ATOMS {' '.join(table)}\n",
    ]
    lines += (f"{' '.join(row)}\n" for row in zip(*table.values(), strict=True))
    atoms: Atoms = read_lammps_dump_text(io.StringIO("".join(lines)), 0)
    if not atoms.numbers.all():  # as for a mass of 1, which models that need none are given
        raise ValueError("its masses are not those of elements. Set type_map to the elements")
    if atoms.calc:
        atoms.calc.results.pop("energy", None)
    style = items["UNITS"][1].strip() if "UNITS" in items else "metal"
    if style not in _UNITS:
        raise ValueError(f"it is in the units '{style}'. Write it in {', '.join(_UNITS)}")
    atoms.info |= _UNITS[style]
    return atoms


def read_dump(path: Path, source: Source) -> Iterator[Entry | LeftOut]:
    items, index = dict[str, list[str]](), 0
    parts = map(list, sections(read_lines(path), lambda line: line.startswith("ITEM:")))
    try:
        for lines in parts:
            items[name := "".join(lines[0].split()[1:2])] = lines
            if name != "ATOMS":
                continue
            if len(lines) <= int(items["NUMBER"][1]) or not lines[-1].endswith("\n"):
                yield LeftOut(index, STOPPED)
            else:
                yield Entry.from_atoms(_atoms(items, source.type_map), str(path), index)
            items, index = {key: items[key] for key in items.keys() & {"UNITS"}}, index + 1
    except Exception as error:  # ASE raises whatever the damage leads to
        raise InputError(f"{frame_name(str(path), index)}: {explain(error)}.") from error
    if items.keys() - {"UNITS"}:
        yield LeftOut(index, STOPPED)
