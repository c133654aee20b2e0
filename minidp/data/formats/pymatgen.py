"""JSON that holds pymatgen's structures with their labels, as mlearn, MPtrj and MatPES publish."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from minidp.config import Source
from minidp.core.elements import from_kinds
from minidp.core.errors import StructureError
from minidp.core.structure import frame_name
from minidp.core.text import BOM, open_text
from minidp.core.units import STRESSES
from minidp.data.frame import WHERE, Entry
from minidp.data.sources import File

_CHUNK = 1 << 20  # characters
_COLLECTION = re.compile(r'\s*(\[|\{(?=\s*"(mp|mvc)-))')  # a list, or MPtrj's table of materials
_START = re.compile(r"[^\s,:]")  # of the next key or value
# A key of each published set. All three have VASP's stress: in kbar, and positive in compression.
_PUBLISHED = {"virial_stress", "uncorrected_total_energy", "matpes_id"}
_USUAL = {"virial_stress": "stress", "uncorrected_total_energy": "energy", "group": "config_type"}


def _values(path: Path) -> Iterator[Any]:
    """A collection's items, or those of JSON Lines, one at a time: MPtrj is one file of 12 GB."""
    decode = json.JSONDecoder().raw_decode
    with open_text(path) as file:
        text = file.read(_CHUNK).lstrip(BOM)
        opened = _COLLECTION.match(text)
        place = opened.end() if opened else 0
        while True:
            start = _START.search(text, place)
            try:
                value, place = decode(text, start.start() if start else place)
            except json.JSONDecodeError as error:
                if more := file.read(max(_CHUNK, len(text) - place)):
                    text, place = text[place:] + more, 0
                elif text[place:].strip() in (("]", "}") if opened else ("",)):
                    return
                else:
                    raise ValueError(f"the JSON is cut off or damaged ({error.msg})") from error
            else:
                yield value


def _records(value: Any) -> Iterator[dict[str, Any]]:
    """Each structure, at any depth, with the keys beside it."""
    if isinstance(value, dict):
        if "sites" in value:
            value = {"structure": value}
        if "molecule" in value and "structure" not in value:
            value["structure"] = value.pop("molecule")
        if isinstance(value.get("structure"), dict):
            yield value
            return
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _records(item)


def _atoms(given: dict[str, Any]) -> Atoms:
    species = [site["species"] for site in given["sites"]]
    if any(len(own) != 1 or own[0].get("occu", 1) != 1 for own in species):
        raise ValueError("a site is partly occupied")
    atoms = Atoms(from_kinds([own[0]["element"] for own in species]))
    if lattice := given.get("lattice"):
        atoms.cell, atoms.pbc = lattice["matrix"], lattice.get("pbc", True)
        atoms.set_scaled_positions([site["abc"] for site in given["sites"]])
    else:
        atoms.positions = [site["xyz"] for site in given["sites"]]
    return atoms


def _entry(record: dict[str, Any], source: Source, name: str, index: int) -> Entry:
    given = record.pop("structure")
    record |= record.pop("outputs", None) or {}
    record = {k: v for k, v in record.items() if v is not None and not isinstance(v, dict)}
    usual = {key: name for key, name in _USUAL.items() if key != source.energy_key}
    found = {usual.get(key, key): value for key, value in record.items()}
    if "stress" in found:
        if _PUBLISHED & record.keys() and not (source.stress_unit or source.stress_sign):
            found["stress"] = -STRESSES["kbar"] * np.array(found["stress"], float)
        elif not (source.stress_unit and source.stress_sign):
            raise StructureError(
                frame_name(name, index),
                "the file does not say how its stress is given. Set stress_unit and stress_sign "
                f"{WHERE}: kbar and -1 for VASP's own, or eV/Angstrom^3 and 1 for ASE's.",
            )
        if "virial_stress" in record and np.shape(found["stress"]) == (6,):
            found["stress"] = np.take(found["stress"], [0, 1, 2, 4, 5, 3])  # from xy yz xz
    atoms = _atoms(given)
    state = {"charge": given.get("charge"), "spin": given.get("spin_multiplicity")}
    atoms.info = {key: value for key, value in state.items() if value} | found
    return Entry.from_atoms(atoms, name, index, known_units=False)


def read_pymatgen(file: File) -> Iterator[Entry]:
    records = (record for value in _values(file.path) for record in _records(value))
    for index, record in enumerate(records):
        yield _entry(record, file.source, str(file.path), index)
