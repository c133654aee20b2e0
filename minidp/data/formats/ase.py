"""Read what ASE reads: its own trajectories and databases, and other programs' files."""

import io
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from importlib.util import find_spec
from typing import Any

from ase import Atoms
from ase.db import connect
from ase.io import iread
from ase.io.formats import ioformats

from minidp.core.errors import InputError
from minidp.core.text import read_lines
from minidp.core.units import ENERGIES, FORCES, LENGTHS
from minidp.data.formats.deepmd import require_whole_lmdb
from minidp.data.formats.steps import Step, explain, reports_no_convergence, sections
from minidp.data.frame import CONVERGED
from minidp.data.sources import File

_BANNERS = {"orca-output": "* O   R   C   A *", "aims-output": "Invoking FHI-aims"}
_BANNERS |= {"castep-castep": "CCC   AA    SSS  TTTTT"}


def read_with_ase(file: File, **options: Any) -> Iterator[Atoms]:
    yield from iread(file.path.absolute(), ":", file.form, do_not_split_by_at_sign=True, **options)


def read_database(file: File) -> Iterator[Atoms]:
    path = file.path.absolute()
    if file.form == "db":  # ASE would add its tables to another program's database
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as tables:
            tables.execute("SELECT id FROM systems LIMIT 1")
    if file.form != "aselmdb":
        yield from _rows(connect(path, file.form, use_lock_file=False, serial=True))
        return
    if not find_spec("ase_db_backends"):
        raise InputError(f"{file.path}: ASE's LMDB needs a package: pip install ase-db-backends")
    require_whole_lmdb(file.path)
    with closing(connect(path, file.form, use_lock_file=False, readonly=True)) as database:
        yield from _rows(database)


def _rows(database: Any) -> Iterator[Atoms]:
    about = database.metadata  # where SchNetPack declares its units
    units = about.get("_property_unit_dict", {}) | {"length": about.get("_distance_unit")}
    for row in database.select():
        atoms = row.toatoms()
        atoms.info = {f"{key}_unit": unit for key, unit in units.items() if unit}
        atoms.info |= {**row.key_value_pairs, **row.data}  # ASE's own reader drops these labels
        yield atoms


def converted(atoms: Atoms, energy: str, length: str, forces: str | None = None) -> Atoms:
    sizes = {"energy": ENERGIES[energy], "forces": FORCES[forces or f"{energy}/{length}"]}
    atoms.positions *= LENGTHS[length]
    atoms.cell *= LENGTHS[length]
    atoms.calc.results = {k: v * sizes[k] for k, v in atoms.calc.results.items() if k in sizes}
    return atoms


def read_qbox(file: File) -> Iterator[Atoms]:
    """ASE leaves it in atomic units. Its stress has the ions' motion in it, so is no label."""
    return (converted(atoms, "Hartree", "Bohr") for atoms in read_with_ase(file))


def _jobs(file: File) -> Iterator[tuple[Iterable[str], Iterable[Atoms]]]:
    """Each job's lines and steps. Of several in one file, ASE would read one, or mix them."""
    banner = _BANNERS.get(file.form, "")
    if not banner or not any(banner in line for line in read_lines(file.path)):
        yield read_lines(file.path), read_with_ase(file)
        return
    for lines in map(list, sections(read_lines(file.path), lambda line: banner in line)):
        if banner in lines[0]:
            text = io.StringIO("".join(lines))
            text.name = file.path.name  # for ASE's messages
            yield lines, ioformats[file.form].read(text, slice(None))


def read_jobs(file: File) -> Iterator[Step]:
    for lines, steps in _jobs(file):
        doubtful = reports_no_convergence(lines)
        try:
            for atoms in steps:
                if doubtful:  # which step it was is not known
                    atoms.info[CONVERGED] = False
                yield atoms
        except Exception as error:  # which must not cost the jobs after it
            yield f"the job may have failed, and cannot be read as {file.form} ({explain(error)})."
