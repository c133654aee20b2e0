"""The outputs of VASP, pw.x and Gaussian. The jobs and the steps are found here, and ASE parses
as much of each step as it gets right."""

import io
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice, pairwise, takewhile
from typing import Any
from xml.etree import ElementTree

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io.espresso import get_atomic_positions, get_cell_parameters, parse_pwo_start, units
from ase.io.gaussian import read_gaussian_out
from ase.io.vasp import atoms_from_step
from ase.io.vasp_parsers import vasp_outcar_parsers as parsers

from minidp.core.elements import from_kinds
from minidp.core.text import read_lines
from minidp.data.formats.steps import STOPPED, Step, attempt, sections
from minidp.data.frame import CONVERGED
from minidp.data.sources import File

# VASP: OUTCAR and vasprun.xml.
_VASP_DEFAULTS = {"NELM": np.inf, "EDIFF": 1e-4, "ICHARG": 0.0, "ISIF": 2.0, "PSTRESS": 0.0}
_NUMBER = r"([-+]?\d*\.?\d+(?:[Ee][-+]?\d+)?)"
_BANNER = re.compile(r" vasp\.(\d+)\.")
_NOT_DFT = "the step is its machine-learned force field's, not DFT."
_NO_FORCES = "VASP printed no forces for the step, as with NWRITE=0."
# A second column, in builds that print each energy with and without dispersion.
_WITHOUT_VDW = re.compile(r"(eV +)?w/o vdW *= *\S+")
_CLIPPED = {"X": "Xe", "r": "Zr"}  # as some versions write them


def _vasp_checked(
    atoms: Atoms, settings: Mapping[str, float], iterations: int, last_change: float
) -> Atoms:
    if settings["ISIF"] == 1:  # only the trace is computed
        atoms.calc.results.pop("stress", None)
    converged = iterations < settings["NELM"] or abs(last_change) < settings["EDIFF"]
    if not converged or settings["ICHARG"] >= 10:  # a fixed density, as for a band structure
        atoms.info[CONVERGED] = False
    return atoms


def _last(pattern: str, text: str, default: float) -> float:
    return float([default, *re.findall(pattern, text)][-1])


def _outcar_header(lines: list[str]) -> dict[str, Any]:
    kept = [line for line in lines if line.lstrip().startswith(("POTCAR:", "ions per type"))]
    species = parsers.OutcarHeaderParser([parsers.SpeciesTypes(), parsers.IonsPerSpecies()])
    text = "".join(takewhile(lambda line: "- Iteration" not in line, lines))
    # The last of each, since VASP first repeats the INCAR with its comments.
    settings = {k: _last(rf"\b{k} *= *{_NUMBER}", text, v) for k, v in _VASP_DEFAULTS.items()}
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
    if re.search("aborting loop (?!because EDIFF is reached)", text):
        atoms.info[CONVERGED] = False
    return _vasp_checked(atoms, header, iterations, change)


def _outcar_job(lines: Iterator[str]) -> Iterator[Step]:
    step, cell, header = list[str](), list[str](), dict[str, Any]()
    for line in lines:
        step.append(line)
        if "FREE ENERGIE OF THE ION-ELECTRON SYSTEM" not in line:
            continue
        step += (energies := [_WITHOUT_VDW.sub("", text) for text in islice(lines, 4)])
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
        for key, default in _VASP_DEFAULTS.items()
    }
    atoms = atoms_from_step(step, np.empty(0), [], {"pstress": settings["PSTRESS"]}, atoms)
    cycle = [s for s in takewhile(lambda s: s.tag != "structure", step) if s.tag == "scstep"]
    energies = [float(s.findtext('energy/i[@name="e_fr_energy"]', "nan")) for s in cycle[-2:]]
    change = energies[1] - energies[0] if len(energies) == 2 else np.inf
    return _vasp_checked(atoms, settings, len(cycle), change)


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


# Quantum ESPRESSO's pw.x. ASE's whole reader takes a step's first energy, which for a hybrid is
# not the functional's, and fails on bands and dipoles that no label needs.
_FIXED = r" *(-?\d+\.\d+|NaN)"
_PW_ENERGY = re.compile(rf"^(!*) +total energy +={_FIXED} Ry", re.MULTILINE)
_FORCE = re.compile(rf"atom +\d+ type +\d+ +force ={_FIXED * 3} *\n")
_STRESS = re.compile(r"total +stress.*\n" + rf"{_FIXED * 3}.*\n" * 3)
_FINISHED = re.compile(r"JOB DONE|\n +PWSCF +:.*CPU")  # old versions end with the timing
_UNFINISHED = re.compile("convergence NOT achieved|EXX: now go back")


def _pw_converged(energy: re.Match[str], after: str, header: str) -> bool:
    if not energy[1] or _UNFINISHED.search(after):
        return False
    # With scf_must_converge=.false. only the accuracy tells. Hybrids may move the threshold.
    accuracy = re.search(r"estimated scf accuracy +< +([\d.E+-]+)", after)
    threshold = re.search(r"^ +(?:scf )?convergence threshold += +([\d.E+-]+)", header, re.M)
    if energy[1] == "!!" or not (accuracy and threshold):
        return True
    return float(accuracy[1]) <= 2 * float(threshold[1])


