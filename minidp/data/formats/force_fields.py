"""The files of other force-field programs: LAMMPS, RuNNer and n2p2, MLIP, and sGDML."""

import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.io import iread
from ase.io.lammpsrun import read_lammps_dump_text
from ase.io.runner.runneratoms import Units

from minidp.core.elements import from_kinds, from_types
from minidp.core.structure import Structure
from minidp.core.text import read_lines
from minidp.data.formats.ase import converted, read_with_ase
from minidp.data.formats.steps import STOPPED, Step, sections
from minidp.data.frame import CONVERGED, Entry
from minidp.data.sources import File

_LAMMPS_UNITS = {
    "metal": {},
    "real": {"forces_unit": "kcal/mol/Angstrom"},
    "electron": {"forces_unit": "Hartree/Bohr", "length_unit": "Bohr"},
}
DUMPED = "lammps-dump"  # the name of the calculator that holds a dump's forces
_MARKS = ["begin", "end"]  # of a RuNNer frame
_VOIGT = ("xx", "yy", "zz", "yz", "xz", "xy")
_REVISED, _SGDML = ("nuclear_charges", "coords", "energies", "forces"), ("z", "R", "E", "F")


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


def _dumped(items: dict[str, list[str]], type_map: Sequence[str] | None) -> Atoms:
    heading, *rows = (line.split() for line in items["ATOMS"] if line.strip())
    if len(rows) != int(items["NUMBER"][1]) or any(len(row) != len(heading) - 2 for row in rows):
        raise ValueError("its rows are not those that its header lists. Correct or remove it")
    table: dict[str, Sequence[str]] = dict(zip(heading[2:], zip(*rows, strict=True), strict=True))
    _name_elements(table, type_map)
    lines = items["TIMESTEP"] + items["NUMBER"] + items["BOX"]
    lines.append(f"ITEM: ATOMS {' '.join(table)}\n")
    lines += (f"{' '.join(row)}\n" for row in zip(*table.values(), strict=True))
    atoms: Atoms = read_lammps_dump_text(io.StringIO("".join(lines)), 0)
    if not atoms.numbers.all():  # as for a mass of 1, which models that need none are given
        raise ValueError("its masses are not those of elements. Set type_map to the elements")
    if atoms.calc:
        atoms.calc.results.pop("energy", None)
        atoms.calc.name = DUMPED
    style = items["UNITS"][1].strip() if "UNITS" in items else "metal"
    if style not in _LAMMPS_UNITS:
        raise ValueError(f"it is in the units '{style}'. Write it in {', '.join(_LAMMPS_UNITS)}")
    atoms.info |= _LAMMPS_UNITS[style]
    return atoms


def read_lammps_dump(file: File) -> Iterator[Step]:
    """ASE would take types for atomic numbers, and invent an energy of 0."""
    items: dict[str, list[str]] = {}
    for lines in map(list, sections(read_lines(file.path), lambda line: line.startswith("ITEM:"))):
        name = "".join(lines[0].split()[1:2])
        items[name] = lines
        if name == "ATOMS":
            whole = len(lines) > int(items["NUMBER"][1]) and lines[-1].endswith("\n")
            yield _dumped(items, file.source.type_map) if whole else STOPPED
            items = {"UNITS": items["UNITS"]} if "UNITS" in items else {}  # they are said once
    if items.keys() - {"UNITS"}:
        yield STOPPED


def read_lammps_data(file: File) -> Iterator[Atoms]:
    elements = dict(enumerate(from_kinds(file.source.type_map or []), 1))
    if not elements and not any(line.startswith("Masses") for line in read_lines(file.path)):
        raise ValueError("it has numbered types and no masses. Set type_map to their elements")
    yield from read_with_ase(file, Z_of_type=elements or None)


def _plain_runner(line: str) -> str:
    """ASE refuses kinds and n2p2's `set=train`, and starts a frame at a comment's "begin"."""
    words = line.split()
    if words[:1] == ["atom"]:
        words[4] = chemical_symbols[from_kinds(words[4:5])[0]]
    elif "begin" in line:
        words = [word for word in words if words[0] == "begin" and not word.startswith("set=")]
    return f"{' '.join(words)}\n"


def read_runner(file: File) -> Iterator[Atoms]:
    """RuNNer's input.data is in atomic units, and n2p2's in any."""
    source = file.source
    marks = [word for line in read_lines(file.path) for word in line.split()[:1] if word in _MARKS]
    if marks != _MARKS * (len(marks) // 2):
        raise ValueError("a frame has no 'end'")
    energy, length = source.energy_unit or "Hartree", source.length_unit or "Bohr"
    text = io.StringIO("".join(map(_plain_runner, read_lines(file.path))))
    for atoms in iread(text, ":", "runnerdata", input_units=Units.ASE):
        atoms = converted(atoms, energy, length, source.forces_unit)
        if "forces" in atoms.calc.results:
            atoms.calc.results["forces"] *= source.forces_sign or 1
        yield atoms


def _configuration(lines: list[str], file: File, index: int) -> Entry:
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
    elements = from_types(table["type"], file.source.type_map, 0)
    pbc = np.arange(3) < len(periodic)
    return Entry(Structure(elements, positions, cell, pbc, str(file.path), index), found)


def read_mlip(file: File) -> Iterator[Entry]:
    """The .cfg files of moment tensor potentials. Neither ASE nor dpdata reads them."""
    lines = filter(str.strip, read_lines(file.path))
    for index, frame in enumerate(sections(lines, lambda line: "BEGIN_CFG" in line)):
        yield _configuration(list(frame), file, index)


def read_npz(file: File) -> Iterator[Entry]:
    """The NumPy archives of revised MD17, and of sGDML and the first MD17."""
    with np.load(file.path) as archive:
        present, wanted = list(archive), {*_REVISED, *_SGDML, "e_unit", "r_unit"}
        arrays = {key: archive[key] for key in present if key in wanted}
    source, revised = file.source, _REVISED[0] in arrays
    numbers, positions, energies, forces = map(arrays.get, _REVISED if revised else _SGDML)
    if numbers is None or positions is None or {"lattice", "cell", "cells"} & set(present):
        raise ValueError(
            f"its arrays are {', '.join(present)}, and a molecule's {', '.join(_REVISED)} or "
            f"{', '.join(_SGDML)} are read. Write it as extxyz"
        )
    declared = {key: arrays[key].astype(str).item() for key in arrays if key.endswith("_unit")}
    energy = source.energy_unit or declared.get("e_unit", "kcal/mol" if revised else None)
    length = source.length_unit or declared.get("r_unit", "Angstrom")
    if not energy:
        raise ValueError("it declares no unit. Set energy_unit, which for MD17 is kcal/mol")
    units = {"energy_unit": energy, "length_unit": length}
    units["forces_unit"] = source.forces_unit or f"{energy}/{length}"
    labels = {k: v for k, v in [("energy", energies), ("forces", forces)] if v is not None}
    for index, (where, *values) in enumerate(zip(positions, *labels.values(), strict=True)):
        structure = Structure.from_atoms(Atoms(numbers, where), str(file.path), index)
        yield Entry(structure, dict(zip(labels, values, strict=True)) | units)
