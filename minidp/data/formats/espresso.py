"""Quantum ESPRESSO's pw.x. ASE parses the geometries.

Its whole reader takes a step's first energy, which for a hybrid is not the functional's, and
fails on bands and dipoles that no label needs.
"""

import re
from collections.abc import Iterator

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io.espresso import get_atomic_positions, get_cell_parameters, parse_pwo_start, units

from minidp.core.text import read_lines
from minidp.data.formats.steps import STOPPED, Step, attempt, sections
from minidp.data.frame import CONVERGED
from minidp.data.sources import File

_NUMBER = r" *(-?\d+\.\d+|NaN)"
_ENERGY = re.compile(rf"^(!*) +total energy +={_NUMBER} Ry", re.MULTILINE)
_FORCE = re.compile(rf"atom +\d+ type +\d+ +force ={_NUMBER * 3} *\n")
_STRESS = re.compile(r"total +stress.*\n" + rf"{_NUMBER * 3}.*\n" * 3)
_UNFINISHED = re.compile("convergence NOT achieved|EXX: now go back")


def _converged(energy: re.Match[str], after: str, header: str) -> bool:
    if not energy[1] or _UNFINISHED.search(after):
        return False
    # With scf_must_converge=.false. only the accuracy tells. Hybrids may move the threshold.
    accuracy = re.search(r"estimated scf accuracy +< +([\d.E+-]+)", after)
    threshold = re.search(r"^ +(?:scf )?convergence threshold += +([\d.E+-]+)", header, re.M)
    if energy[1] == "!!" or not (accuracy and threshold):
        return True
    return float(accuracy[1]) <= 2 * float(threshold[1])


def _geometry(header: str, cell: list[str], lines: list[str]) -> Atoms:
    start = parse_pwo_start(header.replace("a_0 units", "alat units").splitlines())  # version 4
    atoms: Atoms = start["atoms"]
    if cell:
        atoms.cell = get_cell_parameters(cell[:4])[0]
    if lines[0].startswith("ATOMIC_POSITIONS"):
        rows = get_atomic_positions(lines[: len(atoms) + 1], len(atoms), atoms.cell, start["alat"])
        atoms.positions = [row[1] for row in rows]
    return atoms


def _step(header: str, cell: list[str], lines: list[str]) -> Step:
    text, atoms = "".join(lines), _geometry(header, cell, lines)
    energy = list(_ENERGY.finditer(text))[-1]
    after, results = text[energy.end() :], {"free_energy": float(energy[2]) * units["Ry"]}
    if "Forces acting on atoms" in after:  # each term's share may follow
        rows = _FORCE.findall(after.partition("Forces acting on atoms")[2].split("contrib")[0])
        forces = np.array(rows[: len(atoms)], float).reshape(len(atoms), 3)
        results["forces"] = forces * units["Ry"] / units["Bohr"]
    if stress := _STRESS.search(after):  # positive in compression
        voigt = np.array(stress.groups(), float)[[0, 4, 8, 5, 2, 1]]
        results["stress"] = voigt * (-units["Ry"] / units["Bohr"] ** 3)
    atoms.calc = SinglePointCalculator(atoms, energy=results["free_energy"], **results)
    if not _converged(energy, after, header):
        atoms.info[CONVERGED] = False
    return atoms


def _whole(step: Step, text: str) -> bool:
    """Of a stopped job's last step. Without forces, its energy may not be the last either."""
    results = {} if isinstance(step, str) else step.calc.results
    return "forces" in results and ("stress" in results or "total   stress" not in text)


def _job(lines: Iterator[str]) -> Iterator[Step]:
    header, text, cell = "", "", list[str]()
    last: Step | None = None  # held back until it is known not to be cut off
    summed_up = False  # a geometry before the summary is in the summary too

    def starts_geometry(line: str) -> bool:
        nonlocal summed_up
        summed_up = summed_up or "site n." in line
        return summed_up and line.startswith(("ATOMIC_POSITIONS", "CELL_PARAMETERS"))

    for part in sections(lines, starts_geometry):
        if last is not None:
            yield last
        section = list(part)
        text, last = "".join(section), None
        header = header or text.partition("Self-consistent Calculation")[0]
        if text.startswith("CELL_PARAMETERS"):
            cell = section
        elif _ENERGY.search(text):
            last = attempt(_step, header, cell, section)
    finished = re.search(r"JOB DONE|\n +PWSCF +:.*CPU", text)  # old versions end with the timing
    if last is not None and (finished or _whole(last, text)):
        yield last
    if "Program PWSCF" in header and not finished:
        yield STOPPED


def read_espresso(file: File) -> Iterator[Step]:
    for job in sections(read_lines(file.path), lambda line: "Program PWSCF" in line):
        yield from _job(job)
