"""What the readers of text outputs share: sections, and the steps that failed."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

from ase import Atoms

Step = Atoms | str  # or why it cannot be used
STOPPED = "the job stopped or the file is cut off here."
# What codes print about an SCF that failed, for those whose steps are not told apart here.
_UNCONVERGED = re.compile(
    "was not enough SCF cycles to converge"  # ABINIT
    "|convergence has NOT been achieved|SCF IS NOT CONVERGED"  # ABACUS
    "|has not reached the groundstate"  # CASTEP
    "|SCF run NOT converged"  # CP2K
    "|SCC is NOT converged"  # DFTB+
    "|SCF cycle not converged|SELF-CONSISTENCY CYCLE DID NOT CONVERGE"  # FHI-aims
    "|SCF IS UNCONVERGED"  # GAMESS
    "|^Did not converge!"  # GPAW
    "|Calculation failed to converge"  # NWChem
    "|SCF NOT CONVERGED|Wavefunction not fully converged"  # ORCA
    "|SCF_NOT_CONV",  # SIESTA
    re.IGNORECASE,
)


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
    text = f"it has no {error}" if isinstance(error, KeyError) else str(error)
    return text[:200].rstrip(".") or repr(error)


def attempt(parse: Callable[..., Step], *arguments: Any) -> Step:
    """So that one step with stars for a number does not cost the others."""
    try:
        return parse(*arguments)
    except Exception as error:  # each of ASE's parsers fails in its own ways
        return f"the step cannot be read ({explain(error)})."
