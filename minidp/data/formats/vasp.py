"""VASP's OUTCAR and vasprun.xml. ASE parses each step; here the jobs and the steps are found."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice, takewhile
from typing import Any
from xml.etree import ElementTree

import numpy as np
from ase import Atoms
from ase.io.vasp import atoms_from_step
from ase.io.vasp_parsers import vasp_outcar_parsers as parsers

from minidp.core.elements import from_kinds
from minidp.core.text import read_lines
from minidp.data.formats.steps import STOPPED, Step, attempt, sections
from minidp.data.frame import CONVERGED
from minidp.data.sources import File

_DEFAULTS = {"NELM": np.inf, "EDIFF": 1e-4, "ICHARG": 0.0, "ISIF": 2.0, "PSTRESS": 0.0}
_NUMBER = r"([-+]?\d*\.?\d+(?:[Ee][-+]?\d+)?)"
_BANNER = re.compile(r" vasp\.(\d+)\.")
_NOT_DFT = "the step is its machine-learned force field's, not DFT."
_NO_FORCES = "VASP printed no forces for the step, as with NWRITE=0."
_CLIPPED = {"X": "Xe", "r": "Zr"}  # as some versions write them


def _converged(settings: Mapping[str, float], iterations: int, last_change: float) -> bool:
    if settings["ICHARG"] >= 10:  # a fixed density, as for a band structure
        return False
    return iterations < settings["NELM"] or abs(last_change) < settings["EDIFF"]


def _last(pattern: str, text: str, default: float) -> float:
    return float([default, *re.findall(pattern, text)][-1])


def _outcar_header(lines: list[str]) -> dict[str, Any]:
    kept = [line for line in lines if line.lstrip().startswith(("POTCAR:", "ions per type"))]
    species = parsers.OutcarHeaderParser([parsers.SpeciesTypes(), parsers.IonsPerSpecies()])
    text = "".join(takewhile(lambda line: "- Iteration" not in line, lines))
    # The last of each, since VASP first repeats the INCAR with its comments.
    settings = {k: _last(rf"\b{k} *= *{_NUMBER}", text, v) for k, v in _DEFAULTS.items()}
    return species.build(kept) | settings | {"version": _last(_BANNER.pattern, text, 0)}


def _outcar_step(lines: list[str], header: dict[str, Any]) -> Step:
    if "TOTAL-FORCE" not in (text := "".join(lines)):
        return _NO_FORCES
    wanted = [parsers.Cell(), parsers.PositionsAndForces(), parsers.Stress(), parsers.Energy()]
    atoms = parsers.OutcarChunkParser(header, wanted).build(lines)
    # Before version 6, VASP says that EDIFF is reached whenever it stops.
    reached = header["version"] >= 6 and "EDIFF is reached" in text
    change = _last(rf"energy-change \(2\. order\) *: *{_NUMBER}", text, 0 if reached else np.inf)
    iterations = int(_last(r"Iteration *[\d*]+\( *(\d+)\)", text, 0))
    aborted = re.search("aborting loop (?!because EDIFF is reached)", text)
    if aborted or not _converged(header, iterations, change):
        atoms.info[CONVERGED] = False
    return atoms


def _outcar_job(lines: Iterator[str]) -> Iterator[Step]:
    step, cell, header = list[str](), list[str](), dict[str, Any]()
    for line in lines:
        step.append(line)
        if "FREE ENERGIE OF THE ION-ELECTRON SYSTEM" not in line:
            continue
        step += (energies := list(islice(lines, 4)))
        if len(energies) < 4 or not energies[-1].endswith("\n"):
            break
        header = header or _outcar_header(step)
        if starts := [i for i, text in enumerate(step) if "direct lattice vectors" in text]:
            cell = step[starts[-1] : starts[-1] + 4]
        elif header["ISIF"] < 3:  # a cell that cannot change is not always printed again
            step = cell + step
        yield attempt(_outcar_step, step, header) if line.split()[0] == "FREE" else _NOT_DFT
        step = []
    begun = header or any(_BANNER.match(line) or "POTCAR:" in line for line in step)
    if begun and not any("General timing" in line for line in step):
        yield STOPPED


def read_outcar(file: File) -> Iterator[Step]:
    counted = False  # whether this job has listed its atoms

    def starts_job(line: str) -> bool:
        nonlocal counted
        new = bool(_BANNER.match(line)) or (counted and line.startswith(" POTCAR:"))
        counted = (counted and not new) or "ions per type" in line
        return new

    for job in sections(read_lines(file.path), starts_job):
        yield from _outcar_job(job)


def _xml_step(text: str, header: str) -> Step:
    step = ElementTree.fromstring(text)
    if step.find("scstep") is None:
        return _NOT_DFT
    if step.find('varray[@name="forces"]') is None:
        return _NO_FORCES
    listed = ElementTree.fromstring(re.findall("(?s)<atominfo>.*</atominfo>", header)[0])
    symbols = [str(row[0].text).strip() for row in listed.findall("array[@name='atoms']/set/rc")]
    atoms = Atoms(from_kinds([_CLIPPED.get(symbol, symbol) for symbol in symbols]), pbc=True)
    for name in ("positions", "forces"):  # ASE would fill in zeros
        if len(step.findall(f'.//varray[@name="{name}"]')[0]) != len(atoms):
            raise ValueError(f"its {name} are not of {len(atoms)} atoms")
    # The first of each: the response functions have a NELM of their own.
    used = header.rpartition("<parameters>")[2]
    settings = {
        key: float([*re.findall(rf'name="{key}"> *{_NUMBER}', used), default][0])
        for key, default in _DEFAULTS.items()
    }
    atoms = atoms_from_step(step, np.empty(0), [], {"pstress": settings["PSTRESS"]}, atoms)
    cycle = [s for s in takewhile(lambda s: s.tag != "structure", step) if s.tag == "scstep"]
    energies = [float(s.findtext('energy/i[@name="e_fr_energy"]', "nan")) for s in cycle[-2:]]
    change = energies[1] - energies[0] if len(energies) == 2 else np.inf
    if not _converged(settings, len(cycle), change):
        atoms.info[CONVERGED] = False
    return atoms


def _xml_job(parts: Iterator[str]) -> Iterator[Step]:
    header = rest = ""
    for section in sections(parts, lambda part: part.startswith("<calculation>")):
        step, end, rest = "".join(section).partition("</calculation>")
        if not step.startswith("<calculation>"):
            header = rest = step
        elif end:
            yield attempt(_xml_step, step + end, header)
        yield from [_NOT_DFT] * rest.count('<varray name="forces"')  # they lie between the others
    if "<modeling>" in header and "</modeling>" not in rest:
        yield STOPPED


def read_vasprun(file: File) -> Iterator[Step]:
    tags = re.compile("(?=<calculation>|<modeling>)")
    parts = (part for line in read_lines(file.path) for part in tags.split(line))
    for job in sections(parts, lambda part: part.startswith("<modeling>")):
        yield from _xml_job(job)
