"""Energy curves that need no labels: dimers, compression, and one atom pushed at a neighbour."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii

from minidp.core.errors import GeometryError, TooLargeError
from minidp.core.structure import Reach, Structure
from minidp.data.frame import listed
from minidp.evaluation.examples import example_structures, stand_ins
from minidp.evaluation.simulations import until
from minidp.graph import find_neighbors
from minidp.potential import Potential

MOST_DIMERS, MOST_STRUCTURES = 10, 10
SCALES = np.linspace(1.1, 0.5, 31)
RISES_BELOW = 0.9  # of an example's own size
TOLERANCE = 0.02  # eV for each atom: a smaller dip traps nothing at room temperature
PUSH_STEP, CLOSEST = 0.05, 0.5  # Å
PUSH_TOLERANCE = 0.5  # eV

Findings = dict[str, list[Any]]  # `problems` and `notes` in plain words, and the curves
Pair = tuple[str, str]


def _energies(potential: Potential, path: Iterable[Atoms], deadline: float) -> np.ndarray:
    """It ends early if time or memory does; or with a NaN, if the model overflows."""
    energies = []
    try:
        for atoms in until(deadline, path):
            energies.append(potential.predict(atoms).energy)
    except (GeometryError, TooLargeError) as error:
        if "overflows" in str(error):
            energies.append(math.nan)
    return np.array(energies)


def compressed_energies(
    potential: Potential, atoms: Atoms, deadline: float = math.inf
) -> tuple[np.ndarray, np.ndarray]:
    """The scales of all lengths, in steps of 2%, and the energy for each atom."""

    def scaled(scale: float) -> Atoms:
        moved = atoms.copy()
        moved.positions, moved.cell = scale * atoms.positions, scale * atoms.cell.array
        return moved

    energies = _energies(potential, map(scaled, SCALES), deadline) / len(atoms)
    return SCALES[: len(energies)], energies


def _closest_pairs(atoms: Atoms, cutoff: float) -> dict[Pair, tuple[int, np.ndarray]]:
    """For each kind of pair, an atom and the vector to its neighbour. No third atom lies between
    them, for the energy may truly fall once that is passed."""
    found = find_neighbors(Structure.from_atoms(atoms, "the structure"), Reach(cutoff))
    owners, lengths, symbols = found.owners, found.lengths, atoms.get_chemical_symbols()
    first_edges = np.cumsum(found.counts) - found.counts
    pairs: dict[Pair, tuple[int, np.ndarray]] = {}
    for edge in np.argsort(lengths, kind="stable"):
        owner, vector = int(owners[edge]), found.vectors[edge]
        if (kind := (symbols[owner], symbols[found.indices[edge]])) not in pairs:
            nearer = slice(first_edges[owner], edge)
            beyond = np.linalg.norm(found.vectors[nearer] - vector, axis=1)
            if not (np.maximum(lengths[nearer], beyond) < 0.9 * lengths[edge]).any():
                pairs[kind] = owner, vector
    return pairs


def pushed_energies(
    potential: Potential, atoms: Atoms, deadline: float = math.inf
) -> dict[Pair, tuple[np.ndarray, np.ndarray]]:
    """For each kind of neighbours, the distances and the energies as the first is pushed at the
    second, in a supercell two cutoffs wide. A kind that there was no time for has none."""
    spans = 2 * potential.cutoff * np.linalg.norm(atoms.cell.reciprocal(), axis=1)
    supercell = atoms * np.where(atoms.pbc, np.ceil(spans), 1).astype(int)

    def path(atom: int, shifts: np.ndarray) -> Iterator[Atoms]:
        for shift in shifts:
            moved = supercell.copy()
            moved.positions[atom] += shift
            yield moved

    curves = {}
    for kind, (atom, vector) in _closest_pairs(atoms, potential.cutoff).items():
        length = np.linalg.norm(vector)
        distances = np.append(np.arange(length, CLOSEST, -PUSH_STEP), CLOSEST)
        moves = path(atom, np.outer(1 - distances / length, vector))
        energies = _energies(potential, moves if time.monotonic() < deadline else [], deadline)
        curves[kind] = distances[: len(energies)], energies
    return curves


def _curve(
    name: str, sizes: np.ndarray, energies: np.ndarray, start: float, tolerance: float = TOLERANCE
) -> dict[str, Any]:
    """A hole is a fall in energy, anywhere inwards of `start`. The sizes shrink."""
    finite = np.isfinite(energies)
    sizes, energies = sizes[finite], energies[finite]
    inner = sizes <= start + 1e-9
    falls = np.maximum.accumulate(energies[inner]) - energies[inner]
    hole = None
    if falls.max(initial=0) > tolerance:
        hole = {"depth": float(falls.max()), "at": float(sizes[inner][falls.argmax()])}
    return {"name": name, "sizes": sizes.tolist(), "energies": energies.tolist(), "hole": hole}


def _inputs(potential: Potential) -> dict[str, Any]:
    """A charge, a spin and parameters that the model accepts, for a structure made here."""
    model, info = potential.architecture, dict[str, Any]()
    if states := [x for x in model.heads[potential.head_index].states or () if not x[2]]:
        info = {"charge": states[0][0], "spin": states[0][1]}
    elif model.charge_spin and not model.default_charge_spin:
        info = {"charge": (model.known_charges or [0])[0], "spin": (model.known_spins or [1])[0]}
    elif model.known_charges and not model.charge_spin:
        info = {"charge": model.known_charges[0]}
    if model.frame_parameters and not model.default_frame_parameters:
        info["fparam"] = potential.network.fitting.parameter_mean.tolist()
    return info


def _bond_and_contact(potential: Potential, pair: Sequence[str]) -> tuple[float, float]:
    """The covalent bond, and where the training data ends, in Å."""
    bond, contact = covalent_radii[[atomic_numbers[symbol] for symbol in pair]].sum(), 0.0
    if repulsion := potential.network.repulsion:
        contact = float(repulsion.contact_distances[tuple(map(potential.elements.index, pair))])
    return bond, contact or RISES_BELOW * bond


def _try_dimer(potential: Potential, pair: Pair, info: Any, found: Findings) -> None:
    """In Å, and in eV for each atom from the energy at the cutoff."""
    bond, contact = _bond_and_contact(potential, pair)
    start = RISES_BELOW * contact  # real dimers, such as N₂ and Mo₂, are about that short
    sizes = np.geomspace(potential.cutoff, min(bond / 2, 0.8 * start), 60)
    dimers = (Atoms(pair, [(0, 0, 0), (r, 0, 0)], info=info) for r in sizes)
    results = potential.guessing().predict(dimers)
    energies = np.array([result.energy - results[0].energy for result in results]) / 2
    curve = _curve("–".join(pair), sizes, energies, start)
    found["dimers"].append(curve)
    if hole := curve["hole"]:
        found["problems"].append(
            f"The {curve['name']} dimer has a hole: its energy falls by "
            f"{2 * hole['depth']:.3g} eV on the way in to {hole['at']:.2f} Å."
        )


def _try_compression(potential: Potential, atoms: Atoms, deadline: float, found: Findings) -> None:
    """In eV for each atom, from the least near the structure's own size."""
    name = atoms.get_chemical_formula()
    sizes, energies = compressed_energies(potential, atoms, deadline)
    zero = min(energies[sizes >= RISES_BELOW], default=0)
    curve = _curve(name, sizes, energies - zero, RISES_BELOW)
    found["compression"].append(curve)
    if hole := curve["hole"]:
        found["problems"].append(
            f"Compressed {name} has a hole: its energy falls by {hole['depth']:.3g} eV an atom "
            f"on the way in to {hole['at']:.0%} of its lengths."
        )
    least = min(sizes, default=SCALES[0])
    if np.isnan(energies).any():
        found["problems"].append(f"The model overflows on {name} at {least:.0%} of its lengths.")
    elif least > SCALES[-1]:
        found["notes"].append(f"{name} was only compressed to {least:.0%} of its lengths.")


