"""Gaussian's logs. ASE parses each step, and would pair forces with positions in other axes."""

import io
import re
from collections.abc import Iterator

from ase.io import read

from minidp.core.text import read_lines
from minidp.data.formats.steps import STOPPED, Step, attempt, sections
from minidp.data.frame import CONVERGED
from minidp.data.sources import File

_ORIENTATION = re.compile(r" +(Input|Z-Matrix|Standard) orientation:")
_ENERGY = re.compile(r"^ *(?:SCF Done:|Energy=|Recovered energy=)", re.MULTILINE)
_STATE = re.compile(r"Charge = *(-?\d+) Multiplicity = *(\d+) *$", re.MULTILINE)
_OTHER_ENERGY = re.compile(
    r"ONIOM: extrapolated|Counterpoise.? corrected|Total Energy, E\((TD|CIS)"
)


def _step(text: str, state: dict[str, int]) -> Step:
    if text.lstrip().startswith("Standard") and "Forces (Hartrees/Bohr)" in text:
        return (
            "the forces are in the input's axes, and the positions only in the standard "
            "orientation. Run Gaussian with NoSymm or Geom=PrintInputOrient."
        )
    if _OTHER_ENERGY.search(text):
        return "an ONIOM, counterpoise or excited-state energy is not read. Write it as extxyz."
    atoms = read(io.StringIO(text), 0, "gaussian-out")
    assert not isinstance(atoms, list)
    atoms.info |= state
    if "Convergence criterion not met" in _ENERGY.split(text)[-2]:  # a later SCF may cure it
        atoms.info[CONVERGED] = False
    return atoms


def read_gaussian(file: File) -> Iterator[Step]:
    before, text, state = "", "", dict[str, int]()
    for section in sections(read_lines(file.path), _ORIENTATION.match):
        text = "".join(section)
        kind = match[1] if (match := _ORIENTATION.match(text)) else None
        if kind == "Standard":  # of the geometry that was just printed, if one was
            text = before + text
        computed = kind and _ENERGY.search(text)
        # A file that ends in the table of forces has too few of them.
        cut = re.search(r"Forces \(Hartrees/Bohr\)\n.*\n.*\n(?: +\d.*\n)*(?: +\d.*| *)\Z", text)
        if computed and not cut:
            yield attempt(_step, text, state)
        waiting = kind in ("Input", "Z-Matrix") and not computed and "termination" not in text
        before = text if waiting else ""
        if states := _STATE.findall(text):
            state = {"charge": int(states[-1][0]), "spin": int(states[-1][1])}
    if "Normal termination" not in text[-1000:]:
        yield STOPPED
