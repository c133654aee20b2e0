"""Read what ASE reads: its own trajectories and databases, and other programs' files."""

import io
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from ase import Atoms
from ase.data import chemical_symbols
from ase.db import connect
from ase.io import iread
from ase.io.formats import ioformats
from ase.io.runner.runneratoms import Units

from minidp.config import Source
from minidp.core.elements import from_kinds
from minidp.core.errors import InputError
from minidp.core.units import ENERGIES, FORCES, LENGTHS
from minidp.data.formats.steps import (
    Step,
    explain,
    numbered,
    read_lines,
    reports_no_convergence,
    sections,
)
from minidp.data.frame import CONVERGED, Entry, LeftOut

CONTAINERS = ("traj", "db", "json")  # whose numbers may be in any unit
_BANNERS = {"orca-output": "* O   R   C   A *", "aims-output": "Invoking FHI-aims"}
_BANNERS |= {"castep-castep": "CCC   AA    SSS  TTTTT"}


def _rows(path: Path, form: str) -> Iterator[Atoms]:
    if form == "db":  # ASE would add its tables to another program's database
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as file:
            file.execute("SELECT id FROM systems LIMIT 1")
    database = connect(path.absolute(), form, use_lock_file=False, serial=True)
    about = database.metadata  # where SchNetPack declares its units
    units = about.get("_property_unit_dict", {}) | {"length": about.get("_distance_unit")}
    for row in database.select():
        atoms = row.toatoms()
        atoms.info = {f"{key}_unit": unit for key, unit in units.items() if unit}
        atoms.info |= {**row.key_value_pairs, **row.data}  # ASE's own reader drops these labels
        yield atoms


def _read(path: Path, form: str, **options: Any) -> Iterator[Atoms]:
    return iread(path.absolute(), ":", form, do_not_split_by_at_sign=True, **options)


def _converted(atoms: Atoms, energy: str, length: str, forces: str | None = None) -> Atoms:
    sizes = {"energy": ENERGIES[energy], "forces": FORCES[forces or f"{energy}/{length}"]}
    atoms.positions *= LENGTHS[length]
    atoms.cell *= LENGTHS[length]
    atoms.calc.results = {k: v * sizes[k] for k, v in atoms.calc.results.items() if k in sizes}
    return atoms


def _plain_runner(line: str) -> str:
    """ASE refuses kinds and n2p2's `set=train`, and starts a frame at a comment's "begin"."""
    words = line.split()
    if words[:1] == ["atom"]:
        words[4] = chemical_symbols[from_kinds(words[4:5])[0]]
    elif "begin" in line:
        words = [word for word in words if words[0] == "begin" and not word.startswith("set=")]
    return f"{' '.join(words)}\n"


def _runner(path: Path, source: Source) -> Iterator[Atoms]:
    """RuNNer's input.data is in atomic units, and n2p2's in any."""
    firsts = (word for line in read_lines(path) for word in line.split()[:1])
    marks = [word for word in firsts if word in ("begin", "end")]
    if marks != ["begin", "end"] * (len(marks) // 2):
        raise ValueError("a frame has no 'end'")
    energy, length = source.energy_unit or "Hartree", source.length_unit or "Bohr"
    text = io.StringIO("".join(map(_plain_runner, read_lines(path))))
    for atoms in iread(text, ":", "runnerdata", input_units=Units.ASE):
        atoms = _converted(atoms, energy, length, source.forces_unit)
        if "forces" in atoms.calc.results:
            atoms.calc.results["forces"] *= source.forces_sign or 1
        yield atoms


def _qbox(path: Path, source: Source) -> Iterator[Atoms]:
    """ASE leaves it in atomic units. Its stress has the ions' motion in it, so is no label."""
    return (_converted(atoms, "Hartree", "Bohr") for atoms in _read(path, "qbox"))


def _lammps_data(path: Path, source: Source) -> Iterator[Atoms]:
    if source.type_map:
        return _read(path, "lammps-data", Z_of_type=dict(enumerate(from_kinds(source.type_map), 1)))
    if not any(line.startswith("Masses") for line in read_lines(path)):
        raise ValueError("it has numbered types and no masses. Set type_map to their elements")
    return _read(path, "lammps-data")


_SPECIAL = {"runnerdata": _runner, "qbox": _qbox, "lammps-data": _lammps_data}


def _jobs(path: Path, form: str) -> Iterator[tuple[Iterable[str], Iterable[Atoms]]]:
    """Each job's lines and steps. Of several in one file, ASE would read one, or mix them."""
    banner = _BANNERS.get(form, "")
    if not banner or not any(banner in line for line in read_lines(path)):
        yield read_lines(path), _read(path, form)
        return
    for lines in map(list, sections(read_lines(path), lambda line: banner in line)):
        if banner in lines[0]:
            text = io.StringIO("".join(lines))
            text.name = path.name  # for ASE's messages
            yield lines, ioformats[form].read(text, slice(None))


def _steps(path: Path, form: str) -> Iterator[Step]:
    for lines, steps in _jobs(path, form):
        doubtful = reports_no_convergence(lines)
        try:
            for atoms in steps:
                if doubtful:  # which step it was is not known
                    atoms.info[CONVERGED] = False
                yield atoms
        except Exception as error:  # which must not cost the jobs after it
            yield f"the job may have failed, and cannot be read as {form} ({explain(error)})."


def read_with_ase(path: Path, source: Source, form: str) -> Iterator[Entry | LeftOut]:
    if form not in ioformats:
        raise InputError(f"{path}: ASE has no format '{form}'. See: ase info --formats")
    if form.endswith(("-out", "-output", "-castep")):  # of a job, which may have failed
        yield from numbered(path, form, _steps(path, form))
        return
    count = 0
    try:
        if special := _SPECIAL.get(form):
            structures = special(path, source)
        else:
            structures = _rows(path, form) if form in ("db", "json") else _read(path, form)
        for atoms in structures:
            yield Entry.from_atoms(atoms, str(path), count, known_units=form not in CONTAINERS)
            count += 1
    except InputError:
        raise
    except Exception as error:  # each of ASE's parsers fails in its own ways
        raise InputError(
            f"{path}, frame {count}: cannot be read as {form} ({explain(error)}). "
            "Check that it is whole, or set `format` if it is something else."
        ) from error