def _try_pushes(potential: Potential, atoms: Atoms, deadline: float, found: Findings) -> None:
    """In Å, and in eV from the energy before the push."""
    formula, unfinished = atoms.get_chemical_formula(), []
    for pair, (sizes, energies) in pushed_energies(potential, atoms, deadline).items():
        bond, contact = _bond_and_contact(potential, pair)
        start = max(contact, RISES_BELOW * bond)  # further out, a bond may be forming
        name = f"{pair[0]} at {pair[1]} in {formula}"
        curve = _curve(name, sizes, energies - energies[:1], start, PUSH_TOLERANCE)
        if curve["sizes"]:
            found["pushes"].append(curve)
        if hole := curve["hole"]:
            found["problems"].append(
                f"Pushing {name} finds a hole: the energy falls by {hole['depth']:.3g} eV "
                f"on the way in to {hole['at']:.2f} Å."
            )
        if np.isnan(energies).any():
            found["problems"].append(f"Pushing {name} overflows the model at {sizes[-1]:.2f} Å.")
        elif CLOSEST not in sizes:
            unfinished.append("–".join(pair))
    if unfinished:
        pairs = ", ".join(unfinished)
        found["notes"].append(f"Time or memory ran out before pushing {pairs} in {formula} fully.")


def chosen_structures(
    potential: Potential, given: Sequence[Atoms]
) -> tuple[list[Atoms], list[str]]:
    """Those to try, and notes on what they leave out."""
    chosen, notes = list(given or example_structures(potential)), []
    if not given and (crystals := stand_ins(potential, chosen)):
        symbols = ", ".join(atoms.symbols[0] for atoms in crystals)
        notes.append(f"The usual crystal stands in for {symbols}.")
        for atoms in crystals:
            atoms.info = _inputs(potential) | {"stand_in": True}
        chosen += crystals
    if len(chosen) > MOST_STRUCTURES:
        notes.append(f"Only {MOST_STRUCTURES} of the {len(chosen)} structures were tried.")
        formulas = [atoms.get_chemical_formula() for atoms in chosen]
        firsts = {formulas.index(formula) for formula in set(formulas)}
        order = sorted(range(len(chosen)), key=lambda index: index not in firsts)
        chosen = [chosen[index] for index in order[:MOST_STRUCTURES]]
    seen = {symbol for atoms in chosen for symbol in atoms.symbols}
    if chosen and (absent := [s for s in potential.head_elements if s not in seen]):
        notes.append(f"No structure with {listed(absent, 8)} was tried.")
    return chosen, notes