def _pw_geometry(header: str, cell: list[str], lines: list[str]) -> Atoms:
    start = parse_pwo_start(header.replace("a_0 units", "alat units").splitlines())  # version 4
    atoms: Atoms = start["atoms"]
    if cell:
        atoms.cell = get_cell_parameters(cell[:4])[0]
    if lines[0].startswith("ATOMIC_POSITIONS"):
        rows = get_atomic_positions(lines[: len(atoms) + 1], len(atoms), atoms.cell, start["alat"])
        atoms.positions = [row[1] for row in rows]
    return atoms


def _pw_step(header: str, cell: list[str], lines: list[str]) -> Step:
    text, atoms = "".join(lines), _pw_geometry(header, cell, lines)
    energy = list(_PW_ENERGY.finditer(text))[-1]
    after, results = text[energy.end() :], {"free_energy": float(energy[2]) * units["Ry"]}
    if "Forces acting on atoms" in after:  # each term's share may follow
        rows = _FORCE.findall(after.partition("Forces acting on atoms")[2].split("contrib")[0])
        forces = np.array(rows[: len(atoms)], float).reshape(len(atoms), 3)
        results["forces"] = forces * units["Ry"] / units["Bohr"]
    if stress := _STRESS.search(after):  # positive in compression
        voigt = np.array(stress.groups(), float)[[0, 4, 8, 5, 2, 1]]
        results["stress"] = voigt * (-units["Ry"] / units["Bohr"] ** 3)
    atoms.calc = SinglePointCalculator(atoms, energy=results["free_energy"], **results)
    if not _pw_converged(energy, after, header):
        atoms.info[CONVERGED] = False
    return atoms


def _whole(step: Step, text: str) -> bool:
    """Of a stopped job's last step. Without forces, its energy may not be the last either."""
    results = {} if isinstance(step, str) else step.calc.results
    return "forces" in results and ("stress" in results or "total   stress" not in text)


def _pw_job(lines: Iterator[str]) -> Iterator[Step]:
    header, cell = "", list[str]()
    summed_up = False  # a geometry before the summary is in the summary too

    def starts_geometry(line: str) -> bool:
        nonlocal summed_up
        summed_up = summed_up or "site n." in line
        return summed_up and line.startswith(("ATOMIC_POSITIONS", "CELL_PARAMETERS"))

    parts = map(list, sections(lines, starts_geometry))
    for section, following in pairwise(chain(parts, [[]])):
        text = "".join(section)
        header = header or text.partition("Self-consistent Calculation")[0]
        stopped = not following and not _FINISHED.search(text)
        if text.startswith("CELL_PARAMETERS"):
            cell = section
        elif _PW_ENERGY.search(text):
            step = attempt(_pw_step, header, cell, section)
            if not stopped or _whole(step, text):
                yield step
        if stopped and "Program PWSCF" in header:
            yield STOPPED


def read_espresso(file: File) -> Iterator[Step]:
    for job in sections(read_lines(file.path), lambda line: "Program PWSCF" in line):
        yield from _pw_job(job)


# Gaussian. ASE would pair forces with positions in other axes.
_ORIENTATION = re.compile(r" +(Input|Z-Matrix|Standard) orientation:")
_SCF_ENERGY = re.compile(r"^ *(?:SCF Done:|Energy=|Recovered energy=)", re.MULTILINE)
_STATE = re.compile(r"Charge = *(-?\d+) Multiplicity = *(\d+) *$", re.MULTILINE)
_OTHER_ENERGY = re.compile(
    r"ONIOM: extrapolated|Counterpoise.? corrected|Total Energy, E\((TD|CIS)"
)


def _gaussian_step(text: str, state: dict[str, int]) -> Step:
    if text.lstrip().startswith("Standard") and "Forces (Hartrees/Bohr)" in text:
        return (
            "the forces are in the input's axes, and the positions only in the standard "
            "orientation. Run Gaussian with NoSymm or Geom=PrintInputOrient."
        )
    if _OTHER_ENERGY.search(text):
        return "an ONIOM, counterpoise or excited-state energy is not read. Write it as extxyz."
    atoms: Atoms = read_gaussian_out(io.StringIO(text), 0)
    atoms.info |= state
    if "Convergence criterion not met" in _SCF_ENERGY.split(text)[-2]:  # a later SCF may cure it
        atoms.info[CONVERGED] = False
    return atoms


def read_gaussian(file: File) -> Iterator[Step]:
    before, text, state = "", "", dict[str, int]()
    for section in sections(read_lines(file.path), _ORIENTATION.match):
        text = "".join(section)
        kind = match[1] if (match := _ORIENTATION.match(text)) else None
        if kind == "Standard":  # of the geometry that was just printed, if one was
            text = before + text
        computed = kind and _SCF_ENERGY.search(text)
        # A file that ends in the table of forces has too few of them.
        cut = re.search(r"Forces \(Hartrees/Bohr\)\n.*\n.*\n(?: +\d.*\n)*(?: +\d.*| *)\Z", text)
        if computed and not cut:
            yield attempt(_gaussian_step, text, state)
        waiting = kind in ("Input", "Z-Matrix") and not computed and "termination" not in text
        before = text if waiting else ""
        if states := _STATE.findall(text):
            state = {"charge": int(states[-1][0]), "spin": int(states[-1][1])}
    if "Normal termination" not in text[-1000:]:
        yield STOPPED
