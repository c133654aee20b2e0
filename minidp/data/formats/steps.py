"""What the readers of programs' text outputs share: lines, sections, and numbering the steps."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from ase import Atoms

from minidp.core.text import BOM, open_text
from minidp.data.frame import Entry, LeftOut

Step = Atoms | str  # or why it cannot be used
STOPPED = "the job stopped or the file is cut off here."
# What codes print about an SCF that failed, for those whose steps are not told apart here.
_UNCONVERGED = re.compile(
    "|".join(
        [
            "was not enough SCF cycles to converge",  # ABINIT
            "convergence has NOT been achieved|SCF IS NOT CONVERGED",  # ABACUS
            "has not reached the groundstate",  # CASTEP
            "SCF run NOT converged",  # CP2K
            "SCC is NOT converged",  # DFTB+
            "SCF cycle not converged|SELF-CONSISTENCY CYCLE DID NOT CONVERGE",  # FHI-aims
            "SCF IS UNCONVERGED",  # GAMESS
            "^Did not converge!",  # GPAW
            "Calculation failed to converge",  # NWChem
            "SCF NOT CONVERGED|Wavefunction not fully converged",  # ORCA
            "SCF_NOT_CONV",  # SIESTA
        ]
    ),
    re.IGNORECASE,
)


def read_lines(path: Path) -> Iterator[str]:
    with suppress(EOFError), open_text(path) as file:  # a compressed file is cut off like any
        yield from (line.lstrip(BOM) for line in file)


def sections(lines: Iterable[str], starts: Callable[[str], Any]) -> Iterator[Iterator[str]]:
    """Split before each line that `starts` one. A section must be used before the next is taken."""
    count = 0

    def number(line: str) -> int:
        nonlocal count
        count += bool(starts(line))
        return count

    return (section for _, section in groupby(lines, number))


def reports_no_convergence(lines: Iterable[str]) -> bool:
    likely = (line for line in lines if "conv" in line.lower() or "groundstate" in line)
    return any(map(_UNCONVERGED.search, likely))


def explain(error: Exception) -> str:
    return str(error)[:200].rstrip(".") or repr(error)


def attempt(parse: Callable[..., Step], *arguments: Any) -> Step:
    """So that one step with stars for a number does not cost the others."""
    try:
        return parse(*arguments)
    except Exception as error:  # each of ASE's parsers fails in its own ways
        return f"the step cannot be read ({explain(error)})."


def numbered(path: Path, form: str, steps: Iterable[Step]) -> Iterator[Entry | LeftOut]:
    """Steps in ASE's units, as frames. Those left out keep their numbers."""
    count = 0
    try:
        for step in steps:
            if isinstance(step, str):
                yield LeftOut(count, step)
            else:
                yield Entry.from_atoms(step, str(path), count, known_units=True)
            count += 1
    except Exception as error:
        yield LeftOut(count, f"from here on, it cannot be read as {form} ({explain(error)}).")
    else:
        if not count:
            yield LeftOut(0, f"as {form}, it has no step with results.")