def energy_curves(
    potential: Potential,
    seconds: float,
    structures: Sequence[Atoms] | None = None,
    push_seconds: float = 0,
) -> Findings:
    """`seconds` are for dimers and compression. With no `push_seconds`, nothing is pushed."""
    start, notes = time.monotonic(), list[str]()
    if structures is None:
        structures, notes = chosen_structures(potential, [])
    groups, elements = [atoms.symbols.species() for atoms in structures], potential.head_elements
    if groups and len(elements) > MOST_DIMERS:  # a universal model's others are of no interest
        elements = sorted(set().union(*groups))
    groups.append(set(elements))
    pairs = [pair for group in groups for pair in combinations_with_replacement(sorted(group), 2)]
    found: Findings = {
        "problems": [],
        "notes": notes,
        "dimers": [],
        "compression": [],
        "pushes": [],
    }
    info = _inputs(potential) | (structures[0].info if structures else {})
    if not potential.architecture.charge_spin:  # a radical's spin does not suit every dimer
        info.pop("spin", None)
    for pair in list(dict.fromkeys(pairs))[:MOST_DIMERS]:
        _try_dimer(potential, pair, info, found)
    for count, atoms in enumerate(structures, 1):
        _try_compression(potential, atoms, start + seconds * count / len(structures), found)
    start, periodic = time.monotonic(), [atoms for atoms in structures if atoms.pbc.any()]
    for count, atoms in enumerate(periodic if push_seconds else [], 1):
        _try_pushes(potential, atoms, start + push_seconds * count / len(periodic), found)
    known = potential.origin.get("lone_elements")
    if lacking := [symbol for symbol in elements if symbol not in (known or ())]:
        holds = "The file records" if known is None else "The training data holds"
        notes.append(
            f"{holds} no isolated atoms of {listed(lacking, 8)}, so cohesive and dissociation "
            "energies, and the dimers' wells, mean nothing."
        )
    return found
