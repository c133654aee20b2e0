"""The table of targets: every label that a model can learn.

An entry gives a label its config keys (`NAME_key`, `NAME_unit`, `NAME_weight`), its reading,
caching and batching, its term in the loss, and its place in the metrics and the report.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from minidp.core.structure import Structure
from minidp.core.units import DIPOLES, ENERGIES, FORCES, STRESSES

SHEARS = ("yz", "xz", "xy")  # in Voigt order
NO_PERIODIC_DIPOLE = (
    "a periodic cell has no one dipole, since it changes with where the cell is cut. "
    "For a whole molecule in a box, set pbc to false."
)


def voigt_places(shears: str) -> list[int]:
    """Where each Voigt component is, among six whose last three are in the order `shears`."""
    return [0, 1, 2, *(3 + shears.split().index(shear) for shear in SHEARS)]


@dataclass(frozen=True)
class Target:
    output: str  # the field of the potential's `Output` that predicts it
    keys: str  # a pattern for its usual keys in a file
    units: Mapping[str, float]  # that a file may have, with their sizes in ASE's
    shown: tuple[str, float]  # the unit of its errors for people, and that unit's size
    weight: float  # in the loss, by default
    weighs: str  # what that weight multiplies, for the docs
    unit_help: str
    rank: int = 0  # a number, a vector, or a symmetric matrix that frames hold in Voigt order
    per_atom: bool = False  # or one for the frame
    optional: bool = False  # learnt where the data has it, and required only if given a weight
    periodic: bool = False  # it means nothing without a periodic cell
    extra: bool = False  # it has its own read-out, and is mentioned only where the data has it
    # Errors are for the output over this. An `extensive` label is divided by it too.
    divisor: Callable[[Structure], float] | None = None
    extensive: bool = False
    rounding: float = 1e-4  # of the corner that an error's length has at zero

    def rows(self, structure: Structure) -> int:
        return len(structure) if self.per_atom else 1

    def shape(self, structure: Structure) -> tuple[int, ...]:
        """Of a frame's label."""
        components = [(), (3,), (6,)][self.rank]
        return (len(structure), *components) if self.per_atom else components


TARGETS = {
    "energy": Target(
        output="energy",
        keys="energy|free_energy",
        units=ENERGIES,
        shown=("meV/atom", 1e-3),
        weight=3.0,
        weighs="the mean energy error, in eV/atom, at the end of the run",
        unit_help="Of energies and virials: `eV` (default), `meV`, `Hartree`, `Rydberg`, "
        "`kcal/mol`, `kJ/mol`.",
        divisor=len,
        extensive=True,
        rounding=3e-3,  # one energy is a whole step's: frames that are right should not push
    ),
    "forces": Target(
        output="forces",
        keys="forces?",
        units=FORCES,
        shown=("meV/Å", 1e-3),
        weight=1.0,
        weighs="the mean length of the force error, in eV/Å",
        unit_help="Such as `Hartree/Bohr`. Required once energies or lengths are not in eV and Å.",
        rank=1,
        per_atom=True,
    ),
    "stress": Target(
        output="strain_gradient",
        keys="stress|virials?",
        units=STRESSES,
        shown=("GPa", STRESSES["GPa"]),
        weight=3.0,
        weighs="the mean norm of the stress error, in eV/Å³",
        unit_help="`GPa`, `kbar`, `bar`, or such as `Hartree/Bohr^3`. Required in the same case.",
        rank=2,
        optional=True,
        periodic=True,
        divisor=lambda structure: structure.volume,
    ),
    "dipole": Target(
        output="dipole",
        keys="dipoles?|dipole_moment",
        units=DIPOLES,
        shown=("e·Å", 1.0),
        weight=1.0,
        weighs="the mean length of the dipole error, in e·Å",
        unit_help="`e*Angstrom` (default), `Debye`, `e*Bohr`. Required in the same case.",
        rank=1,
        optional=True,
        extra=True,
    ),
}
